// Khumbu's ranks from an MPI communicator. This header is compiled against your MPI, and the library
// links none, so one build of it serves them all.
#ifndef KHUMBU_MPI_H
#define KHUMBU_MPI_H

#include <mpi.h>
#include <stdint.h>

#include "khumbu.h"

// The context is the communicator as an integer. MPI 5's standard ABI has calls for that, and lacks Fortran's handles.
#ifdef MPI_ABI_VERSION
static inline MPI_Comm khumbu_mpi_comm_(void *context) { return MPI_Comm_fromint((int)(intptr_t)context); }
static inline void *khumbu_mpi_context_(MPI_Comm comm) { return (void *)(intptr_t)MPI_Comm_toint(comm); }
#else
static inline MPI_Comm khumbu_mpi_comm_(void *context) { return MPI_Comm_f2c((MPI_Fint)(intptr_t)context); }
static inline void *khumbu_mpi_context_(MPI_Comm comm) { return (void *)(intptr_t)MPI_Comm_c2f(comm); }
#endif

// A C++ program's destructor often runs after MPI_Finalize.
static inline int khumbu_mpi_ended_(void) {
    int finalized;
    return MPI_Finalized(&finalized) != MPI_SUCCESS || finalized;
}

static inline int khumbu_mpi_barrier_(void *context) { return MPI_Barrier(khumbu_mpi_comm_(context)); }

static inline int khumbu_mpi_broadcast_(void *context, void *data, int bytes, int root) {
    return khumbu_mpi_ended_() ? 1 : MPI_Bcast(data, bytes, MPI_BYTE, root, khumbu_mpi_comm_(context));
}

static inline int khumbu_mpi_maximum_(void *context, double *value) {
    return MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_MAX, khumbu_mpi_comm_(context));
}

static inline int khumbu_mpi_gather_(void *context, const void *own, int bytes, void *all) {
    return MPI_Gather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, 0, khumbu_mpi_comm_(context));
}

static inline void khumbu_mpi_abort_(void *context) { MPI_Abort(khumbu_mpi_comm_(context), 1); }

static inline void khumbu_mpi_release_(void *context) {
    if (!khumbu_mpi_ended_()) {
        MPI_Comm own = khumbu_mpi_comm_(context);
        MPI_Comm_free(&own);
    }
}

// Collective: the ranks of `comm`, for one call of khumbu_create. Khumbu talks on a duplicate, so your
// messages are not disturbed. It calls MPI only from the thread that calls it: MPI_THREAD_FUNNELED is enough.
static inline khumbu_ranks khumbu_mpi(MPI_Comm comm) {
    khumbu_ranks ranks = {NULL, 0, 0, khumbu_mpi_barrier_, khumbu_mpi_broadcast_, khumbu_mpi_maximum_,
                          khumbu_mpi_gather_, khumbu_mpi_abort_, NULL};
    MPI_Comm own;
    if (MPI_Comm_dup(comm, &own) == MPI_SUCCESS) {
        ranks.context = khumbu_mpi_context_(own);
        ranks.release = khumbu_mpi_release_;
        MPI_Comm_rank(own, &ranks.rank);
        MPI_Comm_size(own, &ranks.size);
    }
    return ranks;
}

static inline int khumbu_mpi_complete_(void *request, int block, int *done) {
    *done = 1;
    return block ? MPI_Wait((MPI_Request *)request, MPI_STATUS_IGNORE) : MPI_Test((MPI_Request *)request, done, MPI_STATUS_IGNORE);
}

// In the callback of a post: leaves a request to Khumbu, as khumbu_hand_over does. It must stay at this
// address until the step ends.
static inline int khumbu_mpi_hand_over(MPI_Request *request) { return khumbu_hand_over(khumbu_mpi_complete_, request); }

#endif
