// jacobi.cpp on GPUs. Halo rows pass through pinned memory, so any MPI will do.
//
//     mpirun -n 2 ./jacobi_cuda untuned|check|tune|online|load [SIZE [STEPS]]
#include <cuda_runtime_api.h>
#include <khumbu_mpi.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <khumbu.hpp>

void ok(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error("CUDA error " + std::to_string(status));
}

// A thread takes a column of the rows from `first` to `last`, and the grid's blocks share those rows out.
__global__ void relax_rows(const double *u, double *v, int n, int first, int last, double *change) {
    const int j = blockIdx.x * blockDim.x + threadIdx.x + 1;
    double sum = 0;
    for (size_t i = first + blockIdx.y; i <= size_t(last) && j < n - 1; i += gridDim.y) {
        const size_t at = i * n + j;
        v[at] = 0.25 * (((u[at - n] + u[at + n]) + u[at - 1]) + u[at + 1]);
        sum += (v[at] - u[at]) * (v[at] - u[at]);
    }
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(change, sum);
}

// The solver as it was before Khumbu.
struct Jacobi {
    int rank, above, below, rows, n;
    size_t row_bytes, bytes;
    double *u, *v, *change;  // on the GPU
    double *staged, *own;    // pinned; a direction of travel has two rows of `staged`, to send and to receive
    double total = 0;
    cudaStream_t edges, bulk;
    cudaEvent_t cleared;

    explicit Jacobi(int size) : rows(size), n(size), row_bytes(n * sizeof(double)), bytes((rows + 2) * row_bytes) {
        int ranks, gpus;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        ok(cudaGetDeviceCount(&gpus));
        ok(cudaSetDevice(rank % gpus));
        above = (rank + ranks - 1) % ranks;
        below = (rank + 1) % ranks;

        std::vector<double> grid;
        for (int i = 0; i < rows + 2; i++) {
            const int row = ((rank + ranks) * rows + i - 1) % (ranks * rows);
            for (int j = 0; j < n; j++) grid.push_back((row * 7 + j * 13) % 32 / 32.0);
        }
        for (double **each : {&u, &v}) {
            ok(cudaMalloc((void **)each, bytes));
            ok(cudaMemcpy(*each, grid.data(), bytes, cudaMemcpyDefault));
        }
        ok(cudaMalloc((void **)&change, sizeof(double)));
        ok(cudaMallocHost((void **)&staged, 4 * row_bytes));
        ok(cudaMallocHost((void **)&own, sizeof(double)));
        for (cudaStream_t *each : {&edges, &bulk}) ok(cudaStreamCreateWithPriority(each, cudaStreamNonBlocking, 0));
        ok(cudaEventCreateWithFlags(&cleared, cudaEventDisableTiming));
        ok(cudaDeviceSynchronize());
    }

    ~Jacobi() {
        for (double *each : {u, v, change}) cudaFree(each);
        for (double *each : {staged, own}) cudaFreeHost(each);
        for (cudaStream_t each : {edges, bulk}) cudaStreamDestroy(each);
        cudaEventDestroy(cleared);
    }

    void clear(cudaStream_t stream) { ok(cudaMemsetAsync(change, 0, sizeof(double), stream)); }

    void relax(int first, int last, int threads, cudaStream_t stream) {
        const dim3 blocks((n + threads - 1) / threads, (last - first) / 16 + 1), block(threads);
        relax_rows<<<blocks, block, 0, stream>>>(u, v, n, first, last, change);
        ok(cudaGetLastError());
    }

    void copy_out(size_t row, size_t slot, cudaStream_t stream) {
        ok(cudaMemcpyAsync(staged + slot * n, v + row * n, row_bytes, cudaMemcpyDefault, stream));
    }

    void shift(size_t slot, int to, int from, int tag, MPI_Request *requests) {
        MPI_Irecv(staged + (slot + 1) * n, n, MPI_DOUBLE, from, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(staged + slot * n, n, MPI_DOUBLE, to, tag, MPI_COMM_WORLD, &requests[1]);
    }

    void copy_in(size_t slot, size_t halo, cudaStream_t stream) {
        ok(cudaMemcpyAsync(v + halo * n, staged + (slot + 1) * n, row_bytes, cudaMemcpyDefault, stream));
    }

    void fetch(cudaStream_t stream) { ok(cudaMemcpyAsync(own, change, sizeof(double), cudaMemcpyDefault, stream)); }

    void reduce() { MPI_Allreduce(own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
};

// The edges and their messages are on one stream, beside the bulk on another.
void plain_step(Jacobi &s) {
    const int threads = 128;
    MPI_Request requests[4];
    s.clear(s.edges);
    ok(cudaEventRecord(s.cleared, s.edges));
    ok(cudaStreamWaitEvent(s.bulk, s.cleared, 0));
    s.relax(1, 1, threads, s.edges);
    s.relax(s.rows, s.rows, threads, s.edges);
    s.copy_out(1, 0, s.edges);
    s.copy_out(s.rows, 2, s.edges);
    s.relax(2, s.rows - 1, threads, s.bulk);
    ok(cudaStreamSynchronize(s.edges));
    s.shift(0, s.above, s.below, 0, requests);
    s.shift(2, s.below, s.above, 1, requests + 2);
    s.fetch(s.bulk);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    s.copy_in(0, s.rows + 1, s.edges);
    s.copy_in(2, 0, s.edges);
    ok(cudaStreamSynchronize(s.bulk));
    s.reduce();
    ok(cudaStreamSynchronize(s.edges));
}

void tuned_loop(Jacobi &s, int steps, const std::string &mode) {
    using khumbu::Op;
    int threads;
    MPI_Request requests[4];
    khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD), KHUMBU_CUDA);
    step.buffer("u", s.u, s.rows + 2, s.n);
    step.buffer("v", s.v, s.rows + 2, s.n);
    step.buffer("change", s.change);
    step.buffer("staged", s.staged, 4, s.n);
    step.buffer("own", s.own);
    step.buffer("total", &s.total);
    step.parameter("threads", {128, 32, 512}, threads);
    step.equivalent("threads");

    auto relax = [&](int first, int last) { return [&, first, last](Op op) { s.relax(first, last, threads, op.stream); }; };
    step.device("clear", "writes change", [&](Op op) { s.clear(op.stream); });
    step.device("top", "reads u[:3]; writes v[1, 1:-1]; accumulates change; uses threads", relax(1, 1));
    step.device("bottom", "reads u[-3:]; writes v[-2, 1:-1]; accumulates change; uses threads", relax(s.rows, s.rows));
    step.device("bulk", "reads u[1:-1]; writes v[2:-2, 1:-1]; accumulates change; uses threads", relax(2, s.rows - 1));

    auto shift = [&](const char *name, size_t slot, size_t row, int to, size_t halo, int from) {
        auto part = [](const std::string &buffer, size_t index) { return buffer + '[' + std::to_string(index) + ']'; };
        const std::string out = part("staged", slot), in = part("staged", slot + 1);
        MPI_Request *pair = requests + slot;
        step.compound(name, "", [&] {
            step.device("out", "reads " + part("v", row) + "; writes " + out, [=, &s](Op op) { s.copy_out(row, slot, op.stream); });
            step.post("post", "channel row; reads " + out + "; writes " + in, [=, &s](Op op) { s.shift(slot, to, from, op.tag, pair); });
            step.wait("wait", "for post", [=] { MPI_Waitall(2, pair, MPI_STATUSES_IGNORE); });
            step.device("in", "reads " + in + "; writes " + part("v", halo), [=, &s](Op op) { s.copy_in(slot, halo, op.stream); });
        });
    };
    shift("up", 0, 1, s.above, s.rows + 1, s.below);
    shift("down", 2, s.rows, s.below, 0, s.above);
    step.device("fetch", "reads change; writes own", [&](Op op) { s.fetch(op.stream); });
    step.host("reduce", "reads own; writes total; collective", [&] { s.reduce(); });
    step.original([&] { plain_step(s); });

    step.set("out", "jacobi-run");
    step.set("trials", 30);
    if (mode == "check") step.check();
    if (mode == "tune") step.tune();
    if (mode == "online") step.tune_online(steps / 2);
    if (mode == "load") step.load("jacobi-run/best.json");

    for (int t = 0; t < steps; t++) {
        step.step();
        std::swap(s.u, s.v);
        step.swap("u", "v");
    }
    if (!step.verdict().empty()) std::cout << step.verdict() << '\n';
}

void solve(const std::string &mode, int size, int steps) {
    Jacobi s(size);
    tuned_loop(s, steps, mode);
    if (s.rank == 0) std::cout << "the last step changed the grid by " << std::sqrt(s.total) << '\n';
    std::vector<char> grid(s.bytes);
    ok(cudaMemcpy(grid.data(), s.u, s.bytes, cudaMemcpyDefault));
    std::ofstream("grid." + std::to_string(s.rank), std::ios::binary).write(grid.data(), grid.size());
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    try {
        const std::string mode = argc > 1 ? argv[1] : "", modes = "|untuned|check|tune|online|load|";
        const int size = argc > 2 ? std::atoi(argv[2]) : 4096, steps = argc > 3 ? std::atoi(argv[3]) : 400;
        if (modes.find('|' + mode + '|') == modes.npos || size < 3 || steps < 1)
            throw std::runtime_error("usage: jacobi_cuda untuned|check|tune|online|load [SIZE [STEPS]]");
        solve(mode, size, steps);
    } catch (const std::exception &error) {
        std::cerr << std::string("error: ") + error.what() + '\n';  // one write, as ranks share stderr
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
