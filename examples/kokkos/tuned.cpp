#include "heat.hpp"
#include <khumbu_kokkos.hpp>
using namespace khumbu::kokkos;

void advance(const Problem &p, Field &T, Field &next) {
    Step step("heat", MPI_COMM_WORLD);
    step.run_ahead(16);
    if (p.mode == "online") step.tune_online(100);
    if (p.mode == "tune") step.set("out", "heat-run"), step.tune();
    if (p.mode == "load") step.load("heat-run");
    for (int t = 0; t < p.steps; t++) {
        const double dt = p.dt(t), source = p.source(t);
        step.exchange("up", plane(T, p.planes), p.above, plane(T, 0), p.below);
        step.exchange("down", plane(T, 1), p.below, plane(T, p.planes + 1), p.above);
        step.parallel_for("conduct", p.cells(), {reads(T, 1), writes(next, 0)}, KOKKOS_LAMBDA(long i, long j, long k) {
            const double around = T(i - 1, j, k) + T(i + 1, j, k) + T(i, j - 1, k) + T(i, j + 1, k) + T(i, j, k - 1) + T(i, j, k + 1);
            next(i, j, k) = T(i, j, k) + dt * (around - 6 * T(i, j, k) + source);
        });
        std::swap(T, next);
        step.launch();
    }
    step.finish();
    if (!step.verdict().empty()) std::puts(step.verdict().c_str());
}

int main(int argc, char **argv) { return run(argc, argv, advance); }
