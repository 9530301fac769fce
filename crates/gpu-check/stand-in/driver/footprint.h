// The bytes of GPU and pinned memory that one piece of work accessed: a bit for each byte and kind of access.
#pragma once

namespace {
class Footprint {
    static constexpr size_t WORD = 64, KINDS = 3, CACHED = 64;
    using Page = std::array<std::array<uint64_t, KINDS>, PAGE / WORD>;

    std::map<uintptr_t, Page> pages;
    // Kernels access memory all the time, so recent answers are kept. Null stands for other memory, such as the stack.
    std::array<std::pair<uintptr_t, Page *>, CACHED> cache{};

    Page *page_at(uintptr_t number) {
        auto &entry = cache[number % CACHED];
        if (entry.first != number) entry = {number, is_page_allocated(number) ? &pages[number] : nullptr};
        return entry.second;
    }

   public:
    Footprint() = default;
    Footprint(const Footprint &) = delete;

    bool is_empty() const { return pages.empty(); }

    void add(const void *address, size_t bytes, Access access) {
        for (uintptr_t at = uintptr_t(address), end = at + bytes; at < end;) {
            const size_t first = at % WORD, count = std::min(end - at, WORD - first);
            if (Page *page = page_at(at / PAGE)) (*page)[at % PAGE / WORD][int(access)] |= ~0ull >> (WORD - count) << first;
            at += count;
        }
    }

    // The first byte at which the accesses of the two conflict, or null.
    const char *conflict_with(const Footprint &other) const {
        for (const auto &[number, ours] : pages) {
            const auto theirs = other.pages.find(number);
            if (theirs == other.pages.end()) continue;
            for (size_t word = 0; word < ours.size(); word++) {
                const auto [read, written, atomic] = ours[word];
                const auto [also_read, also_written, also_atomic] = theirs->second[word];
                const uint64_t clash = (written & (also_read | also_written | also_atomic)) |
                                       (read & (also_written | also_atomic)) | (atomic & (also_read | also_written));
                if (clash) return reinterpret_cast<char *>(number * PAGE + word * WORD + __builtin_ctzll(clash));
            }
        }
        return nullptr;
    }
};
}  // namespace
