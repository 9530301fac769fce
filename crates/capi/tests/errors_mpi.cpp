// Under a real MPI, each kind of mistake reaches every rank with its cause.
#include <khumbu_mpi.h>

#include <functional>
#include <iostream>
#include <khumbu.hpp>

static int rank, ranks;
static double a, b;

// `use` must throw an error with `words` in it on this rank.
static void expect(const std::string &words, const std::function<void(khumbu::Program &)> &use) {
    std::string said = "no error";
    a = b = 1;
    try {
        khumbu::Program step("mistaken", khumbu_mpi(MPI_COMM_WORLD));
        step.buffer("a", &a);
        step.buffer("b", &b);
        step.set("trials", 4);
        step.set("race_rounds", 0);
        use(step);
    } catch (const khumbu::Error &error) {
        said = error.what();
    }
    if (said.find(words) != std::string::npos) return;
    std::cerr << "rank " << rank << " expected \"" << words << "\", but got: " << said << std::endl;
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void mistakes_in_the_graph() {
    expect("has no wait", [](auto &step) {
        step.post("receive", "writes a; channel c", [] {});
        step.step();
    });
    expect("did you mean \"first\"", [](auto &step) {
        step.host("first", "", [] {});
        step.host("second", "after frist", [] {});
        step.tune();
    });
    expect("cycle", [](auto &step) {
        step.host("first", "after second", [] {});
        step.host("second", "after first", [] {});
        step.check();
    });
    // Rank 0 has nothing to share of its graph when it is the one that is wrong.
    for (int wrong : {0, ranks - 1})
        expect("a[5]", [wrong](auto &step) {
            step.host("read", rank == wrong ? "reads a[5]" : "reads a", [] {});
            step.step();
        });
}

static void mistakes_in_options_and_files() {
    auto with_an_op = [](khumbu::Program &step) -> khumbu::Program & {
        step.device("fill", "writes a", [] { a = 2; });
        return step;
    };
    expect("no-such-run", [&](auto &step) { with_an_op(step).load("no-such-run"); });
    expect("1 to 64", [&](auto &step) {
        with_an_op(step).set("streams", 65);
        step.tune();
    });
    expect("10 or more", [&](auto &step) { with_an_op(step).tune_online(3); });
    expect("shares memory", [&](auto &step) {
        with_an_op(step);
        if (rank == ranks - 1) step.rebind("b", &a);
        step.tune();
    });
}

static void mistakes_on_the_last_rank() {
    const bool is_last = rank == ranks - 1;
    expect("the mesh is tangled", [&](auto &step) {
        step.device("move", "writes a", [&] {
            if (is_last) throw std::runtime_error("the mesh is tangled");
        });
        step.tune();
    });
    expect("not repeatable", [&](auto &step) {
        step.host("advance", "writes a", [&, cycle = 0]() mutable { a *= is_last && cycle++ ? 2 : 1; });
        step.tune();
    });
    expect("which it did not declare", [&](auto &step) {
        step.host("sly", "writes a", [&] { b += is_last; });
        step.check();
    });
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    mistakes_in_the_graph();
    mistakes_in_options_and_files();
    mistakes_on_the_last_rank();
    MPI_Finalize();
}
