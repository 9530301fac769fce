// Conjugate gradients on an unstructured mesh. A step is one iteration: a halo exchange, a sparse product and two sums.
//
//     benchmarks/contest/build FOLDER apps/cg
//     mpirun -n 2 FOLDER/cg --mode original|hand [--size 32] [--imbalance 0.2] [--steps 100]
//
// The mesh has size³ points. contest/job.hpp explains the options and the output, and contest/contest.py the transports.
#pragma once

#include "job.hpp"

class Solver : public job::Simulation {
  public:
    // A solve ends after this many iterations, and the next begins, so that the residual never reaches zero.
    static constexpr int ITERATIONS = 100;

    explicit Solver(const job::Options &options);
    void step() override;
    void step_by_hand() override;
    void between_steps() override;
    std::vector<job::Field> result() const override;

    // The pieces of an iteration, in order.
    void turn_direction();
    void start_receives();
    void pack();
    void start_sends();
    void finish_receives();
    void finish_sends();
    void multiply(int from, int to);
    void multiply_inner_rows();
    void multiply_border_rows();
    void measure_energy();
    void sum_energy();
    void move_solution();
    void move_residual();
    void start_norm();
    void finish_norm();

    // This rank's rows of the matrix, in CSR. Columns from `rows` on are ghosts: points of other ranks.
    int rows;
    std::vector<int> offsets{0}, columns;
    std::vector<double> weights;
    // The solution, the residual, the direction with its ghosts, and the matrix times the direction.
    std::vector<double> x, r, p, q;
    std::vector<double> outgoing;
    // This rank's parts of p·q and r·r.
    double own_energy = 0, own_norm = 0;
    // How far this iteration moves along p, and r·r after it and before it.
    double length = 0, norm = 0, last_norm = 0;

  private:
    struct Neighbour {
        int rank, first, count;  // `first` counts among the ghosts, and in `outgoing`
    };
    struct Rows {
        int from, to;
    };

    void begin_solve();

    std::vector<Neighbour> neighbours_;
    std::vector<int> packed_rows_;
    std::vector<Rows> inner_, border_;
    std::vector<MPI_Request> receives_, sends_;
    MPI_Request norm_request_ = MPI_REQUEST_NULL;
    std::vector<double> load_, sum_of_solutions_;
    double norm_of_load_ = 0;
    int iteration_ = 0;
};
