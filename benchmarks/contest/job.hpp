// What the programs of the suites `apps`, `loops` and `steps` share: their options, their time loop and their output.
//
// Each program is built twice. NAME is a plain MPI program with no Khumbu in it, and NAME_port runs the same
// kernels through Khumbu. plain.cpp and port.cpp list the modes of each. Both take these options:
//
//     --size N         the length of the grid's side; each program has a default
//     --imbalance F    rank 0 gets 1 + F times the cells of each other rank (0)
//     --steps N        how many steps are timed together (100)
//     --warm-up N      how many steps run before those, untimed (0)
//     --tiling S,H,W   for time tiling by hand: S steps run together, in tiles of H by W, where a W of 0 is all
//     --turns FOLDER   time steps again and again, once for each byte that comes through the pipe FOLDER/RANK
//
// Rank 0 prints lines of JSON: {"seconds": S} with the slowest rank's time per step, and at the end {"digest": "D"}
// with a hash of the result's bits. The digest is the same in every mode.
#pragma once

#include <mpi.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace job {

using Action = std::function<void()>;

struct Tiling {
    int steps = 1, height = 1, width = 0;
};

struct Options {
    int rank, ranks;
    std::string mode = "original", kernels = "whole", run = "run", turns;
    int size = 0, steps = 100, warm_up = 0;
    double imbalance = 0;
    Tiling tiling;

    int size_or(int usual) const { return size ? size : usual; }
    // Where the share of rank `of` begins, if `count` layers of cells are dealt out with the imbalance.
    int first_layer(int of, int count) const;
};

struct Field {
    const double *values;
    size_t count;
};

// A program as it is before any port.
struct Simulation {
    virtual ~Simulation() = default;
    // The body of its time loop, which overlaps nothing.
    virtual void step() = 0;
    // The same step, with its messages hidden behind computing by hand.
    virtual void step_by_hand();
    // Some steps and what comes between them, tiled in time by hand.
    virtual void steps_by_hand(int steps, const Tiling &tiling);
    // What its time loop does after each step.
    virtual void between_steps() {}
    // What the steps so far have computed on this rank.
    virtual std::vector<Field> result() const = 0;
};

// Each program defines this. It is collective.
std::unique_ptr<Simulation> simulate(const Options &options);

// The whole of `main`: starts MPI, reads the options, sets up the simulation, calls `body` and prints the digest.
int main(int argc, char **argv, void (*body)(const Options &, Simulation &));

// Collective: times `work`, which does `options.steps` steps, once or in turns. `warm_up` runs before it each time.
void time_work(const Options &options, const Action &warm_up, const Action &work);

// Collective: the time loop. `finish` comes after its last step, and is timed too.
void time_steps(const Options &options, const Action &step, const Action &finish = [] {});

}  // namespace job
