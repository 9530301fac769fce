// Runs an exported schedule of rotate.toml on the stand-in, which fails the process if two accesses race.
#include <stddef.h>

#include "rotate_step.h"

enum { CELLS = 8, STEPS = 21 };
typedef struct {
    int *from, *to;
} Grids;
static int *first, *marks, seen[STEPS], count;

static int copy(int *to, const int *from, size_t cells, void *stream) {
    return cudaMemcpyAsync(to, from, cells * sizeof *to, cudaMemcpyDefault, stream);
}

static int shift(void *user, void *stream, int tag) {
    const Grids *grids = user;
    return copy(grids->to + 1, grids->from, CELLS - 1, stream);
}

static int wrap(void *user, void *stream, int tag) {
    const Grids *grids = user;
    return copy(grids->to, grids->from + CELLS - 1, 1, stream);
}

static int fetch(void *user, void *stream, int tag) { return copy(first, ((Grids *)user)->to, 1, stream); }

static int watch(void *user, void *stream, int tag) {
    seen[count] = *first;
    return marks[count++] != -1;
}

int main(void) {
    int *a, *b, *start;
    rotate_streams streams;
    if (cudaSetDevice(0) || rotate_create(&streams)) return 1;
    if (cudaMalloc((void **)&a, sizeof(int[CELLS])) || cudaMalloc((void **)&b, sizeof(int[CELLS]))) return 1;
    if (cudaMallocHost((void **)&start, sizeof(int[CELLS])) || cudaMallocHost((void **)&first, sizeof *first)) return 1;
    if (cudaMallocHost((void **)&marks, sizeof(int[STEPS]))) return 1;
    for (int step = 0; step < STEPS; step++) marks[step] = step == 0 || step == STEPS - 1 ? -1 : 0;
    for (int cell = 0; cell < CELLS; cell++) start[cell] = cell;
    // This is on the default stream, which the first step must not overtake.
    if (copy(a, start, CELLS, NULL)) return 1;

    const rotate_ops ops = {.run_shift = shift, .run_wrap = wrap, .run_fetch = fetch, .run_watch = watch};
    Grids grids[2] = {{a, b}, {b, a}};
    rotate_flight flight = {0, NULL};
    for (int step = 0; step < STEPS - 1; step++) {
        // Later steps follow the default stream too.
        if (step > 0 && cudaMemsetAsync(&marks[step], -1, sizeof *marks, NULL)) return 1;
        if (rotate_launch(&streams, &ops, &grids[step % 2], &flight)) return 1;
    }
    if (rotate_finish(&streams, &ops, &flight) || rotate_step(&streams, &ops, &grids[(STEPS - 1) % 2])) return 1;
    rotate_destroy(&streams);

    for (int step = 0; step < STEPS; step++)
        if (seen[step] != CELLS - 1 - step % CELLS) return 2;
    return count != STEPS;
}
