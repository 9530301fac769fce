// A stand-in for NCCL on the stand-in driver, for tests only. Its ranks are threads or processes of one machine.
//
// A call, or a group of them, is one kernel, which can be captured. It ends only when all its peers have begun
// theirs, so ranks that issue in different orders deadlock, and the driver says so. Messages pass through files.
//
// As NCCL demands, a message's two ends must both be issued directly, or come from the same one of their captures.
//
// It is stricter than NCCL in three ways. A group has one stream. Two kernels of one communicator that nothing orders
// are a race. And as all work runs late, a rank sends only when its own host waits for the stream.
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <sys/random.h>
#include <unistd.h>

#include "nccl.h"
#include "stand_in.h"

struct ncclComm {
    std::string id;
    int rank, ranks;
    // A byte on the GPU that each of its kernels writes.
    CUdeviceptr turn;
    // How many messages have been sent or received on each route.
    std::map<std::string, long> counts;
    // For each route and end of it: the ids of the captures that have had such a transfer.
    std::map<std::string, std::set<long>> captures = {};
};

namespace {
constexpr int VERSION = 22800;

using Bytes = std::vector<char>;

[[noreturn]] void misuse(const char *what) {
    fprintf(stderr, "the stand-in for NCCL was misused: %s\n", what);
    abort();
}

// Calls `body` with a value of the type.
template <class Body> void with_type(ncclDataType_t type, Body body) {
    switch (type) {
        case ncclInt8: return body(int8_t());
        case ncclUint8: return body(uint8_t());
        case ncclInt32: return body(int32_t());
        case ncclUint32: return body(uint32_t());
        case ncclInt64: return body(int64_t());
        case ncclUint64: return body(uint64_t());
        case ncclFloat32: return body(float());
        case ncclFloat64: return body(double());
        default: misuse("it lacks this type");
    }
}

// A file appears whole, or not at all.
void publish(const std::string &path, const char *data, size_t bytes) {
    const std::string draft = path + ".draft";
    FILE *file = fopen(draft.c_str(), "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file) || rename(draft.c_str(), path.c_str())) misuse("it cannot write a file");
}

Bytes consume(const std::string &path, size_t bytes) {
    Bytes data(bytes + 1);
    FILE *file = fopen(path.c_str(), "rb");
    if (!file || fread(data.data(), 1, data.size(), file) != bytes) misuse("a send and its receive have different sizes");
    fclose(file);
    unlink(path.c_str());
    data.pop_back();
    return data;
}

// One send or receive. A reduction sends to all ranks, and then receives from each in turn.
struct Transfer {
    ncclComm_t comm;
    bool is_send, is_collective;
    int peer;
    char *data;
    size_t bytes;
    ncclDataType_t type;
    ncclRedOp_t op;
    // Which of the captures on its route it is from, counting from 1. It is 0 if it was issued directly.
    long capture = 0;
    // The file that the peer will write: the message, or its `capture`, as word that it is ready for one.
    std::string answer = "";

    std::string route() const {
        const int from = is_send ? comm->rank : peer, to = is_send ? peer : comm->rank;
        return (is_collective ? "-all-" : "-") + std::to_string(from) + "-" + std::to_string(to);
    }

    std::string end_of_route() const { return route() + (is_send ? "-sent" : "-received"); }

    void begin() {
        const long number = comm->counts[end_of_route()]++;
        const std::string message = P_tmpdir "/stand-in-nccl-" + comm->id + route() + "-" + std::to_string(number), ready = message + "-ready";
        if (is_send) publish(message, data, bytes);
        else publish(ready, reinterpret_cast<char *>(&capture), sizeof capture);
        answer = is_send ? ready : message;
    }

    void combine(const Bytes &arrived) {
        with_type(type, [&](auto zero) {
            using Value = decltype(zero);
            const Value *term = reinterpret_cast<const Value *>(arrived.data());
            for (Value *total = reinterpret_cast<Value *>(data), *end = total + bytes / sizeof(Value); total != end; total++, term++)
                *total = op == ncclSum ? Value(*total + *term) : op == ncclMax ? std::max(*total, *term) : std::min(*total, *term);
        });
    }

    void end() {
        stand_in_touch(reinterpret_cast<void *>(comm->turn), 1, Access::Write);
        stand_in_touch(data, bytes, is_send ? Access::Read : Access::Write);
        const Bytes arrived = consume(answer, is_send ? sizeof capture : bytes);
        answer.clear();
        if (is_send && memcmp(arrived.data(), &capture, sizeof capture)) misuse("the two ends of a message are not from the same capture");
        if (is_send) return;
        if (is_collective && peer > 0) combine(arrived);
        else std::copy(arrived.begin(), arrived.end(), data);
    }
};

// The calls of this thread's open group.
thread_local std::vector<Transfer> group;
thread_local cudaStream_t group_stream;
thread_local int depth;

ncclResult_t submit_group() {
    if (depth > 0 || group.empty()) return ncclSuccess;
    const auto transfers = std::make_shared<std::vector<Transfer>>(std::move(group));
    group.clear();
    Work work{Work::Kernel, "a call to NCCL", {}, nullptr};
    for (const Transfer &transfer : *transfers) work.addresses.push_back(transfer.data);
    // The driver first asks when all earlier work is done, which is when the kernel begins.
    work.is_ready = [=] {
        for (Transfer &transfer : *transfers)
            if (transfer.answer.empty()) transfer.begin();
        return std::all_of(transfers->begin(), transfers->end(), [](const Transfer &each) { return access(each.answer.c_str(), F_OK) == 0; });
    };
    work.run = [=] {
        for (Transfer &transfer : *transfers) transfer.end();
    };
    return stand_in_submit(group_stream, work) == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}

// Adds a transfer to the group. It comes without its data.
ncclResult_t add(Transfer transfer, const void *data, size_t count, cudaStream_t stream) {
    if (transfer.peer < 0 || transfer.peer >= transfer.comm->ranks) return ncclInvalidArgument;
    if (!group.empty() && stream != group_stream) misuse("a group has several streams");
    with_type(transfer.type, [&](auto zero) { transfer.bytes = count * sizeof zero; });
    transfer.data = static_cast<char *>(stand_in_reach(data));
    if (const long id = stand_in_capture_of(stream)) {
        std::set<long> &captures = transfer.comm->captures[transfer.end_of_route()];
        captures.insert(id);
        transfer.capture = captures.size();
    }
    group.push_back(transfer);
    group_stream = stream;
    return submit_group();
}
}  // namespace

extern "C" {
ncclResult_t ncclGetVersion(int *version) { return *version = VERSION, ncclSuccess; }

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
        case ncclSuccess: return "no error";
        case ncclUnhandledCudaError: return "a call to CUDA failed";
        case ncclInvalidArgument: return "invalid argument";
        default: return "invalid usage";
    }
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    unsigned long long random;
    if (getrandom(&random, sizeof random, 0) != sizeof random) return ncclInvalidUsage;
    snprintf(id->internal, sizeof id->internal, "%llx", random);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    if (rank < 0 || rank >= ranks) return ncclInvalidArgument;
    CUdeviceptr turn;
    if (cuMemAlloc(&turn, 1) != CUDA_SUCCESS) return ncclUnhandledCudaError;
    *comm = new ncclComm{id.internal, rank, ranks, turn, {}};
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks) { return *ranks = comm->ranks, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *error) { return *error = ncclSuccess; }

// Freeing waits for the communicator's kernels.
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    const CUresult result = cuMemFree(comm->turn);
    delete comm;
    return result == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}
ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }

ncclResult_t ncclGroupStart() { return ++depth, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
    if (depth == 0) return ncclInvalidUsage;
    --depth;
    return submit_group();
}

ncclResult_t ncclSend(const void *data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return add({comm, true, false, peer, nullptr, 0, type, ncclSum}, data, count, stream);
}

ncclResult_t ncclRecv(void *data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return add({comm, false, false, peer, nullptr, 0, type, ncclSum}, data, count, stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    if (op != ncclSum && op != ncclMax && op != ncclMin) misuse("it lacks this reduction");
    ncclGroupStart();
    for (int peer = 0; peer < comm->ranks; peer++) {
        add({comm, true, true, peer, nullptr, 0, type, op}, from, count, stream);
        add({comm, false, true, peer, nullptr, 0, type, op}, to, count, stream);
    }
    return ncclGroupEnd();
}
}
