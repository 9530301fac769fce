// Tries what Khumbu assumes of the driver, where only NVIDIA's documentation vouches for it: `rules [--small]`.
#include "common.hpp"

__global__ void add_one(const int *from, int *to) {
    to[threadIdx.x] = from[threadIdx.x] + 1;
}

using khumbu::Op, khumbu::Program, std::string;

constexpr size_t LENGTH = 32;
// A memset of this size takes far longer than a step does to issue.
size_t slow_bytes = 1 << 28;

void add(const int *from, int *to, cudaStream_t stream) {
    const dim3 blocks(1), block(LENGTH);
    add_one<<<blocks, block, 0, stream>>>(from, to);
}

// A program with an input and an output.
struct Pair {
    int *x, *y;
    Program step{"rules", KHUMBU_CUDA};

    static int *zeros() { return upload(std::vector<int>(LENGTH)); }

    explicit Pair(int *x = zeros(), int *y = zeros()) : x(x), y(y) {
        step.buffer("x", x, LENGTH);
        step.buffer("y", y, LENGTH);
        step.set("trials", 4);
        step.set("race_rounds", 0);
    }

    template <class Body> void declare(Body body) { step.device("add", "reads x; writes y; replayable", body); }
    void declare() { declare([this](Op op) { add(x, y, op.stream); }); }
    void expect_output(int value, const string &otherwise) { expect(download(y, LENGTH).back() == value, otherwise); }
};

template <class Work> void expect_failure(const string &cause, Work work) {
    string said = "nothing";
    try {
        work();
    } catch (const khumbu::Error &error) {
        said = error.what();
    }
    expect(said.find(cause) != string::npos, "an error should have said '" + cause + "', but said " + said);
}

void a_short_kernel_on_the_default_stream_is_named() {
    Pair p;
    p.declare([&] { add(p.x, p.y, 0); });
    expect_failure("op \"add\" ignores its stream", [&] { p.step.check(); });
}

void a_step_follows_a_blocking_stream() {
    Pair p;
    p.declare();
    cudaStream_t blocking;
    void *scratch;
    ok(cudaStreamCreate(&blocking));
    ok(cudaMalloc(&scratch, slow_bytes));
    for (int turn = 1; turn <= 5; turn++) {
        for (int again = 0; again < 8; again++) ok(cudaMemsetAsync(scratch, 0, slow_bytes, blocking));
        add(p.x, p.x, blocking);
        p.step.step();
        p.expect_output(turn + 1, "a step has overtaken the work on a blocking stream");
    }
}

void a_capture_that_fails_leaves_the_program_sound() {
    Pair p;
    bool waits = true;
    p.declare([&](Op op) {
        add(p.x, p.y, op.stream);
        if (waits) ok(cudaStreamSynchronize(op.stream));
    });
    p.step.run_ahead();
    load_replay(p.step, {"add"});
    p.step.step();
    expect_failure("capturing a graph: op \"add\"", [&] { p.step.step(); });
    waits = false;
    for (int turn = 1; turn <= 3; turn++) {
        add(p.x, p.x, 0);
        p.step.step();
        p.expect_output(turn + 1, "steps are wrong after a capture has failed");
    }
}

void managed_memory_is_restored_and_compared() {
    int *managed;
    ok(cudaMallocManaged((void **)&managed, 2 * LENGTH * sizeof(int), cudaMemAttachGlobal));
    std::fill_n(managed, 2 * LENGTH, 7);
    Pair p(managed, managed + LENGTH);
    p.declare();
    p.step.check();
    p.step.tune();
    p.expect_output(7, "a tuning has changed managed memory");
    p.step.step();
    p.expect_output(8, "a step on managed memory is wrong");
}

void a_host_copy_is_refused_and_the_target_of_a_copy_is_not() {
    std::vector<int> on_host(LENGTH);
    int *on_gpu = Pair::zeros();
    Pair offloaded(Pair::zeros(), on_host.data());
    offloaded.declare([&](Op op) { add(offloaded.x, on_gpu, op.stream); });
    expect_failure("host_data use_device", [&] { offloaded.step.tune(); });

    Pair fetching(Pair::zeros(), on_host.data());
    fetching.declare([&](Op op) { ok(cudaMemcpyAsync(fetching.y, fetching.x, LENGTH * sizeof(int), cudaMemcpyDefault, op.stream)); });
    fetching.step.check();
}

#define TRY(rule) rule(), std::cout << #rule << std::endl

int main(int argc, char **) {
    if (argc > 1) slow_bytes = 1 << 10;
    return reporting_errors([] {
        TRY(a_short_kernel_on_the_default_stream_is_named);
        TRY(a_step_follows_a_blocking_stream);
        TRY(a_capture_that_fails_leaves_the_program_sound);
        TRY(managed_memory_is_restored_and_compared);
        TRY(a_host_copy_is_refused_and_the_target_of_a_copy_is_not);
    });
}
