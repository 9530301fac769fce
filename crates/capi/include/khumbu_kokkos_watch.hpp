// A part of khumbu_kokkos.hpp: what makes it safe to run a call later than it was made.
//
// - Kokkos Tools' callbacks list the allocations, and tell when the program's own Kokkos call meets waiting work.
// - A scan of a functor's bytes shows whether it holds all that it uses, and has declared all that it holds.
// - Digests of the Views show whether the host has written there while work was waiting.
#ifndef KHUMBU_KOKKOS_WATCH_HPP
#define KHUMBU_KOKKOS_WATCH_HPP

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <new>
#include <string_view>

#include "khumbu_kokkos_views.hpp"

namespace khumbu::kokkos::detail {

// What has calls that have not run yet.
struct Waiter {
    virtual void interrupt(const std::string &by) = 0;
    // A deep_copy comes, of so many bytes.
    virtual void before_copy(const void *to, const void *from, size_t bytes) = 0;

  protected:
    ~Waiter() = default;
};

// It is null inside Khumbu, and on the threads of streams, so Khumbu's own kernels interrupt nothing.
inline thread_local Waiter *waiter = nullptr;

struct Allocation {
    Word start, end;
    std::string label;
};

class Tools {
  public:
    // Views may be freed after static objects are, so it never is.
    static Tools &get() {
        static Tools *const only = new Tools;
        return *only;
    }

    // Kokkos::initialize replaces the callbacks if it loads a tool. So this is called before that, and again by each
    // Step.
    void attach() {
        auto own = Kokkos::Tools::Experimental::get_callbacks();
        const auto chain = [&](auto event, auto callback) {
            if (own.*event != callback) next_.*event = std::exchange(own.*event, callback);
        };
        chain(&Events::allocate_data, on_allocate);
        chain(&Events::deallocate_data, on_deallocate);
        chain(&Events::begin_parallel_for, &on_kernel<&Events::begin_parallel_for>);
        chain(&Events::begin_parallel_reduce, &on_kernel<&Events::begin_parallel_reduce>);
        chain(&Events::begin_parallel_scan, &on_kernel<&Events::begin_parallel_scan>);
        chain(&Events::begin_deep_copy, on_copy);
        chain(&Events::begin_fence, on_fence);
        // Otherwise Kokkos would fence before each kernel.
        if (!own.request_tool_settings)
            own.request_tool_settings = [](uint32_t, Kokkos_Tools_ToolSettings *settings) {
                settings->requires_global_fencing = false;
            };
        Kokkos::Tools::Experimental::set_callbacks(own);
    }

    // The allocation that holds an address.
    std::optional<Allocation> find(Word address) {
        const std::lock_guard<std::mutex> lock(mutex_);
        const auto found = by_end_.upper_bound(address);
        if (found == by_end_.end() || address < found->second.start) return {};
        return found->second;
    }

  private:
    using Events = Kokkos::Tools::Experimental::EventSet;
    using Handle = Kokkos_Profiling_SpaceHandle;

    // Kokkos reports the address of an allocation's header, and the size of what follows that.
    static Word data_of(const void *header) {
        return reinterpret_cast<Word>(header) + sizeof(Kokkos::Impl::SharedAllocationHeader);
    }

    static void on_allocate(Handle space, const char *label, const void *header, uint64_t bytes) {
        if (get().next_.allocate_data) get().next_.allocate_data(space, label, header, bytes);
        const std::lock_guard<std::mutex> lock(get().mutex_);
        if (bytes > 0) get().by_end_[data_of(header) + bytes] = {data_of(header), data_of(header) + bytes, label};
    }

    static void on_deallocate(Handle space, const char *label, const void *header, uint64_t bytes) {
        if (get().next_.deallocate_data) get().next_.deallocate_data(space, label, header, bytes);
        const std::lock_guard<std::mutex> lock(get().mutex_);
        const auto found = get().by_end_.upper_bound(data_of(header));
        if (found != get().by_end_.end() && found->second.start == data_of(header)) get().by_end_.erase(found);
    }

    template <auto event> static void on_kernel(const char *name, uint32_t device, uint64_t *id) {
        // No waiting call can have a View that is being made or freed.
        if (waiter && std::strstr(name, "Kokkos::View::") != name)
            waiter->interrupt("Kokkos's kernel \"" + std::string(name) + "\"");
        if (get().next_.*event) (get().next_.*event)(name, device, id);
    }

    static void on_copy(Handle a, const char *to, const void *b, Handle c, const char *from, const void *d,
                        uint64_t bytes) {
        if (waiter) waiter->before_copy(b, d, bytes);
        if (get().next_.begin_deep_copy) get().next_.begin_deep_copy(a, to, b, c, from, d, bytes);
    }

    static void on_fence(const char *name, uint32_t device, uint64_t *id) {
        // Kokkos makes fences of its own when Views are made and freed, and names those after its classes.
        const auto says = [&](const char *part) { return std::strstr(name, part) != nullptr; };
        const bool is_internal = says("Kokkos::") || says("HostSpace") || says("SharedAllocationRecord");
        if (waiter && (!is_internal || says("Unnamed"))) waiter->interrupt("a fence");
        if (get().next_.begin_fence) get().next_.begin_fence(name, device, id);
    }

    std::mutex mutex_;
    std::map<Word, Allocation> by_end_;
    Events next_{};
};

inline const bool is_attached = (Tools::get().attach(), true);

#if KOKKOS_VERSION < 30500
// These releases tell no tool of Kokkos::fence, but pass it on to each back end.
struct FenceListener : Kokkos::Impl::ExecSpaceInitializerBase {
    void initialize(const Kokkos::InitArguments &) override {}
    void finalize(bool) override {}
    void print_configuration(std::ostream &, bool) override {}
    void fence() override {
        if (waiter) waiter->interrupt("a fence");
    }
};
inline const int is_listening = Kokkos::Impl::initialize_space_factory<FenceListener>("khumbu");
#endif

// A functor's words. It is copied onto set bits, so that a word with padding in it is no address.
template <class F> std::vector<Word> words_of(const F &functor) {
    alignas(F) unsigned char room[sizeof(F)];
    std::fill_n(static_cast<volatile unsigned char *>(room), sizeof(F), 0xff);
    // Through this pointer the compiler cannot see that the bytes which the copy leaves alone are indeterminate.
    void *volatile place = room;
    const F *copy = new (place) F(functor);
    auto words = words_at(place, sizeof(F));
    copy->~F();
    return words;
}

// Whether a word is an address in this process. Linux maps nothing outside these bounds, and a normal double is above.
inline bool is_address(Word word) {
    constexpr Word lowest = Word{1} << 16, highest = Word{1} << 48;
    if (word < lowest || word >= highest) return false;
    return msync(reinterpret_cast<void *>(word - word % sysconf(_SC_PAGESIZE)), 1, MS_ASYNC) == 0;
}

// Why a functor with these words might do something else if it ran later, or again. It is empty if there is no reason.
inline std::string obstacle(const std::vector<Word> &words, const Accesses &accesses, bool runs_on_host) {
    // What points into a declared View, or elsewhere into its allocation. The other words of a View are for its count
    // of uses.
    std::vector<bool> is_declared(words.size());
    std::vector<Word> known;
    std::string missing;
    for (const auto &[mode, view, reach] : accesses) {
        const auto allocation = Tools::get().find(view.start());
        bool is_held = view.size() == 0 || mode.empty();
        for (size_t place = 0; place < words.size(); place++) {
            if (view.spans(words[place]) ||
                (allocation && allocation->start <= words[place] && words[place] < allocation->end))
                is_declared[place] = is_held = true;
        }
        if (!is_held) missing = view.label;
        const auto own = words_at(view.view.get(), view.view_bytes);
        known.insert(known.end(), own.begin(), own.end());
        if (allocation && view.is_on_host) {
            // The header begins with the address of that count. A View that does not count sets its lowest bit.
            const auto *header = reinterpret_cast<const Kokkos::Impl::SharedAllocationHeader *>(allocation->start) - 1;
            const Word count = words_at(header, sizeof(Word))[0];
            known.insert(known.end(), {count, count | 1});
        }
    }
    std::string undeclared;
    bool has_pointer = false;
    for (size_t place = 0; place < words.size(); place++) {
        if (is_declared[place] || std::count(known.begin(), known.end(), words[place])) continue;
        if (const auto allocation = Tools::get().find(words[place]))
            undeclared += (undeclared.empty() ? "\"" : ", \"") + allocation->label + "\"";
        has_pointer = has_pointer || (runs_on_host && is_address(words[place]));
    }
    if (!undeclared.empty())
        return "holds View " + undeclared + ", which it does not declare; add reads, writes or ignores";
    const char *advice = "; capture by value, with KOKKOS_LAMBDA or in a member function KOKKOS_CLASS_LAMBDA";
    if (has_pointer)
        return std::string("holds a reference or a pointer, such as `this`, to something that is no declared View") +
               advice;
    return missing.empty() ? "" : "declares View \"" + missing + "\", but does not hold it" + advice;
}

// A buffer that is elsewhere than when a call was made. That happens only in the steps that tunings and checks add.
struct Move {
    Word start, end, to;
};

// Points the Views in a copy of a functor at the buffers' present memory. The copy still frees the ones that it was
// made with.
inline void follow(void *functor, size_t bytes, const std::vector<Move> &moves) {
    auto words = words_at(functor, bytes);
    for (Word &word : words) {
        const auto move =
            std::find_if(moves.begin(), moves.end(), [&](auto &own) { return own.start <= word && word < own.end; });
        if (move != moves.end()) word += move->to - move->start;
    }
    if (!words.empty()) std::memcpy(functor, words.data(), words.size() * sizeof(Word));
}

// Adds `count` elements that lie side by side.
inline size_t add_to_digest(const Layout &view, size_t digest, ptrdiff_t offset, ptrdiff_t count) {
    // Any odd factor makes the order count, and loses no bit.
    constexpr size_t factor = 31;
    const std::string_view bytes(view.data + offset * view.element, count * view.element);
    return factor * digest + std::hash<std::string_view>()(bytes);
}

// A digest of all the elements of a View, without the gaps between them.
inline size_t whole_digest(const Layout &view) {
    const auto order = view.fastest_first();
    ptrdiff_t adjacent = 1;
    int apart = 0;
    for (; apart < view.rank && (view.extents[order[apart]] == 1 || view.strides[order[apart]] == adjacent); apart++)
        adjacent *= view.extents[order[apart]];
    size_t digest = 0;
    for (ptrdiff_t run = 0, runs = view.size() / adjacent; run < runs; run++) {
        ptrdiff_t offset = 0, rest = run;
        for (int slower = apart; slower < view.rank; rest /= view.extents[order[slower++]])
            offset += rest % view.extents[order[slower]] * view.strides[order[slower]];
        digest = add_to_digest(view, digest, offset, adjacent);
    }
    return digest;
}

// A digest of its first and last element, its centre, and the centres of its faces, where messages arrive.
inline size_t sampled_digest(const Layout &view) {
    ptrdiff_t centre = 0, last = 0;
    for (int d = 0; d < view.rank; d++)
        centre += view.extents[d] / 2 * view.strides[d], last += (view.extents[d] - 1) * view.strides[d];
    size_t digest = 0;
    for (ptrdiff_t offset : {ptrdiff_t{0}, centre, last}) digest = add_to_digest(view, digest, offset, 1);
    for (int d = 0; d < view.rank; d++)
        for (ptrdiff_t steps : {-(view.extents[d] / 2), (view.extents[d] - 1) / 2})
            digest = add_to_digest(view, digest, centre + steps * view.strides[d], 1);
    return digest;
}

// The Views on the host that waiting calls use, as they were when those calls were made.
class Watched {
  public:
    // A pass over a View costs about as much as a kernel, so of a large one a few elements have to do.
    static bool is_small(const Layout &view) { return view.size() * view.element <= small_view; }

    void add(const Memory &view, bool is_written, bool wholly) {
        if (!view.is_on_host || view.size() == 0) return;
        const auto disturbs = [&](const Writer &writer) { return writer.view.overlaps(view) && writer.is_active(); };
        const bool is_still = std::none_of(writers_.begin(), writers_.end(), disturbs);
        const Share share = !is_still ? Share::none : wholly ? Share::all : Share::samples;
        for (Entry &entry : entries_) {
            if (entry.view.spans(view.start()) && entry.share >= share && place_in(entry.view, view)) {
                entry.is_written = entry.is_written || (is_written && view.size() == entry.view.size());
                return;
            }
        }
        entries_.push_back({view, is_written, share, digest(view, share)});
    }

    // A message or a thread may write there for as long as `is_active` says, so what overlaps it is not compared.
    void add_writer(const Layout &view, std::function<bool()> is_active) {
        writers_.remove_if([](const Writer &writer) { return !writer.is_active(); });
        writers_.push_back({view, std::move(is_active)});
    }

    // On a host back end a View is its own mirror, so a program writes to it, and then copies it onto itself. Returns
    // the View in which such a copy may follow a change that no digest shows. A copy of all that kernels write is taken
    // to fetch their result.
    const Memory *unseen_upload(const Layout &copied) const {
        const Memory *found = nullptr;
        for (const auto &[view, is_written, share, digest] : entries_) {
            if (!view.overlaps(copied)) continue;
            if (is_written && copied.start() <= view.start() && view.end() <= copied.end()) return nullptr;
            if (share == Share::all && view.start() <= copied.start() && copied.end() <= view.end()) return nullptr;
            if (share != Share::all) found = &view;
        }
        return found;
    }

    // Forgets them all, and returns one that has changed.
    std::optional<Memory> take_change() {
        std::optional<Memory> changed;
        for (const Entry &entry : entries_)
            if (digest(entry.view, entry.share) != entry.digest) changed = entry.view;
        entries_.clear();
        return changed;
    }

  private:
    // So many bytes take a few microseconds, as a call of a Step does.
    static constexpr ptrdiff_t small_view = 16 * 1024;

    enum class Share { none, samples, all };
    struct Entry {
        Memory view;
        bool is_written;
        Share share;
        size_t digest;
    };
    struct Writer {
        Layout view;
        std::function<bool()> is_active;
    };

    static size_t digest(const Layout &view, Share share) {
        return share == Share::all ? whole_digest(view) : share == Share::samples ? sampled_digest(view) : 0;
    }

    std::vector<Entry> entries_;
    std::list<Writer> writers_;
};

}  // namespace khumbu::kokkos::detail

#endif
