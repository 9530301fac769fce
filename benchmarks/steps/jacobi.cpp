#include "jacobi.hpp"

#include <algorithm>

Jacobi::Jacobi(const job::Options &options) : is_cube(options.kernels == "3d") {
    const int size = options.size_or(is_cube ? 256 : 4096), first = options.first_layer(options.rank, size);
    above = (options.rank + options.ranks - 1) % options.ranks;
    below = (options.rank + 1) % options.ranks;
    side = size + 2;
    layers = options.first_layer(options.rank + 1, size) - first;
    layer = is_cube ? side * side : side;
    memory[0].resize((layers + 2) * layer);
    for (size_t at = 0; at < memory[0].size(); at++) memory[0][at] = 1 + (first * layer + at) * 7 % 97 / 97.0;
    memory[1] = memory[0];
    u = memory[0].data();
    v = memory[1].data();
}

void Jacobi::sweep(const double *__restrict from, double *__restrict to, ptrdiff_t first, ptrdiff_t end, ptrdiff_t left,
                   ptrdiff_t right) const {
    const ptrdiff_t n = side, plane = layer;
    for (ptrdiff_t k = first; k < end; k++)
        if (is_cube)
            for (ptrdiff_t row = k * plane + left * n; row < k * plane + right * n; row += n)
                for (ptrdiff_t at = row + 1; at < row + n - 1; at++)
                    to[at] = (from[at - plane] + from[at + plane] + from[at - n] + from[at + n] + from[at - 1] + from[at + 1]) * (1.0 / 6);
        else
            for (ptrdiff_t at = k * n + left; at < k * n + right; at++)
                to[at] = (from[at - n] + from[at + n] + from[at - 1] + from[at + 1]) * 0.25;
}

void Jacobi::start_exchange(double *grid) {
    const int up = 0, down = 1, count = layer;
    MPI_Irecv(grid + (layers + 1) * layer, count, MPI_DOUBLE, below, up, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(grid, count, MPI_DOUBLE, above, down, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(grid + layer, count, MPI_DOUBLE, above, up, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(grid + layers * layer, count, MPI_DOUBLE, below, down, MPI_COMM_WORLD, &requests[3]);
}

void Jacobi::finish_exchange() { MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); }

void Jacobi::step() {
    start_exchange(u);
    finish_exchange();
    sweep(u, v, 1, layers + 1, 1, side - 1);
}

// A wavefront of skewed tiles does all that needs no message, with the least lag that the stencil allows. Each step then
// exchanges its ghosts, and does the layers next to them.
void Jacobi::steps_by_hand(int steps, const job::Tiling &tiling) {
    while (steps > 0) {
        const ptrdiff_t count = std::min<ptrdiff_t>({steps, tiling.steps, layers / 2}), height = tiling.height;
        const ptrdiff_t width = tiling.width ? tiling.width : side + count;
        for (ptrdiff_t top = 2; top < layers; top += height)
            for (ptrdiff_t left = 1; left < side + count; left += width)
                for (ptrdiff_t t = 0; t < count; t++)
                    sweep(t % 2 ? v : u, t % 2 ? u : v, std::max(top - t, 2 + t), std::min(top + height, layers) - t,
                          std::max<ptrdiff_t>(left - t, 1), std::min(left + width - t, side - 1));
        for (ptrdiff_t t = 0; t < count; t++) {
            start_exchange(u);
            finish_exchange();
            sweep(u, v, 1, 2 + t, 1, side - 1);
            sweep(u, v, layers - t, layers + 1, 1, side - 1);
            between_steps();
        }
        steps -= count;
    }
}

std::unique_ptr<job::Simulation> job::simulate(const Options &options) { return std::make_unique<Jacobi>(options); }
