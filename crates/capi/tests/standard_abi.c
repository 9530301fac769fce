// khumbu_mpi.h compiles against an mpi.h that is as MPI 5's standard ABI has it: without Fortran's handles.
#include <mpi.h>

#define MPI_ABI_VERSION 1
int MPI_Comm_toint(MPI_Comm comm);
MPI_Comm MPI_Comm_fromint(int comm);
#undef MPI_Fint
#undef MPI_Comm_c2f
#undef MPI_Comm_f2c
#pragma GCC poison MPI_Fint MPI_Comm_c2f MPI_Comm_f2c

#include <khumbu_mpi.h>
