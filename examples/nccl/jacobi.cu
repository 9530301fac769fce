// A Jacobi relaxation whose ranks talk through NCCL, so that the host never has to wait for a step. Khumbu runs its
// steps ahead, and may replay each as one CUDA graph. MPI only starts NCCL, and carries the tuning's decisions.
//
//     mpirun -n 2 ./jacobi_nccl plain|untuned|check|tune|load [SIZE [STEPS]]
//
// Each rank needs a GPU of its own. A single rank sends to itself.
#include <cuda_runtime_api.h>
#include <khumbu_mpi.h>
#include <nccl.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <khumbu.hpp>

void ok(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

void ok(ncclResult_t status) {
    if (status != ncclSuccess) throw std::runtime_error(std::string("NCCL: ") + ncclGetErrorString(status));
}

// One thread for each point of the rows from `first` on. Each warp adds what it has changed to `change`.
__global__ void relax_points(const float *from, float *to, size_t n, size_t first, float *change) {
    const size_t column = blockIdx.y * blockDim.x + threadIdx.x, at = (first + blockIdx.x) * n + column;
    float squared = 0;
    if (column > 0 && column + 1 < n) {
        to[at] = ((from[at - n] + from[at + n]) + (from[at - 1] + from[at + 1])) / 4;
        squared = (to[at] - from[at]) * (to[at] - from[at]);
    }
    for (int lanes = 16; lanes > 0; lanes /= 2) squared += __shfl_down_sync(~0u, squared, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(change, squared);
}

// The solver as it was before Khumbu. A rank has n rows of n points, and a ghost row on either side.
struct Jacobi {
    int rank, ranks;
    size_t n, bytes;
    float *u, *v, *change, *total;  // on the GPU
    ncclComm_t nccl;
    cudaStream_t own_stream;

    explicit Jacobi(size_t size) : n(size), bytes((n + 2) * n * sizeof(float)) {
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        int gpus;
        ok(cudaGetDeviceCount(&gpus));
        ok(cudaSetDevice(rank % gpus));
        ncclUniqueId id;
        if (rank == 0) ok(ncclGetUniqueId(&id));
        MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
        ok(ncclCommInitRank(&nccl, ranks, id, rank));
        ok(cudaStreamCreateWithFlags(&own_stream, cudaStreamNonBlocking));

        std::vector<float> start((n + 2) * n);
        for (size_t at = 0; at < start.size(); at++) start[at] = (at * 11 + rank * 5) % 64 / 64.0f;
        for (float **grid : {&u, &v}) {
            ok(cudaMalloc((void **)grid, bytes));
            ok(cudaMemcpy(*grid, start.data(), bytes, cudaMemcpyDefault));
        }
        for (float **sum : {&change, &total}) {
            ok(cudaMalloc((void **)sum, sizeof(float)));
            ok(cudaMemset(*sum, 0, sizeof(float)));
        }
        ok(cudaDeviceSynchronize());
    }

    ~Jacobi() {
        ncclCommDestroy(nccl);
        cudaStreamDestroy(own_stream);
        for (float *memory : {u, v, change, total}) cudaFree(memory);
    }

    void clear(cudaStream_t stream) { ok(cudaMemsetAsync(change, 0, sizeof(float), stream)); }

    void relax(const float *from, float *to, size_t begin, size_t end, cudaStream_t stream) {
        const unsigned threads = n > 64 ? 256 : 64;
        const dim3 blocks(end - begin, (n + threads - 1) / threads), block(threads);
        relax_points<<<blocks, block, 0, stream>>>(from, to, n, begin, change);
        ok(cudaGetLastError());
    }

    // The ranks form a ring. Messages to one peer match in order, which matters when there are fewer than three.
    void exchange(float *grid, cudaStream_t stream) {
        const int above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;
        ok(ncclGroupStart());
        ok(ncclSend(grid + n, n, ncclFloat, above, nccl, stream));
        ok(ncclRecv(grid + (n + 1) * n, n, ncclFloat, below, nccl, stream));
        ok(ncclSend(grid + n * n, n, ncclFloat, below, nccl, stream));
        ok(ncclRecv(grid, n, ncclFloat, above, nccl, stream));
        ok(ncclGroupEnd());
    }

    void sum(cudaStream_t stream) { ok(ncclAllReduce(change, total, 1, ncclFloat, ncclSum, nccl, stream)); }

    // One step, without the swap that follows it.
    void step(const float *from, float *to) {
        clear(own_stream);
        relax(from, to, 1, n + 1, own_stream);
        exchange(to, own_stream);
        sum(own_stream);
    }
};

// NCCL cannot destroy a communicator while graphs hold its calls, so the program ends before the solver does.
void with_khumbu(Jacobi &s, int steps, const std::string &mode) {
    using khumbu::Box, khumbu::Op;
    khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD), KHUMBU_CUDA);
    step.buffer("u", s.u, s.n + 2, s.n);
    step.buffer("v", s.v, s.n + 2, s.n);
    step.buffer("change", s.change);
    step.buffer("total", s.total);
    step.swap_each_step("u", "v");
    step.run_ahead();
    const auto u = [&] { return step.address<float>("u"); };
    const auto v = [&] { return step.address<float>("v"); };

    step.device("clear", "writes change; replayable", [&](Op op) { s.clear(op.stream); });
    step.loop("relax", "over j in 1:-1; reads u[j-1:j+2]; writes v[j, 1:-1]; accumulates change; replayable",
              [&](Box rows) { s.relax(u(), v(), rows.from[0], rows.to[0], rows.stream); });
    step.device("exchange", "reads v[1], v[-2]; writes v[0], v[-1]; channel halo; replayable",
                [&](Op op) { s.exchange(v(), op.stream); });
    step.device("sum", "reads change; writes total; channel sum; replayable", [&](Op op) { s.sum(op.stream); });
    step.original([&] { s.step(u(), v()); });

    step.set("out", "jacobi-run");
    step.set("trials", 10);
    if (mode == "check") step.check();
    if (mode == "tune") step.tune();
    if (mode == "load") step.load("jacobi-run/best.json");

    for (int t = 0; t < steps; t++) step.launch();
    step.finish();
    s.u = u();
    s.v = v();
    if (!step.verdict().empty()) std::cout << step.verdict() << '\n';
}

void solve(const std::string &mode, int size, int steps) {
    Jacobi s(size);
    if (mode == "plain") {
        for (int t = 0; t < steps; t++) {
            s.step(s.u, s.v);
            std::swap(s.u, s.v);
        }
        ok(cudaStreamSynchronize(s.own_stream));
    } else {
        with_khumbu(s, steps, mode);
    }
    float total;
    std::string grid(s.bytes, 0);
    ok(cudaMemcpy(&total, s.total, sizeof total, cudaMemcpyDefault));
    ok(cudaMemcpy(grid.data(), s.u, s.bytes, cudaMemcpyDefault));
    std::ofstream("grid." + std::to_string(s.rank), std::ios::binary) << grid;
    if (s.rank == 0) std::cout << "the last step changed the grid by " << std::sqrt(total) << '\n';
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    try {
        const std::string mode = argc > 1 ? argv[1] : "";
        const int size = argc > 2 ? std::atoi(argv[2]) : 1024, steps = argc > 3 ? std::atoi(argv[3]) : 1000;
        const bool is_known = mode == "plain" || mode == "untuned" || mode == "check" || mode == "tune" || mode == "load";
        if (!is_known || size < 3 || steps < 1)
            throw std::runtime_error("usage: jacobi_nccl plain|untuned|check|tune|load [SIZE [STEPS]]");
        solve(mode, size, steps);
    } catch (const std::exception &error) {
        std::cerr << "error: " + std::string(error.what()) + "\n";
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
