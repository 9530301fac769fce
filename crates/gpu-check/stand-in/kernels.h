// Lets g++ compile simple CUDA kernels. Their threads run one after another, last to first, so that a
// shuffle downwards finds the value that the higher lane has already offered. There are no barriers.
#pragma once
#include <cmath>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "stand_in.h"

#undef __global__
#undef __device__
#define __global__
#define __device__

static Three threadIdx, blockIdx, blockDim, gridDim;
static unsigned shuffles;

inline void __trap() { stand_in_trap(); }
inline void __nanosleep(unsigned) {}
template <class T> T atomicAdd(T *to, T value) { return std::exchange(*to, *to + value); }

template <class T> T __shfl_down_sync(unsigned, T value, unsigned distance, unsigned width = 32) {
    static T offered[32][64];
    const unsigned lane = threadIdx.x % 32, turn = shuffles++;
    offered[lane][turn] = value;
    return lane % width + distance < width ? offered[lane + distance][turn] : value;
}

template <class T> T on_device(T value) {
    if constexpr (std::is_pointer_v<T>) return static_cast<T>(stand_in_reach(value));
    return value;
}

template <class... A> void enqueue_kernel(void (*kernel)(A...), Shape shape, std::common_type_t<A>... arguments) {
    auto each = [](Three &index, Three size, auto body) {
        for (index.z = size.z; index.z--;)
            for (index.y = size.y; index.y--;)
                for (index.x = size.x; index.x--;) body();
    };
    stand_in_enqueue(shape.stream, [=, values = std::tuple<A...>(on_device(arguments)...)] {
        gridDim = shape.blocks, blockDim = shape.threads;
        each(blockIdx, gridDim, [&] { each(threadIdx, blockDim, [&] { shuffles = 0, std::apply(kernel, values); }); });
    });
}

template <class... A> void launch_kernel(void (*kernel)(A...), Shape shape, [[maybe_unused]] void **arguments) {
    std::apply([&](auto... values) { enqueue_kernel(kernel, shape, values...); },
               std::tuple<A...>{*static_cast<A *>(*arguments++)...});
}
