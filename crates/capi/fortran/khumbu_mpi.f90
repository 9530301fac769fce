! Khumbu's ranks from an MPI communicator. It is compiled against your MPI, as khumbu_mpi.h is.
module khumbu_mpi
  use, intrinsic :: iso_c_binding
  use khumbu, only: khumbu_ranks
  use mpi
  implicit none
  private
  public :: khumbu_mpi_ranks

contains

  ! Collective: the ranks of `comm`, for one program. With mpi_f08, pass comm%MPI_VAL.
  type(khumbu_ranks) function khumbu_mpi_ranks(comm) result(ranks)
    integer, intent(in) :: comm
    integer :: own, rank, size, status
    call MPI_Comm_dup(comm, own, status)
    call MPI_Comm_rank(own, rank, status)
    call MPI_Comm_size(own, size, status)
    ranks%context = transfer(int(own, c_intptr_t), c_null_ptr)
    ranks%rank = rank
    ranks%size = size
    ranks%barrier = c_funloc(barrier)
    ranks%broadcast = c_funloc(broadcast)
    ranks%maximum = c_funloc(maximum)
    ranks%gather = c_funloc(gather)
    ranks%abort = c_funloc(abort_all)
    ranks%release = c_funloc(release)
  end function

  integer(c_int) function barrier(comm) bind(c, name="khumbu_fortran_barrier_")
    integer(c_intptr_t), value :: comm
    call MPI_Barrier(int(comm), barrier)
  end function

  integer(c_int) function broadcast(comm, data, bytes, root) bind(c, name="khumbu_fortran_broadcast_")
    integer(c_intptr_t), value :: comm
    integer(c_int8_t) :: data(*)
    integer(c_int), value :: bytes, root
    call MPI_Bcast(data, bytes, MPI_BYTE, root, int(comm), broadcast)
  end function

  integer(c_int) function maximum(comm, value) bind(c, name="khumbu_fortran_maximum_")
    integer(c_intptr_t), value :: comm
    real(c_double) :: value
    call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE_PRECISION, MPI_MAX, int(comm), maximum)
  end function

  integer(c_int) function gather(comm, own, bytes, all) bind(c, name="khumbu_fortran_gather_")
    integer(c_intptr_t), value :: comm
    integer(c_int8_t) :: own(*), all(*)
    integer(c_int), value :: bytes
    call MPI_Gather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, 0, int(comm), gather)
  end function

  subroutine abort_all(comm) bind(c, name="khumbu_fortran_abort_")
    integer(c_intptr_t), value :: comm
    integer :: status
    call MPI_Abort(int(comm), 1, status)
  end subroutine

  subroutine release(comm) bind(c, name="khumbu_fortran_release_")
    integer(c_intptr_t), value :: comm
    integer :: own, status
    logical :: finalized
    own = int(comm)
    call MPI_Finalized(finalized, status)
    if (.not. finalized) call MPI_Comm_free(own, status)
  end subroutine
end module
