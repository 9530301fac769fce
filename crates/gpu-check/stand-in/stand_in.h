// What the stand-in driver offers to kernels and to the stand-in runtime.
#pragma once
#include <cstdint>
#include <functional>

// The bit that marks a GPU address.
constexpr uintptr_t ON_GPU = uintptr_t(1) << 62;

struct Three {
    unsigned x, y, z;
};

struct Shape {
    Three blocks, threads;
    void *stream;
};

extern "C" {
void stand_in_enqueue(void *stream, std::function<void()> work);
// The real memory behind an address that a kernel gets.
void *stand_in_reach(const void *address);
// Poisons the context, as a fault in a kernel does.
void stand_in_trap();
}
