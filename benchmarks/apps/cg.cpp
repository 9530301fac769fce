#include "cg.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>

namespace {

constexpr int USUAL_SIZE = 32;
// Each point is joined to this share of the 26 around it, so rows differ in length and pattern.
constexpr double JOINED = 0.75;
constexpr int TAG = 0;

// A number from 0 to 1 that depends only on a pair of points, in either order.
double draw(uint64_t one, uint64_t other) {
    constexpr uint64_t SPREAD = 0x9e3779b97f4a7c15;
    uint64_t bits = std::min(one, other) << 32 | std::max(one, other);
    for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 29) * SPREAD;
    return double(bits >> 11) / double(uint64_t(1) << 53);
}

// The points lie on a lattice, whose layers along y are dealt out to the ranks. A rank numbers its points with x fastest
// and z slowest, so those that need ghosts are scattered among the others.
struct Lattice {
    int size, first, end;

    int own_points() const { return size * (end - first) * size; }
    bool holds(int x, int y, int z) const { return std::min({x, y, z}) >= 0 && std::max({x, y, z}) < size; }
    // The same on all ranks. It also covers the layer around the lattice.
    uint64_t label(int x, int y, int z) const { return (uint64_t(z + 1) * (size + 2) + (y + 1)) * (size + 2) + (x + 1); }
    int column(int x, int y, int z) const {
        if (first <= y && y < end) return (z * (end - first) + y - first) * size + x;
        const bool after_other_ghosts = y == end && first > 0;
        return own_points() + (after_other_ghosts * size + z) * size + x;
    }
};

// Appends a row of the mesh's Laplacian, with the value zero held all around the lattice.
void add_row(Solver &solver, const Lattice &lattice, int x, int y, int z) {
    const size_t diagonal = solver.weights.size();
    solver.columns.push_back(lattice.column(x, y, z));
    solver.weights.push_back(0);
    for (int around = 0; around < 27; around++) {
        const int i = x + around % 3 - 1, j = y + around / 3 % 3 - 1, k = z + around / 9 - 1;
        const double drawn = draw(lattice.label(x, y, z), lattice.label(i, j, k));
        if ((i == x && j == y && k == z) || drawn > JOINED) continue;
        const double conductance = 1 + drawn;
        solver.weights[diagonal] += conductance;
        if (!lattice.holds(i, j, k)) continue;
        solver.columns.push_back(lattice.column(i, j, k));
        solver.weights.push_back(-conductance);
    }
    solver.offsets.push_back(solver.columns.size());
}

double dot(const std::vector<double> &a, const std::vector<double> &b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Solver::Solver(const job::Options &options) {
    const int size = options.size_or(USUAL_SIZE);
    const Lattice lattice{size, options.first_layer(options.rank, size), options.first_layer(options.rank + 1, size)};
    rows = lattice.own_points();
    if (rows == 0) throw std::runtime_error("a rank has no points: raise --size, or lower --imbalance");
    for (int z = 0; z < size; z++)
        for (int y = lattice.first; y < lattice.end; y++)
            for (int x = 0; x < size; x++) {
                add_row(*this, lattice, x, y, z);
                load_.push_back(draw(lattice.label(x, y, z), 0));
            }

    const auto share_layer = [&](int rank, int y) {
        neighbours_.push_back({rank, int(packed_rows_.size()), size * size});
        for (int at = 0; at < size * size; at++) packed_rows_.push_back(lattice.column(at % size, y, at / size));
    };
    if (lattice.first > 0) share_layer(options.rank - 1, lattice.first);
    if (lattice.end < size) share_layer(options.rank + 1, lattice.end - 1);

    for (int row = 0; row < rows; row++) {
        const int highest = *std::max_element(columns.begin() + offsets[row], columns.begin() + offsets[row + 1]);
        std::vector<Rows> &runs = highest < rows ? inner_ : border_;
        if (runs.empty() || runs.back().to < row) runs.push_back({row, row});
        runs.back().to++;
    }

    x = r = q = sum_of_solutions_ = std::vector<double>(rows);
    outgoing.resize(packed_rows_.size());
    p.resize(rows + outgoing.size());
    norm_of_load_ = dot(load_, load_);
    MPI_Allreduce(MPI_IN_PLACE, &norm_of_load_, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    begin_solve();
}

void Solver::begin_solve() {
    std::fill(x.begin(), x.end(), 0);
    std::fill(p.begin(), p.end(), 0);
    std::copy(load_.begin(), load_.end(), r.begin());
    norm = last_norm = norm_of_load_;
}

void Solver::step() {
    turn_direction();
    start_receives();
    pack();
    start_sends();
    finish_receives();
    finish_sends();
    multiply(0, rows);
    measure_energy();
    sum_energy();
    move_solution();
    move_residual();
    last_norm = norm;
    MPI_Allreduce(&own_norm, &norm, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

// The inner rows hide the exchange, and the solution moves while the residual's norm is summed.
void Solver::step_by_hand() {
    start_receives();
    turn_direction();
    pack();
    start_sends();
    multiply_inner_rows();
    finish_receives();
    multiply_border_rows();
    measure_energy();
    sum_energy();
    move_residual();
    start_norm();
    move_solution();
    finish_sends();
    finish_norm();
}

void Solver::between_steps() {
    if (++iteration_ % ITERATIONS) return;
    if (!(norm < norm_of_load_)) throw std::runtime_error("the solver does not converge");
    for (int row = 0; row < rows; row++) sum_of_solutions_[row] += x[row];
    begin_solve();
}

std::vector<job::Field> Solver::result() const {
    return {{sum_of_solutions_.data(), sum_of_solutions_.size()}, {x.data(), x.size()}, {r.data(), r.size()}};
}

void Solver::turn_direction() {
    const double kept = norm / last_norm;
    for (int row = 0; row < rows; row++) p[row] = r[row] + kept * p[row];
}

void Solver::start_receives() {
    for (const Neighbour &from : neighbours_)
        MPI_Irecv(&p[rows + from.first], from.count, MPI_DOUBLE, from.rank, TAG, MPI_COMM_WORLD, &receives_.emplace_back());
}

void Solver::pack() {
    for (size_t at = 0; at < outgoing.size(); at++) outgoing[at] = p[packed_rows_[at]];
}

void Solver::start_sends() {
    for (const Neighbour &to : neighbours_)
        MPI_Isend(&outgoing[to.first], to.count, MPI_DOUBLE, to.rank, TAG, MPI_COMM_WORLD, &sends_.emplace_back());
}

void Solver::finish_receives() {
    MPI_Waitall(receives_.size(), receives_.data(), MPI_STATUSES_IGNORE);
    receives_.clear();
}

void Solver::finish_sends() {
    MPI_Waitall(sends_.size(), sends_.data(), MPI_STATUSES_IGNORE);
    sends_.clear();
}

// Never inlined, so that every contender runs one copy of the loop that takes most of the time.
[[gnu::noinline]] void Solver::multiply(int from, int to) {
    for (int row = from; row < to; row++) {
        double sum = 0;
        for (int at = offsets[row]; at < offsets[row + 1]; at++) sum += weights[at] * p[columns[at]];
        q[row] = sum;
    }
}

void Solver::multiply_inner_rows() {
    for (const Rows run : inner_) multiply(run.from, run.to);
}

void Solver::multiply_border_rows() {
    for (const Rows run : border_) multiply(run.from, run.to);
}

void Solver::measure_energy() { own_energy = dot(q, p); }

void Solver::sum_energy() {
    double energy;
    MPI_Allreduce(&own_energy, &energy, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    length = norm / energy;
}

void Solver::move_solution() {
    const double by = length;
    for (int row = 0; row < rows; row++) x[row] += by * p[row];
}

void Solver::move_residual() {
    const double by = length;
    for (int row = 0; row < rows; row++) r[row] -= by * q[row];
    own_norm = dot(r, r);
}

void Solver::start_norm() {
    last_norm = norm;
    MPI_Iallreduce(&own_norm, &norm, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &norm_request_);
}

void Solver::finish_norm() { MPI_Wait(&norm_request_, MPI_STATUS_IGNORE); }

std::unique_ptr<job::Simulation> job::simulate(const Options &options) { return std::make_unique<Solver>(options); }
