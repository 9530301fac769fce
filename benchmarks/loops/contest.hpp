// Tunes a step, and times it against the program's own. Rank 0 prints a line of JSON for measure.py.
#pragma once

#include <khumbu_mpi.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <iostream>
#include <khumbu.hpp>
#include <vector>

struct Contest {
    using Action = std::function<void()>;
    // Odd, so that a median is one of the rounds.
    static constexpr int ROUNDS = 21;
    // The steps in a turn. Three bring a leapfrog scheme's error into every field.
    static constexpr int STEPS = 3;

    // The program's own step, with each kernel whole.
    Action original;
    // What the time loop does after either kind of step.
    Action between_steps;
    // All that the program computes on this rank, as arrays of `length` values.
    std::function<std::vector<double *>()> fields;
    size_t length;

    // Collective. `step` has its ops, and is tuned with the default options.
    void run(khumbu::Program &step) const {
        step.original(original);
        step.set("out", "run");
        step.tune();
        const Action contenders[] = {original, [&] { step.step(); }};
        require_same_bits(contenders[0], contenders[1]);

        // The contenders take turns at advancing one simulation, and each goes first in every other round.
        std::string seconds[2];
        for (int round = 0; round < ROUNDS; round++)
            for (int who : {round % 2, 1 - round % 2})
                seconds[who] += (round ? ", " : "") + std::to_string(turn(contenders[who]) / STEPS);
        const std::vector<double> last = state();
        if (!std::all_of(last.begin(), last.end(), [](double value) { return std::isfinite(value); }))
            throw std::runtime_error("the simulation is no longer finite");

        int rank;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        if (rank == 0)
            std::cout << step.verdict() << "\n{\"peer\": [" << seconds[0] << "], \"khumbu\": [" << seconds[1] << "]}\n";
    }

  private:
    // The seconds of the slowest rank.
    double turn(const Action &one_step) const {
        MPI_Barrier(MPI_COMM_WORLD);
        double seconds = -MPI_Wtime();
        for (int count = 0; count < STEPS; count++) {
            one_step();
            between_steps();
        }
        seconds += MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        return seconds;
    }

    std::vector<double> state() const {
        std::vector<double> all;
        all.reserve(fields().size() * length);
        for (const double *field : fields()) all.insert(all.end(), field, field + length);
        return all;
    }

    void require_same_bits(const Action &first, const Action &second) const {
        const std::vector<double> start = state();
        turn(first);
        const std::vector<double> expected = state();
        const double *saved = start.data();
        for (double *field : fields()) {
            std::copy_n(saved, length, field);
            saved += length;
        }
        turn(second);
        if (std::memcmp(state().data(), expected.data(), expected.size() * sizeof(double)) != 0)
            throw std::runtime_error("the tuned step gives another result than the program's own");
    }
};
