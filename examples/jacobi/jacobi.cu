// jacobi.cpp on GPUs. Halo rows pass through pinned memory, so any MPI will do.
//
//     mpirun -n 2 ./jacobi_cuda plain|untuned|check|tune|online|load [SIZE [STEPS]]
#include <cuda_runtime_api.h>
#include <khumbu_mpi.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <khumbu.hpp>

void ok(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error("CUDA error " + std::to_string(status));
}

// CUDA 12 builds for sm_52 unless it is told otherwise, and only sm_60 and later add doubles atomically.
__device__ void add_atomically(double *total, double term) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
    auto *bits = reinterpret_cast<unsigned long long *>(total);
    for (unsigned long long guess = 0;;) {
        const auto found = atomicCAS(bits, guess, __double_as_longlong(__longlong_as_double(guess) + term));
        if (found == guess) return;
        guess = found;
    }
#else
    atomicAdd(total, term);
#endif
}

// A thread takes a column of the rows from `begin` up to `end`, and the grid's blocks share those rows out.
__global__ void relax_rows(const double *from, double *to, int n, size_t begin, size_t end, double *change) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
    double sum = 0;
    for (size_t j = begin + blockIdx.y; j < end && i < n - 1; j += gridDim.y) {
        const size_t at = j * n + i;
        to[at] = 0.25 * (((from[at - n] + from[at + n]) + from[at - 1]) + from[at + 1]);
        sum += (to[at] - from[at]) * (to[at] - from[at]);
    }
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) add_atomically(change, sum);
}

// The solver as it was before Khumbu.
struct Jacobi {
    int rank, above, below, rows, n;
    size_t row_bytes, bytes;
    double *u, *v, *change;             // on the GPU
    double *outgoing, *incoming, *own;  // pinned; the first two have a top row and a bottom one
    double total = 0;
    MPI_Request requests[4];
    cudaStream_t bulk, edges;  // the second has high priority
    cudaEvent_t reached;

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
        for (double **each : {&outgoing, &incoming}) ok(cudaMallocHost((void **)each, 2 * row_bytes));
        ok(cudaMallocHost((void **)&own, sizeof(double)));
        int low, high;
        ok(cudaDeviceGetStreamPriorityRange(&low, &high));
        ok(cudaStreamCreateWithPriority(&bulk, cudaStreamNonBlocking, low));
        ok(cudaStreamCreateWithPriority(&edges, cudaStreamNonBlocking, high));
        ok(cudaEventCreateWithFlags(&reached, cudaEventDisableTiming));
        ok(cudaDeviceSynchronize());
    }

    ~Jacobi() {
        for (double *each : {u, v, change}) cudaFree(each);
        for (double *each : {outgoing, incoming, own}) cudaFreeHost(each);
        for (cudaStream_t each : {bulk, edges}) cudaStreamDestroy(each);
        cudaEventDestroy(reached);
    }

    // Makes each stream wait for what the other has been given so far.
    void join() {
        for (auto [first, second] : {std::pair(bulk, edges), std::pair(edges, bulk)}) {
            ok(cudaEventRecord(reached, first));
            ok(cudaStreamWaitEvent(second, reached, 0));
        }
    }

    void clear(cudaStream_t stream) { ok(cudaMemsetAsync(change, 0, sizeof(double), stream)); }

    void relax(const double *from, double *to, size_t begin, size_t end, int threads, cudaStream_t stream) {
        const size_t rows_per_block = 16;
        const dim3 blocks((n + threads - 1) / threads, (end - begin - 1) / rows_per_block + 1), block(threads);
        relax_rows<<<blocks, block, 0, stream>>>(from, to, n, begin, end, change);
        ok(cudaGetLastError());
    }

    void copy_out(const double *grid, cudaStream_t stream) {
        ok(cudaMemcpyAsync(outgoing, grid + n, row_bytes, cudaMemcpyDefault, stream));
        ok(cudaMemcpyAsync(outgoing + n, grid + size_t(rows) * n, row_bytes, cudaMemcpyDefault, stream));
    }

    void start_exchange() {
        const int up = 0, down = 1;  // tags
        MPI_Irecv(incoming + n, n, MPI_DOUBLE, below, up, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(incoming, n, MPI_DOUBLE, above, down, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(outgoing, n, MPI_DOUBLE, above, up, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(outgoing + n, n, MPI_DOUBLE, below, down, MPI_COMM_WORLD, &requests[3]);
    }

    void finish_exchange() { MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); }

    void copy_in(double *grid, cudaStream_t stream) {
        ok(cudaMemcpyAsync(grid, incoming, row_bytes, cudaMemcpyDefault, stream));
        ok(cudaMemcpyAsync(grid + size_t(rows + 1) * n, incoming + n, row_bytes, cudaMemcpyDefault, stream));
    }

    void fetch(cudaStream_t stream) { ok(cudaMemcpyAsync(own, change, sizeof(double), cudaMemcpyDefault, stream)); }

    void reduce() { MPI_Allreduce(own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
};

// The two outer rows go first, and travel while the others are relaxed.
void plain_step(Jacobi &s) {
    const int threads = 128;
    s.clear(s.bulk);
    for (auto [from, to] : {std::pair(s.u, s.v), std::pair(s.v, s.u)}) {
        s.join();
        for (int row : {1, s.rows}) s.relax(from, to, row, row + 1, threads, s.edges);
        s.relax(from, to, 2, s.rows, threads, s.bulk);
        s.copy_out(to, s.edges);
        ok(cudaStreamSynchronize(s.edges));
        s.start_exchange();
        s.finish_exchange();
        s.copy_in(to, s.edges);
    }
    s.join();
    s.fetch(s.bulk);
    ok(cudaStreamSynchronize(s.bulk));
    s.reduce();
}

void with_khumbu(Jacobi &s, int steps, const std::string &mode) {
    using khumbu::Box, khumbu::Op, std::string;
    int threads;
    khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD), KHUMBU_CUDA);
    step.buffer("u", s.u, s.rows + 2, s.n);
    step.buffer("v", s.v, s.rows + 2, s.n);
    step.buffer("change", s.change);
    step.buffer("outgoing", s.outgoing, 2, s.n);
    step.buffer("incoming", s.incoming, 2, s.n);
    step.buffer("own", s.own);
    step.buffer("total", &s.total);
    step.parameter("threads", {128, 32, 512}, threads);
    step.equivalent("threads");

    // `a` and `b` are the names of the buffers `from` and `to`.
    auto declare_sweep = [&](const string &a, const double *from, const string &b, double *to) {
        step.loop("relax_" + b,
                  "over j in 1:-1; reads " + a + "[j-1:j+2]; writes " + b + "[j, 1:-1]; accumulates change; uses threads",
                  [&, from, to](Box rows) { s.relax(from, to, rows.from[0], rows.to[0], threads, rows.stream); });
        step.device("copy_out_" + b, "reads " + b + "[1], " + b + "[-2]; writes outgoing",
                    [&, to](Op op) { s.copy_out(to, op.stream); });
        step.post("send_" + b, "reads outgoing; writes incoming; channel " + b, [&] { s.start_exchange(); });
        step.wait("wait_" + b, "for send_" + b, [&] { s.finish_exchange(); });
        step.device("copy_in_" + b, "reads incoming; writes " + b + "[0], " + b + "[-1]",
                    [&, to](Op op) { s.copy_in(to, op.stream); });
    };
    step.device("clear", "writes change", [&](Op op) { s.clear(op.stream); });
    declare_sweep("u", s.u, "v", s.v);
    declare_sweep("v", s.v, "u", s.u);
    step.device("fetch", "reads change; writes own", [&](Op op) { s.fetch(op.stream); });
    step.host("reduce", "reads own; writes total; collective", [&] { s.reduce(); });
    step.original([&] { plain_step(s); });

    step.set("out", "jacobi-run");
    step.set("trials", 30);
    if (mode == "check") step.check();
    if (mode == "tune") step.tune();
    if (mode == "online") step.tune_online(steps / 2);
    if (mode == "load") step.load("jacobi-run/best.json");

    for (int t = 0; t < steps; t++) step.step();
    if (!step.verdict().empty()) std::cout << step.verdict() << '\n';
}

void solve(const std::string &mode, int size, int steps) {
    Jacobi s(size);
    if (mode == "plain")
        for (int t = 0; t < steps; t++) plain_step(s);
    else
        with_khumbu(s, steps, mode);
    if (s.rank == 0) std::cout << "the last step changed the grid by " << std::sqrt(s.total) << '\n';
    std::vector<char> grid(s.bytes);
    ok(cudaMemcpy(grid.data(), s.u, s.bytes, cudaMemcpyDefault));
    std::ofstream("grid." + std::to_string(s.rank), std::ios::binary).write(grid.data(), grid.size());
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    try {
        const std::string mode = argc > 1 ? argv[1] : "", modes = "|plain|untuned|check|tune|online|load|";
        const int size = argc > 2 ? std::atoi(argv[2]) : 4096, steps = argc > 3 ? std::atoi(argv[3]) : 400;
        if (modes.find('|' + mode + '|') == modes.npos || size < 3 || steps < 1)
            throw std::runtime_error("usage: jacobi_cuda plain|untuned|check|tune|online|load [SIZE [STEPS]]");
        solve(mode, size, steps);
    } catch (const std::exception &error) {
        std::cerr << std::string("error: ") + error.what() + '\n';  // one write, as ranks share stderr
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
