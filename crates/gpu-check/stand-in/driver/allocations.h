// The memory that the GPU can reach: its own, and pinned host memory. All of it is really host memory.
#pragma once

namespace {
constexpr size_t PAGE = 4096;

struct Allocation {
    char *start;
    size_t bytes;
    bool is_on_gpu;
    CUcontext context;
    bool is_managed = false;
    // For pinned memory: how much pending work was given an address in it, and while any was, what it last held.
    long users = 0;
    std::vector<char> known = {};
};

// By their real addresses.
std::map<uintptr_t, std::shared_ptr<Allocation>> allocations;

char *untagged(const void *address) { return reinterpret_cast<char *>(uintptr_t(address) & ~ON_GPU); }

// The allocation that has all of these bytes, or null. The address may be tagged or real.
std::shared_ptr<Allocation> allocation_of(const void *address, size_t bytes = 0) {
    const auto after = allocations.upper_bound(uintptr_t(untagged(address)));
    if (after == allocations.begin()) return nullptr;
    const auto &found = std::prev(after)->second;
    return untagged(address) + bytes <= found->start + found->bytes ? found : nullptr;
}

bool is_on_gpu(const void *address) {
    const auto found = allocation_of(address, 1);
    return found && found->is_on_gpu;
}

bool is_page_allocated(uintptr_t page) {
    const auto after = allocations.lower_bound((page + 1) * PAGE);
    return after != allocations.begin() && std::prev(after)->first + std::prev(after)->second->bytes > page * PAGE;
}

// The real memory behind an address, which must have `bytes` if it is on the GPU.
char *reach(uintptr_t address, size_t bytes) {
    const void *pointer = reinterpret_cast<void *>(address);
    if ((address & ON_GPU) && !allocation_of(pointer, bytes)) misuse("an address is outside every allocation");
    return untagged(pointer);
}
}  // namespace

extern "C" void *stand_in_reach(const void *address) {
    std::lock_guard guard(lock);
    if (address && !allocation_of(address)) misuse("a kernel gets an address that is neither on the GPU nor pinned");
    return untagged(address);
}
