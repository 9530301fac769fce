// Two time steps of miniWeather as a Khumbu program. The ops are in the original's order, which overlaps nothing.
#pragma once

#include <khumbu.hpp>
#include <memory>

#include "pieces.hpp"

inline std::string name_of(const double *buffer) { return buffer == state ? "state" : "state_tmp"; }

// split.hpp and whole.hpp each have one.
using DeclareFluxes = void (*)(khumbu::Program &, Stage);

inline void declare_along_x(khumbu::Program &step, Stage stage, DeclareFluxes declare_fluxes) {
    const std::string in = name_of(stage.forcing);
    const auto halo = std::make_shared<piece::Exchange>();
    step.post("receive", "writes from_left, from_right; channel halo", [=](khumbu::Op op) { halo->post_receives(op.tag); });
    step.device("pack", "reads " + in + "[:, 2:-2, 2:-2]; writes to_left, to_right", [=] { piece::pack(stage.forcing); });
    step.post("send", "reads to_left, to_right; channel halo", [=](khumbu::Op op) { halo->post_sends(op.tag); });
    step.wait("received", "for receive", [=] { halo->wait_for_receives(); });
    step.device("unpack", "reads from_left, from_right; writes " + in + "[:, 2:-2, :2], " + in + "[:, 2:-2, -2:]",
                [=] { piece::unpack(stage.forcing); });
    step.wait("sent", "for send", [=] { halo->wait_for_sends(); });
    declare_fluxes(step, stage);
    step.device("tendencies", "reads flux; writes tend", [] { piece::tendencies_x(flux, tend); });
}

inline void declare_along_z(khumbu::Program &step, Stage stage) {
    const std::string in = name_of(stage.forcing);
    step.device("walls", "reads " + in + "[:, 2], " + in + "[:, -3]; writes " + in + "[:, :2], " + in + "[:, -2:]",
                [=] { set_halo_values_z(stage.forcing); });
    step.device("tendencies", "reads " + in + "[:, :, 2:-2]; writes flux, tend",
                [=] { compute_tendencies_z(stage.forcing, flux, tend, stage.dt); });
}

inline void declare_two_steps(khumbu::Program &step, DeclareFluxes declare_fluxes) {
    step.buffer("state", state, NUM_VARS, nz + 2 * hs, nx + 2 * hs);
    step.buffer("state_tmp", state_tmp, NUM_VARS, nz + 2 * hs, nx + 2 * hs);
    step.buffer("flux", flux, NUM_VARS, nz + 1, nx + 1);
    step.buffer("tend", tend, NUM_VARS, nz, nx);
    step.buffer("to_left", sendbuf_l, piece::Exchange::length());
    step.buffer("to_right", sendbuf_r, piece::Exchange::length());
    step.buffer("from_left", recvbuf_l, piece::Exchange::length());
    step.buffer("from_right", recvbuf_r, piece::Exchange::length());
    step.output("state");

    int number = 0;
    for (const Stage &stage : stages_of_two_steps())
        step.compound("stage" + std::to_string(++number), "", [&] {
            stage.direction == DIR_X ? declare_along_x(step, stage, declare_fluxes) : declare_along_z(step, stage);
            step.device("apply", "reads tend, state[:, 2:-2, 2:-2]; writes " + name_of(stage.out) + "[:, 2:-2, 2:-2]",
                        [=] { piece::apply(state, stage.out, stage.dt, tend); });
        });
}
