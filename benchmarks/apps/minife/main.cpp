// miniFE in the harness. Its own main assembles the system, and calls `benchmark` before it solves it.
namespace miniFE {
template <class Matrix, class Vector> void benchmark(Matrix &A, const Vector &b);
}

#include <main.cpp>

#include "../harness.hpp"
#include "by_hand.hpp"
#include "whole.hpp"

// The smallest problem that is run is still far from converged after this many iterations.
constexpr int ITERATIONS = 25;

// The original contender is only the body of miniFE's loop, so it is compared with the whole of its solver.
void check_against_whole_solver(piece::Solver &cg) {
    cg.start();
    for (int k = 2; k <= ITERATIONS; k++) cg.original_iteration();
    VectorType x(cg.b.startIndex, cg.rows);
    double tolerance = 0, residual = 0;
    int iterations = 0;
    miniFE::timer_type times[miniFE::NUM_TIMERS];
    cg_solve(cg.A, cg.b, x, miniFE::matvec_std<MatrixType, VectorType>(), ITERATIONS, tolerance, iterations, residual, times);
    if (iterations != ITERATIONS || x.coefs != cg.x.coefs) {
        std::cerr << "error: the loop that was cut from miniFE gives another solution than miniFE\n";
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

template <class Matrix, class Vector> void miniFE::benchmark(Matrix &A, const Vector &b) {
    piece::Solver cg(A, b);
    check_against_whole_solver(cg);
    SplitProduct product(cg);

    harness::Port port;
    const char *name = std::getenv("APPS_NAME");
    port.name = name ? name : "minife";
    port.steps_per_turn = ITERATIONS;
    port.reset = [&] { cg.start(); };
    port.result = [&] { return cg.x.coefs; };
    port.original = [&] { cg.original_iteration(); };
    port.by_hand = [&] { iteration_by_hand(cg, product); };
    port.order_by_hand = ORDER_BY_HAND;
    port.declare = [&](khumbu::Program &step) { declare_iteration(step, cg, ITERATIONS, [&] { product.declare(step); }); };
    port.declare_loops = [&](khumbu::Program &step) {
        declare_iteration(step, cg, ITERATIONS, [&] { declare_whole_product(step, cg); });
    };
    harness::measure(port);
}
