// The `main` of a program without Khumbu. job.hpp has its other options.
//
//     --mode original   its own loop, which blocks on each message (the default)
//     --mode hand       the same step, overlapped by hand
#include <stdexcept>

#include "job.hpp"

int main(int argc, char **argv) {
    return job::main(argc, argv, [](const job::Options &options, job::Simulation &simulation) {
        const bool by_hand = options.mode == "hand";
        if (!by_hand && options.mode != "original") throw std::runtime_error("--mode must be original or hand");
        job::time_steps(options, [&] {
            by_hand ? simulation.step_by_hand() : simulation.step();
            simulation.between_steps();
        });
    });
}
