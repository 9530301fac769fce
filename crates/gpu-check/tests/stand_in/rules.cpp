// The stand-in keeps CUDA's rules. This file is compiled so that it reports its own accesses: see driver/hooks.h.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <pthread.h>

#include "nccl.h"
#include "stand_in.h"

#define EXPECT(condition) ((condition) ? void() : (fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) EXPECT((call) == 0)

// What each test starts with: two non-blocking streams, two events, and cells on the GPU and in pinned memory.
struct Fixture {
    CUstream one, two;
    CUevent fork, join;
    int *gpu, *pinned;

    explicit Fixture(int device = 0) {
        OK(cudaSetDevice(device));
        for (CUstream *stream : {&one, &two}) OK(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING));
        for (CUevent *event : {&fork, &join}) OK(cuEventCreate(event, CU_EVENT_DISABLE_TIMING));
        OK(cudaMalloc((void **)&gpu, 2 * sizeof(int)));
        OK(cudaMallocHost((void **)&pinned, 2 * sizeof(int)));
        pinned[0] = pinned[1] = 0;
        OK(cudaMemcpy(gpu, pinned, 2 * sizeof(int), cudaMemcpyDefault));
    }
};

void add(int *cell, int term, CUstream stream) {
    int *real = static_cast<int *>(stand_in_reach(cell));
    OK(stand_in_enqueue(stream, [=] { *real += term; }));
}

void follow(CUstream later, CUstream earlier, CUevent event) {
    OK(cuEventRecord(event, earlier));
    OK(cuStreamWaitEvent(later, event, 0));
}

int value_of(const int *cell) {
    int value;
    OK(cuCtxSynchronize());
    OK(cudaMemcpy(&value, cell, sizeof value, cudaMemcpyDefault));
    return value;
}

bool has_raced() { return cuCtxSynchronize() == CUDA_SUCCESS && stand_in_races() > 0; }

void kernels_race_only_on_the_same_bytes_and_without_a_sync(Fixture f) {
    add(f.gpu, 1, f.one), add(f.gpu + 1, 1, f.two);
    EXPECT(!has_raced());
    add(f.gpu, 1, f.one), follow(f.two, f.one, f.fork), add(f.gpu, 1, f.two);
    EXPECT(!has_raced());
    add(f.gpu, 1, f.one), add(f.gpu, 1, f.two);
    EXPECT(has_raced() && value_of(f.gpu) == 5);
}

void the_host_races_with_a_copy_that_it_has_not_waited_for(Fixture f) {
    add(f.gpu, 7, f.one);
    OK(cudaMemcpyAsync(f.pinned, f.gpu, sizeof(int), cudaMemcpyDefault, f.one));
    EXPECT(f.pinned[1] == 0 && !has_raced());
    OK(cudaMemcpyAsync(f.pinned, f.gpu, sizeof(int), cudaMemcpyDefault, f.one));
    EXPECT(f.pinned[0] == 7 && has_raced());
}

// As Rust and Python do.
[[gnu::no_sanitize("thread"), gnu::noinline]] void write_unreported(int *cell) { *cell = 3; }

void a_write_by_other_host_code_is_seen(Fixture f) {
    OK(cudaMemcpyAsync(f.gpu, f.pinned, sizeof(int), cudaMemcpyDefault, f.one));
    write_unreported(f.pinned);
    EXPECT(has_raced());
}

void only_blocking_streams_follow_the_default_stream(Fixture f) {
    CUstream blocking;
    OK(cuStreamCreate(&blocking, 0));
    add(f.gpu, 1, nullptr), add(f.gpu, 1, blocking), add(f.gpu, 1, nullptr);
    EXPECT(!has_raced());
    add(f.gpu, 1, nullptr), add(f.gpu, 1, f.one);
    EXPECT(cuStreamQuery(nullptr) == CUDA_ERROR_NOT_READY && has_raced() && cuStreamQuery(nullptr) == CUDA_SUCCESS);
}

void only_copies_between_the_host_and_the_gpu_are_counted(Fixture f) {
    stand_in_bytes_crossed();
    OK(cudaMemcpy(f.gpu, f.gpu + 1, 4, cudaMemcpyDefault));
    OK(cudaMemcpy(f.pinned, f.gpu, 8, cudaMemcpyDefault));
    OK(cudaMemcpy(f.gpu, f.pinned, 3, cudaMemcpyDefault));
    EXPECT(stand_in_bytes_crossed() == 11);
}

void begin_capture(CUstream stream) { OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); }

CUgraphExec end_capture(CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

void a_graph_runs_at_each_launch_in_the_order_of_its_edges(Fixture f) {
    for (const int cell : {1, 0}) {
        begin_capture(f.one);
        follow(f.two, f.one, f.fork);
        add(f.gpu, 1, f.one), add(f.gpu + cell, 10, f.two);
        follow(f.one, f.two, f.join);
        const CUgraphExec executable = end_capture(f.one);
        EXPECT(stand_in_queued() == 0);
        OK(cuGraphLaunch(executable, f.one));
        OK(cuGraphLaunch(executable, f.two));
        EXPECT(has_raced() == (cell == 0));
    }
    EXPECT(value_of(f.gpu) == 24 && value_of(f.gpu + 1) == 20);
}

void an_illegal_call_spoils_a_capture(Fixture f) {
    CUgraph graph;
    CUdeviceptr memory;
    const auto spoils = [&](CUresult error, CUresult expected) {
        const bool is_spoilt = cuStreamEndCapture(f.one, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && !graph;
        begin_capture(f.one);
        return error == expected && is_spoilt;
    };
    EXPECT(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    OK(cuEventRecord(f.join, f.two));
    begin_capture(f.one);
    EXPECT(spoils(cuStreamSynchronize(f.one), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    EXPECT(spoils(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    EXPECT(spoils(cuMemAlloc(&memory, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    EXPECT(spoils(cuStreamWaitEvent(f.one, f.join, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
    OK(cuEventRecord(f.fork, f.one));
    EXPECT(spoils(cuEventSynchronize(f.fork), CUDA_ERROR_CAPTURED_EVENT));
    follow(f.two, f.one, f.fork), add(f.gpu, 1, f.two);
    EXPECT(cuStreamEndCapture(f.one, &graph) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    add(f.gpu, 2, f.two);
    EXPECT(value_of(f.gpu) == 2 && !has_raced());
}

// No other test has used the second GPU yet.
void a_context_has_its_own_streams_and_ends_with_its_last_release(Fixture f) {
    Fixture other(1);
    EXPECT(cuEventRecord(f.fork, other.one) == CUDA_ERROR_INVALID_HANDLE);
    OK(cuDevicePrimaryCtxRelease(1));
    EXPECT(cuCtxSynchronize() == CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

ncclUniqueId id;

// Two ranks swap a value and sum it, three times, by a graph.
void *be_a_rank_of_nccl(void *index) {
    const int rank = long(index);
    Fixture f(rank);
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, 2, id, rank));
    add(f.gpu, 1 + rank, f.one);
    begin_capture(f.one);
    OK(ncclGroupStart());
    OK(ncclSend(f.gpu, 1, ncclInt32, 1 - rank, comm, f.one));
    OK(ncclRecv(f.gpu + 1, 1, ncclInt32, 1 - rank, comm, f.one));
    OK(ncclGroupEnd());
    OK(ncclAllReduce(f.gpu, f.gpu, 1, ncclInt32, ncclSum, comm, f.one));
    const CUgraphExec executable = end_capture(f.one);
    for (const int expected : {2 - rank, 3, 6}) {
        OK(cuGraphLaunch(executable, f.one));
        EXPECT(value_of(f.gpu + 1) == expected);
    }
    EXPECT(value_of(f.gpu) == 12);
    OK(ncclCommDestroy(comm));
    return nullptr;
}

void nccl_passes_and_sums_values(Fixture) {
    pthread_t other;
    OK(ncclGetUniqueId(&id));
    OK(pthread_create(&other, nullptr, be_a_rank_of_nccl, (void *)1));
    be_a_rank_of_nccl(nullptr);
    OK(pthread_join(other, nullptr));
    EXPECT(!has_raced());
}

int main() {
    setenv("STAND_IN_RACES", "allow", true);
    for (auto test : {kernels_race_only_on_the_same_bytes_and_without_a_sync, the_host_races_with_a_copy_that_it_has_not_waited_for,
                      a_write_by_other_host_code_is_seen, only_blocking_streams_follow_the_default_stream,
                      only_copies_between_the_host_and_the_gpu_are_counted, a_graph_runs_at_each_launch_in_the_order_of_its_edges,
                      an_illegal_call_spoils_a_capture, a_context_has_its_own_streams_and_ends_with_its_last_release,
                      nccl_passes_and_sums_values})
        test(Fixture());
}
