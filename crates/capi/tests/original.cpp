// The program's own step, the threads that an op may use, and a stop from a signal handler. It runs on 1 or 2 ranks.
#include <mpi.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "khumbu.hpp"
#include "khumbu_mpi.h"

#define EXPECT(condition) ((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::abort()))

static int rank, ranks;
// One side sleeps this long, so that no noise can change which is faster.
static const int SLOW_MICROSECONDS = 5000;

static bool has(const std::string &text, const char *part) { return text.find(part) != std::string::npos; }

// Each step makes v = u + the ranks' count. The ops need a scratch buffer for it, and no output is marked.
struct Counter {
    double cells[2] = {0, 0}, scratch = 0, *u = cells, *v = cells + 1, slip = 0;
    int originals = 0, original_sleep = 0, op_sleep = 0;
    bool throws = false;
    khumbu::Program step{"counter", khumbu_mpi(MPI_COMM_WORLD)};

    static double count_ranks() {
        double one = 1, all = 0;
        MPI_Allreduce(&one, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        return all;
    }

    Counter() {
        step.buffer("u", u);
        step.buffer("v", v);
        step.buffer("scratch", &scratch);
        step.host("count", "collective; writes scratch", [this] { scratch = count_ranks(); });
        step.device("add", "reads u, scratch; writes v", [this] {
            if (op_sleep) usleep(op_sleep);
            *v = *u + scratch + slip;
        });
        step.original([this] {
            if (throws) throw std::runtime_error("planted");
            if (original_sleep) usleep(original_sleep);
            originals++;
            *v = *u + count_ranks();
        });
        step.set("race_rounds", 12);
    }

    // Runs a time loop, and returns how many of its steps were the original.
    int advance(int steps) {
        const int before = originals;
        const double start = *u;
        for (int i = 0; i < steps; i++) {
            step.step();
            step.swap("u", "v");
            std::swap(u, v);
        }
        EXPECT(*u == start + steps * ranks);
        return originals - before;
    }
};

template <class F> static std::string refusal(F work) {
    try {
        work();
    } catch (const khumbu::Error &error) {
        return error.what();
    }
    return "";
}

static void the_original_stays_unless_it_is_beaten(bool original_is_slow) {
    const std::string folder = "original-" + std::to_string(ranks) + (original_is_slow ? "-beaten" : "-kept");
    for (const std::string job : {"tune", "resume", "load"}) {
        Counter counter;
        (original_is_slow ? counter.original_sleep : counter.op_sleep) = SLOW_MICROSECONDS;
        EXPECT(counter.advance(3) == 3);
        if (job == "load") {
            counter.step.load(folder);
        } else {
            counter.step.set(job == "tune" ? "out" : "resume", folder);
            counter.step.tune();
            EXPECT(rank != 0 || has(counter.step.verdict(), "original"));
        }
        EXPECT(counter.advance(5) == (original_is_slow ? 0 : 5));
    }
}

static void a_time_loop_repeats_no_step() {
    Counter counter;
    counter.op_sleep = SLOW_MICROSECONDS;
    counter.step.tune_online(40);
    counter.advance(45);
    EXPECT(counter.step.is_settled() && counter.advance(5) == 5);
}

static void the_original_is_the_reference() {
    Counter counter;
    counter.original_sleep = SLOW_MICROSECONDS;
    counter.slip = rank == ranks - 1;
    EXPECT(has(refusal([&] { counter.step.check(); }), "do not give the original step's result"));
    // Whether or not this refuses, it must not load the ops, which are faster but wrong.
    refusal([&] { counter.step.tune(); });
    EXPECT(counter.advance(3) == 3);
}

static void an_original_that_throws_fails_the_step() {
    Counter counter;
    counter.throws = true;
    EXPECT(has(refusal([&] { counter.step.step(); }), "the original step failed: planted"));
    counter.throws = false;
    EXPECT(counter.advance(2) == 2);
}

static void streams_share_the_threads(bool allowed) {
    omp_set_num_threads(6);
    for (const std::string order : {"left, right, all", "left, right@1, all"}) {
        int left = 0, right = 0, all = 0;
        khumbu::Program step("threads");
        if (allowed) step.allow_threads();
        step.device("left", "", [&] { left = khumbu::threads(); });
        step.device("right", "", [&] { right = khumbu::threads(); });
        step.host("all", "", [&] { all = khumbu::threads(); });
        step.baseline(order);
        step.step();
        // On one core, streams take turns, and each has all the threads.
        EXPECT(all == 6 && left == right && (left == 6 || (left == 3 && allowed && has(order, "@1"))));
    }
}

static std::atomic<khumbu_program *> to_stop;

static void the_last_rank_stops_all_from_a_signal_handler() {
    khumbu::Program step("stopped", khumbu_mpi(MPI_COMM_WORLD));
    int runs = 0;
    step.host("signal", "", [&] {
        if (++runs == 30 && rank == ranks - 1) std::raise(SIGUSR1);
        usleep(SLOW_MICROSECONDS);
    });
    for (int op = 0; op < 12; op++) step.device("idle" + std::to_string(op), "", [] {});
    to_stop = step.get();
    std::signal(SIGUSR1, [](int) { khumbu_stop(to_stop); });
    // Without the stop, this would run into the test's time-out.
    step.set("solver", "random");
    step.set("time", "1h");
    step.tune();
    EXPECT(runs >= 30);
    step.step();
}

int main() {
    int provided;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    // Ranks that share cores with other work can wait for each other far longer than any sleep here.
    if (ranks == 1) {
        the_original_stays_unless_it_is_beaten(true);
        an_original_that_throws_fails_the_step();
        streams_share_the_threads(false);
        streams_share_the_threads(true);
    }
    the_original_stays_unless_it_is_beaten(false);
    a_time_loop_repeats_no_step();
    the_original_is_the_reference();
    the_last_rank_stops_all_from_a_signal_handler();
    MPI_Finalize();
}
