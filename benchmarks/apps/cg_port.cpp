// An iteration of the solver in cg.hpp, declared to Khumbu.
#include "cg.hpp"
#include "port.hpp"

job::Port job::declare(khumbu::Program &step, Simulation &simulation, Kernels kernels) {
    Solver &cg = static_cast<Solver &>(simulation);
    const std::string rows = std::to_string(cg.rows), own_p = "p[:" + rows + "]", ghosts = "p[" + rows + ":]";
    for (auto [name, vector] : {std::pair{"x", &cg.x}, {"r", &cg.r}, {"p", &cg.p}, {"q", &cg.q}, {"outgoing", &cg.outgoing}})
        step.buffer(name, vector->data(), vector->size());
    step.buffer("own_energy", &cg.own_energy);
    step.buffer("own_norm", &cg.own_norm);
    step.buffer("length", &cg.length);
    step.buffer("norm", &cg.norm);
    step.buffer("last_norm", &cg.last_norm);
    step.longest_batch(Solver::ITERATIONS);

    step.device("direction", "reads r, norm, last_norm; writes " + own_p, [&] { cg.turn_direction(); });
    step.post("receive", "writes " + ghosts + "; channel halo", [&] { cg.start_receives(); });
    step.device("pack", "reads " + own_p + "; writes outgoing", [&] { cg.pack(); });
    step.post("send", "reads outgoing; channel halo", [&] { cg.start_sends(); });
    step.wait("received", "for receive", [&] { cg.finish_receives(); });
    step.wait("sent", "for send", [&] { cg.finish_sends(); });
    if (kernels == Kernels::SPLIT) {
        step.device("inner", "reads " + own_p + "; writes q", [&] { cg.multiply_inner_rows(); });
        step.device("border", "reads p; writes q", [&] { cg.multiply_border_rows(); });
    } else {
        step.map("columns", cg.offsets, cg.columns);
        step.loop("product", "over i in 0:; reads p[columns(i)]; writes q[i]",
                  [&](khumbu::Box box) { cg.multiply(box.from[0], box.to[0]); });
    }
    step.device("energy", "reads q, " + own_p + "; writes own_energy", [&] { cg.measure_energy(); });
    step.host("sum_energy", "reads own_energy, norm; writes length; collective", [&] { cg.sum_energy(); });
    step.device("solution", "reads length, " + own_p + "; writes x", [&] { cg.move_solution(); });
    step.device("residual", "reads length, q; writes r, own_norm", [&] { cg.move_residual(); });
    step.post("sum_norm", "reads own_norm; writes norm, last_norm; channel norm", [&] { cg.start_norm(); });
    step.wait("summed", "for sum_norm", [&] { cg.finish_norm(); });
    return {"receive, direction, pack, send, inner, received, border, energy, sum_energy, residual, sum_norm, solution, "
            "sent, summed"};
}
