// The C interface, on one rank and without MPI.
#define _DEFAULT_SOURCE
#include <khumbu.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\nlatest error: %s\n", __LINE__, #condition, khumbu_error()), exit(1)))
#define OK(call) EXPECT((call) == KHUMBU_OK)
#define FAILS(call, code, words) EXPECT((call) == (code) && strstr(khumbu_error(), words))
#define OP(name) static int name(void *user, void *stream, int tag)

static double a[8], b[8], other[8];
static const size_t eight = 8;

OP(nothing) { return 0; }
OP(tangle) { return khumbu_fail("the mesh is tangled"); }
OP(nap) { return usleep(*(int *)user * 1000); }
OP(bump) { return ((double *)user)[3] += 1, 0; }
OP(copy) { return memcpy(b, a, sizeof a), 0; }
OP(reenter) { return khumbu_step(user); }

static khumbu_program *with_buffers(const char *name) {
    khumbu_program *p;
    OK(khumbu_create(&p, name, NULL, KHUMBU_HOST));
    OK(khumbu_buffer(p, "a", a, KHUMBU_DOUBLE, 1, &eight));
    OK(khumbu_buffer(p, "b", b, KHUMBU_DOUBLE, 1, &eight));
    return p;
}

static void mistakes_are_codes_with_causes(void) {
    khumbu_program *p = with_buffers("mistakes");
    FAILS(khumbu_step(NULL), KHUMBU_BAD_INPUT, "null");
    FAILS(khumbu_set(p, "trails", "3"), KHUMBU_BAD_INPUT, "did you mean \"trials\"");
    FAILS(khumbu_set(p, "trials", "many"), KHUMBU_BAD_INPUT, "many");
    FAILS(khumbu_device(p, "x", "reads a[9]", nothing, NULL), KHUMBU_BAD_INPUT, "a[9]");
    FAILS(khumbu_device(p, NULL, "", nothing, NULL), KHUMBU_BAD_INPUT, "null");
    FAILS(khumbu_device(p, "x", "", NULL, NULL), KHUMBU_BAD_INPUT, "callback");
    FAILS(khumbu_buffer(p, "c", a + 2, KHUMBU_DOUBLE, 0, NULL), KHUMBU_BAD_INPUT, "shares memory with \"a\"");
    OK(khumbu_device(p, "y", "", nothing, NULL));
    // A caller who ignored those does not run half a program.
    FAILS(khumbu_step(p), KHUMBU_BAD_INPUT, "a[9]");
    OK(khumbu_destroy(p));

    p = with_buffers("failing");
    OK(khumbu_device(p, "mesh", "writes a", tangle, NULL));
    FAILS(khumbu_step(p), KHUMBU_FAILED, "the mesh is tangled");
    FAILS(khumbu_tune(p), KHUMBU_FAILED, "the mesh is tangled");
    OK(khumbu_destroy(p));

    p = with_buffers("recursive");
    OK(khumbu_host(p, "again", "", reenter, p));
    FAILS(khumbu_step(p), KHUMBU_FAILED, "again");
    OK(khumbu_destroy(p));
}

static void check_names_the_ops(void) {
    khumbu_program *p = with_buffers("careless");
    OK(khumbu_device(p, "bump", "reads a", bump, a));
    OK(khumbu_device(p, "copy", "reads a; writes b", copy, NULL));
    FAILS(khumbu_check(p), KHUMBU_FAILED, "op \"bump\" writes element 3 of buffer \"a\", which it declared as read-only");
    EXPECT(strstr(khumbu_error(), "ops \"bump\" and \"copy\" lack a dependency") && a[3] == 0);
    OK(khumbu_destroy(p));
}

static void a_wrong_alternative_never_wins(void) {
    int block = 0, blocks[] = {32, 64};
    khumbu_program *p = with_buffers("choosing");
    OK(khumbu_parameter(p, "block", 2, blocks, &block));
    EXPECT(block == 32);
    OK(khumbu_begin_choice(p, "kernel", ""));
    OK(khumbu_device(p, "right", "writes a; uses block", bump, a));
    OK(khumbu_device(p, "lazy", "writes a", nothing, NULL));
    OK(khumbu_end(p));
    OK(khumbu_set(p, "out", "choosing"));
    OK(khumbu_set(p, "race_rounds", "12"));
    OK(khumbu_tune(p));
    EXPECT(a[3] == 0);
    OK(khumbu_step(p));
    EXPECT(a[3] == 1);
    OK(khumbu_rebind(p, "b", other));
    FAILS(khumbu_swap(p, "a", "c"), KHUMBU_BAD_INPUT, "no buffer \"c\"");
    FAILS(khumbu_tune(p), KHUMBU_BAD_INPUT, "already holds a run");
    OK(khumbu_destroy(p));

    p = with_buffers("choosing");
    OK(khumbu_device(p, "fresh", "writes a", bump, a));
    FAILS(khumbu_load(p, "choosing/best.json"), KHUMBU_BAD_INPUT, "made for another graph");
    OK(khumbu_destroy(p));
}

static int x, y, pairs_seen[5][5];
OP(note_pair) { return pairs_seen[x][y] = 1, 0; }

static khumbu_program *with_constraint(const char *constraint, int *code) {
    int values[] = {1, 2, 4};
    khumbu_program *p = with_buffers("constrained");
    OK(khumbu_parameter(p, "x", 3, values, &x));
    OK(khumbu_parameter(p, "y", 3, values, &y));
    OK(khumbu_host(p, "kernel", "uses x, y", note_pair, NULL));
    *code = khumbu_constraint(p, constraint);
    if (*code == KHUMBU_OK) *code = khumbu_step(p);
    return p;
}

static void no_op_sees_values_that_break_a_constraint(void) {
    int code;
    khumbu_program *p = with_constraint("x * y <= 4", &code);
    OK(code);
    OK(khumbu_set(p, "trials", "20"));
    OK(khumbu_set(p, "race_rounds", "0"));
    OK(khumbu_tune(p));
    for (int i = 1; i <= 4; i *= 2)
        for (int j = 1; j <= 4; j *= 2) EXPECT(pairs_seen[i][j] == (i * j <= 4));
    OK(khumbu_destroy(p));

    const char *mistakes[][2] = {{"x * z <= 4", "\"z\""}, {"x > 1", "x > 1"}, {NULL, "null"}};
    for (int i = 0; i < 3; i++) {
        p = with_constraint(mistakes[i][0], &code);
        FAILS(code, KHUMBU_BAD_INPUT, mistakes[i][1]);
        OK(khumbu_destroy(p));
    }
}

// Stops its program's tuning in the hundredth step.
OP(stop_soon) {
    static int steps;
    return ++steps == 100 ? khumbu_stop(user) : usleep(1000);
}

static void a_tuning_can_be_stopped(void) {
    khumbu_program *p = with_buffers("stopped");
    OK(khumbu_host(p, "stop", "", stop_soon, p));
    // These can come in so many orders that the search would take its whole hour.
    for (char name[] = "a"; *name <= 'l'; ++*name) OK(khumbu_device(p, name, "", nothing, NULL));
    OK(khumbu_set(p, "time", "1h"));
    OK(khumbu_tune(p));
    EXPECT(strstr(khumbu_verdict(p), "interrupted"));
    OK(khumbu_step(p));
    OK(khumbu_destroy(p));
}

// The sleeps take 240 ms in a row, and 100 ms at best.
static void overlap_is_found(void) {
    int ms[] = {20, 40, 80};
    double best, baseline;
    khumbu_program *p;
    OK(khumbu_create(&p, "overlap", NULL, KHUMBU_HOST));
    OK(khumbu_allow_threads(p));
    OK(khumbu_device(p, "left", "", nap, &ms[1]));
    OK(khumbu_device(p, "right", "", nap, &ms[1]));
    OK(khumbu_device(p, "long", "", nap, &ms[2]));
    OK(khumbu_device(p, "last", "after left, right, long", nap, &ms[0]));
    for (int i = 0; i < 3; i++) OK(khumbu_host(p, (const char *[]){"x", "y", "z"}[i], "", nap, &ms[0]));
    OK(khumbu_figure(p, "best_seconds", &best));
    EXPECT(isnan(best) && !*khumbu_verdict(p));
    OK(khumbu_set(p, "trials", "12"));
    OK(khumbu_set(p, "race_rounds", "12"));
    OK(khumbu_tune(p));
    OK(khumbu_figure(p, "best_seconds", &best));
    OK(khumbu_figure(p, "baseline_seconds", &baseline));
    puts(khumbu_verdict(p));
    /* The best order takes 100 ms, and no other takes less than 120. */
    EXPECT(best >= 0.100 && best < 0.120 && baseline >= 0.178);
    OK(khumbu_destroy(p));
}

int main(int argc, char **argv) {
    if (argc > 1) return overlap_is_found(), 0;
    mistakes_are_codes_with_causes();
    check_names_the_ops();
    a_wrong_alternative_never_wins();
    no_op_sees_values_that_break_a_constraint();
    a_tuning_can_be_stopped();
}
