// A part of khumbu_kokkos.hpp: a sequence of calls that comes again and again, as a Khumbu program.
//
// The program's ops hold no functor. Each looks up the call of its own step, so it sees that step's Views and scalars.
#ifndef KHUMBU_KOKKOS_SEQUENCE_HPP
#define KHUMBU_KOKKOS_SEQUENCE_HPP

#include <cctype>
#include <set>

#include "khumbu_kokkos_watch.hpp"

namespace khumbu::kokkos {

using Space = Kokkos::DefaultExecutionSpace;

namespace detail {

// All that differs between back ends is here. Kokkos runs one kernel at a time on an instance, so each stream has its
// own.
#if defined(KOKKOS_ENABLE_CUDA)
constexpr int device = KHUMBU_CUDA;
constexpr bool has_host_instances = false;
inline void follow_default_instance(Program &program) { program.start_after(Space().cuda_stream()); }
inline size_t threads_for(bool) { return 0; }
inline Space new_instance(Op op, size_t) { return Space(op.stream); }
#else
static_assert(std::is_same_v<Space::memory_space, Kokkos::HostSpace>,
              "Khumbu works with Kokkos's CUDA and host back ends");
constexpr int device = KHUMBU_HOST;
inline void follow_default_instance(Program &) {}
#if defined(KOKKOS_ENABLE_OPENMP) && KOKKOS_VERSION >= 40400
constexpr bool has_host_instances = true;
// A team's size and the order of a sum depend on the threads, so only a loop makes do with its stream's share.
inline size_t threads_for(bool is_loop) {
    const int all = Space().concurrency();
    return is_loop ? std::min({all, khumbu::threads(), omp_get_max_threads()}) : all;
}
inline Space new_instance(Op, size_t threads) { return Space(static_cast<int>(threads)); }
#elif !defined(KOKKOS_ENABLE_THREADS) && !defined(KOKKOS_ENABLE_HPX) && KOKKOS_VERSION >= 40400
constexpr bool has_host_instances = true;
inline size_t threads_for(bool) { return 1; }
inline Space new_instance(Op, size_t) { return Kokkos::Experimental::partition_space(Space(), 1, 1)[0]; }
#else
constexpr bool has_host_instances = false;
inline size_t threads_for(bool) { return 0; }
inline Space new_instance(Op, size_t) { return Space(); }
#endif
#endif

class Instances {
  public:
    const Space &of(Op op, bool is_loop) {
        const auto key = std::make_tuple(op.stream, op.stream_index, threads_for(is_loop));
        const std::lock_guard<std::mutex> lock(mutex_);
        const auto found = instances_.find(key);
        return (found != instances_.end() ? found : instances_.emplace(key, new_instance(op, std::get<2>(key))).first)
            ->second;
    }

  private:
    std::mutex mutex_;
    std::map<std::tuple<CUstream_st *, int, size_t>, Space> instances_;
};

// How a call is to run this time.
struct Run {
    const Space &space;
    // The iterations to run, if not all of its policy's.
    const Range *box = nullptr;
    // The sizes of its policy's tiles, if not those that it was made with.
    const std::vector<int> *tile = nullptr;
    // A message's tag, if Khumbu will wait for it. Otherwise it blocks.
    std::optional<int> tag = {};
};

enum class Kind { loop, device, message };

struct Call {
    std::string name;
    Kind kind;
    Range range;
    Accesses accesses;
    std::function<void(const Run &, const std::vector<Move> &)> body;
    // For each access that has elements, the index of its buffer, and its region there.
    std::vector<std::tuple<std::string, size_t, std::string>> clauses = {};
};

// The calls of one step.
struct Batch {
    std::vector<Call> calls;
    std::vector<Memory> buffers;
    // Batches with the same outline and sizes differ only in where their Views are, and in their functors' values.
    std::string outline, sizes;
    size_t number = 0;

    explicit Batch(std::vector<Call> given) : calls(std::move(given)) {
        std::vector<const Memory *> views;
        for (const Call &call : calls)
            for (const Access &access : call.accesses) views.push_back(&access.memory);
        buffers = buffers_of(views);
        for (Call &call : calls) add_clauses(call);
        for (const Memory &buffer : buffers) {
            append_bytes(buffer.declare);
            for (int d = 0; d < buffer.rank; d++) append_bytes(buffer.extents[d]), append_bytes(buffer.strides[d]);
        }
    }

    // Runs them as Kokkos alone would.
    void run_plainly() const {
        const Space space;
        for (const Call &call : calls) {
            if (call.kind == Kind::message) space.fence();
            call.body({space}, {});
        }
        space.fence();
    }

  private:
    template <class T> void append_bytes(T value) {
        sizes.append(reinterpret_cast<const char *>(&value), sizeof value);
    }

    void add_clauses(Call &call) {
        outline += call.name + '\0' + static_cast<char>(call.kind);
        for (int index = 0; call.kind == Kind::loop && index < call.range.rank; index++)
            append_bytes(call.range.from[index]), append_bytes(call.range.to[index]);
        for (const Access &access : call.accesses) {
            if (access.mode.empty() || access.memory.size() == 0) continue;
            const auto own = std::find_if(buffers.begin(), buffers.end(),
                                          [&](auto &buffer) { return buffer.spans(access.memory.start()); });
            const size_t buffer = own - buffers.begin();
            const std::string region = region_of(access, *own, call.range, call.kind == Kind::loop);
            call.clauses.emplace_back(access.mode, buffer, region);
            outline += access.mode + std::to_string(buffer);
            sizes += region + '\0';
        }
    }
};

// A label as a name that can stand in a clause, and is none of those `taken`.
inline std::string new_name(std::string label, std::set<std::string> &taken) {
    const auto divides = [](unsigned char letter) { return letter < 0x80 && !std::isalnum(letter) && letter != '-'; };
    std::replace_if(label.begin(), label.end(), divides, '_');
    if (label.empty()) label = "unnamed";
    std::string name = label;
    for (int count = 2; !taken.insert(name).second; count++) name = label + "_" + std::to_string(count);
    return name;
}

using Tiles = std::map<std::string, std::vector<std::vector<int>>>;

class Sequence {
  public:
    // `first` is the batch that it was first seen as, whose labels name the buffers.
    explicit Sequence(const Batch &first) : sizes(first.sizes) {
        std::set<std::string> taken;
        for (const Memory &buffer : first.buffers) {
            names_.push_back(new_name(buffer.label, taken));
            addresses_.push_back(buffer.data);
        }
    }

    // Declares the calls of `batch` in `program`. At most `unfinished` steps of it may be under way.
    void build(Program &&fresh, const Batch &batch, size_t unfinished, const Tiles &tiles, Instances &instances) {
        batches_.resize(unfinished);
        program.emplace(std::move(fresh));
        for (size_t buffer = 0; buffer < names_.size(); buffer++)
            batch.buffers[buffer].declare(*program, names_[buffer], batch.buffers[buffer]);
        declare_swaps(batch.buffers);
        std::set<std::string> taken;
        for (size_t place = 0; place < batch.calls.size(); place++) {
            const Call &call = batch.calls[place];
            const auto own = tiles.find(call.name);
            const bool has_tiles = own != tiles.end() && call.kind == Kind::loop;
            declare(call, place, new_name(call.name, taken), has_tiles ? own->second : Tiles::mapped_type(), instances);
        }
    }

    // Whether the program's swaps have put its buffers where those of `batch` are.
    bool is_bound_to(const Batch &batch) const {
        return std::equal(addresses_.begin(), addresses_.end(), batch.buffers.begin(),
                          [](char *own, auto &buffer) { return own == buffer.data; });
    }

    // Makes `batch` the next step's. If it is not bound to that, no step may be under way.
    void take(std::shared_ptr<Batch> batch) {
        for (size_t buffer = 0; buffer < names_.size(); buffer++) {
            char *const now = batch->buffers[buffer].data;
            if (std::exchange(addresses_[buffer], now) != now) program->rebind(names_[buffer], now);
        }
        batch->number = steps_;
        batches_[steps_ % batches_.size()] = std::move(batch);
    }

    void issue(bool waits) {
        steps_++;
        for (auto [a, b] : swaps_) std::swap(addresses_[a], addresses_[b]);
        waits ? program->step() : program->launch();
    }

    // Whether some step may write the memory that a buffer has now.
    bool changes(size_t buffer) const { return written_.count(buffer) || swapped_.count(buffer); }
    size_t steps() const { return steps_; }

    // Lets go of the Views, once no step is under way.
    void release() { std::fill(batches_.begin(), batches_.end(), nullptr); }

  private:
    // Memory that has gone from one buffer to another since the sequence was first seen will likely go on so. If it
    // does not, the buffers are bound anew.
    void declare_swaps(const std::vector<Memory> &now) {
        // A functor may reach the parts of one allocation through the whole, and could not follow them then.
        const auto is_whole = [](const Memory &view) {
            const auto allocation = Tools::get().find(view.start());
            return !allocation || allocation->start == view.start();
        };
        for (size_t a = 0; a < now.size(); a++) {
            const size_t b = std::find(addresses_.begin() + a, addresses_.end(), now[a].data) - addresses_.begin();
            if (b == a || b == now.size() || !now[a].is_like(now[b]) || !is_whole(now[a]) || !is_whole(now[b]))
                continue;
            program->swap_each_step(names_[a], names_[b]);
            std::swap(addresses_[a], addresses_[b]);
            swaps_.emplace_back(a, b);
            swapped_.insert({a, b});
        }
        std::transform(now.begin(), now.end(), addresses_.begin(), [](auto &buffer) { return buffer.data; });
    }

    void declare(const Call &call, size_t place, const std::string &name, const Tiles::mapped_type &tiles,
                 Instances &instances) {
        std::string clauses;
        for (const auto &[mode, buffer, region] : call.clauses) {
            clauses += mode + " " + names_[buffer] + region + "; ";
            if (mode != "reads") written_.insert(buffer);
        }
        if (call.kind == Kind::message) {
            program->post(name, clauses + "channel " + name,
                          [this, place](Op op) { run(place, {Space(), nullptr, nullptr, op.tag}); });
            return program->wait(name + " done", "for " + name);
        } else if (call.kind == Kind::device) {
            return program->device(name, clauses,
                                   [this, place, &instances](Op op) { run(place, {instances.of(op, false)}); });
        }
        int &tile = chosen_tiles_.emplace_back(0);
        if (!tiles.empty()) {
            std::vector<int> values(tiles.size() + 1);
            std::iota(values.begin(), values.end(), 0);
            program->parameter(name + "_tiles", values, tile);
            program->equivalent(name + "_tiles");
            clauses += "uses " + name + "_tiles; ";
        }
        const int indices = std::min(call.range.rank, loop_indices);
        for (int index = 0; index < indices; index++) {
            clauses += (index ? ", " : "over ") + std::string(1, index_names[index]) + " in ";
            clauses += std::to_string(call.range.from[index]) + ":" + std::to_string(call.range.to[index]);
        }
        program->loop(name, clauses,
                      [this, place, indices, tiles, &tile, range = call.range, &instances](Box box, Op op) mutable {
                          std::copy_n(box.from, indices, range.from.begin());
                          std::copy_n(box.to, indices, range.to.begin());
                          run(place, {instances.of(op, true), &range, tile ? &tiles[tile - 1] : nullptr});
                      });
    }

    void run(size_t place, const Run &how) const {
        const auto number = static_cast<size_t>(khumbu_step_number());
        const Batch *batch = batches_[number % batches_.size()].get();
        if (!batch || batch->number != number)
            throw std::logic_error("the calls of step " + std::to_string(number) + " are gone");
        std::vector<Move> moves;
        for (size_t buffer : swapped_) {
            const Memory &then = batch->buffers[buffer];
            const char *now = program->address<char>(names_[buffer]);
            if (now != then.data) moves.push_back({then.start(), then.end(), reinterpret_cast<Word>(now)});
        }
        batch->calls[place].body(how, moves);
    }

    std::vector<std::string> names_;
    // Where the program has each buffer for its next step.
    std::vector<char *> addresses_;
    std::vector<std::pair<size_t, size_t>> swaps_;
    std::set<size_t> swapped_, written_;
    std::list<int> chosen_tiles_;
    // The latest steps' calls, as a ring.
    std::vector<std::shared_ptr<Batch>> batches_;
    size_t steps_ = 0;

  public:
    const std::string sizes;
    bool is_checked = false, runs_ahead = false;
    // How many programs were built before its own, and how many of the Step's settings that has had.
    size_t number = 0, settings = 0;
    // It comes last and so is freed first, as that may run steps.
    std::optional<Program> program;
};

}  // namespace detail
}  // namespace khumbu::kokkos

#endif
