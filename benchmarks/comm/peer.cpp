// MPI's collectives called directly, and the C++ library's sort.
#include <mpi.h>

#include <algorithm>
#include <cstdint>

extern "C" {

// Runs the collective at place `which` in main.rs's list `repeats` times, on blocks of `count` doubles.
void collective(int which, double *send, double *receive, int count, size_t repeats) {
    const MPI_Comm world = MPI_COMM_WORLD;
    for (size_t i = 0; i < repeats; i++) switch (which) {
        case 0: MPI_Bcast(receive, count, MPI_DOUBLE, 0, world); break;
        case 1: MPI_Gather(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, 0, world); break;
        case 2: MPI_Scatter(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, 0, world); break;
        case 3: MPI_Allgather(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, world); break;
        case 4: MPI_Alltoall(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, world); break;
        case 5: MPI_Reduce(send, receive, count, MPI_DOUBLE, MPI_SUM, 0, world); break;
        case 6: MPI_Allreduce(send, receive, count, MPI_DOUBLE, MPI_SUM, world); break;
        case 7: MPI_Scan(send, receive, count, MPI_DOUBLE, MPI_SUM, world); break;
        case 8: MPI_Exscan(send, receive, count, MPI_DOUBLE, MPI_SUM, world); break;
    }
}

void sort(uint64_t *keys, size_t count) { std::sort(keys, keys + count); }
}
