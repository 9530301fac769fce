// The C++ header, on one rank and without MPI.
#include <cassert>
#include <chrono>
#include <iostream>
#include <khumbu.hpp>
#include <set>
#include <thread>

template <class F> void throws(int code, const std::string &words, F call) {
    try {
        call();
    } catch (const khumbu::Error &error) {
        if (error.code == code && std::string(error.what()).find(words) != std::string::npos) return;
        throw;
    }
    throw std::runtime_error("there was no error about " + words);
}

void exceptions_become_causes() {
    std::vector<std::complex<float>> z(4);
    khumbu::Program first("throwing");
    first.buffer("z", z.data(), 2, 2);
    first.device("solve", "writes z[0]", [] { throw std::domain_error("the pivot is zero"); });
    auto moved = std::move(first);
    throws(KHUMBU_FAILED, "the pivot is zero", [&] { moved.step(); });
    throws(KHUMBU_BAD_INPUT, "nothing more can be declared", [&] { moved.host("late", "", [] {}); });
}

// A loop with two kinds of step tunes two programs, and repeats no step of either.
void two_programs_tune_in_one_loop() {
    long counts[2][3] = {};
    std::vector<khumbu::Program> programs;
    for (auto &count : counts) {
        auto &step = programs.emplace_back("counting");
        step.buffer("count", count, 3);
        for (int i = 0; i < 3; i++)
            step.device("add" + std::to_string(i), "writes count[" + std::to_string(i) + "]", [&count, i] { count[i]++; });
        step.tune_online(40);
        assert(!step.is_settled());
    }
    for (int t = 0; t < 150; t++) programs[t % 3 == 0].step();
    for (int i = 0; i < 3; i++) assert(counts[0][i] == 100 && counts[1][i] == 50);
    for (auto &step : programs) assert(step.is_settled() && step.figure("trials") > 1);
}

void no_op_sees_values_that_break_a_constraint() {
    int block = 0;
    std::set<int> seen;
    khumbu::Program step("constrained");
    step.parameter("block", {32, 48, 64}, block);
    step.constraint("block % 32 == 0");
    step.host("kernel", "uses block", [&] { seen.insert(block); });
    step.set("race_rounds", 0);
    step.tune();
    assert((seen == std::set<int>{32, 64}));
}

// The sleeps take 90 ms in a row, 50 ms in the best order, and at least 70 ms in any other.
void overlap_is_found() {
    auto nap = [](int ms) { return [ms] { std::this_thread::sleep_for(std::chrono::milliseconds(ms)); }; };
    khumbu::Program step("overlap");
    step.allow_threads();
    step.device("left", "", nap(20));
    step.device("right", "", nap(20));
    step.device("long", "", nap(40));
    step.device("last", "after left, right, long", nap(10));
    step.set("trials", 8);
    step.set("race_rounds", 12);
    step.tune();
    std::cout << step.verdict() << std::endl;
    assert(step.figure("best_seconds") < 0.070 && step.figure("baseline_seconds") >= 0.090);
}

int main() {
    exceptions_become_causes();
    two_programs_tune_in_one_loop();
    no_op_sees_values_that_break_a_constraint();
    overlap_is_found();
}
