// Runs the Jacobi example's exported schedule, with host functions on CUDA streams in place of kernels.
#include <mpi.h>
#include <stdio.h>

#include "jacobi_step.h"

enum { N = 40, STEPS = 60 };
static double grids[2][N + 2][N], (*u)[N] = grids[0], (*v)[N] = grids[1], change, total;
static int above, below;
static MPI_Request requests[4];

static void relax(void *band) {
    const int *rows = band;
    for (int i = rows[0]; i <= rows[1]; i++)
        for (int j = 1; j < N - 1; j++) {
            v[i][j] = 0.25 * (((u[i - 1][j] + u[i + 1][j]) + u[i][j - 1]) + u[i][j + 1]);
            change += (v[i][j] - u[i][j]) * (v[i][j] - u[i][j]);
        }
}

static void zero(void *value) { *(double *)value = 0; }

static int shift(int row, int to, int halo, int from, int tag, MPI_Request *pair) {
    return MPI_Irecv(v[halo], N, MPI_DOUBLE, from, tag, MPI_COMM_WORLD, &pair[0]) ||
           MPI_Isend(v[row], N, MPI_DOUBLE, to, tag, MPI_COMM_WORLD, &pair[1]);
}

static int bands[3][2] = {{1, 1}, {N, N}, {2, N - 1}};
#define OP(name, call) \
    static int name(void *user, void *stream, int tag) { return (void)user, (void)stream, (void)tag, call; }
OP(clear, cudaLaunchHostFunc(stream, zero, &change))
OP(top, cudaLaunchHostFunc(stream, relax, bands[0]))
OP(bottom, cudaLaunchHostFunc(stream, relax, bands[1]))
OP(bulk, cudaLaunchHostFunc(stream, relax, bands[2]))
OP(up, shift(1, above, N + 1, below, tag, requests))
OP(down, shift(N, below, 0, above, tag, requests + 2))
OP(up_done, MPI_Waitall(2, requests, MPI_STATUSES_IGNORE))
OP(down_done, MPI_Waitall(2, requests + 2, MPI_STATUSES_IGNORE))
OP(reduce, MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD))

int main(void) {
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
    for (int i = 0; i < N + 2; i++)
        for (int j = 0; j < N; j++) u[i][j] = v[i][j] = (((rank + ranks) * N + i - 1) % (ranks * N) * 7 + j * 13) % 32 / 32.0;

    const jacobi_ops ops = {.run_clear = clear, .run_top = top, .run_bottom = bottom, .run_bulk = bulk, .run_up = up,
                            .run_down = down, .run_up_done = up_done, .run_down_done = down_done, .run_reduce = reduce};
    jacobi_streams streams;
    if (cudaSetDevice(0) || jacobi_create(&streams)) return 1;
    for (int t = 0; t < STEPS; t++) {
        if (jacobi_step(&streams, &ops, NULL)) return 1;
        u = grids[(t + 1) % 2], v = grids[t % 2];
    }
    jacobi_destroy(&streams);

    char name[32];
    snprintf(name, sizeof name, "grid.%d", rank);
    FILE *file = fopen(name, "wb");
    return !file || fwrite(u, sizeof grids[0], 1, file) != 1 || fclose(file) || MPI_Finalize();
}
