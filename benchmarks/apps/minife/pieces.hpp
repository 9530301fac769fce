// miniFE's conjugate gradients (Sandia National Laboratories, LGPL-3.0), one iteration at a time and in pieces.
// The files that are included in functions here are cut from the original by the script `cut`.
#pragma once

#include <driver.hpp>

using MatrixType = miniFE::CSRMatrix<double, int, int>;
using VectorType = miniFE::Vector<double, int, int>;

// Kernels are not inlined, so that all contenders run the same machine code for them.
namespace piece {

using namespace miniFE;

[[gnu::noipa]] inline void multiply(MatrixType &A, VectorType &x, VectorType &y, int from, int to) {
#include "multiply.inc"
}

template <class Vector> [[gnu::noinline]] double local_dot(const Vector &x, const Vector &y) {
#include "local_dot.inc"
    return result;
}

[[gnu::noinline]] inline void pack(const VectorType &x, const std::vector<int> &elements_to_send,
                                   std::vector<double> &send_buffer) {
#include "pack.inc"
}

// The local variables of miniFE's cg_solve, by its names, and the parts of its loop.
struct Solver {
    using magnitude_type = double;

    MatrixType &A;
    const VectorType &b;
    const int rows = A.rows.size();
    VectorType x{b.startIndex, rows}, r{b.startIndex, rows}, p{0, A.num_cols}, Ap{b.startIndex, rows};
    double rtrans = 0, oldrtrans = 0, normr = 0, brkdown_tol = 0, p_ap_dot = 0, alpha = 0;
    // This rank's part of the dot product in hand.
    double local = 0;

    Solver(MatrixType &matrix, const VectorType &right_side) : A(matrix), b(right_side) {}

    // Starts from x = 0, and does the first iteration, which is unlike the others.
    void start() {
        std::fill(x.coefs.begin(), x.coefs.end(), 0);
        brkdown_tol = std::numeric_limits<double>::epsilon();
#include "first_residual.inc"
#include "first_direction.inc"
#include "advance.inc"
#include "next_residual.inc"
    }

    // The statements of miniFE's loop, in its order. An iteration is taken to end, and not to begin, with the
    // residual's norm, so that the update of x and the reduction that can hide it are in the same step.
    void original_iteration() {
#include "next_direction.inc"
#include "advance.inc"
#include "next_residual.inc"
    }

    void update_direction() { daxpby(one, r, rtrans / oldrtrans, p); }

    void post_receives(int tag) {
        double *next = p.coefs.data() + rows;
        for (size_t i = 0; i < A.neighbors.size(); next += A.recv_length[i++])
            MPI_Irecv(next, A.recv_length[i], MPI_DOUBLE, A.neighbors[i], tag, MPI_COMM_WORLD, &receives_[i]);
    }
    void pack() { piece::pack(p, A.elements_to_send, A.send_buffer); }
    void post_sends(int tag) {
        const double *next = A.send_buffer.data();
        for (size_t i = 0; i < A.neighbors.size(); next += A.send_length[i++])
            MPI_Isend(next, A.send_length[i], MPI_DOUBLE, A.neighbors[i], tag, MPI_COMM_WORLD, &sends_[i]);
    }
    void wait_for_receives() { MPI_Waitall(receives_.size(), receives_.data(), MPI_STATUSES_IGNORE); }
    void wait_for_sends() { MPI_Waitall(sends_.size(), sends_.data(), MPI_STATUSES_IGNORE); }

    void multiply_rows(int from, int to) { multiply(A, p, Ap, from, to); }

    void measure_curvature() { local = local_dot(Ap, p); }
    // This sets alpha, after miniFE's test for a breakdown.
    void reduce_curvature() {
        MPI_Allreduce(&local, &p_ap_dot, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#include "step_length.inc"
    }
    void update_solution() { daxpby(alpha, p, one, x); }
    void update_residual() { daxpby(-alpha, Ap, one, r); }

    void square_residual() { local = local_dot(r, r); }
    void post_norm() {
        oldrtrans = rtrans;
        MPI_Iallreduce(&local, &rtrans, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &norm_);
    }
    void wait_for_norm() { MPI_Wait(&norm_, MPI_STATUS_IGNORE); }

  private:
    std::vector<MPI_Request> receives_{A.neighbors.size()}, sends_{A.neighbors.size()};
    MPI_Request norm_;

    // The rest is what miniFE's lines need.
    static constexpr double one = 1, zero = 0;
    timer_type t0 = 0, tWAXPY = 0, tDOT = 0, tMATVEC = 0, total_time = 0, my_cg_times[NUM_TIMERS] = {};

    // miniFE's product, on the pieces' copy of its loop. Two copies of these same instructions can differ by a
    // third in speed, with their addresses, and that would decide the comparison.
    static void matvec(MatrixType &A, VectorType &x, VectorType &y) {
        exchange_externals(A, x);
        multiply(A, x, y, 0, A.rows.size());
    }
};

}  // namespace piece
