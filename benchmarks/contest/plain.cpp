// The `main` of a program without Khumbu. job.hpp has its other options.
//
//     --mode original   its own loop, which blocks on each message (the default)
//     --mode hand       the same step, overlapped by hand
//     --mode tiled      its steps, tiled in time by hand
#include <stdexcept>

#include "job.hpp"

int main(int argc, char **argv) {
    return job::main(argc, argv, [](const job::Options &options, job::Simulation &simulation) {
        if (options.mode == "tiled")
            return job::time_work(options, [] {}, [&] { simulation.steps_by_hand(options.steps, options.tiling); });
        const bool by_hand = options.mode == "hand";
        if (!by_hand && options.mode != "original") throw std::runtime_error("--mode must be original, hand or tiled");
        job::time_steps(options, [&] {
            by_hand ? simulation.step_by_hand() : simulation.step();
            simulation.between_steps();
        });
    });
}
