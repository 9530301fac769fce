// What the stand-in driver offers to kernels, to the other stand-in libraries, and to tests.
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

// The bit that marks a GPU address. The host faults if it uses one.
constexpr uintptr_t ON_GPU = uintptr_t(1) << 62;

struct Three {
    unsigned x, y, z;
};

struct Shape {
    Three blocks, threads;
    void *stream;
};

// Two accesses to a byte conflict unless both are reads or both are atomic.
enum class Access { Read, Write, Atomic };

// What a stream can be given to do.
struct Work {
    // The values are those of CUgraphNodeType.
    enum Kind { Kernel = 0, Copy = 1, Memset = 2, HostFunction = 3, EventWait = 6, EventRecord = 7 } kind;
    // What the report of a race calls it.
    const char *name;
    // The real addresses that it was given.
    std::vector<const void *> addresses;
    std::function<void()> run;
    // If this is set, the work cannot run until it returns true. That is how one rank waits for another.
    std::function<bool()> is_ready = nullptr;
};

extern "C" {
// Adds work to a stream, or to the graph that it is capturing. It returns a CUresult.
int stand_in_submit(void *stream, const Work &work);
// The error of this thread's latest failed submission, which is then forgotten.
int stand_in_last_error();
// The real memory behind an address that a kernel gets.
void *stand_in_reach(const void *address);
// Reports an access by the work that is running, or else by the host, to the check for races.
void stand_in_touch(const void *address, size_t bytes, Access access);
// Poisons the context, as a fault in a kernel does.
void stand_in_trap();
// Whether the calling thread has a current context.
bool stand_in_has_context();
// The id of the capture that a stream is in, or 0.
long stand_in_capture_of(void *stream);

// The rest is for tests.

// The calls since the last time, a line each. Nothing is recorded until the first time.
const char *stand_in_record();
// Makes the call after `count` more fail, and returns whether the last such call was reached.
bool stand_in_fail_after(long count);
// Makes the wait for an event after `count` more do nothing, and returns whether the last such wait was reached.
bool stand_in_ignore_wait_after(long count);
// The number of races since the last time. Those that are never asked for fail the process when it exits.
long stand_in_races();
// The bytes that copies have moved between the host and the GPU since the last time.
long stand_in_bytes_crossed();
// The number of handles and allocations that have not been released.
long stand_in_resources();
// How many kernels, copies, memsets and host functions have been issued and have not run.
long stand_in_queued();
}

// Enqueues a function that stands for a kernel.
inline int stand_in_enqueue(void *stream, std::function<void()> run) {
    return stand_in_submit(stream, {Work::Kernel, "a kernel", {}, std::move(run)});
}
