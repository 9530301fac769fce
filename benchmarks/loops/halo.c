// The step of `khumbu tune halo --size 128` as a plain MPI program: exchange six faces, then apply the stencil.
// It prints a line of JSON with the seconds per step, and the same checksum as the command.
//
//     mpirun -n 2 ./halo STEPS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The compiler knows every size, which Khumbu's kernel does not. Two ranks divide z, as they do in the command.
enum { SIZE = 128, QUANTITIES = 3, RADIUS = 3, RANKS = 2, DEPTH = SIZE / RANKS, FACES = 6, WARM_UP = 3 };
static const int EXTENT[3] = {DEPTH, SIZE, SIZE};

static double old[QUANTITIES][DEPTH + 2 * RADIUS][SIZE + 2 * RADIUS][SIZE + 2 * RADIUS];
static double new[QUANTITIES][DEPTH][SIZE][SIZE];
static double outgoing[FACES][QUANTITIES * RADIUS * SIZE * SIZE], incoming[FACES][QUANTITIES * RADIUS * SIZE * SIZE];
static int rank;

// Copies the slab that begins at `start` along `axis` to a message, or from one. Returns its number of values.
static int copy_slab(int axis, int start, double *message, int packing) {
    int first[3] = {RADIUS, RADIUS, RADIUS}, count[3] = {DEPTH, SIZE, SIZE}, done = 0;
    first[axis] = start;
    count[axis] = RADIUS;
    for (int q = 0; q < QUANTITIES; q++)
        for (int z = first[0]; z < first[0] + count[0]; z++)
            for (int y = first[1]; y < first[1] + count[1]; y++, done += count[2]) {
                double *row = &old[q][z][y][first[2]];
                memcpy(packing ? message + done : row, packing ? row : message + done, count[2] * sizeof(double));
            }
    return done;
}

// An even face travels downwards along its axis, and an odd one upwards.
static void exchange(void) {
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++) {
        const int axis = face / 2, neighbour = axis == 0 ? 1 - rank : rank;
        const int length = copy_slab(axis, face % 2 ? EXTENT[axis] : RADIUS, outgoing[face], 1);
        MPI_Irecv(incoming[face], length, MPI_DOUBLE, neighbour, face, MPI_COMM_WORLD, &requests[2 * face]);
        MPI_Isend(outgoing[face], length, MPI_DOUBLE, neighbour, face, MPI_COMM_WORLD, &requests[2 * face + 1]);
    }
    MPI_Status statuses[2 * FACES];
    MPI_Waitall(2 * FACES, requests, statuses);
    for (int face = 0; face < FACES; face++)
        copy_slab(face / 2, face % 2 ? 0 : EXTENT[face / 2] + RADIUS, incoming[face], 0);
}

static void step(void) {
    exchange();
    for (int q = 0; q < QUANTITIES; q++)
        for (int z = RADIUS; z < DEPTH + RADIUS; z++)
            for (int y = RADIUS; y < SIZE + RADIUS; y++)
                for (int x = RADIUS; x < SIZE + RADIUS; x++) {
                    double sum = old[q][z][y][x];
                    for (int d = 1; d <= RADIUS; d++)
                        sum += 1.0 / (1 << d) *
                               (old[q][z - d][y][x] + old[q][z][y - d][x] + old[q][z][y][x - d] +
                                old[q][z + d][y][x] + old[q][z][y + d][x] + old[q][z][y][x + d]);
                    new[q][z - RADIUS][y - RADIUS][x - RADIUS] = sum;
                }
}

// Visits each of this rank's points. `global_z` is z in the whole grid.
#define EACH_POINT                                                          \
    for (int q = 0; q < QUANTITIES; q++)                                    \
        for (int z = 0, global_z = rank * DEPTH; z < DEPTH; z++, global_z++) \
            for (int y = 0; y < SIZE; y++)                                  \
                for (int x = 0; x < SIZE; x++)

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int steps = argc == 2 ? atoi(argv[1]) : 0;
    if (ranks != RANKS || steps < 1) {
        fprintf(stderr, "usage: mpirun -n %d ./halo STEPS\n", RANKS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    EACH_POINT
    old[q][z + RADIUS][y + RADIUS][x + RADIUS] = (31 * q + 17 * global_z + 7 * y + 3 * x + x * y * global_z) % 64 / 8.0;

    step();
    double checksum = 0;
    EACH_POINT
    checksum += (1 + (q + 2 * global_z + 3 * y + 4 * x) % 5) * new[q][z][y][x];
    MPI_Allreduce(MPI_IN_PLACE, &checksum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    for (int count = 0; count < WARM_UP; count++) step();
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (int count = 0; count < steps; count++) step();
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0) printf("{\"seconds\": %.9f, \"workload\": {\"checksum\": %.17g}}\n", seconds / steps, checksum);
    MPI_Finalize();
}
