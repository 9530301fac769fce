// Heat in a cube with cold walls, which a source warms and lets cool in turn. Each rank has a slab of planes.
// plain.cpp and tuned.cpp have the time loop, without and with Khumbu.
#include <mpi.h>

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>

using Field = Kokkos::View<double ***, Kokkos::LayoutRight>;
// With narrower indices, GCC does not vectorise the innermost loop.
using Cells = Kokkos::MDRangePolicy<Kokkos::Rank<3>, Kokkos::IndexType<long>>;

struct Problem {
    // This rank's planes, and the cells along each other edge. Both exclude the walls and the ghost planes.
    int planes, n;
    int steps;
    std::string mode;
    // The neighbouring ranks, or MPI_PROC_NULL.
    int below, above;

    // In units of the cell. It grows towards the limit of stability, which is 1/6.
    static double dt(int t) { return 0.16 * (t + 1) / (t + 10); }
    static double source(int t) { return 1e-3 * std::sin(0.1 * t); }
    Cells cells() const { return Cells({1, 1, 1}, {planes + 1, n + 1, n + 1}); }
};

inline auto plane(const Field &field, int index) { return Kokkos::subview(field, index, Kokkos::ALL, Kokkos::ALL); }

inline Field initial_field(const Problem &problem, int first_plane) {
    Field field("T", problem.planes + 2, problem.n + 2, problem.n + 2);
    Kokkos::parallel_for("start", problem.cells(), KOKKOS_LAMBDA(long i, long j, long k) {
        field(i, j, k) = 1 + 0.01 * ((7 * (first_plane + i) + 5 * j + 3 * k) % 31);
    });
    Kokkos::fence();
    return field;
}

// It depends on every bit of every cell, but not on the number of ranks.
inline unsigned long long checksum(const Problem &problem, const Field &field, int first_plane) {
    const auto host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), field);
    const unsigned long long n = problem.n;
    unsigned long long sum = 0, bits;
    for (int i = 1; i <= problem.planes; i++)
        for (int j = 1; j <= problem.n; j++)
            for (int k = 1; k <= problem.n; k++) {
                std::memcpy(&bits, &host(i, j, k), sizeof bits);
                sum += bits * (2 * (((first_plane + i) * n + j) * n + k) + 1);
            }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

inline int run(int argc, char **argv, void (*advance)(const Problem &, Field &, Field &)) {
    MPI_Init(&argc, &argv);
    Kokkos::initialize(argc, argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const auto number = [&](int place, int usual) { return place < argc ? std::atoi(argv[place]) : usual; };
    const int n = number(1, 200), steps = number(2, 500), first_plane = n * rank / ranks;
    const std::string mode = argc > 3 ? argv[3] : "online";
    const bool is_wrong = n < ranks || !std::set<std::string>{"online", "tune", "load", "untuned"}.count(mode);
    if (is_wrong) {
        if (rank == 0) std::fprintf(stderr, "usage: %s [EDGE, of %d cells or more] [STEPS] [online|tune|load|untuned]\n", argv[0], ranks);
    } else {
        const Problem problem{n * (rank + 1) / ranks - first_plane, n, steps, mode,
                              rank > 0 ? rank - 1 : MPI_PROC_NULL, rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL};
        Field T = initial_field(problem, first_plane), next("next", problem.planes + 2, n + 2, n + 2);
        MPI_Barrier(MPI_COMM_WORLD);
        const double start = MPI_Wtime();
        advance(problem, T, next);
        MPI_Barrier(MPI_COMM_WORLD);
        const double seconds = MPI_Wtime() - start;
        const auto sum = checksum(problem, T, first_plane);
        if (rank == 0) std::printf("%.4f seconds, checksum %016llx\n", seconds, sum);
    }
    Kokkos::finalize();
    MPI_Finalize();
    return is_wrong;
}
