// One step of jacobi.hpp, declared to Khumbu.
#include "jacobi.hpp"
#include "port.hpp"

job::Port job::declare(khumbu::Program &step, Simulation &simulation, Kernels) {
    Jacobi &s = static_cast<Jacobi &>(simulation);
    for (const auto &[name, grid] : {std::pair{"u", s.u}, {"v", s.v}})
        s.is_cube ? step.buffer(name, grid, s.layers + 2, s.side, s.side) : step.buffer(name, grid, s.layers + 2, s.side);
    step.post("send", "reads u[1], u[-2]; writes u[0], u[-1]; channel u", [&] { s.start_exchange(step.address<double>("u")); });
    step.wait("wait", "for send", [&] { s.finish_exchange(); });
    const std::string written = s.is_cube ? "v[k, j, 1:-1]" : "v[k, j]";
    step.loop("sweep", "over k in 1:-1, j in 1:-1; reads u[k-1:k+2, j-1:j+2]; writes " + written, [&](khumbu::Box box) {
        s.sweep(step.address<double>("u"), step.address<double>("v"), box.from[0], box.to[0], box.from[1], box.to[1]);
    });
    step.swap_each_step("u", "v");
    step.run_ahead(16);

    Port port;
    port.follow_swaps = [&] {
        s.u = step.address<double>("u");
        s.v = step.address<double>("v");
    };
    return port;
}
