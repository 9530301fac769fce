#include "job.hpp"

#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

// The collectives here call PMPI_*, so that the simulated link does not delay them.
namespace job {
namespace {

template <class Number> Number number(const std::string &option, const std::string &text) {
    std::istringstream stream(text);
    Number value;
    if (!(stream >> value) || !stream.eof() || value < 0)
        throw std::runtime_error(option + " takes a number that is not negative, not \"" + text + '"');
    return value;
}

Tiling tiling(const std::string &text) {
    Tiling read;
    if (std::sscanf(text.c_str(), "%d,%d,%d", &read.steps, &read.height, &read.width) != 3 || read.steps < 1 || read.height < 1 || read.width < 0)
        throw std::runtime_error("--tiling takes STEPS,HEIGHT,WIDTH, not \"" + text + '"');
    return read;
}

Options read_options(int argc, char **argv) {
    Options options;
    MPI_Comm_rank(MPI_COMM_WORLD, &options.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &options.ranks);
    for (int at = 1; at < argc; at += 2) {
        const std::string option = argv[at], value = at + 1 < argc ? argv[at + 1] : "";
        if (option == "--mode") options.mode = value;
        else if (option == "--kernels") options.kernels = value;
        else if (option == "--run") options.run = value;
        else if (option == "--turns") options.turns = value;
        else if (option == "--tiling") options.tiling = tiling(value);
        else if (option == "--size") options.size = number<int>(option, value);
        else if (option == "--steps") options.steps = number<int>(option, value);
        else if (option == "--warm-up") options.warm_up = number<int>(option, value);
        else if (option == "--imbalance") options.imbalance = number<double>(option, value);
        else throw std::runtime_error("there is no option " + option + "; benchmarks/contest/job.hpp lists them");
    }
    if (options.steps == 0) throw std::runtime_error("--steps must be at least 1");
    return options;
}

uint64_t digest(const Simulation &simulation, int rank) {
    // The odd number nearest to 2^64 over the golden ratio, which spreads each bit over those above it.
    constexpr uint64_t SPREAD = 0x9e3779b97f4a7c15;
    uint64_t hash = rank + 1;
    for (const Field field : simulation.result())
        for (const double *value = field.values; value != field.values + field.count; value++) {
            if (!std::isfinite(*value)) throw std::runtime_error("the result is not finite");
            uint64_t bits;
            std::memcpy(&bits, value, sizeof bits);
            hash = (hash ^ bits) * SPREAD;
            hash ^= hash >> 32;
        }
    PMPI_Allreduce(MPI_IN_PLACE, &hash, 1, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
    return hash;
}

}  // namespace

int Options::first_layer(int of, int count) const {
    return of == 0 ? 0 : int(std::lround(count * (of + imbalance) / (ranks + imbalance)));
}

void Simulation::step_by_hand() { throw std::runtime_error("this program has no overlap by hand"); }

void Simulation::steps_by_hand(int, const Tiling &) { throw std::runtime_error("this program has no time tiling by hand"); }

int main(int argc, char **argv, void (*body)(const Options &, Simulation &)) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    try {
        const Options options = read_options(argc, argv);
        const std::unique_ptr<Simulation> simulation = simulate(options);
        body(options, *simulation);
        const uint64_t hash = digest(*simulation, options.rank);
        if (options.rank == 0) std::printf("{\"digest\": \"%016" PRIx64 "\"}\n", hash);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "error: %s: %s\n", argv[0], error.what());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}

void time_work(const Options &options, const Action &warm_up, const Action &work) {
    const auto turn = [&] {
        warm_up();
        PMPI_Barrier(MPI_COMM_WORLD);
        const double start = MPI_Wtime();
        work();
        double seconds = MPI_Wtime() - start;
        PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (options.rank == 0) std::printf("{\"seconds\": %.6e}\n", seconds / options.steps);
    };
    if (options.turns.empty()) return turn();

    // Each rank has a pipe of its own to sleep on. In MPI it would spin, and slow down the job whose turn it is.
    const std::string path = options.turns + "/" + std::to_string(options.rank);
    std::ifstream pipe(path);
    if (!pipe) throw std::runtime_error("cannot open " + path);
    PMPI_Barrier(MPI_COMM_WORLD);
    if (options.rank == 0) std::printf("{\"ready\": true}\n");
    while (pipe.get() != EOF) turn();
}

void time_steps(const Options &options, const Action &step, const Action &finish) {
    const auto repeat = [&](int count) {
        for (int done = 0; done < count; done++) step();
        finish();
    };
    time_work(options, [&] { repeat(options.warm_up); }, [&] { repeat(options.steps); });
}

}  // namespace job
