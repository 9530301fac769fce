// Preloaded, this makes an MPI library take messages in the stand-in's GPU memory, and say so.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

#include "stand_in.h"

// The real memory of a message. MPI knows nothing of streams, so this counts as an access by the host.
static void *reach(const void *data, int count, MPI_Datatype type, Access access) {
    int bytes;
    PMPI_Type_size(type, &bytes);
    stand_in_touch(data, size_t(count) * bytes, access);
    return uintptr_t(data) & ON_GPU ? stand_in_reach(data) : const_cast<void *>(data);
}

extern "C" {
int cuCtxSynchronize();

int MPIX_Query_cuda_support() { return 1; }

// UCX frees what it has made in the context only now.
int MPI_Finalize() {
    if (stand_in_has_context() && cuCtxSynchronize()) fputs("the CUDA context has ended before MPI\n", stderr), abort();
    return PMPI_Finalize();
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    return PMPI_Isend(reach(data, count, type, Access::Read), count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    return PMPI_Irecv(reach(data, count, type, Access::Write), count, type, from, tag, comm, request);
}
}
