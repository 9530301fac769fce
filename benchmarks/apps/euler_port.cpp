// A time step of the gas in euler.hpp, declared to Khumbu.
#include "euler.hpp"
#include "port.hpp"

namespace {

std::string name_of(const Gas &gas, const std::vector<double> &field) { return &field == &gas.state ? "state" : "trial"; }

std::string clauses_of_update(const Gas &gas, const Gas::Stage &stage) {
    const std::string cells = "[:, 2:-2, 2:-2]", also = &stage.in == &gas.state ? "" : ", trial" + cells;
    return "reads flux, state" + cells + also + "; writes " + name_of(gas, stage.out) + cells;
}

void declare_along_x(khumbu::Program &step, Gas &gas, const Gas::Stage &stage, job::Kernels kernels) {
    const std::string rows = name_of(gas, stage.in) + "[:, 2:-2, ";
    step.post("receive", "writes incoming; channel halo", [&] { gas.start_receives(); });
    step.device("pack", "reads " + rows + "2:4], " + rows + "-4:-2]; writes outgoing", [&] { gas.pack(stage); });
    step.post("send", "reads outgoing; channel halo", [&] { gas.start_sends(); });
    step.wait("received", "for receive", [&] { gas.finish_receives(); });
    step.wait("sent", "for send", [&] { gas.finish_sends(); });
    step.device("unpack", "reads incoming; writes " + rows + ":2], " + rows + "-2:]", [&] { gas.unpack(stage); });
    if (kernels == job::Kernels::SPLIT) {
        step.device("inner", "reads " + rows + "2:-2]; writes flux[:, :-1, 2:-2]", [&] { gas.inner_fluxes_x(stage); });
        step.device("border", "reads " + rows + ":]; writes flux[:, :-1, :2], flux[:, :-1, -2:]", [&] { gas.border_fluxes_x(stage); });
    } else {
        step.loop("fluxes", "over i in 0:; reads " + rows + "i:i+4]; writes flux[:, :-1, i]",
                  [&](khumbu::Box faces) { gas.fluxes_x(stage, faces.from[0], faces.to[0]); });
    }
    step.device("update", clauses_of_update(gas, stage), [&] { gas.update_x(stage); });
}

void declare_along_y(khumbu::Program &step, Gas &gas, const Gas::Stage &stage) {
    const std::string in = name_of(gas, stage.in);
    step.device("reflect", "reads " + in + "[:, 2:4], " + in + "[:, -4:-2]; writes " + in + "[:, :2], " + in + "[:, -2:]",
                [&] { gas.reflect(stage); });
    step.device("fluxes", "reads " + in + "[:, :, 2:-2]; writes flux[:, :, :-1]", [&] { gas.fluxes_y(stage); });
    step.device("update", clauses_of_update(gas, stage), [&] { gas.update_y(stage); });
}

}  // namespace

job::Port job::declare(khumbu::Program &step, Simulation &simulation, Kernels kernels) {
    Gas &gas = static_cast<Gas &>(simulation);
    step.buffer("state", gas.state.data(), Gas::QUANTITIES, gas.ny + 2 * Gas::GHOSTS, gas.nx + 2 * Gas::GHOSTS);
    step.buffer("trial", gas.trial.data(), Gas::QUANTITIES, gas.ny + 2 * Gas::GHOSTS, gas.nx + 2 * Gas::GHOSTS);
    step.buffer("flux", gas.flux.data(), Gas::QUANTITIES, gas.ny + 1, gas.nx + 1);
    step.buffer("outgoing", gas.outgoing.data(), gas.outgoing.size());
    step.buffer("incoming", gas.incoming.data(), gas.incoming.size());

    std::string order;
    const auto by_hand = [&](const std::string &stage, std::initializer_list<const char *> ops) {
        for (const char *op : ops) order += (order.empty() ? "" : ", ") + stage + "/" + op;
    };
    for (const Gas::Stage &stage : gas.stages) {
        const std::string name = "x" + std::to_string(&stage - gas.stages);
        step.compound(name, "", [&] { declare_along_x(step, gas, stage, kernels); });
        by_hand(name, {"receive", "pack", "send", "inner", "received", "unpack", "border", "update", "sent"});
    }
    for (const Gas::Stage &stage : gas.stages) {
        const std::string name = "y" + std::to_string(&stage - gas.stages);
        step.compound(name, "", [&] { declare_along_y(step, gas, stage); });
        by_hand(name, {"reflect", "fluxes", "update"});
    }
    return {order};
}
