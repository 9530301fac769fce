#include "heat.hpp"

void exchange(const Field &T, int sent, int to, int received, int from) {
    const int count = plane(T, 0).size();
    MPI_Sendrecv(plane(T, sent).data(), count, MPI_DOUBLE, to, 0, plane(T, received).data(), count, MPI_DOUBLE, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void advance(const Problem &p, Field &T, Field &next) {
    for (int t = 0; t < p.steps; t++) {
        const double dt = p.dt(t), source = p.source(t);
        exchange(T, p.planes, p.above, 0, p.below);
        exchange(T, 1, p.below, p.planes + 1, p.above);
        Kokkos::parallel_for("conduct", p.cells(), KOKKOS_LAMBDA(long i, long j, long k) {
            const double around = T(i - 1, j, k) + T(i + 1, j, k) + T(i, j - 1, k) + T(i, j + 1, k) + T(i, j, k - 1) + T(i, j, k + 1);
            next(i, j, k) = T(i, j, k) + dt * (around - 6 * T(i, j, k) + source);
        });
        std::swap(T, next);
        Kokkos::fence();
    }
}

int main(int argc, char **argv) { return run(argc, argv, advance); }
