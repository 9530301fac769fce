// NCAR's shallow-water model in C. Every line of its numerics comes from its own file, through `cut`.
#include <cstdlib>

#include "../contest.hpp"
#include "sizes.inc"

#define FIELDS u, v, p, unew, vnew, pnew, uold, vold, pold, cu, cv, z, h
#define CONSTANTS tdt, dx, dy, fsdx, fsdy, alpha

// The variables of the model's `main` that its time loop uses.
struct Model {
    double *u, *v, *p, *unew, *vnew, *pnew, *uold, *vold, *pold, *cu, *cv, *z, *h;
    double tdt, dx, dy, fsdx, fsdy, alpha;
};

// Gives a part of the model those variables as locals, as it has them in its own `main`.
#define LOCALS                         \
    auto [FIELDS, CONSTANTS] = model;  \
    double tdts8, tdtsdx, tdtsdy;      \
    int i, j;

Model set_up() {
#include "set_up.inc"
    for (double *field : {unew, vnew, pnew, cu, cv, z, h}) std::fill_n(field, M_LEN * N_LEN, 0.0);
    return {FIELDS, CONSTANTS};
}

void original(Model model) {
    LOCALS
#include "original.inc"
}

void fluxes(Model model, int from, int to) {
    LOCALS
#include "fluxes.inc"
}

void flux_columns(Model model, int from, int to) {
    LOCALS
#include "flux_columns.inc"
}

void flux_rows(Model model) {
    LOCALS
#include "flux_rows.inc"
}

void update(Model model, int from, int to) {
    LOCALS
#include "update.inc"
}

void new_columns(Model model, int from, int to) {
    LOCALS
#include "new_columns.inc"
}

void new_rows(Model model) {
    LOCALS
#include "new_rows.inc"
}

void smooth(Model model, int from, int to) {
    LOCALS
#include "smooth.inc"
}

void declare(khumbu::Program &step, Model &model) {
    auto &[FIELDS, CONSTANTS] = model;
    const char *names[] = {"u", "v", "p", "unew", "vnew", "pnew", "uold", "vold", "pold", "cu", "cv", "z", "h"};
    int place = 0;
    for (double *field : {FIELDS}) step.buffer(names[place++], field, M_LEN, N_LEN);

    const auto loop = [&](const char *name, const char *clauses, void (*body)(Model, int, int)) {
        step.loop(name, clauses, [&model, body](khumbu::Box rows) { body(model, rows.from[0], rows.to[0]); });
    };
    // The periodic copies of columns are loops over rows, so that they join the tiles.
    loop("fluxes", "over i in 0:-1; reads u[i:i+2], v[i:i+2], p[i:i+2];"
         "writes cu[i+1, :-1], cv[i, 1:], z[i+1, 1:], h[i, :-1]", fluxes);
    loop("flux_columns", "over i in 0:-1; reads cu[i+1, 0], cv[i, -1], z[i+1, -1], h[i, 0];"
         "writes cu[i+1, -1], cv[i, 0], z[i+1, 0], h[i, -1]", flux_columns);
    step.device("flux_rows", "reads cu[-1], cv[0], z[-1], h[0]; writes cu[0], cv[-1], z[0], h[-1]",
                [&] { flux_rows(model); });
    loop("update", "over i in 0:-1; reads uold[i+1], vold[i], pold[i], cu[i:i+2], cv[i:i+2], z[i:i+2], h[i:i+2];"
         "writes unew[i+1, :-1], vnew[i, 1:], pnew[i, :-1]", update);
    loop("new_columns", "over i in 0:-1; reads unew[i+1, 0], vnew[i, -1], pnew[i, 0];"
         "writes unew[i+1, -1], vnew[i, 0], pnew[i, -1]", new_columns);
    step.device("new_rows", "reads unew[-1], vnew[0], pnew[0]; writes unew[0], vnew[-1], pnew[-1]",
                [&] { new_rows(model); });
    loop("smooth", "over i in 0:; reads u[i], v[i], p[i], unew[i], vnew[i], pnew[i]; writes uold[i], vold[i], pold[i]",
         smooth);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    Model model = set_up();
    khumbu::Program step("swm_c");
    declare(step, model);

    Contest contest;
    contest.length = M_LEN * N_LEN;
    contest.original = [&] { original(model); };
    contest.between_steps = [&] {
        std::swap(model.u, model.unew);
        std::swap(model.v, model.vnew);
        std::swap(model.p, model.pnew);
        for (const std::string name : {"u", "v", "p"}) step.swap(name, name + "new");
    };
    contest.fields = [&] {
        auto [FIELDS, CONSTANTS] = model;
        return std::vector<double *>{FIELDS};
    };
    contest.run(step);
    MPI_Finalize();
}
