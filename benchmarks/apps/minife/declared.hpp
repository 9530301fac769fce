// An iteration of miniFE's solver as a Khumbu program. The ops are in the original's order, which overlaps nothing.
#pragma once

#include <khumbu.hpp>

#include "pieces.hpp"

// The rest of p is its halo.
inline std::string own_part_of_p(const piece::Solver &cg) { return "p[:" + std::to_string(cg.rows) + "]"; }

// split.hpp and whole.hpp each have a way to declare the product.
// `most_steps` is how many iterations may follow a reset. Many more would converge, and then divide by zero.
inline void declare_iteration(khumbu::Program &step, piece::Solver &cg, int most_steps, std::function<void()> declare_product) {
    const std::string p = own_part_of_p(cg), halo = "p[" + std::to_string(cg.rows) + ":]";
    step.buffer("x", cg.x.coefs.data(), cg.rows);
    step.buffer("r", cg.r.coefs.data(), cg.rows);
    step.buffer("p", cg.p.coefs.data(), cg.A.num_cols);
    step.buffer("Ap", cg.Ap.coefs.data(), cg.rows);
    step.buffer("outgoing", cg.A.send_buffer.data(), cg.A.send_buffer.size());
    step.buffer("local", &cg.local);
    step.buffer("rtrans", &cg.rtrans);
    step.buffer("oldrtrans", &cg.oldrtrans);
    step.buffer("tolerance", &cg.brkdown_tol);
    step.buffer("alpha", &cg.alpha);
    for (const char *name : {"x", "r", "p"}) step.output(name);
    step.longest_batch(most_steps);

    step.device("direction", "reads r, rtrans, oldrtrans; writes " + p, [&] { cg.update_direction(); });
    step.post("receive", "writes " + halo + "; channel halo", [&](khumbu::Op op) { cg.post_receives(op.tag); });
    step.device("pack", "reads " + p + "; writes outgoing", [&] { cg.pack(); });
    step.post("send", "reads outgoing; channel halo", [&](khumbu::Op op) { cg.post_sends(op.tag); });
    step.wait("sent", "for send", [&] { cg.wait_for_sends(); });
    step.wait("received", "for receive", [&] { cg.wait_for_receives(); });
    declare_product();
    step.device("curvature", "reads Ap, " + p + "; writes local", [&] { cg.measure_curvature(); });
    step.host("reduce_curvature", "reads local, rtrans, Ap, p; writes alpha, tolerance; collective",
              [&] { cg.reduce_curvature(); });
    step.device("solution", "reads alpha, " + p + "; writes x", [&] { cg.update_solution(); });
    step.device("residual", "reads alpha, Ap; writes r", [&] { cg.update_residual(); });
    step.device("square_residual", "reads r; writes local", [&] { cg.square_residual(); });
    step.post("norm", "reads local; writes rtrans, oldrtrans; channel norm", [&] { cg.post_norm(); });
    step.wait("norm_done", "for norm", [&] { cg.wait_for_norm(); });
}
