#include "ten_kernels.hpp"

#include <cmath>

namespace {

constexpr int USUAL_SIZE = 2048;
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
ptrdiff_t rows, size;

// The distances to a value's neighbours.
constexpr ptrdiff_t EAST = 1;
const ptrdiff_t &NORTH = size;

// The kernel that sets each value of a field, between the walls, to `formula` of its index.
template <class Formula> Kernel kernel(const std::string &field, const std::string &reads, Formula formula) {
    return {field, reads, [formula, address = FIELDS.at(field)](ptrdiff_t begin, ptrdiff_t end) {
                double *out = *address;
                for (ptrdiff_t j = begin; j < end; j++)
#pragma GCC ivdep
                    for (ptrdiff_t at = j * size + 1; at < (j + 1) * size - 1; at++) out[at] = formula(at);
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

}  // namespace

void Stage::start_exchange() {
    const int south = (rank + ranks - 1) % ranks, north = (rank + 1) % ranks;
    int tag = first_tag;
    const auto shift = [&](const double *edge, int to, double *ghost, int from) {
        MPI_Irecv(ghost, size, MPI_DOUBLE, from, tag, MPI_COMM_WORLD, &requests.emplace_back());
        MPI_Isend(edge, size, MPI_DOUBLE, to, tag++, MPI_COMM_WORLD, &requests.emplace_back());
    };
    for (const std::string &name : exchanged) {
        double *field = *FIELDS.at(name);
        shift(field + size, south, field + (rows + 1) * size, north);
        shift(field + rows * size, north, field, south);
    }
}

void Stage::finish_exchange() {
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
    requests.clear();
}

// Still water, with a gentle swell.
Channel::Channel(const job::Options &options) : fields(FIELDS) {
    rank = options.rank;
    ranks = options.ranks;
    width = size = options.size_or(USUAL_SIZE);
    const int first = options.first_layer(rank, size);
    rows = options.first_layer(rank + 1, size) - first;
    height = rows + 2;
    stages = {{"state", {"u", "v", "h"}, DIAGNOSE, 0}, {"fluxes", {"flux_x", "flux_y", "vorticity", "head"}, ADVANCE, 100}};
    for (const auto &[name, field] : FIELDS) *field = new double[height * width]();
    for (size_t at = 0; at < height * width; at++) {
        const double x = double(at % size) / (size - 1), y = double(first + at / size) / size;
        h[at] = past_h[at] = next_h[at] = MEAN_DEPTH + std::sin(M_PI * x) * std::cos(2 * M_PI * y);
    }
}

void Channel::step() {
    for (Stage &stage : stages) {
        stage.start_exchange();
        stage.finish_exchange();
        for (const Kernel &each : stage.kernels) each.run(1, rows + 1);
    }
}

void Channel::between_steps() {
    for (const std::string name : SWAPPED) std::swap(*FIELDS.at(name), *FIELDS.at("next_" + name));
}

std::vector<job::Field> Channel::result() const {
    std::vector<job::Field> all;
    for (const auto &[name, field] : FIELDS) all.push_back({*field, height * width});
    return all;
}

std::unique_ptr<job::Simulation> job::simulate(const Options &options) { return std::make_unique<Channel>(options); }
