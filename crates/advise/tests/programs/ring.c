// usage: ring STYLE [END]. Each rank sends the next one message in each of 40 steps, in the way that STYLE names.
// Rank 0 prints a sum of all that was received. END says how the job then ends, if not well,
// or is `signalled` for a job that any signal ends.
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEPS = 40, COUNT = 500, STATUS = 7 };
static MPI_Comm comm;
static int rank, ranks, next, previous;
static const char *style;
static double sums[2];

static int is(const char *name) { return !strcmp(style, name); }

__attribute__((noinline)) static double relax(double value) {
    for (int i = 0; i < 300000; i++) value = 0.999999 * value + 1e-6;
    return value;
}

static void exchange(double *out, double *in, int tag) {
    MPI_Request requests[2];
    MPI_Status status;
    int done = 0, index, indices[2];
    if (is("blocking") || is("threads") || is("split")) {
        MPI_Sendrecv(out, COUNT, MPI_DOUBLE, next, tag, in, COUNT, MPI_DOUBLE, previous, tag, comm, MPI_STATUS_IGNORE);
        MPI_Send(out, COUNT, MPI_DOUBLE, MPI_PROC_NULL, tag, comm);
        return;
    }
    if (is("persistent")) {
        static MPI_Request kept[2];
        static int is_made;
        if (!is_made++) {
            MPI_Recv_init(in, COUNT, MPI_DOUBLE, MPI_ANY_SOURCE, 0, comm, &kept[0]);
            MPI_Send_init(out, COUNT, MPI_DOUBLE, next, 0, comm, &kept[1]);
        }
        MPI_Startall(2, kept);
        MPI_Waitall(2, kept, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Isend(out, COUNT, MPI_DOUBLE, next, tag, comm, &requests[0]);  // the send
    if (is("probe")) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        MPI_Recv(in, COUNT, MPI_DOUBLE, status.MPI_SOURCE, status.MPI_TAG, comm, MPI_STATUS_IGNORE);
    } else if (is("matched")) {
        MPI_Message message;
        while (!done) MPI_Improbe(MPI_ANY_SOURCE, tag, comm, &done, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, COUNT, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
    } else if (is("wildcard")) {
        MPI_Irecv(in, COUNT, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[1]);
        for (int i = 0; i < 3; i++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    } else if (is("polling")) {
        MPI_Irecv(in, COUNT, MPI_DOUBLE, previous, MPI_ANY_TAG, comm, &requests[1]);
        while (done != MPI_UNDEFINED) {
            MPI_Testsome(2, requests, &done, indices, MPI_STATUSES_IGNORE);
            if (!done) usleep(500);
        }
    } else {
        MPI_Irecv(in, COUNT, MPI_DOUBLE, previous, tag, comm, &requests[1]);
        MPI_Wait(&requests[1], &status);
        if (status.MPI_SOURCE != previous || status.MPI_TAG != tag) abort();
    }
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

static void *run(void *sum) {
    const int thread = (double *)sum - sums;
    double out[COUNT], in[COUNT];
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < COUNT; i++) out[i] = sums[thread] / COUNT + rank + i;
        exchange(out, in, 2 * step + thread);
        sums[thread] += relax(in[step]);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    style = argv[1];
    const char *end = argc > 2 ? argv[2] : "";
    MPI_Init_thread(&argc, &argv, is("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    for (int number = 1; number < NSIG && !strcmp(end, "signalled"); number++) signal(number, _exit);
    comm = MPI_COMM_WORLD;
    MPI_Comm_rank(comm, &rank);
    if (is("split")) MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

    pthread_t second;
    if (is("threads")) pthread_create(&second, NULL, run, &sums[1]);
    if (!is("once")) run(&sums[0]);
    if (is("threads")) pthread_join(second, NULL);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, comm);
    if (rank == 0) printf("%a %a\n", sums[0], sums[1]);
    fflush(stdout);

    if (!strcmp(end, "abort") && rank == ranks - 1) MPI_Abort(comm, STATUS);
    if (!strcmp(end, "term")) raise(SIGTERM);
    if (!strcmp(end, "kill")) raise(SIGKILL);
    MPI_Barrier(comm);
    if (is("split")) MPI_Comm_free(&comm);
    MPI_Finalize();
    return strcmp(end, "status") ? 0 : STATUS;
}
