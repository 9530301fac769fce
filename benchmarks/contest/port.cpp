// The `main` of a program that runs through Khumbu. job.hpp has its other options.
//
//     --mode check      checks the declarations, and then does the steps in their declared order
//     --mode tune       tunes with the default options into the folder --run, and prints what the verdict claims
//     --mode load       does the steps with the winner in the folder --run
//     --mode untuned    does them in the order of the overlap by hand, with no original to fall back on
//     --mode online     tunes in the time loop; the time includes making, declaring and freeing the program
//     --kernels whole   the kernel that needs the halo is one loop (the default); with `split`, it is cut by hand
#include "port.hpp"

#include <khumbu_mpi.h>

#include <cstdio>

namespace job {
namespace {

struct Ported {
    Simulation &simulation;
    khumbu::Program program;
    Port port;

    Ported(const Options &options, Simulation &simulation)
        : simulation(simulation), program("benchmark", khumbu_mpi(MPI_COMM_WORLD)) {
        if (options.kernels != "whole" && options.kernels != "split") throw std::runtime_error("--kernels must be whole or split");
        port = declare(program, simulation, options.kernels == "split" ? Kernels::SPLIT : Kernels::WHOLE);
    }

    void add_original() {
        program.original([this] { simulation.step(); });
    }

    void step() {
        program.step();
        simulation.between_steps();
        port.between_steps();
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
    });
}

void run(const Options &options, Simulation &simulation) {
    if (options.mode == "tune") return tune(options, simulation);
    if (options.mode == "online") return tune_online(options, simulation);
    Ported ported(options, simulation);
    if (options.mode == "load") {
        ported.add_original();
        ported.program.load(options.run);
    } else if (options.mode == "untuned") {
        ported.program.baseline(ported.port.order_by_hand);
    } else if (options.mode == "check") {
        ported.program.check();
    } else {
        throw std::runtime_error("--mode must be check, tune, load, untuned or online");
    }
    time_steps(options, [&] { ported.step(); });
}

}  // namespace
}  // namespace job

int main(int argc, char **argv) { return job::main(argc, argv, job::run); }
