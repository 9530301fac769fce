// Kokkos programs give the bits of plain Kokkos through a Step, and users' mistakes are refused or made harmless.
#include <mpi.h>

#include <khumbu_kokkos.hpp>

using namespace khumbu::kokkos;
using Kokkos::ALL;
using Line = Kokkos::View<double *>;
using Grid = Kokkos::View<double **, Kokkos::LayoutLeft>;
using Cells = Kokkos::MDRangePolicy<Kokkos::Rank<2>>;

namespace {

int rank, ranks;

void require(bool holds, const std::string &what) {
    if (holds) return;
    std::fprintf(stderr, "failed on rank %d: %s\n", rank, what.c_str());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

void refused(const std::string &cause, const std::function<void(Step &)> &mistake) {
    std::string said = "nothing";
    try {
        Step step("mistake", MPI_COMM_WORLD);
        mistake(step);
    } catch (const std::exception &error) {
        said = error.what();
    }
    require(said.find(cause) != std::string::npos, "expected: " + cause + "\n but got: " + said);
}

Grid padded(const std::string &label, int rows, int columns) {
    Grid grid(Kokkos::view_alloc(label, Kokkos::AllowPadding), rows, columns);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) grid(i, j) = (7 * i + 3 * j + rank + label.size()) % 11;
    return grid;
}

struct Leap {
    Grid before, now, next;
    double dt;
    KOKKOS_FUNCTION void operator()(int i, int j) const {
        next(i, j) = before(i, j) + dt * (now(i + 1, j) - now(i - 1, j) + now(i, j + 1));
    }
};

// Three padded Views rotate, dt changes, and the ghost rows are strided subviews. An empty mode is plain Kokkos.
std::vector<double> waves(const std::string &mode) {
    const int rows = 261, columns = 150, up = (rank + 1) % ranks, down = (rank + ranks - 1) % ranks;
    Grid before = padded("before", rows, columns), now = padded("now", rows, columns),
         next = padded("u (new)", rows, columns);
    require(now.stride(1) > rows, "the Views have padding");
    const Cells cells({1, 1}, {rows - 1, columns - 1});
    Step step("waves", MPI_COMM_WORLD);
    step.run_ahead(4);
    step.allow_threads();
    step.tiles("leap", {{8, 8}, {64, 1}});
    step.set("trials", 8);
    step.set("race_rounds", 2);
    if (mode == "tune") step.check(), step.set("out", "waves-" + std::to_string(ranks)), step.tune();
    if (mode == "load") step.load("together.json");
    if (mode == "online") step.tune_online(60);
    for (int t = 0; t < 90; t++) {
        const Leap leap{before, now, next, 0.01 * (t % 7)};
        if (mode.empty()) {
            for (int j = 0; j < columns; j++)
                MPI_Sendrecv(&now(rows - 2, j), 1, MPI_DOUBLE, up, 0, &now(0, j), 1, MPI_DOUBLE, down, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            Kokkos::parallel_for("leap", cells, leap);
        } else {
            step.exchange("up", Kokkos::subview(now, rows - 2, ALL), up, Kokkos::subview(now, 0, ALL), down);
            step.parallel_for("leap", cells, {reads(before, 0), reads(now, 1), writes(next, 0)}, leap);
            step.launch();
        }
        // One step leaves the Views where they are, and one brings a new View.
        if (t != 70) std::swap(before, now), std::swap(now, next);
        if (t == 80) next = padded("fresh", rows, columns);
    }
    step.finish();
    require(mode != "tune" || rank > 0 || !step.verdict().empty(), "a tuning has a verdict");
    std::vector<double> result;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) result.push_back(now(i, j));
    return result;
}

// A reduction decides dt within the step, so a step is two sequences.
void teams_reductions_and_copies() {
    using Team = Kokkos::TeamPolicy<>::member_type;
    using Largest = Kokkos::MaxLoc<double, int>;
    const int n = 64;
    const Line u("u", n), copy("u", n), filled("filled", n);
    const Kokkos::View<Kokkos::complex<double> *> z("z", n);
    const Kokkos::View<double> total("total");
    for (int i = 0; i < n; i++) u(i) = i == 9 ? 64 : 1;
    Step step("kinds", MPI_COMM_WORLD);
    step.check();
    step.set("trials", 4);
    step.set("race_rounds", 0);
    step.tune();
    for (int t = 0; t < 4; t++) {
        Largest::value_type largest;
        step.deep_copy(Space(), copy, u);
        step.parallel_reduce(
            "largest", n, {reads(copy, 0)},
            KOKKOS_LAMBDA(int i, Largest::value_type &own) {
                if (copy(i) > own.val) own.val = copy(i), own.loc = i;
            },
            Largest(largest));
        require(largest.loc == 9 && largest.val == 64 >> t, "a reducer's result is there at once");
        const double half = largest.val / 2;
        step.parallel_for(
            "halve", Kokkos::TeamPolicy<>(n, Kokkos::AUTO), {writes(u), writes(z)}, KOKKOS_LAMBDA(const Team &team) {
                Kokkos::single(Kokkos::PerTeam(team), [&] {
                    const int i = team.league_rank();
                    if (i == 9) u(i) = half;
                    z(i) += Kokkos::complex<double>(1, half);
                });
            });
        const auto add = KOKKOS_LAMBDA(int i, double &own) { own += u(i); };
        step.parallel_reduce("total", n, {reads(u, 0)}, add, total);
        double sum = 0;
        step.parallel_reduce("sum", n, {reads(u, 0)}, add, sum);
        require(sum == n - 1 + half && total() == sum, "sums into a scalar and into a View");
        step.deep_copy(Space(), filled, -1.0 - t);
        step.deep_copy(copy, filled);
        require(copy(3) == -1 - t, "a copy without a space is there at once, also in a View that kernels use");
        step.step();
    }
    require(z(5) == Kokkos::complex<double>(4, 60), "a team's updates are made once");
}

struct Shift {
    Line from, to;
    KOKKOS_FUNCTION void operator()(int i) const { to(i) = from(i + 1) + 1; }
};

void a_rank_without_elements() {
    const int n = rank == 1 ? 0 : 100;
    Line a("a", n), b("b", n);
    Step step("empty", MPI_COMM_WORLD);
    step.run_ahead(4);
    step.tune_online(20);
    for (int t = 0; t < 30; t++) {
        step.parallel_for("add", n, {reads(a, 0), writes(b, 0)}, KOKKOS_LAMBDA(int i) { b(i) = a(i) + t; });
        std::swap(a, b);
        step.launch();
    }
    step.finish();
    require(n == 0 || a(n - 1) == 29 * 15, "a rank without elements");
}

// On a host back end `create_mirror_view` gives the View itself, so an upload changes it before the copy comes.
void upload(Step &step, int n, int first, bool finishes, bool is_own_copy) {
    const Line force("force", n), u("u", n);
    const auto mirror = Kokkos::create_mirror_view(force), result = Kokkos::create_mirror_view(u);
    step.run_ahead(4);
    for (int t = 0; t < 6; t++) {
        if (t >= first) {
            if (finishes) step.finish();
            mirror(7) = t + 1;
            if (t > 3) is_own_copy ? Kokkos::deep_copy(force, mirror) : step.deep_copy(force, mirror);
        }
        step.parallel_for("push", n, {reads(force, 0), writes(u, 0)}, KOKKOS_LAMBDA(int i) { u(i) += force(i); });
        step.launch();
    }
    step.deep_copy(result, u);
    require(result(7) == 21 - first * (first + 1) / 2, "each step has its own upload");
}

void mirrors() {
    const int small = 100, large = 10000;
    refused("View \"force\" was changed", [](Step &step) { upload(step, small, 4, false, false); });
    refused("View \"force\" was changed", [](Step &step) { upload(step, large, 0, false, false); });
    for (bool is_own_copy : {false, true})
        refused("View \"force\" is its own mirror", [=](Step &step) { upload(step, large, 4, false, is_own_copy); });
    Step step("uploads", MPI_COMM_WORLD);
    upload(step, large, 4, true, false);
}

// The count of particles differs between ranks and steps. From the third step on, the run folder lacks the sequence.
void particles(const std::string &mode) {
    using Signed = Kokkos::RangePolicy<Kokkos::IndexType<int>>;
    const Line x("x", 50), y("y", 8);
    const std::string folder = "particles-" + std::to_string(ranks);
    Step step("particles", MPI_COMM_WORLD);
    step.set("trials", 2);
    step.set("race_rounds", 0);
    mode == "tune" ? (step.set("out", folder), step.tune()) : step.load(folder + "/best.json");
    const int steps = mode == "tune" ? 2 : 8;
    for (int t = 0; t < steps; t++) {
        step.parallel_for("move", 20 + t * (rank + 1), {writes(x)}, KOKKOS_LAMBDA(int i) { x(i) += 1; });
        for (int end : {-2, 3})
            if (t > 1)
                step.parallel_for("below zero", Signed(-5, end), {writes(y, "i+5")},
                                  KOKKOS_LAMBDA(int i) { y(i + 5) += 1; });
        step.step();
    }
    require(x(19) == steps && x(20 + rank) == steps - 1, "a range that varies");
    require(y(2) == 2 * (steps - 2) && y(7) == steps - 2, "ranges below zero");
}

// None of these may change the result, whatever is done about them.
void harmless_mistakes() {
    const int n = 100;
    for (const std::string mistake : {"reference", "static", "undeclared", "kernel", "fence", "parts", "range"}) {
        Line a("a", n + 1), b("b", n + 1);
        const Line count("count", n);
        // Unless the program is position-independent, this one has a low address.
        static double kept;
        double local = 0, &dt = mistake == "static" ? kept : local;
        const double *late = &dt;
        Step step(mistake);
        step.run_ahead(4);
        step.set("trials", 3);
        if (mistake == "undeclared") step.tune();
        for (int t = 0; t < 6; t++) {
            dt = t;
            const Kokkos::RangePolicy<> range(0, mistake == "range" ? n - t / 2 : n);
            if (mistake == "parts") {
                const Line from = Kokkos::subview(a, std::make_pair(0, 60)),
                           to = Kokkos::subview(a, std::make_pair(50, n + 1));
                step.device("unused", {reads(from), reads(to)}, [from, to](const Space &) {});
            } else {
                step.parallel_for("shift", range, {reads(a, "i+1"), writes(b, 0)}, Shift{a, b});
            }
            if (mistake == "reference" || mistake == "static") {
                step.parallel_for("count", n, {writes(count, 0)}, KOKKOS_LAMBDA(int i) { count(i) += *late; });
            } else if (mistake == "undeclared") {
                step.parallel_for("count", n, {reads(b, 0)}, KOKKOS_LAMBDA(int i) { count(i) += b(0) - 1; });
            } else if (mistake == "kernel") {
                Kokkos::parallel_for("count", n, KOKKOS_LAMBDA(int i) { count(i) += b(0) - 1; });
            } else {
#if KOKKOS_VERSION >= 30500
                if (mistake == "fence" && t % 2) Kokkos::fence("Solver::advance");
#endif
                if (mistake == "fence" && (t % 2 == 0 || KOKKOS_VERSION < 30500)) Kokkos::fence();
                const double own = mistake == "fence" ? b(0) - 1 : t;
                step.parallel_for("count", n, {writes(count, 0)}, KOKKOS_LAMBDA(int i) { count(i) += own; });
            }
            std::swap(a, b);
            step.launch();
        }
        step.finish();
        require(count(7) == 15 && (mistake == "parts" || a(0) == 6), "the result stays right despite: " + mistake);
    }
}

void refused_mistakes() {
    const int n = 64;
    const Line a("a", n + 1), b("b", n + 1);
    const auto shift = [&](Step &step, Accesses accesses, int end = 64) {
        step.parallel_for("shift", Kokkos::RangePolicy<>(1, end), accesses, Shift{a, b});
    };
    refused("holds View \"a\", which it does not declare",
            [&](Step &step) { step.check(), shift(step, {writes(b, 0)}); });
    refused("declares View \"c\", but does not hold it",
            [&](Step &step) { step.check(), shift(step, {reads(a), writes(b), reads(Line("c", 1))}); });
    refused("reads a[", [&](Step &step) { step.check(), shift(step, {ignores(a), writes(b, 0)}), step.step(); });
    refused("go inside the time loop",
            [&](Step &step) { shift(step, {reads(a, 1), writes(b, 0)}), step.step(), step.step(); });
    refused("View \"a\" was changed",
            [&](Step &step) { shift(step, {reads(a, 1), writes(b, 0)}), a(0) += 1, step.step(); });
    refused("View \"a\" was changed", [&](Step &step) {
        for (int t = 0; t < 4; t++) a(n) += 1, shift(step, {reads(a, 1), writes(b, 0)}), step.launch();
    });
    refused("Declare: reads now[i-1:i+2, j:j+2]", [&](Step &step) {
        const Leap leap{padded("before", 261, 40), padded("now", 261, 40), padded("next", 261, 40), 1};
        step.check();
        step.parallel_for("leap", Cells({1, 1}, {260, 39}),
                          {reads(leap.now, {1, 0}), reads(leap.before, 0), writes(leap.next, 0)}, leap);
        step.step();
    });
    if (ranks == 1) return;
    refused("call finish() on all ranks",
            [&](Step &step) { shift(step, {reads(a, 1), writes(b, 0)}), Kokkos::deep_copy(a, b); });
    refused("has changed its size", [&](Step &step) {
        for (int end : {n, n - 1}) shift(step, {reads(a, 1), writes(b, 0)}, end), step.step();
    });
}

}  // namespace

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    Kokkos::initialize(argc, argv);
    const auto expected = waves("");
    if (argc > 1) {
        require(waves(argv[1]) == expected, "the waves under a stored schedule");
    } else {
        for (const std::string mode : {"untuned", "tune", "online"})
            require(waves(mode) == expected, "the waves when " + mode);
        teams_reductions_and_copies();
        a_rank_without_elements();
        mirrors();
        particles("tune"), particles("load");
        harmless_mistakes();
        refused_mistakes();
    }
    Kokkos::finalize();
    MPI_Finalize();
}
