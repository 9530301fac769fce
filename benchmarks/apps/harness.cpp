#include "harness.hpp"

#include <khumbu_mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "link.hpp"

namespace harness {
namespace {

constexpr double LINK_LATENCY = 100e-6;
constexpr double LINK_BYTES_PER_SECOND = 1e9;
// Odd, so that a median is one of the rounds.
constexpr int ROUNDS = 61;
constexpr int JOB_ROUNDS = 9;
constexpr int JOB_STEPS = 300;

struct Contender {
    std::string name;
    Action turn;
    std::vector<double> seconds = {};
};

std::string setting(const char *name) {
    const char *value = std::getenv(name);
    if (!value) throw std::runtime_error(std::string(name) + " is not set: run this through scripts/bench apps");
    return value;
}

bool is_first_rank() {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank == 0;
}

Action repeated(int count, Action step) {
    return [=] {
        for (int i = 0; i < count; i++) step();
    };
}

// The time of the slowest rank. The harness's own collectives bypass the simulated link.
double seconds_of(const Action &work) {
    PMPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    work();
    double seconds = MPI_Wtime() - start;
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

// Gives the contenders turns in a rotating order. Every turn must end with the bits that the first one did.
void interleave(const Port &port, std::vector<Contender> &contenders, int rounds) {
    std::vector<double> expected;
    for (int round = 0; round < rounds; round++)
        for (size_t place = 0; place < contenders.size(); place++) {
            Contender &contender = contenders[(round + place) % contenders.size()];
            port.reset();
            contender.seconds.push_back(seconds_of(contender.turn));
            const std::vector<double> result = port.result();
            if (expected.empty()) expected = result;
            if (!std::all_of(result.begin(), result.end(), [](double value) { return std::isfinite(value); }))
                throw std::runtime_error(contender.name + " gave a result that is not finite");
            if (std::memcmp(result.data(), expected.data(), result.size() * sizeof(double)) != 0)
                throw std::runtime_error(contender.name + " gave another result than " + contenders[0].name);
        }
}

// Prints each contender's seconds in every round, for turns of `steps`.
void record(const Port &port, const std::string &kind, const std::vector<Contender> &contenders, int steps,
            const std::string &more_fields = "") {
    if (!is_first_rank()) return;
    std::ostringstream line;
    line << R"({"kind": ")" << kind << R"(", "program": ")" << port.name << R"(", "transport": ")"
         << setting("APPS_TRANSPORT") << R"(", )" << more_fields << R"("seconds": {)";
    for (const Contender &contender : contenders) {
        line << (&contender == &contenders[0] ? "\"" : ", \"") << contender.name << "\": [";
        for (size_t round = 0; round < contender.seconds.size(); round++)
            line << (round ? ", " : "") << contender.seconds[round] / steps;
        line << ']';
    }
    std::printf("\n%s}}\n", line.str().c_str());
    std::fflush(stdout);
}

void measure_tuned(const Port &port, const std::string &kind, const Declaration &declare) {
    khumbu::Program step(port.name, khumbu_mpi(MPI_COMM_WORLD));
    port.reset();
    declare(step);
    step.original(port.original);
    step.set("out", port.name + "-" + kind + "-" + setting("APPS_TRANSPORT"));
    const double tuning_seconds = seconds_of([&] { step.tune(); });

    const int steps = port.steps_per_turn;
    std::vector<Contender> contenders{{"original", repeated(steps, port.original)},
                                      {"hand", repeated(steps, port.by_hand)},
                                      {"khumbu", repeated(steps, [&] { step.step(); })}};
    interleave(port, contenders, ROUNDS);
    std::ostringstream figures;
    figures << R"("printed": )" << step.figure("speedup") << R"(, "trials": )" << step.figure("trials")
            << R"(, "tuning_seconds": )" << tuning_seconds << ", ";
    record(port, kind, contenders, steps, figures.str());
}

void measure_untuned(const Port &port) {
    khumbu::Program step(port.name, khumbu_mpi(MPI_COMM_WORLD));
    port.reset();
    port.declare(step);
    step.baseline(port.order_by_hand);

    const int steps = port.steps_per_turn;
    std::vector<Contender> contenders{{"hand", repeated(steps, port.by_hand)},
                                      {"khumbu", repeated(steps, [&] { step.step(); })}};
    interleave(port, contenders, ROUNDS);
    record(port, "untuned", contenders, steps);
}

void measure_job(const Port &port) {
    // Each job starts from nothing, and its time includes making, declaring and freeing the program.
    const auto tuned_job = [&] {
        khumbu::Program step(port.name, khumbu_mpi(MPI_COMM_WORLD));
        port.declare(step);
        step.original(port.original);
        step.tune_online(JOB_STEPS / 2);  // as in the tutorial
        for (int i = 0; i < JOB_STEPS; i++) step.step();
    };
    std::vector<Contender> contenders{{"original", repeated(JOB_STEPS, port.original)}, {"khumbu", tuned_job}};
    interleave(port, contenders, JOB_ROUNDS);
    record(port, "job", contenders, 1);
}

}  // namespace

void measure(const Port &port) try {
    if (setting("APPS_TRANSPORT") == "simulated") simulated_link::start(LINK_LATENCY, LINK_BYTES_PER_SECOND);
    std::istringstream words(setting("APPS_MEASURE"));
    for (std::string word; words >> word;) {
        if (word == "tuned") measure_tuned(port, word, port.declare);
        else if (word == "loops") measure_tuned(port, word, port.declare_loops);
        else if (word == "untuned") measure_untuned(port);
        else if (word == "job") measure_job(port);
        else throw std::runtime_error("there is no measurement called " + word);
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s: %s\n", port.name.c_str(), error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

}  // namespace harness
