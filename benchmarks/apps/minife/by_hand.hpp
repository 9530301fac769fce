// An iteration of miniFE's solver, overlapped by hand: the inner rows hide the halo exchange,
// and the update of x runs during the reduction of the residual's norm.
#pragma once

#include "split.hpp"

inline void iteration_by_hand(piece::Solver &cg, SplitProduct &product) {
    cg.post_receives(0);
    cg.update_direction();
    cg.pack();
    cg.post_sends(0);
    product.multiply_inner_rows();
    cg.wait_for_receives();
    product.multiply_edge_rows();
    cg.measure_curvature();
    cg.reduce_curvature();
    cg.update_residual();
    cg.square_residual();
    cg.post_norm();
    cg.update_solution();
    cg.wait_for_sends();
    cg.wait_for_norm();
}

// The same order, by the names in declared.hpp and split.hpp.
constexpr const char *ORDER_BY_HAND = "receive, direction, pack, send, inner, received, edge, curvature, reduce_curvature, "
                                      "residual, square_residual, norm, solution, sent, norm_done";
