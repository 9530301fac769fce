// Another preloaded tool. It counts the program's sends, and holds each wait up for a millisecond, like a slow network.
#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    sends++;
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    const int error = PMPI_Wait(request, status);
    for (const double start = PMPI_Wtime(); PMPI_Wtime() < start + 1e-3;) {}
    return error;
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) printf("the tool saw %d sends\n", sends);
    return PMPI_Finalize();
}
