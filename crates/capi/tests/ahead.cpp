// Steps that run ahead under MPI, with swapped buffers, give the bits of the plain loop.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "khumbu.hpp"
#include "khumbu_mpi.h"

#define EXPECT(condition) ((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::abort()))

static int rank, ranks;
// Cell 0 is a copy of the last cell of the rank before.
static const size_t CELLS = 16;

static void drift(const double *from, double *to) {
    for (size_t i = 1; i < CELLS; i++) to[i] = 0.75 * from[i] + 0.25 * from[i - 1];
}

static void send(double *cells, MPI_Request *requests) {
    MPI_Irecv(cells, 1, MPI_DOUBLE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(cells + CELLS - 1, 1, MPI_DOUBLE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
}

struct State {
    std::vector<double> a = std::vector<double>(CELLS), b = a;
    double seen = 0;
    MPI_Request requests[2];

    State() {
        for (size_t i = 0; i < CELLS; i++) a[i] = double(i * i + rank);
    }

    void plain_step() {
        drift(a.data(), b.data());
        send(b.data(), requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        seen += b[0];
        std::swap(a, b);
    }
};

struct Declared : State {
    khumbu::Program step{"drift", khumbu_mpi(MPI_COMM_WORLD)};

    Declared() {
        step.buffer("old", a.data(), CELLS);
        step.buffer("new", b.data(), CELLS);
        step.buffer("seen", &seen);
        step.device("drift", "reads old; writes new[1:]", [this] { drift(at("old"), at("new")); });
        step.post("send", "channel ring; reads new[-1]; writes new[0]", [this] { send(at("new"), requests); });
        step.wait("arrive", "for send", [this] { MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); });
        step.host("watch", "reads new[0]; writes seen", [this] { seen += at("new")[0]; });
        step.swap_each_step("old", "new");
        step.run_ahead();
        step.allow_threads();
        step.set("race_rounds", 0);
        step.set("trials", 4);
    }

    double *at(const char *name) const { return step.address<double>(name); }

    void expect_plain_result(int steps) {
        State plain;
        for (int i = 0; i < steps; i++) plain.plain_step(), step.launch();
        step.finish();
        EXPECT(std::vector<double>(at("old"), at("old") + CELLS) == plain.a && seen == plain.seen);
    }
};

template <class F> static bool is_refused(const char *cause, F work) {
    try {
        work();
    } catch (const khumbu::Error &error) {
        return std::string(error.what()).find(cause) != std::string::npos;
    }
    return false;
}

static void every_way_to_run_gives_the_plain_result() {
    Declared().expect_plain_result(7);
    Declared tuned, online, late;
    tuned.step.check();
    tuned.step.tune();
    tuned.expect_plain_result(7);
    online.step.tune_online(60);
    online.expect_plain_result(71);

    // This schedule leaves the message in flight from each launch to the next.
    const std::string path = "late." + std::to_string(rank) + ".json";
    FILE *file = std::fopen(path.c_str(), "w");
    std::fputs(R"({"format": 2, "choices": {"late ops": "from arrive"}, "actions": [{"op": "arrive"}, {"op": "watch"},
        {"op": "drift", "stream": 0}, {"record": 0, "stream": 0}, {"host_wait": 0}, {"op": "send"}]})", file);
    std::fclose(file);
    late.step.load(path);
    late.expect_plain_result(7);
}

static void mistakes_are_refused() {
    Declared busy;
    busy.step.launch();
    EXPECT(is_refused("call `finish` first", [&] { busy.at("old"); }));
    busy.step.finish();
    EXPECT(is_refused("did you mean \"old\"", [&] { busy.at("olde"); }));

    double a = 0, b = 0;
    khumbu::Program deaf("deaf");
    deaf.buffer("old", &a);
    deaf.buffer("new", &b);
    deaf.device("add", "reads old; writes new", [&] { b = a + 1; });
    deaf.swap_each_step("old", "new");
    EXPECT(is_refused("call `run_ahead`", [&] { deaf.launch(); }));
    EXPECT(is_refused("khumbu_address", [&] { deaf.step(); }));
}

int main() {
    int provided;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    every_way_to_run_gives_the_plain_result();
    mistakes_are_refused();
    MPI_Finalize();
}
