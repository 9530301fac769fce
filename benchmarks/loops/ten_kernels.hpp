// Shallow water in a channel, with a loop for each of ten fields, as a model is often first written.
//
// The scheme is leapfrog on a staggered grid, with a Robert-Asselin filter. Each rank has a band of rows, and a ghost
// row at each end. The channel is periodic from rank to rank, and its first and last columns are walls that stay fixed.
#pragma once

#include <map>

#include "job.hpp"

struct Kernel {
    // What it writes, and what one row of that reads, in Khumbu's notation.
    std::string field, reads;
    // Computes the rows from one index up to another.
    std::function<void(ptrdiff_t, ptrdiff_t)> run;
};

// Some kernels, and before them an exchange of the ghost rows that they read.
struct Stage {
    std::string name;
    std::vector<std::string> exchanged;
    std::vector<Kernel> kernels;
    int first_tag;
    std::vector<MPI_Request> requests = {};

    void start_exchange();
    void finish_exchange();
};

struct Channel : job::Simulation {
    // Between steps, each of these changes places with the field that has `next_` before its name.
    static constexpr const char *SWAPPED[] = {"u", "v", "h"};

    explicit Channel(const job::Options &options);
    void step() override;
    void between_steps() override;
    std::vector<job::Field> result() const override;

    // Each field's memory, and their shape with the ghost rows.
    std::map<std::string, double **> fields;
    size_t height, width;
    std::vector<Stage> stages;
};
