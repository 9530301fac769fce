// miniFE's product, cut by hand into the rows that need no halo and those that do.
#pragma once

#include "declared.hpp"

class SplitProduct {
  public:
    explicit SplitProduct(piece::Solver &cg) : cg_(cg) {
        const int *columns = cg.A.packed_cols.data();
        for (int row = 0; row < cg.rows; row++) {
            const bool needs_halo = std::any_of(columns + cg.A.row_offsets[row], columns + cg.A.row_offsets[row + 1],
                                                [&](int column) { return column >= cg.rows; });
            std::vector<Rows> &runs = needs_halo ? edge_ : inner_;
            if (runs.empty() || runs.back().to != row) runs.push_back({row, row});
            runs.back().to++;
        }
    }

    void multiply_inner_rows() {
        for (Rows run : inner_) cg_.multiply_rows(run.from, run.to);
    }
    void multiply_edge_rows() {
        for (Rows run : edge_) cg_.multiply_rows(run.from, run.to);
    }

    void declare(khumbu::Program &step) {
        step.device("inner", "reads " + own_part_of_p(cg_) + "; writes Ap", [this] { multiply_inner_rows(); });
        step.device("edge", "reads p; writes Ap", [this] { multiply_edge_rows(); });
    }

  private:
    struct Rows {
        int from, to;
    };
    piece::Solver &cg_;
    std::vector<Rows> inner_, edge_;
};
