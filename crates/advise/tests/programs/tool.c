// Another preloaded tool. It counts the program's sends, and holds polls up for a millisecond, like a slow network.
#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    sends++;
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

// The first two polls after each send fail.
int MPI_Testsome(int count, MPI_Request *requests, int *completed, int *indices, MPI_Status *statuses) {
    static int failures;
    if (failures == 2 * sends) return PMPI_Testsome(count, requests, completed, indices, statuses);
    for (const double start = PMPI_Wtime(); PMPI_Wtime() < start + 1e-3;) {}
    failures++;
    *completed = 0;
    return MPI_SUCCESS;
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) printf("the tool saw %d sends\n", sends);
    return PMPI_Finalize();
}
