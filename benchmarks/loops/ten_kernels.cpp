// Shallow water in a channel, with a loop for each of ten fields, as a model is often first written.
//
// The scheme is leapfrog on a staggered grid, with a Robert-Asselin filter. Each rank has a band of rows, and a ghost
// row at each end. The channel is periodic from rank to rank, and its first and last columns are walls that stay fixed.
#include <map>

#include "contest.hpp"

namespace {

constexpr ptrdiff_t SIZE = 2048;
constexpr double GRAVITY = 9.81, MEAN_DEPTH = 100, SPACING = 1000, FILTER = 0.01;
// A wave crosses a sixth of a cell in a time step.
constexpr double TIME_STEP = 5, LEAP = 2 * TIME_STEP / SPACING;

// u and v are the velocities, and h is the depth. Each has a past, a present and a next value.
double *u, *v, *h, *past_u, *past_v, *past_h, *next_u, *next_v, *next_h;
double *flux_x, *flux_y, *vorticity, *head;
const std::map<std::string, double **> FIELDS = {
    {"u", &u},           {"v", &v},           {"h", &h},           {"past_u", &past_u}, {"past_v", &past_v},
    {"past_h", &past_h}, {"next_u", &next_u}, {"next_v", &next_v}, {"next_h", &next_h}, {"flux_x", &flux_x},
    {"flux_y", &flux_y}, {"head", &head},     {"vorticity", &vorticity}};
int rank, ranks;
ptrdiff_t rows;

// The distances to a value's neighbours.
constexpr ptrdiff_t EAST = 1, NORTH = SIZE;

struct Kernel {
    std::string field, reads;
    // Computes the rows from one index up to another.
    std::function<void(ptrdiff_t, ptrdiff_t)> run;
};

// The kernel that sets each value of a field, between the walls, to `formula` of its index.
template <class Formula> Kernel kernel(const std::string &field, const std::string &reads, Formula formula) {
    return {field, reads, [formula, address = FIELDS.at(field)](ptrdiff_t begin, ptrdiff_t end) {
                double *out = *address;
                for (ptrdiff_t j = begin; j < end; j++)
#pragma GCC ivdep
                    for (ptrdiff_t at = j * SIZE + 1; at < (j + 1) * SIZE - 1; at++) out[at] = formula(at);
            }};
}

double filtered(double past, double present, double next) { return present + FILTER * (past - 2 * present + next); }

const std::vector<Kernel> DIAGNOSE = {
    kernel("flux_x", "h[j], u[j]", [](ptrdiff_t at) { return 0.5 * (h[at] + h[at + EAST]) * u[at]; }),
    kernel("flux_y", "h[j:j+2], v[j]", [](ptrdiff_t at) { return 0.5 * (h[at] + h[at + NORTH]) * v[at]; }),
    kernel("vorticity", "u[j:j+2], v[j], h[j:j+2]", [](ptrdiff_t at) {
        const double depth = 0.25 * (h[at] + h[at + EAST] + h[at + NORTH] + h[at + NORTH + EAST]);
        return ((v[at + EAST] - v[at]) - (u[at + NORTH] - u[at])) / depth;
    }),
    kernel("head", "h[j], u[j], v[j-1:j+1]", [](ptrdiff_t at) {
        const double along_x = u[at] * u[at] + u[at - EAST] * u[at - EAST];
        const double along_y = v[at] * v[at] + v[at - NORTH] * v[at - NORTH];
        return GRAVITY * (h[at] - MEAN_DEPTH) + 0.25 * (along_x + along_y);
    }),
};

const std::vector<Kernel> ADVANCE = {
    kernel("next_u", "past_u[j], vorticity[j-1:j+1], flux_y[j-1:j+1], head[j]", [](ptrdiff_t at) {
        const double across = flux_y[at] + flux_y[at + EAST] + flux_y[at - NORTH] + flux_y[at - NORTH + EAST];
        const double turning = 0.125 * (vorticity[at] + vorticity[at - NORTH]) * across;
        return past_u[at] + LEAP * (turning - (head[at + EAST] - head[at]));
    }),
    kernel("next_v", "past_v[j], vorticity[j], flux_x[j:j+2], head[j:j+2]", [](ptrdiff_t at) {
        const double across = flux_x[at] + flux_x[at - EAST] + flux_x[at + NORTH] + flux_x[at + NORTH - EAST];
        const double turning = 0.125 * (vorticity[at] + vorticity[at - EAST]) * across;
        return past_v[at] - LEAP * (turning + (head[at + NORTH] - head[at]));
    }),
    kernel("next_h", "past_h[j], flux_x[j], flux_y[j-1:j+1]", [](ptrdiff_t at) {
        return past_h[at] - LEAP * ((flux_x[at] - flux_x[at - EAST]) + (flux_y[at] - flux_y[at - NORTH]));
    }),
    kernel("past_u", "u[j], next_u[j]", [](ptrdiff_t at) { return filtered(past_u[at], u[at], next_u[at]); }),
    kernel("past_v", "v[j], next_v[j]", [](ptrdiff_t at) { return filtered(past_v[at], v[at], next_v[at]); }),
    kernel("past_h", "h[j], next_h[j]", [](ptrdiff_t at) { return filtered(past_h[at], h[at], next_h[at]); }),
};

// Some kernels, and before them an exchange of the ghost rows that they read.
struct Stage {
    std::string name;
    std::vector<std::string> exchanged;
    std::vector<Kernel> kernels;
    int first_tag;
    std::vector<MPI_Request> requests = {};

    void start_exchange() {
        const int south = (rank + ranks - 1) % ranks, north = (rank + 1) % ranks;
        int tag = first_tag;
        for (const std::string &name : exchanged) {
            double *field = *FIELDS.at(name);
            shift(field + SIZE, south, field + (rows + 1) * SIZE, north, tag++);
            shift(field + rows * SIZE, north, field, south, tag++);
        }
    }

    void shift(const double *edge, int to, double *ghost, int from, int tag) {
        MPI_Irecv(ghost, SIZE, MPI_DOUBLE, from, tag, MPI_COMM_WORLD, &requests.emplace_back());
        MPI_Isend(edge, SIZE, MPI_DOUBLE, to, tag, MPI_COMM_WORLD, &requests.emplace_back());
    }

    void finish_exchange() {
        MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
        requests.clear();
    }

    void run_whole() {
        start_exchange();
        finish_exchange();
        for (const Kernel &each : kernels) each.run(1, rows + 1);
    }

    void declare(khumbu::Program &step) {
        std::string clauses = "channel " + name;
        for (const std::string &field : exchanged)
            clauses += "; reads " + field + "[1], " + field + "[-2]; writes " + field + "[0], " + field + "[-1]";
        step.post("send_" + name, clauses, [this] { start_exchange(); });
        step.wait("wait_" + name, "for send_" + name, [this] { finish_exchange(); });
        for (const Kernel &each : kernels)
            step.loop(each.field, "over j in 1:-1; reads " + each.reads + "; writes " + each.field + "[j, 1:-1]",
                      [&each](khumbu::Box box) { each.run(box.from[0], box.to[0]); });
    }
};

// Still water, with a gentle swell.
void set_up(size_t length) {
    for (const auto &[name, field] : FIELDS) *field = new double[length]();
    for (size_t at = 0; at < length; at++) {
        const double x = double(at % SIZE) / (SIZE - 1), y = double(rank * rows + at / SIZE) / (ranks * rows);
        h[at] = past_h[at] = next_h[at] = MEAN_DEPTH + std::sin(M_PI * x) * std::cos(2 * M_PI * y);
    }
}

}  // namespace

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    rows = SIZE / ranks;
    Stage stages[] = {{"state", {"u", "v", "h"}, DIAGNOSE, 0},
                      {"fluxes", {"flux_x", "flux_y", "vorticity", "head"}, ADVANCE, 100}};
    {
        khumbu::Program step("ten_kernels", khumbu_mpi(MPI_COMM_WORLD));
        Contest contest;
        contest.length = (rows + 2) * SIZE;
        set_up(contest.length);
        for (const auto &[name, field] : FIELDS) step.buffer(name, *field, rows + 2, SIZE);
        for (Stage &stage : stages) stage.declare(step);

        contest.original = [&] {
            for (Stage &stage : stages) stage.run_whole();
        };
        contest.between_steps = [&] {
            for (const std::string name : {"u", "v", "h"}) {
                std::swap(*FIELDS.at(name), *FIELDS.at("next_" + name));
                step.swap(name, "next_" + name);
            }
        };
        contest.fields = [] {
            std::vector<double *> all;
            for (const auto &[name, field] : FIELDS) all.push_back(*field);
            return all;
        };
        contest.run(step);
    }
    MPI_Finalize();
}
