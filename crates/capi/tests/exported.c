// Runs an exported schedule of the Jacobi example, with host functions on CUDA streams in place of kernels.
// exported_pieces.py writes the callbacks for the pieces of its loops.
#include <mpi.h>
#include <stdio.h>

#include "jacobi_step.h"

enum { N = 40, STEPS = 60 };
static double u[N + 2][N], v[N + 2][N], change, total;
static int ranks, above, below;
static MPI_Request requests[4];

static void relax(double from[][N], double to[][N], int begin, int end) {
    for (int j = begin; j < end; j++)
        for (int i = 1; i < N - 1; i++) {
            to[j][i] = 0.25 * (((from[j - 1][i] + from[j + 1][i]) + from[j][i - 1]) + from[j][i + 1]);
            change += (to[j][i] - from[j][i]) * (to[j][i] - from[j][i]);
        }
}

static void relax_v(int begin, int end) { relax(u, v, begin, end); }
static void relax_u(int begin, int end) { relax(v, u, begin, end); }
static void zero(void *value) { *(double *)value = 0; }

static int start_exchange(double grid[][N], int tag) {
    return MPI_Irecv(grid[N + 1], N, MPI_DOUBLE, below, 2 * tag, MPI_COMM_WORLD, &requests[0]) ||
           MPI_Irecv(grid[0], N, MPI_DOUBLE, above, 2 * tag + 1, MPI_COMM_WORLD, &requests[1]) ||
           MPI_Isend(grid[1], N, MPI_DOUBLE, above, 2 * tag, MPI_COMM_WORLD, &requests[2]) ||
           MPI_Isend(grid[N], N, MPI_DOUBLE, below, 2 * tag + 1, MPI_COMM_WORLD, &requests[3]);
}

#define OP(name, call) \
    static int name(void *user, void *stream, int tag) { return (void)user, (void)stream, (void)tag, call; }
OP(clear, cudaLaunchHostFunc(stream, zero, &change))
OP(send_v, start_exchange(v, tag))
OP(send_u, start_exchange(u, tag))
OP(finish_exchange, MPI_Waitall(4, requests, MPI_STATUSES_IGNORE))
OP(reduce, MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD))
#include "pieces.h"

static void fill(void *first_row) {
    for (int i = 0; i < N + 2; i++)
        for (int j = 0; j < N; j++) u[i][j] = v[i][j] = ((*(int *)first_row + i) % (ranks * N) * 7 + j * 13) % 32 / 32.0;
}

int main(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;

    const jacobi_ops ops = {.run_clear = clear, .run_send_v = send_v, .run_wait_v = finish_exchange, .run_send_u = send_u,
                            .run_wait_u = finish_exchange, .run_reduce = reduce, PIECES};
    jacobi_streams streams;
    if (cudaSetDevice(0) || jacobi_create(&streams)) return 1;
    // The grid is filled on the default stream, which the first step must not overtake.
    int first_row = (rank + ranks) * N - 1;
    if (cudaLaunchHostFunc(0, fill, &first_row)) return 1;
    for (int t = 0; t < STEPS; t++)
        if (jacobi_step(&streams, &ops, NULL)) return 1;
    jacobi_destroy(&streams);

    char name[32];
    snprintf(name, sizeof name, "grid.%d", rank);
    FILE *file = fopen(name, "wb");
    return !file || fwrite(u, sizeof u, 1, file) != 1 || fclose(file) || MPI_Finalize();
}
