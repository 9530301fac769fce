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

void solve(const std::string &mode, int n, int steps) {
    int rank, ranks, gpus, rows = n, threads;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    ok(cudaGetDeviceCount(&gpus));
    ok(cudaSetDevice(rank % gpus));
    const int above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;

    std::vector<double> grid;
    for (int i = 0; i < rows + 2; i++) {
        const int row = ((rank + ranks) * rows + i - 1) % (ranks * rows);
        for (int j = 0; j < n; j++) grid.push_back((row * 7 + j * 13) % 32 / 32.0);
    }
    const size_t row_bytes = n * sizeof(double), bytes = (rows + 2) * row_bytes;
    double *u, *v, *change, *staged, *own, total = 0;
    for (double **each : {&u, &v}) {
        ok(cudaMalloc((void **)each, bytes));
        ok(cudaMemcpy(*each, grid.data(), bytes, cudaMemcpyDefault));
    }
    ok(cudaMalloc((void **)&change, sizeof(double)));
    ok(cudaMallocHost((void **)&staged, 4 * row_bytes));
    ok(cudaMallocHost((void **)&own, sizeof(double)));

    {
        khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD), KHUMBU_CUDA);
        step.buffer("u", u, rows + 2, n);
        step.buffer("v", v, rows + 2, n);
        step.buffer("change", change);
        step.buffer("staged", staged, 4, n);
        step.buffer("own", own);
        step.buffer("total", &total);
        step.parameter("threads", {128, 32, 512}, threads);
        step.equivalent("threads");

        auto relax = [&](int first, int last) {
            return [&, first, last](khumbu::Op op) {
                const dim3 blocks((n + threads - 1) / threads, (last - first) / 16 + 1), block(threads);
                relax_rows<<<blocks, block, 0, op.stream>>>(u, v, n, first, last, change);
                ok(cudaGetLastError());
            };
        };
        step.device("clear", "writes change", [&](khumbu::Op op) { ok(cudaMemsetAsync(change, 0, sizeof(double), op.stream)); });
        step.device("top", "reads u[:3]; writes v[1, 1:-1]; accumulates change; uses threads", relax(1, 1));
        step.device("bottom", "reads u[-3:]; writes v[-2, 1:-1]; accumulates change; uses threads", relax(rows, rows));
        step.device("bulk", "reads u[1:-1]; writes v[2:-2, 1:-1]; accumulates change; uses threads", relax(2, rows - 1));

        // A direction of travel has two rows of `staged`: the one that it sends, and the one that it receives.
        MPI_Request requests[4];
        auto shift = [&](const char *name, size_t slot, size_t row, int to, size_t halo, int from) {
            auto part = [](const std::string &buffer, size_t index) { return buffer + '[' + std::to_string(index) + ']'; };
            double *out = staged + slot * n, *in = out + n;
            MPI_Request *pair = requests + slot;
            step.compound(name, "", [&] {
                step.device("out", "reads " + part("v", row) + "; writes " + part("staged", slot), [=, &v](khumbu::Op op) {
                    ok(cudaMemcpyAsync(out, v + row * n, row_bytes, cudaMemcpyDefault, op.stream));
                });
                step.post("post", "channel row; reads " + part("staged", slot) + "; writes " + part("staged", slot + 1),
                          [=](khumbu::Op op) {
                              MPI_Irecv(in, n, MPI_DOUBLE, from, op.tag, MPI_COMM_WORLD, &pair[0]);
                              MPI_Isend(out, n, MPI_DOUBLE, to, op.tag, MPI_COMM_WORLD, &pair[1]);
                          });
                step.wait("wait", "for post", [=] { MPI_Waitall(2, pair, MPI_STATUSES_IGNORE); });
                step.device("in", "reads " + part("staged", slot + 1) + "; writes " + part("v", halo), [=, &v](khumbu::Op op) {
                    ok(cudaMemcpyAsync(v + halo * n, in, row_bytes, cudaMemcpyDefault, op.stream));
                });
            });
        };
        shift("up", 0, 1, above, rows + 1, below);
        shift("down", 2, rows, below, 0, above);
        step.device("fetch", "reads change; writes own",
                    [&](khumbu::Op op) { ok(cudaMemcpyAsync(own, change, sizeof(double), cudaMemcpyDefault, op.stream)); });
        step.host("reduce", "reads own; writes total; collective",
                  [&] { MPI_Allreduce(own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); });
        step.baseline("clear, bulk, top@1, bottom@1, up/out@1, down/out@1, fetch, up/post, down/post, "
                      "up/wait, up/in@1, down/wait, down/in@1, reduce");

        step.set("out", "jacobi-run");
        step.set("trials", 30);
        if (mode == "check") step.check();
        if (mode == "tune") step.tune();
        if (mode == "online") step.tune_online(steps / 2);
        if (mode == "load") step.load("jacobi-run/best.json");

        for (int t = 0; t < steps; t++) {
            step.step();
            std::swap(u, v);
            step.swap("u", "v");
        }
        if (rank == 0) std::cout << step.verdict() << "\nthe last step changed the grid by " << std::sqrt(total) << '\n';
    }

    ok(cudaMemcpy(grid.data(), u, bytes, cudaMemcpyDefault));
    std::ofstream("grid." + std::to_string(rank), std::ios::binary).write(reinterpret_cast<const char *>(grid.data()), bytes);
    for (double *each : {u, v, change}) ok(cudaFree(each));
    for (double *each : {staged, own}) ok(cudaFreeHost(each));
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
