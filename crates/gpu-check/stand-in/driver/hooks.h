// How compiled code reports its accesses.
//
// With -Wp,-fsanitize=thread, g++ calls a function before each load and store, but does not link ThreadSanitizer,
// so the functions here take its place. Kernels are always compiled so, and a test's host code may be.
// Accesses inside other libraries, memcpy among them, are not reported.
#pragma once

namespace {
// That of the task which this thread is running. Every access reads it, so it has the fastest kind of storage.
[[gnu::tls_model("initial-exec")]] thread_local Footprint *running;

inline void touch(const void *address, size_t bytes, Access access) {
    if (Footprint *footprint = running) return footprint->add(address, bytes, access);
    if (pending_tasks == 0) return;
    std::lock_guard guard(lock);
    note_host_access(address, bytes, access);
}
}  // namespace

#define HOOKS_FOR_BYTES(n)                                                           \
    void __tsan_read##n(void *address) { touch(address, n, Access::Read); }          \
    void __tsan_write##n(void *address) { touch(address, n, Access::Write); }

// Host code's atomics, which the C++ library uses. They are done, and not checked.
#define HOOKS_FOR_BITS(n)                                                                                        \
    int##n##_t __tsan_atomic##n##_load(std::atomic<int##n##_t> *at, int) { return *at; }                         \
    void __tsan_atomic##n##_store(std::atomic<int##n##_t> *at, int##n##_t value, int) { *at = value; }           \
    int##n##_t __tsan_atomic##n##_fetch_add(std::atomic<int##n##_t> *at, int##n##_t by, int) { return at->fetch_add(by); }

extern "C" {
void stand_in_touch(const void *address, size_t bytes, Access access) { touch(untagged(address), bytes, access); }

HOOKS_FOR_BYTES(1) HOOKS_FOR_BYTES(2) HOOKS_FOR_BYTES(4) HOOKS_FOR_BYTES(8) HOOKS_FOR_BYTES(16)
HOOKS_FOR_BITS(8) HOOKS_FOR_BITS(32) HOOKS_FOR_BITS(64)
void __tsan_read_range(void *address, size_t bytes) { touch(address, bytes, Access::Read); }
void __tsan_write_range(void *address, size_t bytes) { touch(address, bytes, Access::Write); }

void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}
void __tsan_vptr_update(void **, void *) {}
}
