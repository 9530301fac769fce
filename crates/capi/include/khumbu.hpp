// Khumbu in C++17: a program that frees itself, lambdas as ops, and exceptions. khumbu.h explains each call.
#ifndef KHUMBU_HPP
#define KHUMBU_HPP

#include <array>
#include <complex>
#include <functional>
#include <iterator>
#include <list>
#include <locale>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "khumbu.h"

struct CUstream_st;
struct __half;
struct __nv_bfloat16;

namespace khumbu {

struct Error : std::runtime_error {
    explicit Error(int status) : std::runtime_error(khumbu_error()), code(status) {}
    int code;
};

// What an op's lambda gets, if it takes an argument.
struct Op {
    CUstream_st *stream;  // a cudaStream_t
    int tag;
    int stream_index = khumbu_stream_index();
};

// In a callback: how many steps were run or launched before its own.
inline long long step_number() { return khumbu_step_number(); }

// How many threads the calling op may use.
inline int threads() { return khumbu_threads(); }

// What a loop's lambda gets: each index runs from its `from` up to but not including its `to`.
struct Box : khumbu_box {
    CUstream_st *stream;  // a cudaStream_t
    int stream_index = khumbu_stream_index();
};

// In a host op with the clause "may_end": ends the step on all ranks, once the op returns.
// The original step calls it too, wherever it returns early.
inline void end_step() {
    if (int status = khumbu_end_step()) throw Error(status);
}

class Program {
    using Text = const std::string &;

  public:
    // On one rank, or with khumbu_mpi(comm) on many.
    explicit Program(Text name, int device = KHUMBU_HOST) { create(name, nullptr, device); }
    Program(Text name, const khumbu_ranks &ranks, int device = KHUMBU_HOST) { create(name, &ranks, device); }

    // Without a shape it is one value.
    template <class T, class... Size> void buffer(Text name, T *data, Size... shape) {
        const std::vector<size_t> sizes{static_cast<size_t>(shape)...};
        using Plain = std::remove_const_t<T>;
        ok(khumbu_buffer(get(), name.c_str(), const_cast<Plain *>(data), element<Plain>(), sizes.size(), sizes.data()));
        describe_parts<Plain>(name);
    }
    // For padding, or another order in memory. Here the strides count elements, as in strided_buffer("u", u, {n, n}, {1, n + 8}).
    template <class T> void strided_buffer(Text name, T *data, const std::vector<ptrdiff_t> &shape, std::vector<ptrdiff_t> strides) {
        if (strides.size() != shape.size()) throw std::invalid_argument("buffer \"" + name + "\" needs a stride for each dimension");
        const std::vector<size_t> sizes(shape.begin(), shape.end());
        for (auto &stride : strides) stride *= static_cast<ptrdiff_t>(sizeof(T));
        using Plain = std::remove_const_t<T>;
        ok(khumbu_strided_buffer(get(), name.c_str(), const_cast<Plain *>(data), element<Plain>(), sizes.size(), sizes.data(), strides.data()));
        describe_parts<Plain>(name);
    }
    // Describes a member of the structs in a buffer, as in field("particles", "mass", &Particle::mass). List them all.
    template <class Struct, class Member> void field(Text buffer, Text name, Member Struct::*member) {
        union Probe {
            Probe() {}
            ~Probe() {}
            Struct value;
        } probe;
        const auto offset = reinterpret_cast<const char *>(&(probe.value.*member)) - reinterpret_cast<const char *>(&probe);
        using Part = typename Parts<std::remove_const_t<Member>>::Type;
        const size_t bytes = sizeof(Member);
        ok(khumbu_field(get(), buffer.c_str(), name.c_str(), offset, element<Part>(), bytes / sizeof(Part)));
    }

    // An op fails by throwing. What its lambda returns is ignored, but must not be a new array.
    template <class F> void device(Text name, Text clauses, F body) { add(khumbu_device, name, clauses, std::move(body)); }
    template <class F> void host(Text name, Text clauses, F body) { add(khumbu_host, name, clauses, std::move(body)); }
    template <class F> void post(Text name, Text clauses, F body) { add(khumbu_post, name, clauses, std::move(body)); }
    template <class F> void wait(Text name, Text clauses, F body) { add(khumbu_wait, name, clauses, std::move(body)); }
    template <class F> void poll(Text name, Text clauses, F body) { add(khumbu_poll, name, clauses, std::move(body)); }
    // These need no lambda where the posts hand over their requests.
    void wait(Text name, Text clauses) { ok(khumbu_wait(get(), name.c_str(), clauses.c_str(), nullptr, nullptr)); }
    void poll(Text name, Text clauses = "") { ok(khumbu_poll(get(), name.c_str(), clauses.c_str(), nullptr, nullptr)); }

    // `body` takes a Box, and may take an Op after it.
    template <class F> void loop(Text name, Text clauses, F body) {
        auto &kept = loops_.emplace_back([body = std::move(body)](const Box &box) mutable {
            if constexpr (std::is_invocable_v<F &, Box, Op>) run(body, box, Op{box.stream, -1});
            else run(body, box);
        });
        ok(khumbu_loop(get(), name.c_str(), clauses.c_str(), call_loop, &kept));
    }
    // Each list is a container of integers, such as a std::vector. Without offsets, each iteration has one item of
    // `indices`, which is an integer, or a container of them.
    template <class Indices> void map(Text name, const Indices &indices) {
        if constexpr (std::is_convertible_v<decltype(*std::begin(indices)), long long>) {
            map(name, std::vector<int>(), indices);
        } else {
            std::vector<long long> offsets{0}, all;
            for (const auto &row : indices) {
                all.insert(all.end(), std::begin(row), std::end(row));
                offsets.push_back(static_cast<long long>(all.size()));
            }
            map(name, offsets, all);
        }
    }
    template <class Offsets, class Indices> void map(Text name, const Offsets &offsets, const Indices &indices) {
        const std::vector<long long> starts(std::begin(offsets), std::end(offsets)), all(std::begin(indices), std::end(indices));
        const size_t rows = starts.empty() ? all.size() : starts.size() - 1;
        ok(khumbu_map(get(), name.c_str(), rows, starts.empty() ? nullptr : starts.data(), all.size(), all.data(), sizeof(long long), 0));
    }

    // `declare` is called at once, and adds the alternatives, or the compound's ops.
    template <class F> void choice(Text name, Text clauses, F declare) { nest(khumbu_begin_choice, name, clauses, declare); }
    template <class F> void compound(Text name, Text clauses, F declare) { nest(khumbu_begin_compound, name, clauses, declare); }

    void parameter(Text name, const std::vector<int> &values, int &chosen) {
        ok(khumbu_parameter(get(), name.c_str(), values.size(), values.data(), &chosen));
    }
    void constraint(Text expression) { ok(khumbu_constraint(get(), expression.c_str())); }
    void equivalent(Text name) { ok(khumbu_equivalent(get(), name.c_str())); }
    void output(Text name, bool rewritten = false) { ok(khumbu_output(get(), name.c_str(), rewritten)); }
    void baseline(Text order) { ok(khumbu_baseline(get(), order.c_str())); }
    template <class F> void original(F step) { ok(khumbu_original(get(), call, keep(std::move(step)))); }
    template <class F> void on_reset(F body) { ok(khumbu_on_reset(get(), call, keep(std::move(body)))); }
    // The result is wrong if `body` throws, or returns false.
    template <class F> void verify(F body) {
        ok(khumbu_verify(get(), call, keep([body]() mutable {
            if constexpr (std::is_void_v<decltype(body())>) body();
            else if (!body()) throw std::runtime_error("the check returned false");
        })));
    }
    void longest_batch(size_t steps) { ok(khumbu_longest_batch(get(), steps)); }
    void allow_threads() { ok(khumbu_allow_threads(get())); }
    void run_ahead() { ok(khumbu_run_ahead(get())); }
    void run_ahead(size_t steps) { ok(khumbu_run_ahead_by(get(), steps)); }
    void swap_each_step(Text a, Text b) { ok(khumbu_swap_each_step(get(), a.c_str(), b.c_str())); }
    void adopt_stream(CUstream_st *stream) { ok(khumbu_adopt_stream(get(), stream)); }

    template <class T> void set(Text key, const T &value) {
        if constexpr (std::is_arithmetic_v<T>) {
            std::ostringstream text;
            text.imbue(std::locale::classic());
            text << value;
            set(key, text.str());
        } else {
            ok(khumbu_set(get(), key.c_str(), std::string(value).c_str()));
        }
    }
    void tune() { ok(khumbu_tune(get())); }
    void tune_online(size_t steps) { ok(khumbu_tune_online(get(), steps)); }
    void stop() noexcept { khumbu_stop(get()); }
    void load(Text path) { ok(khumbu_load(get(), path.c_str())); }
    void check() { ok(khumbu_check(get())); }
    void step() { ok(khumbu_step(get())); }
    void launch() { ok(khumbu_launch(get())); }
    void finish() { ok(khumbu_finish(get())); }
    void start_after(CUstream_st *stream) { ok(khumbu_start_after(get(), stream)); }
    void swap(Text a, Text b) { ok(khumbu_swap(get(), a.c_str(), b.c_str())); }
    void rebind(Text name, const void *data) { ok(khumbu_rebind(get(), name.c_str(), const_cast<void *>(data))); }

    // The memory that a buffer has now, as in address<double>("u"). In an op, that is in the op's own step.
    template <class T> T *address(Text name) const {
        void *found = khumbu_address(get(), name.c_str());
        if (!found) throw Error(KHUMBU_BAD_INPUT);
        return static_cast<T *>(found);
    }
    bool ended_early() const { return khumbu_ended_early(get()); }
    bool is_settled() const { return khumbu_is_settled(get()); }
    std::string verdict() const { return khumbu_verdict(get()); }
    double figure(Text name) const {
        double value = 0;
        ok(khumbu_figure(get(), name.c_str(), &value));
        return value;
    }
    khumbu_program *get() const { return program_.get(); }

  private:
    using Body = std::function<void(Op)>;
    using LoopBody = std::function<void(const Box &)>;

    static void ok(int status) {
        if (status != KHUMBU_OK) throw Error(status);
    }

    void create(Text name, const khumbu_ranks *ranks, int device) {
        khumbu_program *made = nullptr;
        ok(khumbu_create(&made, name.c_str(), ranks, device));
        program_.reset(made);
    }

    // What an array is made of, however deeply it is nested.
    template <class T> struct Parts { using Type = T; };
    template <class T, size_t N> struct Parts<T[N]> : Parts<T> {};
    template <class T, size_t N> struct Parts<std::array<T, N>> : Parts<T> {};

    template <class T> void describe_parts(Text buffer) {
        using Part = typename Parts<T>::Type;
        if (!std::is_same_v<Part, T> && element<Part>() < 0)
            ok(khumbu_field(get(), buffer.c_str(), "part", 0, element<Part>(), sizeof(T) / sizeof(Part)));
    }

    template <class T> static constexpr int element() {
        if (std::is_same_v<T, long double>) return KHUMBU_LONG_DOUBLE;
        if (std::is_same_v<T, std::complex<long double>>) return KHUMBU_COMPLEX_LONG_DOUBLE;
        if (std::is_same_v<T, __half>) return KHUMBU_HALF;
        if (std::is_same_v<T, __nv_bfloat16>) return KHUMBU_BFLOAT16;
// These are the host compiler's own types, which nvcc does not know everywhere.
#ifndef __CUDACC__
#if defined(__FLT16_MANT_DIG__) && (defined(__x86_64__) || defined(__clang__) || __GNUC__ >= 13)
        if (std::is_same_v<T, _Float16>) return KHUMBU_HALF;
#endif
#ifdef __BFLT16_MANT_DIG__
        if (std::is_same_v<T, __bf16>) return KHUMBU_BFLOAT16;
#endif
#if defined(__SIZEOF_FLOAT128__) && defined(__x86_64__)
        if (std::is_same_v<T, __float128>) return KHUMBU_QUAD;
        if (std::is_same_v<T, std::complex<__float128>>) return KHUMBU_COMPLEX_QUAD;
#endif
#endif
        if (std::is_same_v<T, double>) return KHUMBU_DOUBLE;
        if (std::is_same_v<T, float>) return KHUMBU_FLOAT;
        if (std::is_same_v<T, std::complex<double>>) return KHUMBU_COMPLEX_DOUBLE;
        if (std::is_same_v<T, std::complex<float>>) return KHUMBU_COMPLEX_FLOAT;
        static_assert(!std::is_pointer_v<T> && !std::is_array_v<T>, "pass the address of the first element");
        return sizeof(T);
    }

    static int call(void *body, void *stream, int tag) noexcept {
        return guarded([&] { (*static_cast<Body *>(body))(Op{static_cast<CUstream_st *>(stream), tag}); });
    }

    static int call_loop(void *body, void *stream, const khumbu_box *box) noexcept {
        return guarded([&] { (*static_cast<LoopBody *>(body))(Box{*box, static_cast<CUstream_st *>(stream)}); });
    }

    template <class F> static int guarded(F work) noexcept {
        try {
            work();
            return KHUMBU_OK;
        } catch (const std::exception &error) {
            return khumbu_fail(error.what());
        } catch (...) {
            return khumbu_fail("it threw something that is no std::exception");
        }
    }

    // Makes a call of the user's. A container that it returns by value would be its result, and would be lost.
    template <class F, class... Arguments> static void run(F &body, Arguments &&...arguments) {
        using Result = std::invoke_result_t<F &, Arguments...>;
        static_assert(!HasSize<Result>::value, "an op must write its result to a buffer, and not return it");
        static_cast<void>(body(std::forward<Arguments>(arguments)...));
    }
    template <class T, class = void> struct HasSize : std::false_type {};
    template <class T> struct HasSize<T, std::void_t<decltype(std::declval<T>().size())>> : std::is_class<T> {};

    template <class F> Body *keep(F body) {
        return &bodies_.emplace_back([body = std::move(body)]([[maybe_unused]] Op op) mutable {
            if constexpr (std::is_invocable_v<F &, Op>) run(body, std::move(op));
            else run(body);
        });
    }

    template <class Add, class F> void add(Add op, Text name, Text clauses, F body) {
        ok(op(get(), name.c_str(), clauses.c_str(), call, keep(std::move(body))));
    }

    template <class Begin, class F> void nest(Begin begin, Text name, Text clauses, F &declare) {
        ok(begin(get(), name.c_str(), clauses.c_str()));
        declare();
        ok(khumbu_end(get()));
    }

    std::list<Body> bodies_;
    std::list<LoopBody> loops_;
    std::unique_ptr<khumbu_program, int (*)(khumbu_program *)> program_{nullptr, khumbu_destroy};
};

}  // namespace khumbu

#endif
