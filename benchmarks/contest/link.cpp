// A SIMULATED link between the ranks of one machine, through MPI's profiling interface. It has a latency of 100 µs,
// and carries 1 GB/s. Preload it into any program:
//
//     mpirun -n 2 -x LD_PRELOAD=FOLDER/link.so PROGRAM
//
// The data still moves through shared memory. Besides, a sender works out when its message would arrive,
// and leaves that time in a mailbox that the receiver can read. The receiver's wait spins until then,
// as MPI's own does.
//
// A rank's messages leave one after another at the link's rate, and each then travels for the latency.
// So the model is a network that makes progress without the CPU. A collective takes the latency once for
// each level of a binary tree, from when the last rank came that it depends on. Collectives are delayed
// on every communicator, so Khumbu's own pay for the link too.
//
// It covers the calls that the benchmarks and khumbu_mpi.h make. Messages must be on MPI_COMM_WORLD and name
// their source and tag, and collectives must involve all ranks.
#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <new>
#include <vector>

namespace {

constexpr double LATENCY = 100e-6, BYTES_PER_SECOND = 1e9;
constexpr int TAGS = 256;
// Collectives have a mailbox of their own, after the tags'.
constexpr int COLLECTIVES = TAGS;
// How many messages with one tag a sender may be ahead of its receiver.
constexpr unsigned DEPTH = 64;

// The arrival times of the messages from one rank to another with one tag, in order.
struct Mailbox {
    std::atomic<double> arrivals[DEPTH];
    unsigned sent;                 // only the sender uses this
    alignas(64) unsigned claimed;  // only the receiver uses this
};

struct Receive {
    MPI_Request request;
    const std::atomic<double> *arrival;
};

struct {
    Mailbox *mailboxes = nullptr;  // null until the link is started
    int rank, ranks;
    double collective_latency;
    double busy_until = 0;
    std::vector<Receive> receives;
} link_state;

// All processes of a machine share this clock, which MPI_Wtime does not promise.
double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void spin_until(double time) {
    while (now() < time) {}
}

Mailbox &mailbox(int from, int to, int tag) {
    return link_state.mailboxes[(from * link_state.ranks + to) * (TAGS + 1) + tag];
}

void announce(int to, int tag, double arrival) {
    Mailbox &box = mailbox(link_state.rank, to, tag);
    box.arrivals[box.sent++ % DEPTH] = arrival;
}

// Where the arrival time of the next message will be, once that message has been received.
const std::atomic<double> *claim(int from, int tag) {
    Mailbox &box = mailbox(from, link_state.rank, tag);
    return &box.arrivals[box.claimed++ % DEPTH];
}

bool is_delayed(int peer, int tag, MPI_Comm comm) {
    if (!link_state.mailboxes || peer == MPI_PROC_NULL) return false;
    if (comm != MPI_COMM_WORLD || peer < 0 || tag < 0 || tag >= TAGS) {
        std::fprintf(stderr, "error: the simulated link needs MPI_COMM_WORLD, a rank, and a tag below %d\n", TAGS);
        PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    return true;
}

void depart(int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    if (!is_delayed(to, tag, comm)) return;
    int size;
    PMPI_Type_size(type, &size);
    link_state.busy_until = std::max(link_state.busy_until, now()) + double(count) * size / BYTES_PER_SECOND;
    announce(to, tag, link_state.busy_until + LATENCY);
}

// Runs a collective in which data flows from one rank to another wherever `flows(from, to)` says so.
template <class Flows, class Call> int collective(Flows flows, Call call) {
    if (!link_state.mailboxes) return call();
    const int rank = link_state.rank;
    for (int to = 0; to < link_state.ranks; to++)
        if (flows(rank, to)) announce(to, COLLECTIVES, now() + link_state.collective_latency);
    const int status = call();
    for (int from = 0; from < link_state.ranks; from++)
        if (flows(from, rank)) spin_until(*claim(from, COLLECTIVES));
    return status;
}

// A rank's own part counts too, so all leave together, as if the network combined the data.
bool between_all(int, int) { return true; }

void start_link() {
    PMPI_Comm_rank(MPI_COMM_WORLD, &link_state.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &link_state.ranks);
    link_state.collective_latency = LATENCY * std::ceil(std::log2(link_state.ranks));

    // Rank 0 holds all the mailboxes, with one to spare so that they can be aligned.
    const size_t count = link_state.ranks * link_state.ranks * (TAGS + 1);
    MPI_Aint bytes = link_state.rank == 0 ? (count + 1) * sizeof(Mailbox) : 0;
    MPI_Win window;
    char *memory;
    int unit;
    PMPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    PMPI_Win_shared_query(window, 0, &bytes, &unit, &memory);
    memory += -reinterpret_cast<uintptr_t>(memory) % alignof(Mailbox);
    if (link_state.rank == 0) new (memory) Mailbox[count]();
    PMPI_Barrier(MPI_COMM_WORLD);
    link_state.mailboxes = reinterpret_cast<Mailbox *>(memory);
}

}  // namespace

int MPI_Init(int *argc, char ***argv) {
    const int status = PMPI_Init(argc, argv);
    if (status == MPI_SUCCESS) start_link();
    return status;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    const int status = PMPI_Init_thread(argc, argv, required, provided);
    if (status == MPI_SUCCESS) start_link();
    return status;
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    depart(count, type, to, tag, comm);
    return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    depart(count, type, to, tag, comm);
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    const int status = PMPI_Irecv(data, count, type, from, tag, comm, request);
    if (is_delayed(from, tag, comm)) link_state.receives.push_back({*request, claim(from, tag)});
    return status;
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    const MPI_Request finished = *request;
    const int result = PMPI_Wait(request, status);
    auto &receives = link_state.receives;
    const auto is_finished = [&](Receive receive) { return receive.request == finished; };
    for (Receive receive : receives)
        if (is_finished(receive)) spin_until(*receive.arrival);
    receives.erase(std::remove_if(receives.begin(), receives.end(), is_finished), receives.end());
    return result;
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status statuses[]) {
    if (!link_state.mailboxes) return PMPI_Waitall(count, requests, statuses);
    for (int i = 0; i < count; i++) {
        const int result = MPI_Wait(&requests[i], statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i]);
        if (result != MPI_SUCCESS) return result;
    }
    return MPI_SUCCESS;
}

int MPI_Barrier(MPI_Comm comm) {
    return collective(between_all, [&] { return PMPI_Barrier(comm); });
}

int MPI_Allreduce(const void *own, void *all, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return collective(between_all, [&] { return PMPI_Allreduce(own, all, count, type, op, comm); });
}

int MPI_Iallreduce(const void *own, void *all, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm, MPI_Request *request) {
    const int ranks = link_state.mailboxes ? link_state.ranks : 0;
    for (int to = 0; to < ranks; to++) announce(to, COLLECTIVES, now() + link_state.collective_latency);
    const int status = PMPI_Iallreduce(own, all, count, type, op, comm, request);
    for (int from = 0; from < ranks; from++) link_state.receives.push_back({*request, claim(from, COLLECTIVES)});
    return status;
}

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return collective([&](int from, int to) { return from == root && to != root; }, [&] { return PMPI_Bcast(data, count, type, root, comm); });
}

int MPI_Gather(const void *own, int count, MPI_Datatype type, void *all, int each, MPI_Datatype each_type, int root,
               MPI_Comm comm) {
    return collective([&](int from, int to) { return to == root && from != root; },
                      [&] { return PMPI_Gather(own, count, type, all, each, each_type, root, comm); });
}
