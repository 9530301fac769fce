// Khumbu for Kokkos programs, in C++17. docs/kokkos.md has an example.
//
// The calls stay in your time loop. A Step collects them, and runs them when the step ends. A sequence of calls that
// comes a second time becomes a khumbu::Program, which can be checked and tuned.
#ifndef KHUMBU_KOKKOS_HPP
#define KHUMBU_KOKKOS_HPP

#include <climits>
#include <cstdio>
#include <exception>

#include "khumbu_kokkos_sequence.hpp"

#if __has_include(<mpi.h>)
// MPI's old C++ bindings would need a library, even in a program that calls no MPI.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include "khumbu_mpi.h"
#endif

namespace khumbu::kokkos {

namespace detail {

template <class Policy> Range range_of(const Policy &) { return {}; }
template <class... Traits> Range range_of(const Kokkos::RangePolicy<Traits...> &policy) {
    return {1, {static_cast<ptrdiff_t>(policy.begin())}, {static_cast<ptrdiff_t>(policy.end())}};
}
template <class... Traits> Range range_of(const Kokkos::MDRangePolicy<Traits...> &policy) {
    Range range{policy.rank};
    for (int index = 0; index < range.rank; index++)
        range.from[index] = policy.m_lower[index], range.to[index] = policy.m_upper[index];
    return range;
}

// A policy on the instance, and for the iterations and tiles, of a run.
template <class... Traits> auto adapt(Kokkos::TeamPolicy<Traits...> policy, const Run &run) {
    // No constructor takes over all of another's settings.
    const_cast<Space &>(policy.space()) = run.space;
    return policy;
}
template <class... Traits> auto adapt(const Kokkos::RangePolicy<Traits...> &policy, const Run &run) {
    const Range range = run.box ? *run.box : range_of(policy);
    Kokkos::RangePolicy<Traits...> own(run.space, range.from[0], range.to[0]);
    if (!run.tile && (own.begin() != policy.begin() || own.end() != policy.end())) return own;
    return decltype(own)(own.set_chunk_size(run.tile ? run.tile->at(0) : policy.chunk_size()));
}
template <class... Traits> auto adapt(const Kokkos::MDRangePolicy<Traits...> &policy, const Run &run) {
    auto from = policy.m_lower, to = policy.m_upper, tile = policy.m_tile;
    for (int index = 0; index < policy.rank; index++) {
        if (run.box) from[index] = run.box->from[index], to[index] = run.box->to[index];
        if (run.tile) tile[index] = run.tile->at(index);
    }
    return Kokkos::MDRangePolicy<Traits...>(run.space, from, to, tile);
}

// Inlined among the code that adapts its policy, a kernel runs short of registers in its innermost loop.
template <class Policy, class F>
[[gnu::noinline]] void run_kernel(const std::string &name, const Policy &policy, const F &functor) {
    Kokkos::parallel_for(name, policy, functor);
}

// A policy, or a count of iterations.
template <class Policy> auto as_policy(const Policy &policy) {
    if constexpr (std::is_integral_v<Policy>) {
        return Kokkos::RangePolicy<>(0, policy);
    } else {
        static_assert(std::is_same_v<typename Policy::execution_space, Space>,
                      "a Step runs kernels on Kokkos's default execution space");
        return policy;
    }
}

// `From` is a View or a value.
template <class To, class From> struct Copy {
    To to;
    From from;
    template <class... Index> KOKKOS_FUNCTION void operator()(Index... index) const {
        if constexpr (Kokkos::is_view<From>::value) to(index...) = from(index...);
        else to(index...) = from;
    }
};

template <class View>
constexpr bool is_reachable = Kokkos::SpaceAccessibility<Space, typename View::memory_space>::accessible;

#ifdef MPI_VERSION
// Starts a message of a View's elements, in the order that the dimensions of `like` have in memory.
template <class Start> void start_message(const Layout &view, const Layout &like, Start start) {
    // While the elements lie side by side they are plain bytes, which MPI moves fastest.
    ptrdiff_t count = view.size() ? view.element : 0;
    MPI_Datatype type = MPI_BYTE;
    const auto order = (like.rank == view.rank ? like : view).fastest_first();
    for (int faster = 0; faster < view.rank && count > 0; faster++) {
        const ptrdiff_t extent = view.extents[order[faster]], stride = view.strides[order[faster]] * view.element;
        if (extent > INT_MAX) throw std::invalid_argument("a message has more than INT_MAX elements along a dimension");
        if (extent == 1 || (type == MPI_BYTE && stride == count && count * extent <= INT_MAX)) {
            count *= extent;
            continue;
        }
        MPI_Datatype inner = type;
        MPI_Type_create_hvector(static_cast<int>(extent), static_cast<int>(count), stride, inner, &type);
        if (inner != MPI_BYTE) MPI_Type_free(&inner);
        count = 1;
    }
    if (type != MPI_BYTE) MPI_Type_commit(&type);
    const int status = start(view.data, static_cast<int>(count), type);
    if (type != MPI_BYTE) MPI_Type_free(&type);
    if (status != MPI_SUCCESS) throw std::runtime_error("MPI could not start a message");
}
#endif

}  // namespace detail

// Free it before Kokkos::finalize, as you do your Views. On several ranks, all make the same calls in the same steps.
class Step final : detail::Waiter {
    using Text = const std::string &;

  public:
    explicit Step(Text name) : name_(name) { detail::Tools::get().attach(); }
#ifdef MPI_VERSION
    Step(Text name, MPI_Comm comm) : Step(name) {
        ranks_ = khumbu_mpi(comm);
        more_ranks_ = [](void *context) { return khumbu_mpi(khumbu_mpi_comm_(context)); };
    }
#endif
    Step(const Step &) = delete;
    Step &operator=(const Step &) = delete;

    ~Step() {
        if (std::uncaught_exceptions() == exceptions_) {
            if (!calls_.empty() || launched_) {
                warn("it ends with calls that have not run, so its Views were out of date until now; call finish() "
                     "before you read them");
                finish();
            }
            if (settings_used_ < settings_.size() && options_.size() < settings_.size())
                warn("no sequence of calls came again after tune or load, so that did nothing");
            if (checks_ && !has_checked_) warn("no step came after check, so nothing was checked");
        }
        if (detail::waiter == this) detail::waiter = nullptr;
        sequences_.clear();
        if (ranks_.release) ranks_.release(ranks_.context);
    }

    // A Range or MDRange policy becomes a loop, which a tuning may cut and fuse, if all that it writes has a reach.
    template <class Policy, class F>
    void parallel_for(Text name, const Policy &given, Accesses accesses, const F &functor) {
        const auto policy = detail::as_policy(given);
        const detail::Range range = detail::range_of(policy);
        const auto has_reach = [](const Access &own) {
            return !own.reach.distances.empty() || !own.reach.region.empty();
        };
        const auto is_bounded = [&](const Access &own) { return own.mode != "writes" || has_reach(own); };
        // In a loop's clause, a negative end would count from the end of a buffer.
        const bool is_loop = range.rank > 0 && *std::min_element(range.to.begin(), range.to.end()) >= 0 &&
                             std::any_of(accesses.begin(), accesses.end(), has_reach) &&
                             std::all_of(accesses.begin(), accesses.end(), is_bounded);
        add(name, is_loop ? detail::Kind::loop : detail::Kind::device, range, std::move(accesses), functor,
            [name, policy](const F &own, const detail::Run &run) {
                detail::run_kernel(name, detail::adapt(policy, run), own);
            });
    }

    // `result` is a scalar, a View or a reducer. As in Kokkos, a scalar has its value when this returns.
    template <class Policy, class F, class Result>
    void parallel_reduce(Text name, const Policy &given, Accesses accesses, const F &functor, Result &&result) {
        using Plain = std::decay_t<Result>;
        if constexpr (Kokkos::is_view<Plain>::value) {
            reduce(name, detail::as_policy(given), std::move(accesses), functor, result, result);
        } else if constexpr (is_reducer<Plain>(0)) {
            reduce(name, detail::as_policy(given), std::move(accesses), functor, result, result.view());
        } else {
            static_assert(std::is_lvalue_reference_v<Result> && !std::is_pointer_v<Plain>,
                          "reduce into a variable, a View or a reducer");
            const Kokkos::View<Plain, Kokkos::HostSpace, Kokkos::MemoryUnmanaged> view(&result);
            reduce(name, detail::as_policy(given), std::move(accesses), functor, view, view);
        }
    }

    // From a View or a value. As in Kokkos, it is done when this returns, and so are all earlier calls.
    template <class To, class From> void deep_copy(To &&to, const From &from) {
        if constexpr (Kokkos::is_view<From>::value && Kokkos::is_view<std::decay_t<To>>::value)
            refuse_unseen_upload(to.data(), from.data(), from.span() * sizeof(typename From::value_type));
        settle();
        Kokkos::deep_copy(to, from);
    }
    // With an execution space it waits like a kernel, and may be fused with others.
    template <class To, class From> void deep_copy(const Space &, const To &to, const From &from) {
        if (!add_copy(to, from)) deep_copy(to, from);
    }

    // Any other work, such as a library's. `body` gets the instance to use, and holds its Views by value.
    template <class F> void device(Text name, Accesses accesses, const F &body) {
        add(name, detail::Kind::device, {}, std::move(accesses), body,
            [](const F &own, const detail::Run &run) { own(run.space); });
    }

#ifdef MPI_VERSION
    // As MPI_Sendrecv, for any two Views or subviews. A peer may be MPI_PROC_NULL.
    template <class Sent, class Received>
    void exchange(Text name, const Sent &sent, int to, const Received &received, int from) {
        if (!ranks_.release)
            throw std::invalid_argument("exchange \"" + name + "\" needs a Step that was made with a communicator");
        Accesses accesses{reads(sent), writes(received)};
        const std::array<detail::Layout, 2> views{accesses[0].memory, accesses[1].memory};
        if (to == MPI_PROC_NULL) accesses[0].mode.clear();
        if (from == MPI_PROC_NULL) accesses[1].mode.clear();
        const auto requests = std::make_shared<std::array<MPI_Request, 2>>();
        const MPI_Comm comm = khumbu_mpi_comm_(ranks_.context);
        detail::Watched *const watched = &watched_;
        const Busy busy(*this);
        keep(name, detail::Kind::message, {}, std::move(accesses), views, [=](const auto &own, const detail::Run &run) {
            const int tag = run.tag.value_or(0);
            if (run.tag) watched->add_writer(own[1], [requests] { return (*requests)[0] != MPI_REQUEST_NULL; });
            detail::start_message(own[1], own[0],
                                  [&](auto... data) { return MPI_Irecv(data..., from, tag, comm, &(*requests)[0]); });
            detail::start_message(own[0], own[0],
                                  [&](auto... data) { return MPI_Isend(data..., to, tag, comm, &(*requests)[1]); });
            for (MPI_Request &request : *requests) {
                const int status = run.tag ? khumbu_mpi_hand_over(&request) : MPI_Wait(&request, MPI_STATUS_IGNORE);
                if (status != 0) throw std::runtime_error("a message could not be completed");
            }
        });
    }
#endif

    // Ends a step, and returns once it is done.
    void step() { end_step(true); }
    // Ends a step, which may run later, together with the next ones. Call `finish` before you use the Views yourself.
    void launch() { end_step(false); }
    // Returns once all calls so far are done.
    void finish() { settle(); }

    // These two and `tiles` go before the first step.
    void run_ahead(size_t steps) { before_first_step("run_ahead"), held_ = steps; }
    void allow_threads() { before_first_step("allow_threads"), has_threads_ = detail::has_host_instances; }
    // Lets a tuning try other tiles for the loops of that name. A RangePolicy has one size, which is its chunk.
    void tiles(Text name, std::vector<std::vector<int>> sizes) {
        before_first_step("tiles"), tiles_[name] = std::move(sizes);
    }

    // These are as in khumbu::Program, but apply to each sequence of calls when that next comes, and throw from there.
    // Folders and files are the first sequence's; later ones add "-2", "-3" and so on to the name.
    void check() { checks_ = true; }
    void tune() {
        add_setting([](Program &program, Text) { program.tune(); });
    }
    void tune_online(size_t steps) {
        add_setting([=](Program &program, Text) { program.tune_online(steps); });
    }
    void load(Text path) {
        add_setting([=](Program &program, Text suffix) { program.load(with_suffix(path, suffix)); });
    }
    template <class T> void set(Text key, const T &value) {
        using Kept = std::conditional_t<std::is_arithmetic_v<T>, T, std::string>;
        add_setting([key, value = Kept(value)](Program &program, Text suffix) {
            if constexpr (std::is_arithmetic_v<T>) program.set(key, value);
            else
                program.set(key, key == "out" || key == "resume" || key == "from" || key == "baseline"
                                     ? with_suffix(value, suffix)
                                     : value);
        });
        options_.push_back(settings_.back());
    }

    // On rank 0, a line or two for each tuning that has ended.
    std::string verdict() const {
        std::string all;
        for (const detail::Sequence *sequence : built_)
            if (const std::string own = sequence->program->verdict(); !own.empty())
                all += (all.empty() ? "" : "\n") + own;
        return all;
    }

  private:
    // Further sequences run as Kokkos alone would. So many arise only if the ranges change from step to step.
    static constexpr size_t most_sequences = 64;
    // Large Views too are watched wholly at first: until a sequence comes again, or so many have come that did not.
    static constexpr size_t first_sequences = 8;
    // Besides those that are held back, so many steps can be unfinished, with the one that is being issued.
    static constexpr size_t steps_in_flight = 8;

    // While it lives, Kokkos is called by this Step, and not by the program.
    struct Busy {
        explicit Busy(Step &own) : step(own) {
            if (detail::waiter && detail::waiter != &step) detail::waiter->interrupt("another Step");
            detail::waiter = nullptr;
        }
        ~Busy() { detail::waiter = !step.calls_.empty() || step.launched_ ? &step : nullptr; }
        Step &step;
    };

    template <class T> static constexpr auto is_reducer(int) -> decltype(sizeof(typename T::reducer), true) {
        return true;
    }
    template <class T> static constexpr bool is_reducer(...) { return false; }

    static std::string with_suffix(std::string path, Text suffix) {
        while (path.size() > 1 && path.back() == '/') path.pop_back();
        const std::string best = "/best.json";
        const bool is_best = path.size() > best.size() && path.rfind(best) == path.size() - best.size();
        return path.insert(path.size() - (is_best ? best.size() : 0), suffix);
    }

    void warn(Text text) {
        if (warned_.insert(text).second)
            std::fprintf(stderr, "warning: step \"%s\": %s\n", name_.c_str(), text.c_str());
    }

    void before_first_step(Text call) const {
        if (!built_.empty()) throw std::invalid_argument(call + " must come before the first step");
    }

    void add_setting(std::function<void(Program &, Text)> setting) { settings_.push_back(std::move(setting)); }

    // Running the waiting calls takes all ranks, and only one may have come here.
    void interrupt(Text by) override {
        if (ranks_.size <= 1) return settle();
        throw std::logic_error(by + " came while calls of step \"" + name_ +
                               "\" had not run; make it a call of the Step, or first call finish() on all ranks");
    }

    void before_copy(const void *to, const void *from, size_t bytes) override {
        refuse_unseen_upload(to, from, bytes);
        interrupt("Kokkos::deep_copy");
    }

    // A functor that cannot wait runs at once, and stays out of all tunings.
    template <class F, class Launch>
    bool add(Text name, detail::Kind kind, detail::Range range, Accesses accesses, const F &functor, Launch launch) {
        const Busy busy(*this);
        const std::string obstacle =
            detail::obstacle(detail::words_of(functor), accesses, detail::device == KHUMBU_HOST);
        if (obstacle.empty()) return keep(name, kind, range, std::move(accesses), functor, std::move(launch)), true;
        if (checks_) throw std::invalid_argument("the functor of \"" + name + "\" " + obstacle);
        warn("\"" + name + "\" runs untuned, as its functor " + obstacle);
        has_calls_ = true;
        run_all();
        launch(functor, {Space()});
        Space().fence();
        return false;
    }

    template <class F, class Launch>
    void keep(Text name, detail::Kind kind, detail::Range range, Accesses accesses, const F &functor, Launch launch) {
        const bool is_early = built_.empty() && sequences_.size() < first_sequences;
        for (const Access &access : accesses)
            if (!access.mode.empty())
                watched_.add(access.memory, access.mode != "reads",
                             is_early || (kind != detail::Kind::message && watched_.is_small(access.memory)));
        const auto body = [functor, launch](const detail::Run &run, const std::vector<detail::Move> &moves) {
            if (moves.empty()) return launch(functor, run);
            F moved(functor);
            detail::follow(&moved, sizeof moved, moves);
            launch(*std::launder(&moved), run);
        };
        calls_.push_back({name, kind, range, std::move(accesses), body});
        has_calls_ = true;
    }

    template <class Policy, class F, class Result, class View>
    void reduce(Text name, const Policy &policy, Accesses accesses, const F &functor, const Result &result,
                const View &view) {
        accesses.push_back(writes(view));
        using Both = std::pair<F, Result>;
        add(name, detail::Kind::device, detail::range_of(policy), std::move(accesses), Both(functor, result),
            [name, policy](const Both &own, const detail::Run &run) {
                Kokkos::parallel_reduce(name, detail::adapt(policy, run), own.first, own.second);
            });
        if (view.use_count() == 0) settle();
    }

    // Returns false for a copy that is better left to Kokkos, which also refuses the wrong ones.
    template <class To, class From> bool add_copy(const To &to, const From &from) {
        constexpr int rank = To::rank;
        Accesses accesses{writes(to, 0)};
        if constexpr (Kokkos::is_view<From>::value) {
            const detail::Memory &source = accesses.emplace_back(reads(from, 0)).memory, &target = accesses[0].memory;
            if (!detail::is_reachable<From> || source.extents != target.extents ||
                (source.size() > 0 && source.data == target.data))
                return false;
        }
        using Source = std::conditional_t<Kokkos::is_view<From>::value, From, typename To::non_const_value_type>;
        const detail::Copy<To, Source> copy{to, static_cast<Source>(from)};
        if constexpr (!detail::is_reachable<To>) {
            return false;
        } else if constexpr (rank == 1) {
            parallel_for("deep_copy", to.extent(0), std::move(accesses), copy);
        } else if constexpr (rank == 2 || rank == 3) {
            constexpr auto order = std::is_same_v<typename To::array_layout, Kokkos::LayoutLeft>
                                       ? Kokkos::Iterate::Left
                                       : Kokkos::Iterate::Right;
            using Policy = Kokkos::MDRangePolicy<Kokkos::Rank<rank, order, order>>;
            typename Policy::point_type first{}, end{};
            for (int d = 0; d < rank; d++) end[d] = to.extent(d);
            parallel_for("deep_copy", Policy(first, end), std::move(accesses), copy);
        } else {
            device("deep_copy", std::move(accesses),
                   [copy](const Space &space) { Kokkos::deep_copy(space, copy.to, copy.from); });
        }
        return true;
    }

    void end_step(bool waits) {
        const Busy busy(*this);
        if (!std::exchange(has_calls_, false))
            throw std::logic_error("a step of \"" + name_ +
                                   "\" has no calls; they go inside the time loop, and are made again in each step");
        waits ? run_all() : issue(false);
    }

    void settle() {
        const Busy busy(*this);
        run_all();
    }

    void run_all() {
        issue(true);
        drain();
    }

    void drain() {
        if (detail::Sequence *sequence = std::exchange(launched_, nullptr)) {
            sequence->program->finish();
            sequence->release();
        }
    }

    // Between the calls of a Step, kernels run only if they have threads of their own.
    void watch_launched(const detail::Batch &batch) {
        for (size_t buffer = 0; buffer < batch.buffers.size(); buffer++) {
            const detail::Memory &view = batch.buffers[buffer];
            const bool changes = launched_->changes(buffer);
            if (changes && has_threads_)
                watched_.add_writer(view, [this, own = launched_, steps = launched_->steps()] {
                    return launched_ == own && own->steps() == steps;
                });
            watched_.add(view, changes, launched_->steps() == 1 || watched_.is_small(view));
        }
    }

    static std::string describe(const detail::Memory &view) {
        const auto allocation = detail::Tools::get().find(view.start());
        return allocation ? "View \"" + allocation->label + "\"" : "an unmanaged View";
    }

    void refuse_writes_by_the_host() {
        if (const auto changed = watched_.take_change())
            throw std::logic_error(describe(*changed) + " was changed while calls of step \"" + name_ +
                                   "\" that use it had not run; call finish() before your own code uses it or its "
                                   "mirror, and make messages with exchange()");
    }

    void refuse_unseen_upload(const void *to, const void *from, size_t bytes) const {
        if (to != from || bytes == 0) return;
        const detail::Layout copied{static_cast<char *>(const_cast<void *>(to)), static_cast<ptrdiff_t>(bytes)};
        if (const detail::Memory *view = watched_.unseen_upload(copied))
            throw std::logic_error(describe(*view) + " is its own mirror here, and calls of step \"" + name_ +
                                   "\" that use it have not run; call finish() before you write to the mirror, or "
                                   "make that with create_mirror");
    }

    // Runs or launches the calls that have been collected.
    void issue(bool waits) {
        refuse_writes_by_the_host();
        if (calls_.empty()) return;
        const auto batch = std::make_shared<detail::Batch>(std::exchange(calls_, {}));
        // One rank could not start a new program by itself, so on several the sizes are no part of the key.
        const std::string key = batch->outline + (ranks_.size <= 1 ? batch->sizes : "");
        auto found = sequences_.find(key);
        const bool is_new = found == sequences_.end();
        if (is_new && sequences_.size() < most_sequences) found = sequences_.try_emplace(key, *batch).first;
        if (found != sequences_.end()) {
            if (found->second.sizes != batch->sizes)
                throw std::logic_error("a range or a View among the calls from \"" + batch->calls[0].name +
                                       "\" on has changed its size; on several ranks, declare whole Views without a "
                                       "reach where a range varies, and rename a call when its Views are resized");
            if (checks_ && !std::exchange(found->second.is_checked, true)) check(batch);
        }
        // Only the second time shows what is swapped.
        if (is_new) return drain(), batch->run_plainly();

        detail::Sequence &sequence = found->second;
        if (launched_ != &sequence || !sequence.is_bound_to(*batch) || sequence.settings < settings_.size()) drain();
        if (!sequence.program) {
            sequence.number = built_.size();
            build(sequence, *batch, !waits);
            built_.push_back(&sequence);
        }
        if (!launched_) detail::follow_default_instance(*sequence.program);
        sequence.take(batch);
        apply_settings(sequence);
        launched_ = waits || !sequence.runs_ahead ? nullptr : &sequence;
        sequence.issue(!launched_);
        launched_ ? watch_launched(*batch) : sequence.release();
    }

    void apply_settings(detail::Sequence &sequence) {
        settings_used_ = settings_.size();
        while (sequence.settings < settings_.size()) {
            try {
                settings_[sequence.settings++](*sequence.program, suffix(sequence));
            } catch (const Error &error) {
                // The job that made the files may have ended before this sequence came, and this one is well under way.
                if (sequence.number == 0 || error.code != KHUMBU_BAD_INPUT) throw;
                if (ranks_.rank == 0)
                    warn("its sequence " + std::to_string(sequence.number + 1) + " runs untuned: " + error.what());
            }
        }
    }

    static std::string suffix(const detail::Sequence &sequence) {
        return sequence.number ? "-" + std::to_string(sequence.number + 1) : "";
    }

    void build(detail::Sequence &sequence, const detail::Batch &batch, bool runs_ahead) {
        const std::string name = name_ + suffix(sequence);
        Program program =
            more_ranks_ ? Program(name, more_ranks_(ranks_.context), detail::device) : Program(name, detail::device);
        if (has_threads_) program.allow_threads();
        if (runs_ahead) held_ ? program.run_ahead(held_) : program.run_ahead();
        sequence.runs_ahead = runs_ahead;
        sequence.build(std::move(program), batch, held_ + steps_in_flight, tiles_, instances_);
    }

    // It needs no swaps, so a program of its own can do it the first time that the calls come.
    void check(const std::shared_ptr<detail::Batch> &batch) {
        drain();
        has_checked_ = true;
        detail::Sequence alone(*batch);
        build(alone, *batch, false);
        detail::follow_default_instance(*alone.program);
        alone.take(batch);
        for (const auto &option : options_) option(*alone.program, "");
        alone.program->check();
    }

    const std::string name_;
    const int exceptions_ = std::uncaught_exceptions();
    khumbu_ranks ranks_{};
    khumbu_ranks (*more_ranks_)(void *context) = nullptr;

    size_t held_ = 0;
    bool has_threads_ = false, checks_ = false, has_checked_ = false;
    detail::Tiles tiles_;
    std::vector<std::function<void(Program &, Text)>> settings_, options_;
    size_t settings_used_ = 0;
    std::set<std::string> warned_;

    // The calls that have not been issued, and whether the step in hand has had any.
    std::vector<detail::Call> calls_;
    bool has_calls_ = false;
    detail::Watched watched_;
    detail::Instances instances_;
    std::map<std::string, detail::Sequence> sequences_;
    std::vector<const detail::Sequence *> built_;
    // The one whose steps may be unfinished.
    detail::Sequence *launched_ = nullptr;
};

}  // namespace khumbu::kokkos

#endif
