/* The user's program in the tests on two nodes. Its first argument says what it does. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, ranks;

/* Leaves this process's number in the file `stuck`, and waits to be killed. */
static void hang(void) {
    FILE *file = fopen("stuck", "a");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    alarm(300);
    for (;;) pause();
}

/* One call of a collective on blocks of `count` doubles. */
static void call(const char *name, int count) {
    double *in = calloc((size_t)count * ranks + 1, sizeof *in), *out = calloc((size_t)count * ranks + 1, sizeof *out);
    MPI_Comm all = MPI_COMM_WORLD;
    if (!strcmp(name, "allgather")) MPI_Allgather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, all);
    if (!strcmp(name, "alltoall")) MPI_Alltoall(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, all);
    if (!strcmp(name, "allreduce")) MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, all);
    if (!strcmp(name, "bcast")) MPI_Bcast(out, count, MPI_DOUBLE, 0, all);
    if (!strcmp(name, "reduce")) MPI_Reduce(in, out, count, MPI_DOUBLE, MPI_SUM, 0, all);
    if (!strcmp(name, "barrier")) MPI_Barrier(all);
    free(in);
    free(out);
}

/* Writes the digits of one number after those of another, which is associative but does not commute. */
static void join_digits(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    long *first = left, *second = right;
    for (int i = 0; i < *count; i++) {
        long shift = 1;
        while (shift <= second[i]) shift *= 10;
        second[i] += first[i] * shift;
    }
}

/* Says so if a reduction of `count` elements does not combine the ranks in their order, for some root. */
static void check_order(const char *name, int count) {
    MPI_Op join;
    MPI_Op_create(join_digits, 0, &join);
    long *in = calloc(count, sizeof *in), *out = calloc(count, sizeof *out), expected = 0;
    for (int other = 0; other < ranks; other++) expected = 10 * expected + other + 1;
    for (int i = 0; i < count; i++) in[i] = rank + 1;
    int wrong = 0, to_all = !strcmp(name, "allreduce");
    for (int root = 0; root < ranks; root++) {
        if (to_all) MPI_Allreduce(in, out, count, MPI_LONG, join, MPI_COMM_WORLD);
        else MPI_Reduce(in, out, count, MPI_LONG, join, root, MPI_COMM_WORLD);
        for (int i = 0; i < count && rank == root; i++) wrong |= out[i] != expected;
    }
    if (wrong) printf("out of order at %d elements\n", count);
    free(in);
    free(out);
}

int main(int count, char **words) {
    const char *task = count > 1 ? words[1] : "";
    if (!strcmp(task, "hang-early")) hang();
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* `calls` and `order` take a collective, and then the bytes of each call. */
    for (int i = 3; i < count; i++) {
        if (!strcmp(task, "calls")) call(words[2], atoi(words[i]) / sizeof(double));
        if (!strcmp(task, "order")) check_order(words[2], atoi(words[i]) / sizeof(long));
    }
    if (!strcmp(task, "hang")) hang();
    /* As a tuning's command, it hangs for as long as the file `hold` exists. */
    if (!strcmp(task, "--schedule")) {
        if (access(words[2], R_OK)) return 1;
        if (!access("hold", F_OK)) hang();
        if (rank == 0) puts("1.0");
    }
    if (count == 1) {
        call("bcast", 1);
        if (rank == 0) printf("the app ran on %d ranks\n", ranks);
    }
    return MPI_Finalize();
}
