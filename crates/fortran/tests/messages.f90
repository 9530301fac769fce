! Each way to pass a message meets queued nests. On 2 ranks, it prints the same translated or not.
program messages
  use mpi
  implicit none
  integer, parameter :: n = 20, m = 64, real_type = mpi_real8
  real(8), allocatable :: u(:, :), v(:, :)
  real(8) :: out(0:m + 1), in(0:m + 1), total, sums(2)
  integer :: way, step, rank, peer, requests(2), column, i, j, ierr

  call mpi_init(ierr)
  call mpi_comm_rank(mpi_comm_world, rank, ierr)
  peer = 1 - rank
  call mpi_type_vector(m + 2, 1, n + 2, mpi_double_precision, column, ierr)
  call mpi_type_commit(column, ierr)
  allocate (u(0:n + 1, 0:m + 1), v(0:n + 1, 0:m + 1))
  do way = 1, 9
    u = reshape([(mod(i*i + rank, 31), i=1, size(u))], shape(u))
    v = 0
    total = 0
    do step = 1, 5
      call sweep(u, v)
      call sweep(v, u)
      call exchange(u)
    end do
    do j = 0, m + 1
      total = total/2 + sum(u(:, j))
    end do
    call mpi_gather(total, 1, mpi_double_precision, sums, 1, mpi_double_precision, 0, mpi_comm_world, ierr)
    if (rank == 0) print '(i2, 2es25.16)', way, sums
  end do
  call mpi_finalize(ierr)
contains
  subroutine sweep(x, y)
    real(8) :: x(0:, 0:), y(0:, 0:)
    integer :: i, j
    do j = 1, m
      do i = 1, n
        y(i, j) = (x(i - 1, j) + x(i + 1, j) + x(i, j - 1) + x(i, j + 1))/3.9d0
      end do
    end do
  end subroutine

  subroutine swap(from, to, count)
    real(8) :: from(*), to(*)
    integer :: count
    call mpi_sendrecv(from, count, mpi_real8, peer, 0, to, count, mpi_real8, peer, 0, mpi_comm_world, mpi_status_ignore, ierr)
  end subroutine

  subroutine exchange(a)
    real(8) :: a(0:n + 1, 0:m + 1)
    integer :: j
    select case (way)
    case (1) ! Two rows, from their first element on.
      call mpi_sendrecv(a(0, m - 1), 2*n + 4, mpi_real8, peer, 0, a(0, 0), 2*n + 4, mpi_real8, peer, 0, &
                        mpi_comm_world, mpi_status_ignore, ierr)
    case (2) ! The count goes past the section.
      call mpi_sendrecv(a(:, 2), 3*n + 6, mpi_real8, peer, 0, a(:, m - 1), 3*n + 6, mpi_real8, peer, 0, &
                        mpi_comm_world, mpi_status_ignore, ierr)
    case (3) ! Sections that the compiler copies.
      call mpi_sendrecv(a(1, :), m + 2, mpi_real8, peer, 0, a(n + 1, :), m + 2, mpi_real8, peer, 0, &
                        mpi_comm_world, mpi_status_ignore, ierr)
    case (4)
      call mpi_sendrecv(a(1, 0), 1, column, peer, 0, a(n + 1, 0), 1, column, peer, 0, mpi_comm_world, mpi_status_ignore, ierr)
    case (5) ! Nests are queued while packed buffers are in flight.
      call mpi_irecv(in, m + 2, mpi_real8, peer, 0, mpi_comm_world, requests(1), ierr)
      do j = 0, m + 1
        out(j) = a(n, j)
      end do
      call mpi_isend(out, m + 2, mpi_real8, peer, 0, mpi_comm_world, requests(2), ierr)
      call sweep(a, v)
      call mpi_waitall(2, requests, mpi_statuses_ignore, ierr)
      a(0, :) = in
    case (6)
      call mpi_allreduce(mpi_in_place, a(0, m), n, mpi_real8, mpi_max, mpi_comm_world, ierr)
    case (7)
      call mpi_bcast(a(1:n, 1), n, real_type, mod(step, 2), mpi_comm_world, ierr)
    case (8)
      call swap(a(0, m), a(0, 0), n + 2)
    case (9)
      call mpi_recv_init(a(0, 0), n, mpi_real8, peer, 0, mpi_comm_world, requests(1), ierr)
      call mpi_send_init(a(0, m), n, mpi_real8, peer, 0, mpi_comm_world, requests(2), ierr)
      call sweep(v, a)
      call mpi_startall(2, requests, ierr)
      call mpi_waitall(2, requests, mpi_statuses_ignore, ierr)
    end select
  end subroutine
end program
