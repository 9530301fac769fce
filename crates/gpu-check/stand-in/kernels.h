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

inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
using std::isfinite, std::isinf, std::isnan;

// It reports its access itself, as the compiler would take that for a read and a write.
template <class T, class Change> [[gnu::no_sanitize("thread")]] T atomically(T *to, Change change) {
    stand_in_touch(to, sizeof(T), Access::Atomic);
    const T old = *to;
    *to = change(old);
    return old;
}

template <class T> T atomicAdd(T *to, T value) { return atomically(to, [=](T old) -> T { return old + value; }); }
template <class T> T atomicOr(T *to, T value) { return atomically(to, [=](T old) -> T { return old | value; }); }
template <class T> T atomicExch(T *to, T value) { return atomically(to, [=](T) { return value; }); }
template <class T> T atomicCAS(T *to, T guess, T value) { return atomically(to, [=](T old) { return old == guess ? value : old; }); }
template <class T> T atomicMin(T *to, T value) { return atomically(to, [=](T old) { return value < old ? value : old; }); }
template <class T> T atomicMax(T *to, T value) { return atomically(to, [=](T old) { return value > old ? value : old; }); }

template <class T> T __shfl_down_sync(unsigned, T value, unsigned distance, unsigned width = 32) {
    static T offered[32][64];
    const unsigned lane = threadIdx.x % 32, turn = shuffles++;
    offered[lane][turn] = value;
    return lane % width + distance < width ? offered[lane + distance][turn] : value;
}

// An argument as the kernel gets it. If it is an address, that is added to the list.
template <class T> T on_device(T value, std::vector<const void *> &addresses) {
    if constexpr (std::is_pointer_v<T>) {
        value = static_cast<T>(stand_in_reach(value));
        addresses.push_back(value);
    }
    return value;
}

// It returns a CUresult.
template <class... A>
int enqueue_kernel(void (*kernel)(A...), Shape shape, std::common_type_t<A>... arguments) {
    auto each = [](Three &index, Three size, auto body) {
        for (index.z = size.z; index.z--;)
            for (index.y = size.y; index.y--;)
                for (index.x = size.x; index.x--;) body();
    };
    Work work{Work::Kernel, "a kernel", {}, nullptr};
    work.run = [=, values = std::tuple<A...>(on_device(arguments, work.addresses)...)] {
        gridDim = shape.blocks, blockDim = shape.threads;
        each(blockIdx, gridDim, [&] { each(threadIdx, blockDim, [&] { shuffles = 0, std::apply(kernel, values); }); });
    };
    return stand_in_submit(shape.stream, work);
}

template <class... A> int launch_kernel(void (*kernel)(A...), Shape shape, [[maybe_unused]] void **arguments) {
    return std::apply([&](auto... values) { return enqueue_kernel(kernel, shape, values...); },
                      std::tuple<A...>{*static_cast<A *>(*arguments++)...});
}
