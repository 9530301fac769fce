// Two ranks replay NCCL's calls, and rebind a buffer now and then. One of them is given an address that it has had
// before, and the other is not. The stand-in for NCCL aborts unless they still capture together.
#include <cuda_runtime_api.h>
#include <khumbu_mpi.h>
#include <nccl.h>

#include <cstdio>
#include <fstream>
#include <khumbu.hpp>

#define EXPECT(condition) ((condition) ? void() : (fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) EXPECT((call) == 0)

// The first cell is the sum. The others are for the buffer that is rebound.
constexpr int ROUNDS = 4, CELLS = 1 + ROUNDS, STEPS_IN_A_ROUND = 4;

void run(int rank, ncclComm_t nccl, int *cells) {
    int *term = cells + 1, calls = 0;
    khumbu::Program step("rebound", khumbu_mpi(MPI_COMM_WORLD), KHUMBU_CUDA);
    step.buffer("sum", cells);
    step.buffer("term", term);
    step.device("add", "reads term; writes sum; channel sum; replayable", [&](khumbu::Op op) {
        calls++;
        OK(ncclAllReduce(term, cells, 1, ncclInt32, ncclSum, nccl, op.stream));
    });
    const std::string file = "replay." + std::to_string(rank) + ".json";
    std::ofstream(file) << R"({"choices": {"graph replay": "on"},
        "actions": [{"op": "add", "stream": 0}, {"record": 0, "stream": 0}, {"host_wait": 0}]})";
    step.load(file);

    for (int round = 0; round < ROUNDS; round++) {
        step.rebind("term", term = cells + 1 + (rank == 0 ? round % 2 : round));
        for (int turn = 0; turn < STEPS_IN_A_ROUND; turn++) {
            int value = 10 * round + turn + rank;
            OK(cudaMemcpy(term, &value, sizeof value, cudaMemcpyDefault));
            step.step();
            OK(cudaMemcpy(&value, cells, sizeof value, cudaMemcpyDefault));
            EXPECT(value == 2 * (10 * round + turn) + 1);
        }
    }
    // In each round, the op is called directly and then captured.
    EXPECT(calls == 2 * ROUNDS);
}

int main(int argc, char **argv) {
    int rank, *cells;
    ncclUniqueId id;
    ncclComm_t nccl;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    OK(cudaSetDevice(rank));
    OK(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    OK(ncclCommInitRank(&nccl, 2, id, rank));
    OK(cudaMalloc((void **)&cells, CELLS * sizeof(int)));
    run(rank, nccl, cells);
    OK(ncclCommDestroy(nccl));
    MPI_Finalize();
}
