// Runs the C that is exported from diamond.toml and diamond.json. Before each step, the source is filled anew on the
// default stream. The fill and the copies are long, so a missing sync lets the host see the value of the step before.
#include <stdio.h>
#include <string.h>

#include "diamond_step.h"

enum { STEPS = 20 };
static size_t bytes;
static unsigned char *source, *copies;  // on the GPU
static unsigned char *ends;             // pinned

static int left(void *user, void *stream, int tag) { return cudaMemcpyAsync(copies, source, bytes, cudaMemcpyDefault, stream); }

static int right(void *user, void *stream, int tag) {
    int status = 0;
    // It takes longer than `left`, so that `fetch` has to wait for it. The last byte comes last.
    for (int i = 0; i < 4 && !status; i++) status = cudaMemcpyAsync(copies + bytes, source, bytes - 1, cudaMemcpyDefault, stream);
    return status ? status : (int)cudaMemcpyAsync(copies + 2 * bytes - 1, source + bytes - 1, 1, cudaMemcpyDefault, stream);
}

static int fetch(void *user, void *stream, int tag) {
    int status = 0;
    for (int i = 0; i < 2 && !status; i++) status = cudaMemcpyAsync(ends + i, copies + (i + 1) * bytes - 1, 1, cudaMemcpyDefault, stream);
    return status;
}

static int look(void *user, void *stream, int tag) {
    const int wanted = *(int *)user;
    if (ends[0] == wanted && ends[1] == wanted) return 0;
    fprintf(stderr, "the copies end in %d and %d, and not in %d\n", ends[0], ends[1], wanted);
    return -1;
}

int main(int argc, char **argv) {
    bytes = argc > 1 && !strcmp(argv[1], "--small") ? 1 << 10 : 1 << 28;
    const diamond_ops ops = {.run_left = left, .run_right = right, .run_fetch = fetch, .run_look = look};
    diamond_streams streams;
    int status = cudaMalloc((void **)&source, bytes);
    if (!status) status = cudaMalloc((void **)&copies, 2 * bytes);
    if (!status) status = cudaMallocHost((void **)&ends, 2);
    if (!status) status = diamond_create(&streams);
    for (int step = 1; step <= STEPS && !status; step++) {
        status = cudaMemsetAsync(source, step, bytes, 0);
        if (!status) status = diamond_step(&streams, &ops, &step);
    }
    if (status) return fprintf(stderr, "a call failed with status %d\n", status), 1;
    diamond_destroy(&streams);
    printf("each of %d steps saw the data that was written before it\n", STEPS);
    return 0;
}
