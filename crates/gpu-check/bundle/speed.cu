// Times steps through Khumbu against what a user would write without it.
//
//     speed kernels|halo tune|time SIZE [--small]
//     speed kernels itself SIZE [--small]
//
// `tune` writes a run folder. `time` loads that in a new process, and lets the contenders take turns. `itself` tunes
// among copies of one step. Each adds lines to times.tsv, which `gpu-check table` reads.
#include <chrono>
#include <cstring>
#include <deque>

#include "common.hpp"

__global__ void blend(const float *from, float *to) {
    const size_t at = blockIdx.x * blockDim.x + threadIdx.x;
    to[at] = (from[at] + to[at]) / 2 + 1;
}

__global__ void relax_points(const float *from, float *to, size_t n, size_t first) {
    const size_t column = blockIdx.x * blockDim.x + threadIdx.x, at = (first + blockIdx.y) * n + column;
    if (column > 0 && column + 1 < n) to[at] = ((from[at - n] + from[at + n]) + (from[at - 1] + from[at + 1])) / 4;
}

using khumbu::Box, khumbu::Op, khumbu::Program, std::string, std::to_string;

// For the stand-in driver, whose kernels are slow and whose times mean nothing.
bool is_small;

cudaStream_t new_stream(bool is_urgent = false) {
    int normal, high;
    cudaStream_t stream;
    ok(cudaDeviceGetStreamPriorityRange(&normal, &high));
    ok(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_urgent ? high : normal));
    return stream;
}

float *new_field(size_t length) {
    std::vector<float> values(length);
    for (size_t at = 0; at < length; at++) values[at] = at * 11 % 61 / 64.0f;
    return upload(values);
}

// A chain of kernels, each of which takes less time than its launch. By hand, it is one CUDA graph.
struct Kernels {
    static constexpr int FIELDS = 4, STEPS_IN_A_TURN = 500;
    const unsigned threads = is_small ? 32 : 256, length = is_small ? 32 : 16384;
    const int count;
    float *fields[FIELDS];
    cudaStream_t own = new_stream();
    cudaGraphExec_t graph = nullptr;

    explicit Kernels(int count) : count(count) {
        for (float *&field : fields) field = new_field(length);
    }

    void launch(int kernel, cudaStream_t stream) {
        const dim3 blocks(length / threads), block(threads);
        blend<<<blocks, block, 0, stream>>>(fields[kernel % FIELDS], fields[(kernel + 1) % FIELDS]);
    }

    void launch_all(cudaStream_t stream) {
        for (int kernel = 0; kernel < count; kernel++) launch(kernel, stream);
    }

    void plain() { launch_all(own); }

    void by_hand() {
        if (!graph) {
            cudaGraph_t captured;
            ok(cudaStreamBeginCapture(own, cudaStreamCaptureModeThreadLocal));
            plain();
            ok(cudaStreamEndCapture(own, &captured));
            ok(cudaGraphInstantiateWithFlags(&graph, captured, 0));
        }
        ok(cudaGraphLaunch(graph, own));
    }

    static string field(int kernel) { return "field" + to_string(kernel % FIELDS); }

    void declare_buffers(Program &step) {
        for (int index = 0; index < FIELDS; index++) step.buffer(field(index), fields[index], length);
    }

    // Returns the names of the ops, if they can be replayed as one graph.
    std::vector<string> declare(Program &step, bool has_original) {
        std::vector<string> ops;
        declare_buffers(step);
        for (int kernel = 0; kernel < count; kernel++) {
            ops.push_back("blend" + to_string(kernel));
            step.device(ops.back(), "reads " + field(kernel) + "; writes " + field(kernel + 1) + "; replayable",
                        [this, kernel](Op op) { launch(kernel, op.stream); });
        }
        if (has_original) step.original([this] { plain(); });
        return ops;
    }

    std::vector<float> result(Program *) { return download(fields[0], length); }
};

// A relaxation on a ring of n rows, whose two ghost rows come through the host, as they do with an MPI that is not
// CUDA-aware. The one rank is its own neighbour. By hand, the inner rows are relaxed while the others travel.
struct Halo {
    static constexpr int STEPS_IN_A_TURN = 100;
    const size_t n, row_bytes = n * sizeof(float);
    float *u = new_field((n + 2) * n), *v = new_field((n + 2) * n), *outgoing, *incoming;
    cudaStream_t bulk = new_stream(), edges = new_stream(true);
    cudaEvent_t inner_done, earlier_inner_done, outer_done;

    explicit Halo(size_t n) : n(n) {
        for (float **rows : {&outgoing, &incoming}) {
            ok(cudaMallocHost((void **)rows, 2 * row_bytes));
            memset(*rows, 0, 2 * row_bytes);
        }
        for (cudaEvent_t *event : {&inner_done, &earlier_inner_done, &outer_done})
            ok(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
    }

    void copy_out(const float *grid, cudaStream_t stream) {
        ok(cudaMemcpyAsync(outgoing, grid + n * n, row_bytes, cudaMemcpyDefault, stream));
        ok(cudaMemcpyAsync(outgoing + n, grid + n, row_bytes, cudaMemcpyDefault, stream));
    }

    void exchange() { memcpy(incoming, outgoing, 2 * row_bytes); }

    void copy_in(float *grid, cudaStream_t stream) {
        ok(cudaMemcpyAsync(grid, incoming, row_bytes, cudaMemcpyDefault, stream));
        ok(cudaMemcpyAsync(grid + (n + 1) * n, incoming + n, row_bytes, cudaMemcpyDefault, stream));
    }

    void relax(const float *from, float *to, size_t begin, size_t end, cudaStream_t stream) {
        const unsigned threads = is_small ? 32 : 256;
        const dim3 blocks((n + threads - 1) / threads, end - begin), block(threads);
        relax_points<<<blocks, block, 0, stream>>>(from, to, n, begin);
    }

    void fill_ghosts(float *grid, cudaStream_t stream) {
        copy_out(grid, stream);
        ok(cudaStreamSynchronize(stream));
        exchange();
        copy_in(grid, stream);
    }

    void sweep(float *from, float *to) {
        fill_ghosts(from, bulk);
        relax(from, to, 1, n + 1, bulk);
    }

    void plain() {
        sweep(u, v);
        std::swap(u, v);
    }

    void by_hand() {
        std::swap(inner_done, earlier_inner_done);
        ok(cudaStreamWaitEvent(bulk, outer_done, 0));
        relax(u, v, 2, n, bulk);
        ok(cudaEventRecord(inner_done, bulk));
        fill_ghosts(u, edges);
        ok(cudaStreamWaitEvent(edges, earlier_inner_done, 0));
        for (size_t row : {size_t(1), n}) relax(u, v, row, row + 1, edges);
        ok(cudaEventRecord(outer_done, edges));
        std::swap(u, v);
    }

    std::vector<string> declare(Program &step, bool has_original) {
        step.buffer("u", u, n + 2, n);
        step.buffer("v", v, n + 2, n);
        step.buffer("outgoing", outgoing, 2, n);
        step.buffer("incoming", incoming, 2, n);
        step.swap_each_step("u", "v");
        const auto at = [&step](const char *name) { return step.address<float>(name); };
        step.device("copy_out", "reads u[1], u[-2]; writes outgoing; replayable", [=](Op op) { copy_out(at("u"), op.stream); });
        step.post("send", "reads outgoing; writes incoming; channel halo", [=] { exchange(); });
        step.wait("receive", "for send");
        step.device("copy_in", "reads incoming; writes u[0], u[-1]; replayable", [=](Op op) { copy_in(at("u"), op.stream); });
        step.loop("relax", "over j in 1:-1; reads u[j-1:j+2]; writes v[j, 1:-1]; replayable",
                  [=](Box rows) { relax(at("u"), at("v"), rows.from[0], rows.to[0], rows.stream); });
        if (has_original) step.original([=] { sweep(at("u"), at("v")); });
        return {};
    }

    std::vector<float> result(Program *step) { return download((step ? step->address<float>("u") : u) + n, n * n); }
};

void note(const string &name, const string &contender, const std::vector<double> &values) {
    std::ofstream file("times.tsv", std::ios::app);
    file << name << '\t' << contender;
    for (double value : values) file << '\t' << value;
    expect(bool(file << std::endl), "times.tsv cannot be written");
}

// One way to run a model's steps, on arrays of its own.
template <class Model> struct Contender {
    const string name;
    Model model;
    std::unique_ptr<Program> program;
    std::vector<string> replayable;
    std::vector<double> seconds;

    Contender(const string &name, int size) : name(name), model(size) {
        if (name == "plain" || name == "by hand") return;
        program = std::make_unique<Program>("speed", KHUMBU_CUDA);
        replayable = model.declare(*program, name == "tuned");
        program->run_ahead();
    }

    // The seconds of one step, in a time loop that waits for the GPU only at its end.
    double take_turn() {
        const int steps = is_small ? 3 : Model::STEPS_IN_A_TURN;
        const bool is_plain = name == "plain";
        const auto start = std::chrono::steady_clock::now();
        for (int step = 0; step < steps; step++) program ? program->launch() : is_plain ? model.plain() : model.by_hand();
        if (program) program->finish();
        ok(cudaDeviceSynchronize());
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / steps;
    }
};

template <class Model> void tune(const string &name, int size) {
    Contender<Model> tuned("tuned", size);
    Program &step = *tuned.program;
    step.set("out", name + "-run");
    if (is_small) step.set("trials", 6), step.set("race_rounds", 0);
    step.tune();
    std::cout << step.verdict() << '\n';
    note(name, "printed", {step.figure("speedup")});
}

template <class Model> void race(const string &name, int size) {
    std::deque<Contender<Model>> all;
    for (const char *contender : {"plain", "by hand", "tuned", "untuned"}) all.emplace_back(contender, size);
    all[2].program->load(name + "-run");
    if (const auto ops = all[3].replayable; !ops.empty()) load_replay(*all.emplace_back("replayed", size).program, ops);

    // The first turn loads kernels, and captures graphs.
    for (auto &contender : all) contender.take_turn();
    for (size_t round = 0; round < (is_small ? 3 : 21); round++) {
        for (size_t place = 0; place < all.size(); place++) {
            auto &contender = all[(round + place) % all.size()];
            contender.seconds.push_back(contender.take_turn());
        }
    }
    const std::vector<float> expected = all[0].model.result(nullptr);
    for (auto &each : all) expect(each.model.result(each.program.get()) == expected, each.name + " gives another result than plain");
    for (auto &each : all) note(name, each.name, each.seconds);
}

// Every alternative is the same code, so any gain that a tuning reports is noise.
void race_the_baseline_against_itself(int size) {
    Kernels model(size);
    std::vector<double> speedups;
    for (int seed = 0; seed < (is_small ? 2 : 5); seed++) {
        Program step("itself", KHUMBU_CUDA);
        model.declare_buffers(step);
        step.choice("copy", "", [&] {
            for (const char *copy : {"a", "b", "c", "d"})
                step.device(copy, "writes field0, field1, field2, field3", [&](Op op) { model.launch_all(op.stream); });
        });
        step.set("streams", 1);
        step.set("seed", seed);
        if (is_small) step.set("race_rounds", 10);
        step.tune();
        std::cout << step.verdict() << '\n';
        speedups.push_back(step.figure("speedup"));
    }
    note("itself", "printed", speedups);
}

int main(int argc, char **argv) {
    return reporting_errors([&] {
        expect(argc >= 4, "the bundle's `run` calls this program");
        const string model = argv[1], mode = argv[2], name = model + "_" + argv[3];
        const int size = std::stoi(argv[3]);
        is_small = argc > 4;
        if (mode == "itself") race_the_baseline_against_itself(size);
        else if (model == "halo") (mode == "tune" ? tune<Halo> : race<Halo>)(name, size);
        else (mode == "tune" ? tune<Kernels> : race<Kernels>)(name, size);
    });
}
