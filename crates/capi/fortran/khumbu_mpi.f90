! Khumbu's ranks from an MPI communicator. It is compiled against your MPI, as khumbu_mpi.h is.
module khumbu_mpi
  use, intrinsic :: iso_c_binding
  use khumbu, only: khumbu_ranks
  use mpi
  implicit none
  private
  public :: khumbu_mpi_ranks

  ! MPI's integers and logicals keep the size that it was built with, whatever this program's default is.
  integer, parameter :: mpi_kind = kind(MPI_COMM_WORLD)

contains

  ! Collective: the ranks of `comm`, for one program. With mpi_f08, pass comm%MPI_VAL.
  type(khumbu_ranks) function khumbu_mpi_ranks(comm) result(ranks)
    integer(mpi_kind), intent(in) :: comm
    integer(mpi_kind) :: own, rank, size, status
    call MPI_Comm_dup(comm, own, status)
    call MPI_Comm_rank(own, rank, status)
    call MPI_Comm_size(own, size, status)
    ranks%context = transfer(int(own, c_intptr_t), c_null_ptr)
    ranks%rank = int(rank, c_int)
    ranks%size = int(size, c_int)
    ranks%barrier = c_funloc(barrier)
    ranks%broadcast = c_funloc(broadcast)
    ranks%maximum = c_funloc(maximum)
    ranks%gather = c_funloc(gather)
    ranks%abort = c_funloc(abort_all)
    ranks%release = c_funloc(release)
  end function

  integer(c_int) function barrier(comm) bind(c, name="khumbu_fortran_barrier_")
    integer(c_intptr_t), value :: comm
    integer(mpi_kind) :: status
    call MPI_Barrier(int(comm, mpi_kind), status)
    barrier = int(status, c_int)
  end function

  integer(c_int) function broadcast(comm, data, bytes, root) bind(c, name="khumbu_fortran_broadcast_")
    integer(c_intptr_t), value :: comm
    integer(c_int8_t) :: data(*)
    integer(c_int), value :: bytes, root
    integer(mpi_kind) :: status
    call MPI_Bcast(data, int(bytes, mpi_kind), MPI_BYTE, int(root, mpi_kind), int(comm, mpi_kind), status)
    broadcast = int(status, c_int)
  end function

  integer(c_int) function maximum(comm, value) bind(c, name="khumbu_fortran_maximum_")
    integer(c_intptr_t), value :: comm
    real(c_double) :: value
    integer(mpi_kind) :: status
    call MPI_Allreduce(MPI_IN_PLACE, value, 1_mpi_kind, MPI_DOUBLE_PRECISION, MPI_MAX, int(comm, mpi_kind), status)
    maximum = int(status, c_int)
  end function

  integer(c_int) function gather(comm, own, bytes, all) bind(c, name="khumbu_fortran_gather_")
    integer(c_intptr_t), value :: comm
    integer(c_int8_t) :: own(*), all(*)
    integer(c_int), value :: bytes
    integer(mpi_kind) :: status
    call MPI_Gather(own, int(bytes, mpi_kind), MPI_BYTE, all, int(bytes, mpi_kind), MPI_BYTE, 0_mpi_kind, &
                    int(comm, mpi_kind), status)
    gather = int(status, c_int)
  end function

  subroutine abort_all(comm) bind(c, name="khumbu_fortran_abort_")
    integer(c_intptr_t), value :: comm
    integer(mpi_kind) :: status
    call MPI_Abort(int(comm, mpi_kind), 1_mpi_kind, status)
  end subroutine

  subroutine release(comm) bind(c, name="khumbu_fortran_release_")
    integer(c_intptr_t), value :: comm
    integer(mpi_kind) :: own, status
    logical(mpi_kind) :: finalized
    own = int(comm, mpi_kind)
    call MPI_Finalized(finalized, status)
    if (.not. finalized) call MPI_Comm_free(own, status)
  end subroutine
end module
