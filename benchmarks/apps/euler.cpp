#include "euler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

namespace {

constexpr int USUAL_SIZE = 128;
enum Quantity { DENSITY, MOMENTUM_X, MOMENTUM_Y, ENERGY };
// The tags say which way a message travels, as both neighbours may be one rank.
enum Tag { WESTWARD, EASTWARD };
constexpr double HEAT_RATIO = 1.4;
// The time step over the width of a cell. No wave is faster than 2, so none crosses more than 0.4 of a cell.
constexpr double STEP_PER_WIDTH = 0.2;

using Values = std::array<double, Gas::QUANTITIES>;

// A dense band that moves east through lighter gas, with a ripple across it. x and y run from 0 to 1.
Values at_start(double x, double y) {
    const double band = 0.5 * (std::tanh(30 * (y - 0.3)) - std::tanh(30 * (y - 0.7)));
    const double density = 1 + band, u = 0.6 * band - 0.3, v = 0.05 * std::sin(2 * M_PI * x) * std::sin(M_PI * y), pressure = 1;
    return {density, density * u, density * v, pressure / (HEAT_RATIO - 1) + 0.5 * density * (u * u + v * v)};
}

double minmod(double a, double b) { return std::max(std::min(a, b), std::min(std::max(a, b), 0.0)); }

// Sets what the gas carries through a face, and returns the speed of its fastest wave. NORMAL is the momentum across it.
template <int NORMAL> double carry(const Values &gas, Values &carried) {
    const double volume = 1 / gas[DENSITY], speed = gas[NORMAL] * volume;
    const double kinetic = 0.5 * volume * (gas[MOMENTUM_X] * gas[MOMENTUM_X] + gas[MOMENTUM_Y] * gas[MOMENTUM_Y]);
    const double pressure = (HEAT_RATIO - 1) * (gas[ENERGY] - kinetic);
    for (int q = 0; q < Gas::QUANTITIES; q++) carried[q] = speed * gas[q];
    carried[NORMAL] += pressure;
    carried[ENERGY] += speed * pressure;
    return std::abs(speed) + std::sqrt(HEAT_RATIO * pressure * volume);
}

int columns_of(const job::Options &options) {
    const int size = options.size_or(USUAL_SIZE);
    const int columns = options.first_layer(options.rank + 1, size) - options.first_layer(options.rank, size);
    if (columns < 2 * Gas::GHOSTS) throw std::runtime_error("a rank has too few cells: raise --size, or lower --imbalance");
    return columns;
}

}  // namespace

Gas::Gas(const job::Options &options)
    : nx(columns_of(options)), ny(options.size_or(USUAL_SIZE)),
      west_((options.rank + options.ranks - 1) % options.ranks), east_((options.rank + 1) % options.ranks) {
    state.resize(cell(QUANTITIES, -GHOSTS, -GHOSTS));
    const int first = options.first_layer(options.rank, ny);
    for (int j = -GHOSTS; j < ny + GHOSTS; j++)
        for (int i = -GHOSTS; i < nx + GHOSTS; i++) {
            const Values gas = at_start((first + i + 0.5) / ny, (j + 0.5) / ny);
            for (int q = 0; q < QUANTITIES; q++) state[cell(q, j, i)] = gas[q];
        }
    trial = state;
    flux.resize(face(QUANTITIES, 0, 0));
    outgoing = incoming = std::vector<double>(2 * QUANTITIES * ny * GHOSTS);
}

void Gas::step() {
    for (const Stage &stage : stages) {
        start_receives();
        pack(stage);
        start_sends();
        finish_receives();
        finish_sends();
        unpack(stage);
        fluxes_x(stage, 0, nx + 1);
        update_x(stage);
    }
    sweep_y();
}

// The inner faces hide each exchange.
void Gas::step_by_hand() {
    for (const Stage &stage : stages) {
        start_receives();
        pack(stage);
        start_sends();
        inner_fluxes_x(stage);
        finish_receives();
        unpack(stage);
        border_fluxes_x(stage);
        update_x(stage);
        finish_sends();
    }
    sweep_y();
}

void Gas::sweep_y() {
    for (const Stage &stage : stages) {
        reflect(stage);
        fluxes_y(stage);
        update_y(stage);
    }
}

std::vector<job::Field> Gas::result() const { return {{state.data(), state.size()}}; }

void Gas::start_receives() {
    const int half = incoming.size() / 2;
    MPI_Irecv(&incoming[0], half, MPI_DOUBLE, west_, EASTWARD, MPI_COMM_WORLD, &receives_[0]);
    MPI_Irecv(&incoming[half], half, MPI_DOUBLE, east_, WESTWARD, MPI_COMM_WORLD, &receives_[1]);
}

void Gas::start_sends() {
    const int half = outgoing.size() / 2;
    MPI_Isend(&outgoing[0], half, MPI_DOUBLE, west_, WESTWARD, MPI_COMM_WORLD, &sends_[0]);
    MPI_Isend(&outgoing[half], half, MPI_DOUBLE, east_, EASTWARD, MPI_COMM_WORLD, &sends_[1]);
}

void Gas::finish_receives() { MPI_Waitall(2, receives_, MPI_STATUSES_IGNORE); }

void Gas::finish_sends() { MPI_Waitall(2, sends_, MPI_STATUSES_IGNORE); }

// Calls `copy` with each place in the messages and its cell, for the columns that begin at `west` and at `east`.
template <class Copy> void Gas::each_in_message(int west, int east, Copy copy) {
    size_t place = 0;
    for (const int first : {west, east})
        for (int q = 0; q < QUANTITIES; q++)
            for (int j = 0; j < ny; j++)
                for (int i = first; i < first + GHOSTS; i++) copy(place++, cell(q, j, i));
}

void Gas::pack(const Stage &stage) {
    each_in_message(0, nx - GHOSTS, [&](size_t place, ptrdiff_t at) { outgoing[place] = stage.in[at]; });
}

void Gas::unpack(const Stage &stage) {
    each_in_message(-GHOSTS, nx, [&](size_t place, ptrdiff_t at) { stage.in[at] = incoming[place]; });
}

void Gas::reflect(const Stage &stage) {
    for (int q = 0; q < QUANTITIES; q++) {
        const double sign = q == MOMENTUM_Y ? -1 : 1;
        for (int depth = 0; depth < GHOSTS; depth++)
            for (int i = 0; i < nx; i++) {
                stage.in[cell(q, -1 - depth, i)] = sign * stage.in[cell(q, depth, i)];
                stage.in[cell(q, ny + depth, i)] = sign * stage.in[cell(q, ny - 1 - depth, i)];
            }
    }
}

// Never inlined, so that every contender runs one copy of the loop that takes most of the time.
template <int NORMAL> [[gnu::noinline]] void Gas::fluxes(const Stage &stage, int rows, int from, int to) {
    const ptrdiff_t next = NORMAL == MOMENTUM_X ? 1 : cell(0, 1, 0) - cell(0, 0, 0);
    for (int j = 0; j < rows; j++)
        for (int i = from; i < to; i++) {
            Values before, after, from_before, from_after;
            for (int q = 0; q < QUANTITIES; q++) {
                const double *value = &stage.in[cell(q, j, i)];
                const double jump = value[0] - value[-next];
                before[q] = value[-next] + 0.5 * minmod(value[-next] - value[-2 * next], jump);
                after[q] = value[0] - 0.5 * minmod(jump, value[next] - value[0]);
            }
            const double fastest = std::max(carry<NORMAL>(before, from_before), carry<NORMAL>(after, from_after));
            for (int q = 0; q < QUANTITIES; q++)
                flux[face(q, j, i)] = 0.5 * (from_before[q] + from_after[q] - fastest * (after[q] - before[q]));
        }
}

void Gas::fluxes_x(const Stage &stage, int from, int to) { fluxes<MOMENTUM_X>(stage, ny, from, to); }

void Gas::inner_fluxes_x(const Stage &stage) { fluxes_x(stage, GHOSTS, nx + 1 - GHOSTS); }

void Gas::border_fluxes_x(const Stage &stage) {
    fluxes_x(stage, 0, GHOSTS);
    fluxes_x(stage, nx + 1 - GHOSTS, nx + 1);
}

void Gas::fluxes_y(const Stage &stage) { fluxes<MOMENTUM_Y>(stage, ny + 1, 0, nx); }

[[gnu::noinline]] void Gas::update(const Stage &stage, ptrdiff_t to_next_face) {
    const double weight = stage.weight;
    for (int q = 0; q < QUANTITIES; q++)
        for (int j = 0; j < ny; j++) {
            const double *start = &state[cell(q, j, 0)], *in = &stage.in[cell(q, j, 0)], *through = &flux[face(q, j, 0)];
            double *out = &stage.out[cell(q, j, 0)];
#pragma GCC ivdep
            for (int i = 0; i < nx; i++)
                out[i] = (1 - weight) * start[i] + weight * (in[i] - STEP_PER_WIDTH * (through[i + to_next_face] - through[i]));
        }
}

void Gas::update_x(const Stage &stage) { update(stage, face(0, 0, 1)); }

void Gas::update_y(const Stage &stage) { update(stage, face(0, 1, 0)); }

std::unique_ptr<job::Simulation> job::simulate(const Options &options) { return std::make_unique<Gas>(options); }
