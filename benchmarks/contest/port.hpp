// What a program adds to run through Khumbu.
#pragma once

#include <khumbu.hpp>

#include "job.hpp"

namespace job {

// Whether the kernel that needs the halo is split by hand, or is one loop that Khumbu may cut.
enum class Kernels { SPLIT, WHOLE };

struct Port {
    // The order of `step_by_hand`, as `baseline` takes it, with split kernels.
    std::string order_by_hand;
    // Tells Khumbu what `between_steps` has done to the buffers.
    Action between_steps = [] {};
    // Only a program that runs ahead has this, as Khumbu then swaps the buffers. It tells the simulation where they are.
    Action follow_swaps = nullptr;
};

// Each port defines this. It declares the ops in the order of the program's own step.
Port declare(khumbu::Program &step, Simulation &simulation, Kernels kernels);

}  // namespace job
