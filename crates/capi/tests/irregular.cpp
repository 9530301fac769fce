// On three ranks under MPI: ranks that differ, a wait for each neighbour, a posted collective, and an early end.
#include <cassert>
#include <khumbu.hpp>
#include <khumbu_mpi.h>

static int rank;

static void exchange() {
    // Rank 0 has two neighbours, and the others have one.
    const std::vector<int> neighbours = rank == 0 ? std::vector<int>{1, 2} : std::vector<int>{0};
    const size_t count = neighbours.size();
    double own = 0, total = 0, everywhere = 0, late = 0;
    bool broken = false;
    std::vector<double> inbox(count), ghosts(count);
    std::vector<MPI_Request> receives(count), sends(count);
    MPI_Request reduction;

    khumbu::Program step("exchange", khumbu_mpi(MPI_COMM_WORLD));
    step.buffer("own", &own);
    step.buffer("total", &total);
    step.buffer("everywhere", &everywhere);
    step.buffer("late", &late);
    step.buffer("inbox", inbox.data(), count);
    step.buffer("ghosts", ghosts.data(), count);
    step.device("pack", "writes own", [&] { own = rank == 0 ? 1 : rank == 1 ? 10 : 100; });
    std::string all_sends;
    for (size_t i = 0; i < count; i++) {
        const std::string n = std::to_string(i);
        step.post("receive" + n, "channel halo; writes inbox[" + n + "]", [&, i](khumbu::Op op) {
            MPI_Irecv(&inbox[i], 1, MPI_DOUBLE, neighbours[i], op.tag, MPI_COMM_WORLD, &receives[i]);
            khumbu_mpi_hand_over(&receives[i]);
        });
        step.post("send" + n, "channel halo; reads own", [&, i](khumbu::Op op) {
            MPI_Isend(&own, 1, MPI_DOUBLE, neighbours[i], op.tag, MPI_COMM_WORLD, &sends[i]);
        });
        all_sends += (i ? ", send" : "send") + n;
    }
    step.poll("poll", "after send0");
    for (size_t i = 0; i < count; i++) {
        const std::string n = std::to_string(i);
        step.wait("unpack" + n, "for receive" + n + "; reads inbox[" + n + "]; writes ghosts[" + n + "]", [&, i] { ghosts[i] = inbox[i]; });
    }
    step.wait("sent", "for " + all_sends, [&] { MPI_Waitall(int(count), sends.data(), MPI_STATUSES_IGNORE); });
    step.device("add", "reads ghosts; writes total", [&] { total = ghosts[0] + (count > 1 ? ghosts[1] : 0); });
    step.post("reduce", "collective; reads total; writes everywhere", [&] {
        MPI_Iallreduce(&total, &everywhere, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &reduction);
        khumbu_mpi_hand_over(&reduction);
    });
    step.host("test", "may_end", [&] {
        if (broken) khumbu::end_step();
    });
    step.wait("reduced", "for reduce");
    step.device("count", "writes late", [&] { late++; });

    step.check();
    step.set("trials", 8);
    step.set("race_rounds", 10);
    step.tune();
    for (bool ends : {false, true, false}) {
        broken = ends && rank == 2;
        inbox[0] = ghosts[0] = everywhere = late = 0;
        step.step();
        assert(total == (rank == 0 ? 110 : 1) && everywhere == 112);
        assert(step.ended_early() == ends && late == (ends ? 0 : 1));
    }
}

// Every rank learns the cause, in the words of this interface.
template <class F> static void is_refused(const std::string &words, F declare) {
    khumbu::Program step("wrong", khumbu_mpi(MPI_COMM_WORLD));
    declare(step);
    try {
        step.step();
    } catch (const khumbu::Error &error) {
        if (std::string(error.what()).find(words) != std::string::npos) return;
        throw;
    }
    throw std::runtime_error("there was no error about " + words);
}

int main() {
    int provided;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    exchange();
    is_refused("add a wait with the clause \"for r\"", [](auto &step) { step.post("r", "channel c", [] {}); });
    is_refused("on rank 1, op \"k\" is a host op", [](auto &step) { rank ? step.host("k", "", [] {}) : step.device("k", "", [] {}); });
    is_refused("declared `may_end`", [](auto &step) { step.host("k", "", [] { khumbu::end_step(); }); });
    MPI_Request stray = MPI_REQUEST_NULL;
    assert(khumbu_mpi_hand_over(&stray) == KHUMBU_BAD_INPUT);
    MPI_Finalize();
}
