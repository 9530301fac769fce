// Times contenders for one program's step, interleaved in one process, and checks that their results are identical.
//
// Each measurement is printed by rank 0 as a line of JSON, which report.py turns into a table.
#pragma once

#include <functional>
#include <khumbu.hpp>
#include <string>
#include <vector>

namespace harness {

using Action = std::function<void()>;
using Declaration = std::function<void(khumbu::Program &)>;

// A program, and the ways to do one step of it.
struct Port {
    std::string name;
    // Goes back to the state before the first step.
    Action reset;
    // What the steps so far have computed on this rank.
    std::function<std::vector<double>()> result;
    // How many steps are timed at a time, from the reset state.
    int steps_per_turn;
    // The program's own loop body.
    Action original;
    // Its pieces, overlapped by hand in a plain loop.
    Action by_hand;
    // Declares the step in the order of the original, with no overlap, and with the kernels cut as for `by_hand`.
    Declaration declare;
    // The same with whole kernels, which are loops that Khumbu may cut.
    Declaration declare_loops;
    // The order of `by_hand`, as `baseline` takes it.
    std::string order_by_hand;
};

// Collective: makes the measurements that the environment names.
//
// APPS_TRANSPORT is `shared`, `simulated` or `tcp`. APPS_MEASURE has any of these words:
//   tuned    the original, the hand's overlap, and the step tuned with default options
//   loops    the same, with the step declared by `declare_loops`
//   untuned  the hand's overlap, and the same order run by Khumbu with no `original` and no tuning
//   job      a whole job in the original loop, and the same job tuned in its time loop
void measure(const Port &port);

}  // namespace harness
