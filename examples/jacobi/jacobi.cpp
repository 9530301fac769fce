// A 2D Jacobi solver. Each rank owns a band of rows, the grid is periodic from top to bottom, and its
// side columns are fixed. A step is two sweeps, from u to v and back.
//
//     mpirun -n 2 ./jacobi plain|untuned|check|tune|online|load [SIZE [STEPS]]
//
// `plain` is the loop without Khumbu. Every mode leaves the same grid, in the files grid.RANK.
#include <khumbu_mpi.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <iostream>
#include <khumbu.hpp>

// The solver as it was before Khumbu.
struct Jacobi {
    using Grid = std::vector<double>;
    int rank, above, below, rows, n;
    Grid u, v;  // rows + 2 by n, with a halo row at each end
    double change = 0, total = 0;
    MPI_Request requests[4];

    explicit Jacobi(int size) : rows(size), n(size) {
        int ranks;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        above = (rank + ranks - 1) % ranks;
        below = (rank + 1) % ranks;
        for (int i = 0; i < rows + 2; i++) {
            const int row = ((rank + ranks) * rows + i - 1) % (ranks * rows);
            for (int j = 0; j < n; j++) u.push_back((row * 7 + j * 13) % 32 / 32.0);
        }
        v = u;
    }

    // Relaxes the rows from `begin` up to `end`.
    void relax(const Grid &from, Grid &to, size_t begin, size_t end) {
        double sum = 0;
        for (size_t j = begin; j < end; j++)
            for (size_t at = j * n + 1; at < (j + 1) * n - 1; at++) {
                to[at] = 0.25 * (((from[at - n] + from[at + n]) + from[at - 1]) + from[at + 1]);
                sum += (to[at] - from[at]) * (to[at] - from[at]);
            }
        std::atomic_ref(change) += sum;
    }

    void start_exchange(Grid &grid) {
        const int up = 0, down = 1;  // tags
        auto row = [&](size_t j) { return &grid[j * n]; };
        MPI_Irecv(row(rows + 1), n, MPI_DOUBLE, below, up, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(row(0), n, MPI_DOUBLE, above, down, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(row(1), n, MPI_DOUBLE, above, up, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(row(rows), n, MPI_DOUBLE, below, down, MPI_COMM_WORLD, &requests[3]);
    }

    void finish_exchange() { MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); }

    void reduce() { MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
};

void plain_step(Jacobi &s) {
    s.change = 0;
    s.relax(s.u, s.v, 1, s.rows + 1);
    s.start_exchange(s.v);
    s.finish_exchange();
    s.relax(s.v, s.u, 1, s.rows + 1);
    s.start_exchange(s.u);
    s.finish_exchange();
    s.reduce();
}

// Does the steps, and prints how long they took.
template <class Step> void time_loop(const Jacobi &s, int steps, Step step) {
    const double start = MPI_Wtime();
    for (int t = 0; t < steps; t++) step();
    if (s.rank == 0) std::cout << steps << " steps took " << MPI_Wtime() - start << " s\n";
}

void with_khumbu(Jacobi &s, int steps, const std::string &mode) {
    khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD));
    step.buffer("u", s.u.data(), s.rows + 2, s.n);
    step.buffer("v", s.v.data(), s.rows + 2, s.n);
    step.buffer("change", &s.change);
    step.buffer("total", &s.total);

    step.device("clear", "writes change", [&] { s.change = 0; });
    step.loop("relax_v", "over j in 1:-1; reads u[j-1:j+2]; writes v[j, 1:-1]; accumulates change",
              [&](khumbu::Box rows) { s.relax(s.u, s.v, rows.from[0], rows.to[0]); });
    step.post("send_v", "reads v[1], v[-2]; writes v[0], v[-1]; channel v", [&] { s.start_exchange(s.v); });
    step.wait("wait_v", "for send_v", [&] { s.finish_exchange(); });
    step.loop("relax_u", "over j in 1:-1; reads v[j-1:j+2]; writes u[j, 1:-1]; accumulates change",
              [&](khumbu::Box rows) { s.relax(s.v, s.u, rows.from[0], rows.to[0]); });
    step.post("send_u", "reads u[1], u[-2]; writes u[0], u[-1]; channel u", [&] { s.start_exchange(s.u); });
    step.wait("wait_u", "for send_u", [&] { s.finish_exchange(); });
    step.host("reduce", "reads change; writes total; collective", [&] { s.reduce(); });
    step.original([&] { plain_step(s); });

    step.set("out", "jacobi-run");
    step.set("trials", 30);
    if (mode == "check") step.check();
    if (mode == "tune") step.tune();
    if (mode == "online") step.tune_online(steps / 2);
    if (mode == "load") step.load("jacobi-run/best.json");

    time_loop(s, steps, [&] { step.step(); });
    if (!step.verdict().empty()) std::cout << step.verdict() << '\n';
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    try {
        const std::string mode = argc > 1 ? argv[1] : "", modes = "|plain|untuned|check|tune|online|load|";
        const int size = argc > 2 ? std::atoi(argv[2]) : 2048, steps = argc > 3 ? std::atoi(argv[3]) : 400;
        if (modes.find('|' + mode + '|') == modes.npos || size < 3 || steps < 1)
            throw std::runtime_error("usage: jacobi plain|untuned|check|tune|online|load [SIZE [STEPS]]");
        Jacobi s(size);
        if (mode == "plain") time_loop(s, steps, [&] { plain_step(s); });
        else with_khumbu(s, steps, mode);
        if (s.rank == 0) std::cout << "the last step changed the grid by " << std::sqrt(s.total) << '\n';
        std::ofstream("grid." + std::to_string(s.rank), std::ios::binary)
            .write(reinterpret_cast<const char *>(s.u.data()), s.u.size() * sizeof(double));
    } catch (const std::exception &error) {
        std::cerr << std::string("error: ") + error.what() + '\n';  // one write, as ranks share stderr
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
