// A stand-in for GCC's OpenACC runtime on the stand-in driver, for tests only. As on a GPU, a data region makes second
// copies of its arrays, and kernels work on those. It knows only whole arrays of a fixed size, and scalars.
#include <cuda_runtime_api.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "stand_in.h"

namespace {
// How GCC describes a variable of a construct. Two of the bits say which way a data region copies it.
constexpr int KIND = 0xff, TO_GPU = 1, FROM_GPU = 2, USE_DEVICE = 14;
// A kernel's launch ends in a list of tags, each with a code and an operand. The greatest operand means "see the next".
constexpr unsigned CODE_SHIFT = 28, DIMENSIONS = 1, QUEUE = 2, OPERAND = 0xffff;

struct Mapped {
    void *on_host;
    size_t bytes;
    int kind;
};

std::map<void *, void *> copies;
// What each open data region has mapped.
std::vector<std::vector<Mapped>> regions;
std::map<int, cudaStream_t> queues;

void expect(bool holds, const char *otherwise) {
    if (!holds) fprintf(stderr, "the stand-in for OpenACC was misused: %s\n", otherwise), abort();
}

void ok(int status) { expect(status == 0, "a call to CUDA failed"); }

void *copy_of(void *on_host) {
    expect(copies.count(on_host), "an array is not present");
    return copies[on_host];
}

cudaStream_t stream_of(int queue) {
    if (!queues.count(queue)) ok(cudaStreamCreate(&queues[queue]));
    return queues[queue];
}

int queue_among(va_list tags) {
    while (const unsigned tag = va_arg(tags, unsigned)) {
        const unsigned code = tag >> CODE_SHIFT, operand = tag & OPERAND;
        if (code == QUEUE) return operand == OPERAND ? va_arg(tags, int) : operand;
        expect(code == DIMENSIONS, "it lacks a clause of this kernel");
        for (int left = __builtin_popcount(operand); left > 0; left--) va_arg(tags, unsigned);
    }
    return expect(false, "a kernel is not asynchronous"), 0;
}
}  // namespace

extern "C" {
// `host_data` is a data region too, which replaces addresses.
void GOACC_data_start(int, size_t count, void **addresses, size_t *sizes, unsigned short *kinds) {
    regions.emplace_back();
    for (size_t each = 0; each < count; each++) {
        if ((kinds[each] & KIND) == USE_DEVICE) {
            addresses[each] = copy_of(addresses[each]);
            continue;
        }
        regions.back().push_back({addresses[each], sizes[each], kinds[each]});
        ok(cudaMalloc(&copies[addresses[each]], sizes[each]));
        if (kinds[each] & TO_GPU) ok(cudaMemcpy(copies[addresses[each]], addresses[each], sizes[each], cudaMemcpyDefault));
    }
}

void GOACC_data_end() {
    for (const auto &[on_host, bytes, kind] : regions.back()) {
        if (kind & FROM_GPU) ok(cudaMemcpy(on_host, copies[on_host], bytes, cudaMemcpyDefault));
        ok(cudaFree(copies.extract(on_host).mapped()));
    }
    regions.pop_back();
}

void GOACC_parallel_keyed(int, void (*kernel)(void *), size_t count, void **addresses, size_t *sizes, unsigned short *kinds, ...) {
    std::vector<void *> arguments(count);
    std::map<size_t, std::vector<char>> scalars;
    for (size_t each = 0; each < count; each++) {
        const char *start = static_cast<char *>(addresses[each]);
        if ((kinds[each] & KIND) == TO_GPU) scalars[each].assign(start, start + sizes[each]);
        else arguments[each] = stand_in_reach(copy_of(addresses[each]));
    }
    va_list tags;
    va_start(tags, kinds);
    ok(stand_in_enqueue(stream_of(queue_among(tags)), [=]() mutable {
        for (auto &[each, bytes] : scalars) arguments[each] = bytes.data();
        kernel(arguments.data());
    }));
    va_end(tags);
}

void GOACC_wait(int, int count, ...) {
    va_list awaited;
    va_start(awaited, count);
    while (count--) ok(cudaStreamSynchronize(stream_of(va_arg(awaited, int))));
    va_end(awaited);
}

// As GCC's does, it destroys the stream that the queue had.
int acc_set_cuda_stream(int queue, cudaStream_t stream) {
    if (queues.count(queue)) ok(cudaStreamDestroy(queues[queue]));
    queues[queue] = stream;
    return 1;
}
}
