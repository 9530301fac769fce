// Allocation, copies and memsets.
#pragma once

namespace {
// What fresh memory holds: as a floating-point number, it is a NaN.
constexpr int UNINITIALISED = 0xff;

// What copies have moved between the host and the GPU, either way.
long bytes_crossed;

size_t most_bytes() { return setting("STAND_IN_MEMORY", 1L << 32); }

void add_allocation(void *start, size_t bytes, bool is_on_gpu) {
    allocations[uintptr_t(start)] = std::make_shared<Allocation>(Allocation{static_cast<char *>(start), bytes, is_on_gpu, current});
    ++resources;
}

// Each allocation has pages of its own, so that footprints leave all other memory out.
uintptr_t allocate(size_t bytes, bool is_on_gpu) {
    need_context();
    need_no_strict_capture();
    if (bytes == 0) throw CUDA_ERROR_INVALID_VALUE;
    void *start = bytes > most_bytes() ? nullptr : aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
    if (!start) throw CUDA_ERROR_OUT_OF_MEMORY;
    add_allocation(memset(start, UNINITIALISED, bytes), bytes, is_on_gpu);
    return uintptr_t(start) | (is_on_gpu ? ON_GPU : 0);
}

// As the real driver does, this waits for the context first.
void *remove_allocation(const void *address) {
    char *start = untagged(address);
    if (!allocations.count(uintptr_t(start))) misuse("memory is freed twice");
    need_no_strict_capture();
    const auto allocation = allocations.at(uintptr_t(start));
    try {
        wait_for(end_of(allocation->context));
    } catch (CUresult) {
        // The context is poisoned, so nothing will run again. The next call says so.
    }
    watched.erase(allocation);
    allocations.erase(uintptr_t(start));
    --resources;
    return start;
}

// `count` rows of `bytes` each. Their starts are a pitch apart.
struct Rows {
    size_t bytes, count = 1, to_pitch = 0, from_pitch = 0;

    size_t span(size_t pitch) const { return count ? (count - 1) * pitch + bytes : 0; }
};

Work copying(char *to, const char *from, Rows rows) {
    const bool does_cross = is_on_gpu(to) != is_on_gpu(from);
    const auto run = [=] {
        if (does_cross) bytes_crossed += rows.bytes * rows.count;
        for (size_t row = 0; row < rows.count; row++) {
            touch(from + row * rows.from_pitch, rows.bytes, Access::Read);
            touch(to + row * rows.to_pitch, rows.bytes, Access::Write);
            memmove(to + row * rows.to_pitch, from + row * rows.from_pitch, rows.bytes);
        }
    };
    return {Work::Copy, "a copy", {to, from}, run};
}

// The real driver is done with pageable memory by the time it returns. On the way to the GPU, that
// only means that it has taken the data, which may arrive later.
void copy(uintptr_t to, uintptr_t from, Rows rows, CUstream stream) {
    char *target = reach(to, rows.span(rows.to_pitch)), *source = reach(from, rows.span(rows.from_pitch));
    const bool is_captured = stream_of(stream).capture != nullptr;
    if (is_captured || (allocation_of(target) && allocation_of(source))) return submit(stream, copying(target, source, rows));
    if (to & ON_GPU) {
        const auto taken = std::make_shared<std::vector<char>>(source, source + rows.span(rows.from_pitch));
        Work work = copying(target, taken->data(), rows);
        work.run = [taken, run = work.run] { run(); };
        return submit(stream, work);
    }
    submit(stream, copying(target, source, rows));
    wait_for(stream_of(stream).clock);
}

// The blocking copy uses the legacy stream. It blocks only for as long as it needs host memory.
void copy_and_wait(uintptr_t to, uintptr_t from, size_t bytes) {
    need_no_strict_capture();
    const bool is_pageable = !allocation_of(reinterpret_cast<void *>(from));
    if (is_pageable) wait_for(next_on(stream_of(nullptr)));
    copy(to, from, {bytes}, nullptr);
    if (!(to & ON_GPU) || (!(from & ON_GPU) && !is_pageable)) wait_for(stream_of(nullptr).clock);
}

void copy_rows(const CUDA_MEMCPY2D &c, CUstream stream) {
    const uintptr_t to = c.dstMemoryType == CU_MEMORYTYPE_HOST ? uintptr_t(c.dstHost) : c.dstDevice;
    const uintptr_t from = c.srcMemoryType == CU_MEMORYTYPE_HOST ? uintptr_t(c.srcHost) : c.srcDevice;
    if (c.Height > 1 && c.WidthInBytes > std::min(c.dstPitch, c.srcPitch)) throw CUDA_ERROR_INVALID_VALUE;
    copy(to + c.dstY * c.dstPitch + c.dstXInBytes, from + c.srcY * c.srcPitch + c.srcXInBytes,
         {c.WidthInBytes, c.Height, c.dstPitch, c.srcPitch}, stream);
}

template <class Value> void set(uintptr_t to, Value value, Rows rows, CUstream stream) {
    char *start = reach(to, rows.span(rows.to_pitch));
    if (!allocation_of(start, rows.span(rows.to_pitch)) || to % sizeof(Value)) throw CUDA_ERROR_INVALID_VALUE;
    const auto run = [=] {
        for (size_t row = 0; row < rows.count; row++) {
            touch(start + row * rows.to_pitch, rows.bytes, Access::Write);
            std::fill_n(reinterpret_cast<Value *>(start + row * rows.to_pitch), rows.bytes / sizeof(Value), value);
        }
    };
    submit(stream, {Work::Memset, "a memset", {start}, run});
}

void describe_pointer(void *answer, CUpointer_attribute what, CUdeviceptr address) {
    const auto found = allocation_of(reinterpret_cast<void *>(address), 1);
    if (!found) throw CUDA_ERROR_INVALID_VALUE;
    switch (what) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: *static_cast<CUcontext *>(answer) = found->context; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int *>(answer) = long(found->context) - 1; break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *static_cast<unsigned *>(answer) = found->is_on_gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST; break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: *static_cast<unsigned *>(answer) = found->is_managed; break;
        default: misuse("the stand-in does not know this attribute of a pointer");
    }
}
}  // namespace

extern "C" {
long stand_in_bytes_crossed() {
    std::lock_guard guard(lock);
    return std::exchange(bytes_crossed, 0);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { CALL(*address = allocate(bytes, true)); }
// The host can reach it, so its address has no mark.
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned) {
    CALL(*address = allocate(bytes, true) & ~ON_GPU; allocations.at(*address)->is_managed = true);
}
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) { CALL(*address = (void *)allocate(bytes, false)); }
CUresult cuMemHostRegister(void *address, size_t bytes, unsigned) { CALL(need_context(); add_allocation(address, bytes, false)); }
CUresult cuMemFree(CUdeviceptr address) { RELEASE(free(remove_allocation((void *)address))); }
CUresult cuMemFreeHost(void *address) { RELEASE(free(remove_allocation(address))); }
CUresult cuMemHostUnregister(void *address) { RELEASE(remove_allocation(address)); }
CUresult cuMemGetInfo(size_t *available, size_t *total) { CALL(*available = setting("STAND_IN_SPARE", *total = most_bytes())); }
CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute what, CUdeviceptr address) { CALL(describe_pointer(answer, what, address)); }

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) { CALL(copy_and_wait(to, from, bytes)); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CALL(copy(to, from, {bytes}, stream), stream);
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream) { CALL(copy_rows(*rows, stream), stream); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) { CALL(set(to, value, {count}, stream), stream); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) { CALL(set(to, value, {2 * count}, stream), stream); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) { CALL(set(to, value, {4 * count}, stream), stream); }
CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height, CUstream stream) {
    CALL(set(to, value, (Rows{width, height, pitch}), stream), stream);
}
}
