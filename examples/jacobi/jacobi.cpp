// A 2D Jacobi solver. Each rank owns a band of rows, the grid is periodic from top to bottom, and its
// side columns are fixed.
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
    int rank, above, below, rows, n;
    std::vector<double> u, v;  // rows + 2 by n, with a halo row at each end
    double change = 0, total = 0;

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

    void relax(int first, int last) {
        double sum = 0;
        for (size_t i = first; i <= size_t(last); i++)
            for (size_t at = i * n + 1; at < (i + 1) * n - 1; at++) {
                v[at] = 0.25 * (((u[at - n] + u[at + n]) + u[at - 1]) + u[at + 1]);
                sum += (v[at] - u[at]) * (v[at] - u[at]);
            }
        std::atomic_ref(change) += sum;
    }

    void shift(size_t row, int to, size_t halo, int from, int tag, MPI_Request *requests) {
        MPI_Irecv(&v[halo * n], n, MPI_DOUBLE, from, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&v[row * n], n, MPI_DOUBLE, to, tag, MPI_COMM_WORLD, &requests[1]);
    }

    void reduce() { MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
};

void plain_step(Jacobi &s) {
    MPI_Request up[2], down[2];
    s.change = 0;
    s.relax(1, 1);
    s.relax(s.rows, s.rows);
    s.shift(1, s.above, s.rows + 1, s.below, 0, up);
    s.shift(s.rows, s.below, 0, s.above, 1, down);
    s.relax(2, s.rows - 1);
    MPI_Waitall(2, up, MPI_STATUSES_IGNORE);
    MPI_Waitall(2, down, MPI_STATUSES_IGNORE);
    s.reduce();
}

void plain_loop(Jacobi &s, int steps) {
    for (int t = 0; t < steps; t++) {
        plain_step(s);
        std::swap(s.u, s.v);
    }
}

void tuned_loop(Jacobi &s, int steps, const std::string &mode) {
    MPI_Request up[2], down[2];
    khumbu::Program step("jacobi", khumbu_mpi(MPI_COMM_WORLD));
    step.buffer("u", s.u.data(), s.rows + 2, s.n);
    step.buffer("v", s.v.data(), s.rows + 2, s.n);
    step.buffer("change", &s.change);
    step.buffer("total", &s.total);

    step.device("clear", "writes change", [&] { s.change = 0; });
    step.device("top", "reads u[:3]; writes v[1, 1:-1]; accumulates change", [&] { s.relax(1, 1); });
    step.device("bottom", "reads u[-3:]; writes v[-2, 1:-1]; accumulates change", [&] { s.relax(s.rows, s.rows); });
    step.device("bulk", "reads u[1:-1]; writes v[2:-2, 1:-1]; accumulates change", [&] { s.relax(2, s.rows - 1); });
    step.post("up", "reads v[1]; writes v[-1]; channel up",
              [&](khumbu::Op op) { s.shift(1, s.above, s.rows + 1, s.below, op.tag, up); });
    step.post("down", "reads v[-2]; writes v[0]; channel down",
              [&](khumbu::Op op) { s.shift(s.rows, s.below, 0, s.above, op.tag, down); });
    step.wait("up_done", "for up", [&] { MPI_Waitall(2, up, MPI_STATUSES_IGNORE); });
    step.wait("down_done", "for down", [&] { MPI_Waitall(2, down, MPI_STATUSES_IGNORE); });
    step.host("reduce", "reads change; writes total; collective", [&] { s.reduce(); });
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

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    try {
        const std::string mode = argc > 1 ? argv[1] : "", modes = "|plain|untuned|check|tune|online|load|";
        const int size = argc > 2 ? std::atoi(argv[2]) : 512, steps = argc > 3 ? std::atoi(argv[3]) : 400;
        if (modes.find('|' + mode + '|') == modes.npos || size < 3 || steps < 1)
            throw std::runtime_error("usage: jacobi plain|untuned|check|tune|online|load [SIZE [STEPS]]");
        Jacobi s(size);
        mode == "plain" ? plain_loop(s, steps) : tuned_loop(s, steps, mode);
        if (s.rank == 0) std::cout << "the last step changed the grid by " << std::sqrt(s.total) << '\n';
        std::ofstream("grid." + std::to_string(s.rank), std::ios::binary)
            .write(reinterpret_cast<const char *>(s.u.data()), s.u.size() * sizeof(double));
    } catch (const std::exception &error) {
        std::cerr << std::string("error: ") + error.what() + '\n';  // one write, as ranks share stderr
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
}
