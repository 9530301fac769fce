! jacobi.cpp in Fortran. Its rows are the second index here, so the two write the same files.
!
!     mpirun -n 2 ./jacobi_fortran plain|untuned|check|tune|online|load [SIZE [STEPS]]

! The solver as it was before Khumbu, but for the attribute `target`.
module solver
  use mpi
  implicit none
  integer :: rank, above, below, rows, n, status
  real(8), allocatable, target :: u(:, :), v(:, :)
  real(8), target :: change = 0, total = 0

contains

  subroutine set_up(size)
    integer, intent(in) :: size
    integer :: ranks, i, j
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
    above = modulo(rank - 1, ranks)
    below = modulo(rank + 1, ranks)
    rows = size
    n = size
    allocate (u(n, 0:rows + 1))
    do concurrent(i=0:rows + 1, j=1:n)
      u(j, i) = modulo(modulo(rank*rows + i - 1, ranks*rows)*7 + (j - 1)*13, 32)/32d0
    end do
    v = u
  end subroutine

  recursive subroutine relax(first, last)
    integer, intent(in) :: first, last
    integer :: i, j
    real(8) :: own
    own = 0
    do i = first, last
      do j = 2, n - 1
        v(j, i) = 0.25d0*(((u(j, i - 1) + u(j, i + 1)) + u(j - 1, i)) + u(j + 1, i))
        own = own + (v(j, i) - u(j, i))**2
      end do
    end do
    !$omp atomic
    change = change + own
  end subroutine

  subroutine shift(row, to, halo, from, tag, requests)
    integer, intent(in) :: row, to, halo, from, tag
    integer, intent(out) :: requests(2)
    call MPI_Irecv(v(1, halo), n, MPI_DOUBLE_PRECISION, from, tag, MPI_COMM_WORLD, requests(1), status)
    call MPI_Isend(v(1, row), n, MPI_DOUBLE_PRECISION, to, tag, MPI_COMM_WORLD, requests(2), status)
  end subroutine

  subroutine reduce()
    call MPI_Allreduce(change, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, status)
  end subroutine

  subroutine swap_grids()
    real(8), allocatable, target :: old(:, :)
    call move_alloc(u, old)
    call move_alloc(v, u)
    call move_alloc(old, v)
  end subroutine

  subroutine plain_step()
    integer :: requests(4)
    change = 0
    call relax(1, 1)
    call relax(rows, rows)
    call shift(1, above, rows + 1, below, 0, requests(1:2))
    call shift(rows, below, 0, above, 1, requests(3:4))
    call relax(2, rows - 1)
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, status)
    call reduce()
  end subroutine

  subroutine plain_loop(steps)
    integer, intent(in) :: steps
    integer :: t
    do t = 1, steps
      call plain_step()
      call swap_grids()
    end do
  end subroutine
end module

module tuned
  use khumbu
  use khumbu_mpi
  use solver
  implicit none
  integer :: requests(4)

contains

  subroutine tuned_loop(steps, mode)
    integer, intent(in) :: steps
    character(*), intent(in) :: mode
    type(khumbu_program) :: step
    integer :: t
    call step%create("jacobi", khumbu_mpi_ranks(MPI_COMM_WORLD))
    call step%buffer("u", u)
    call step%buffer("v", v)
    call step%buffer("change", change)
    call step%buffer("total", total)

    call step%device("clear", "writes change", clear)
    call step%device("top", "reads u(:, 0:2); writes v(2:end-1, 1); accumulates change", top)
    call step%device("bottom", "reads u(:, end-2:); writes v(2:end-1, end-1); accumulates change", bottom)
    call step%device("bulk", "reads u(:, 1:end-1); writes v(2:end-1, 2:end-2); accumulates change", bulk)
    call step%post("up", "reads v(:, 1); writes v(:, end); channel up", up)
    call step%post("down", "reads v(:, end-1); writes v(:, 0); channel down", down)
    call step%wait("up_done", "for up", up_done)
    call step%wait("down_done", "for down", down_done)
    call step%host("reduce", "reads change; writes total; collective", sum_changes)
    call step%original(plain_step)

    call step%set("out", "jacobi-run")
    call step%set("trials", "30")
    if (mode == "check") call step%check()
    if (mode == "tune") call step%tune()
    if (mode == "online") call step%tune_online(steps/2)
    if (mode == "load") call step%load("jacobi-run/best.json")

    do t = 1, steps
      call step%step()
      call swap_grids()
      call step%swap("u", "v")
    end do
    if (step%verdict() /= "") print "(a)", step%verdict()
    call step%destroy()
  end subroutine

  subroutine clear(op)
    type(khumbu_op), intent(inout) :: op
    change = 0
  end subroutine

  subroutine top(op)
    type(khumbu_op), intent(inout) :: op
    call relax(1, 1)
  end subroutine

  subroutine bottom(op)
    type(khumbu_op), intent(inout) :: op
    call relax(rows, rows)
  end subroutine

  subroutine bulk(op)
    type(khumbu_op), intent(inout) :: op
    call relax(2, rows - 1)
  end subroutine

  subroutine up(op)
    type(khumbu_op), intent(inout) :: op
    call shift(1, above, rows + 1, below, op%tag, requests(1:2))
  end subroutine

  subroutine down(op)
    type(khumbu_op), intent(inout) :: op
    call shift(rows, below, 0, above, op%tag, requests(3:4))
  end subroutine

  subroutine up_done(op)
    type(khumbu_op), intent(inout) :: op
    call MPI_Waitall(2, requests(1:2), MPI_STATUSES_IGNORE, status)
  end subroutine

  subroutine down_done(op)
    type(khumbu_op), intent(inout) :: op
    call MPI_Waitall(2, requests(3:4), MPI_STATUSES_IGNORE, status)
  end subroutine

  subroutine sum_changes(op)
    type(khumbu_op), intent(inout) :: op
    call reduce()
  end subroutine
end module

program jacobi
  use tuned
  implicit none
  character(32) :: mode, text
  integer :: sizes(2) = [512, 400], provided, i, file

  call get_command_argument(1, mode)
  do i = 2, min(command_argument_count(), 3)
    call get_command_argument(i, text)
    read (text, *) sizes(i - 1)
  end do
  if (index("|plain|untuned|check|tune|online|load|", "|"//trim(mode)//"|") == 0 .or. any(sizes < [3, 1])) &
    error stop "usage: jacobi_fortran plain|untuned|check|tune|online|load [SIZE [STEPS]]"

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, status)
  call set_up(sizes(1))
  if (mode == "plain") then
    call plain_loop(sizes(2))
  else
    call tuned_loop(sizes(2), mode)
  end if
  if (rank == 0) print "(a, g0.6)", "the last step changed the grid by ", sqrt(total)
  write (text, "(a, i0)") "grid.", rank
  open (newunit=file, file=text, access="stream", status="replace")
  write (file) u
  close (file)
  call MPI_Finalize(status)
end program
