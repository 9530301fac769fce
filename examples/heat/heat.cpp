// Heat on a plate, by Jacobi sweeps. Each rank owns a band of rows, the plate is periodic from top to bottom, and its
// side columns are fixed.
//
//     mpirun -n 2 ./heat plain|check|online|tune|load [SIZE [STEPS]]
//
// `plain` is the loop without Khumbu. Every mode leaves the same grid, in the files grid.RANK.
#include <khumbu_mpi.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <khumbu.hpp>

// The solver as it was before Khumbu.
constexpr int REPORT_EVERY = 160;
int rank, above, below, rows, n;
MPI_Request requests[4];

void start_exchange(double *u) {
    const int up = 0, down = 1;  // tags
    auto row = [&](size_t j) { return u + j * n; };
    MPI_Irecv(row(rows + 1), n, MPI_DOUBLE, below, up, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(row(0), n, MPI_DOUBLE, above, down, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(row(1), n, MPI_DOUBLE, above, up, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(row(rows), n, MPI_DOUBLE, below, down, MPI_COMM_WORLD, &requests[3]);
}

void finish_exchange() { MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); }

// Does the rows from `begin` up to `end`.
void sweep(const double *u, double *v, size_t begin, size_t end) {
    for (size_t j = begin; j < end; j++)
        for (size_t at = j * n + 1; at < (j + 1) * n - 1; at++)
            v[at] = 0.25 * (((u[at - n] + u[at + n]) + u[at - 1]) + u[at + 1]);
}

void report(const double *u, const double *v) {
    double change = 0;
    for (size_t at = n; at < size_t(rows + 1) * n; at++) change = std::max(change, std::abs(u[at] - v[at]));
    MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0) std::cout << "the last step changed a point by at most " << change << '\n';
}

// Does the steps, and prints how long they took.
template <class Step> void time_loop(int steps, Step step) {
    const double start = MPI_Wtime();
    for (int t = 1; t <= steps; t++) step(t % REPORT_EVERY == 0 || t == steps);
    if (rank == 0) std::cout << steps << " steps took " << MPI_Wtime() - start << " s\n";
}

// Each of these two returns the array that has the result.
double *plain(double *u, double *v, int steps) {
    time_loop(steps, [&](bool is_report_due) {
        start_exchange(u);
        finish_exchange();
        sweep(u, v, 1, rows + 1);
        std::swap(u, v);
        if (is_report_due) report(u, v);
    });
    return u;
}

double *with_khumbu(double *first, double *second, int steps, const std::string &mode) {
    khumbu::Program step("heat", khumbu_mpi(MPI_COMM_WORLD));
    step.buffer("u", first, rows + 2, n);
    step.buffer("v", second, rows + 2, n);
    step.swap_each_step("u", "v");
    auto u = [&] { return step.address<double>("u"); };
    auto v = [&] { return step.address<double>("v"); };

    step.post("send", "reads u[1], u[-2]; writes u[0], u[-1]; channel halo", [&] { start_exchange(u()); });
    step.wait("wait", "for send", finish_exchange);
    step.loop("sweep", "over j in 1:-1; reads u[j-1:j+2]; writes v[j, 1:-1]",
              [&](khumbu::Box box) { sweep(u(), v(), box.from[0], box.to[0]); });
    step.run_ahead(16);

    if (mode == "check") step.check();
    if (mode == "online") step.tune_online(12);
    if (mode == "tune") step.set("out", "heat-run"), step.tune();
    if (mode == "load") step.load("heat-run/best.json");

    time_loop(steps, [&](bool is_report_due) {
        step.launch();
        if (!is_report_due) return;
        step.finish();
        report(u(), v());
    });
    if (!step.verdict().empty()) std::cout << step.verdict() << '\n';
    return u();
}

int main(int argc, char **argv) {
    int provided, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    try {
        const std::string mode = argc > 1 ? argv[1] : "", modes = "|plain|check|online|tune|load|";
        const int size = argc > 2 ? std::atoi(argv[2]) : 4096, steps = argc > 3 ? std::atoi(argv[3]) : 320;
        if (modes.find('|' + mode + '|') == modes.npos || size < 3 * ranks || steps < 1)
            throw std::runtime_error("usage: heat plain|check|online|tune|load [SIZE [STEPS]]");
        above = (rank + ranks - 1) % ranks;
        below = (rank + 1) % ranks;
        rows = size / ranks;
        n = size;
        std::vector<double> first(size_t(rows + 2) * n);
        for (size_t at = 0; at < first.size(); at++) first[at] = ((rank * rows + at / n) * 7 + at % n * 13) % 32 / 32.0;
        std::vector<double> second = first;

        const double *u = mode == "plain" ? plain(first.data(), second.data(), steps)
                                          : with_khumbu(first.data(), second.data(), steps, mode);
        std::ofstream("grid." + std::to_string(rank), std::ios::binary)
            .write(reinterpret_cast<const char *>(u + n), size_t(rows) * n * sizeof(double));
    } catch (const std::exception &error) {
        std::cerr << std::string("error: ") + error.what() + '\n';  // one write, as ranks share stderr
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
