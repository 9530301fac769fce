// miniFE's product as one loop, which Khumbu may cut.
#pragma once

#include "declared.hpp"

inline void declare_whole_product(khumbu::Program &step, piece::Solver &cg) {
    step.map("columns", cg.A.row_offsets, cg.A.packed_cols);
    step.loop("product", "over i in 0:; reads p[columns(i)]; writes Ap[i]",
              [&](khumbu::Box rows) { cg.multiply_rows(rows.from[0], rows.to[0]); });
}
