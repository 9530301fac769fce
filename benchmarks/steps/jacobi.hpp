// Jacobi sweeps on a square or a cube, as `--kernels` says: "2d" or "3d". A step is one exchange, one sweep and a swap.
//
// Each rank has a slab of layers, and a ghost layer at each end. The grid is periodic from rank to rank, and its other
// faces stay fixed. A layer of the square is a row. In the cube it is a plane, which has rows.
#pragma once

#include "job.hpp"

struct Jacobi : job::Simulation {
    explicit Jacobi(const job::Options &options);
    void step() override;
    void between_steps() override { std::swap(u, v); }
    void steps_by_hand(int steps, const job::Tiling &tiling) override;
    std::vector<job::Field> result() const override { return {{u + layer, size_t(layers * layer)}}; }

    // Sweeps the layers from `first` up to `end`, and in each the points or the rows from `left` up to `right`.
    void sweep(const double *from, double *to, ptrdiff_t first, ptrdiff_t end, ptrdiff_t left, ptrdiff_t right) const;
    void start_exchange(double *grid);
    void finish_exchange();

    bool is_cube;
    int above, below;
    // The length of a side with its two fixed points, the rank's own layers, and the points of one.
    ptrdiff_t side, layers, layer;
    std::vector<double> memory[2];
    double *u, *v;
    MPI_Request requests[4];
};
