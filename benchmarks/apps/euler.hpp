// A shear layer in a gas, by finite volumes. A step has six stages: three along x, each with a halo exchange, and three
// along y with none.
//
//     benchmarks/contest/build FOLDER apps/euler
//     mpirun -n 2 FOLDER/euler --mode original|hand [--size 128] [--imbalance 0.2] [--steps 100]
//
// The grid has size² cells. contest/job.hpp explains the options and the output, and contest/contest.py the transports.
//
// The equations are Euler's, in a channel that is periodic along x and has walls along y. Each direction is advanced by
// itself, with minmod slopes, Rusanov's flux, and the third-order Runge-Kutta scheme of Shu and Osher.
#pragma once

#include "job.hpp"

class Gas : public job::Simulation {
  public:
    // Density, momentum along x and along y, and energy.
    static constexpr int QUANTITIES = 4;
    // A face's flux needs this many cells on each side.
    static constexpr int GHOSTS = 2;

    // A stage sets `out` to a mean of `state`, and of `in` after an Euler step. `weight` is the share of the latter.
    struct Stage {
        std::vector<double> &in, &out;
        double weight;
    };

    explicit Gas(const job::Options &options);
    void step() override;
    void step_by_hand() override;
    std::vector<job::Field> result() const override;

    // The pieces of a stage along x, in order. Face i lies before cell i.
    void start_receives();
    void pack(const Stage &stage);
    void start_sends();
    void finish_receives();
    void finish_sends();
    void unpack(const Stage &stage);
    void fluxes_x(const Stage &stage, int from, int to);
    void inner_fluxes_x(const Stage &stage);
    void border_fluxes_x(const Stage &stage);
    void update_x(const Stage &stage);
    // Those of a stage along y.
    void reflect(const Stage &stage);
    void fluxes_y(const Stage &stage);
    void update_y(const Stage &stage);

    // This rank's cells. The ranks divide x.
    const int nx, ny;
    // QUANTITIES × (ny + 2 GHOSTS) × (nx + 2 GHOSTS)
    std::vector<double> state, trial;
    // QUANTITIES × (ny + 1) × (nx + 1)
    std::vector<double> flux;
    // The west side's columns, and then the east side's.
    std::vector<double> outgoing, incoming;
    const Stage stages[3] = {{state, trial, 1}, {trial, trial, 1. / 4}, {trial, state, 2. / 3}};

  private:
    ptrdiff_t cell(int quantity, int j, int i) const {
        return (ptrdiff_t(quantity) * (ny + 2 * GHOSTS) + j + GHOSTS) * (nx + 2 * GHOSTS) + i + GHOSTS;
    }
    ptrdiff_t face(int quantity, int j, int i) const { return (ptrdiff_t(quantity) * (ny + 1) + j) * (nx + 1) + i; }
    template <int NORMAL> void fluxes(const Stage &stage, int rows, int from, int to);
    template <class Copy> void each_in_message(int west, int east, Copy copy);
    void update(const Stage &stage, ptrdiff_t to_next_face);
    void sweep_y();

    const int west_, east_;
    MPI_Request receives_[2], sends_[2];
};
