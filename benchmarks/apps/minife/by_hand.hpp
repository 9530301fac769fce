// An iteration of miniFE's solver, with the halo exchange hidden behind the inner rows by hand.
#pragma once

#include "pieces.hpp"

inline void iteration_by_hand(piece::Solver &cg) {
    cg.post_receives(0);
    cg.square_residual();
    cg.reduce_residual();
    cg.update_direction();
    cg.pack();
    cg.post_sends(0);
    cg.multiply_inner_rows();
    cg.wait_for_receives();
    cg.multiply_edge_rows();
    cg.measure_curvature();
    cg.reduce_curvature();
    cg.update_solution();
    cg.update_residual();
    cg.wait_for_sends();
}

// The same order, by the names in declared.hpp.
constexpr const char *ORDER_BY_HAND = "receive, square_residual, reduce_residual, direction, pack, send, inner, received, "
                                      "edge, curvature, reduce_curvature, solution, residual, sent";
