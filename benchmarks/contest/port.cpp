// The `main` of a program that runs through Khumbu. job.hpp has its other options.
//
//     --mode check      checks the declarations, and then does the steps in their declared order
//     --mode tune       tunes with the default options into the folder --run, and prints what the verdict claims
//     --mode load       does the steps with the winner in the folder --run
//     --mode guess      does them with what `tune_online` has found in its fewest steps, which the first turns include
//     --mode untuned    does them in the order of the overlap by hand, with no original to fall back on
//     --mode online     tunes in the time loop; the time includes making, declaring and freeing the program
//     --kernels whole   the kernel that needs the halo is one loop (the default); with `split`, it is cut by hand
//                       A program may have other values.
#include "port.hpp"

#include <khumbu_mpi.h>

#include <cstdio>

namespace job {
namespace {

// With this budget a tuning tries its first guess, and does not search.
constexpr int FEWEST_STEPS = 12;

struct Ported {
    Simulation &simulation;
    khumbu::Program program;
    Port port;

    Ported(const Options &options, Simulation &simulation)
        : simulation(simulation), program("benchmark", khumbu_mpi(MPI_COMM_WORLD)) {
        port = declare(program, simulation, options.kernels == "split" ? Kernels::SPLIT : Kernels::WHOLE);
    }

    void add_original() {
        program.original([this] {
            if (port.follow_swaps) port.follow_swaps();
            simulation.step();
        });
    }

    void step() {
        if (port.follow_swaps) return program.launch();
        program.step();
        simulation.between_steps();
        port.between_steps();
    }

    void finish() {
        if (!port.follow_swaps) return;
        program.finish();
        port.follow_swaps();
    }
};

void tune(const Options &options, Simulation &simulation) {
    Ported ported(options, simulation);
    ported.add_original();
    khumbu::Program &program = ported.program;
    program.set("out", options.run);
    program.tune();
    if (options.rank == 0)
        std::printf("%s\n{\"printed\": %g, \"trials\": %g}\n", program.verdict().c_str(), program.figure("speedup"),
                    program.figure("trials"));
}

void tune_online(const Options &options, Simulation &simulation) {
    time_work(options, [] {}, [&] {
        Ported ported(options, simulation);
        ported.add_original();
        ported.program.tune_online(options.steps / 2);  // as in the tutorial
        for (int done = 0; done < options.steps; done++) ported.step();
        ported.finish();
    });
}

void run(const Options &options, Simulation &simulation) {
    if (options.mode == "tune") return tune(options, simulation);
    if (options.mode == "online") return tune_online(options, simulation);
    Ported ported(options, simulation);
    if (options.mode == "load") {
        ported.add_original();
        ported.program.load(options.run);
    } else if (options.mode == "guess") {
        ported.add_original();
        ported.program.tune_online(FEWEST_STEPS);
    } else if (options.mode == "untuned") {
        ported.program.baseline(ported.port.order_by_hand);
    } else if (options.mode == "check") {
        ported.program.check();
    } else {
        throw std::runtime_error("--mode must be check, tune, load, guess, untuned or online");
    }
    time_steps(options, [&] { ported.step(); }, [&] { ported.finish(); });
}

}  // namespace
}  // namespace job

int main(int argc, char **argv) { return job::main(argc, argv, job::run); }
