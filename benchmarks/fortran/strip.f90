! A grid of n by n cells, divided among the ranks in strips of rows, and what the benchmarks share.
module strip
  use mpi
  implicit none
  integer, parameter :: dp = kind(1d0)
  integer :: n, steps, rows, first_row, rank, below, above
contains
  subroutine start()
    character(20) :: word
    integer :: ranks, ierr
    call mpi_init(ierr)
    call mpi_comm_rank(mpi_comm_world, rank, ierr)
    call mpi_comm_size(mpi_comm_world, ranks, ierr)
    call get_command_argument(1, word)
    read (word, *) n
    call get_command_argument(2, word)
    read (word, *) steps
    first_row = rank*n/ranks
    rows = (rank + 1)*n/ranks - first_row
    below = merge(rank - 1, mpi_proc_null, rank > 0)
    above = merge(rank + 1, mpi_proc_null, rank < ranks - 1)
  end subroutine

  ! Fills the ghost cells: from the neighbours, or else from the nearest cell.
  subroutine halo(a)
    real(dp), intent(inout) :: a(0:n + 1, 0:rows + 1)
    integer :: j, requests(4), ierr
    do j = 1, rows
      a(0, j) = a(1, j)
      a(n + 1, j) = a(n, j)
    end do
    if (below == mpi_proc_null) then
      a(:, 0) = a(:, 1)
    end if
    if (above == mpi_proc_null) then
      a(:, rows + 1) = a(:, rows)
    end if
    call mpi_irecv(a(0, 0), n + 2, mpi_double_precision, below, 0, mpi_comm_world, requests(1), ierr)
    call mpi_irecv(a(0, rows + 1), n + 2, mpi_double_precision, above, 1, mpi_comm_world, requests(2), ierr)
    call mpi_isend(a(0, rows), n + 2, mpi_double_precision, above, 0, mpi_comm_world, requests(3), ierr)
    call mpi_isend(a(0, 1), n + 2, mpi_double_precision, below, 1, mpi_comm_world, requests(4), ierr)
    call mpi_waitall(4, requests, mpi_statuses_ignore, ierr)
  end subroutine

  ! Prints a digest of all the bits of the result.
  subroutine finish(a)
    real(dp), intent(in) :: a(0:n + 1, 0:rows + 1)
    integer(8) :: own, all
    integer :: i, j, ierr
    own = rank
    do j = 1, rows
      do i = 1, n
        own = ieor(ishftc(own, 7), transfer(a(i, j), own))
      end do
    end do
    call mpi_reduce(own, all, 1, mpi_integer8, mpi_bxor, 0, mpi_comm_world, ierr)
    if (rank == 0) print '(z16.16, es12.4)', all, a(n/2, rows)
    call mpi_finalize(ierr)
  end subroutine
end module
