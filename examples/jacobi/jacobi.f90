! jacobi.cpp in Fortran. Its rows are the second index here, so the two write the same files.
!
!     mpirun -n 2 ./jacobi_fortran plain|untuned|check|tune|online|load [SIZE [STEPS]]

! The solver as it was before Khumbu, but for the attribute `target`.
module solver
  use mpi
  implicit none
  integer :: rank, above, below, rows, n, requests(4), status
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

  recursive subroutine relax(from, to, first, last)
    real(8), intent(in) :: from(n, 0:rows + 1)
    real(8), intent(inout) :: to(n, 0:rows + 1)
    integer, intent(in) :: first, last
    integer :: i, j
    real(8) :: own
    own = 0
    do j = first, last
      do i = 2, n - 1
        to(i, j) = 0.25d0*(((from(i, j - 1) + from(i, j + 1)) + from(i - 1, j)) + from(i + 1, j))
        own = own + (to(i, j) - from(i, j))**2
      end do
    end do
    !$omp atomic
    change = change + own
  end subroutine

  subroutine start_exchange(grid)
    real(8), intent(inout), asynchronous :: grid(n, 0:rows + 1)
    integer, parameter :: up = 0, down = 1  ! tags
    call MPI_Irecv(grid(1, rows + 1), n, MPI_DOUBLE_PRECISION, below, up, MPI_COMM_WORLD, requests(1), status)
    call MPI_Irecv(grid(1, 0), n, MPI_DOUBLE_PRECISION, above, down, MPI_COMM_WORLD, requests(2), status)
    call MPI_Isend(grid(1, 1), n, MPI_DOUBLE_PRECISION, above, up, MPI_COMM_WORLD, requests(3), status)
    call MPI_Isend(grid(1, rows), n, MPI_DOUBLE_PRECISION, below, down, MPI_COMM_WORLD, requests(4), status)
  end subroutine

  subroutine finish_exchange()
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, status)
  end subroutine

  subroutine reduce()
    call MPI_Allreduce(change, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, status)
  end subroutine

  subroutine plain_step()
    change = 0
    call relax(u, v, 1, rows)
    call start_exchange(v)
    call finish_exchange()
    call relax(v, u, 1, rows)
    call start_exchange(u)
    call finish_exchange()
    call reduce()
  end subroutine

  ! Does the steps, and prints how long they took.
  subroutine time_loop(steps, one_step)
    integer, intent(in) :: steps
    procedure(plain_step) :: one_step
    integer :: t
    real(8) :: start
    start = MPI_Wtime()
    do t = 1, steps
      call one_step()
    end do
    if (rank == 0) print "(i0, a, g0.6, a)", steps, " steps took ", MPI_Wtime() - start, " s"
  end subroutine
end module

module tuned
  use khumbu
  use khumbu_mpi
  use solver
  implicit none
  type(khumbu_program) :: step

contains

  subroutine with_khumbu(steps, mode)
    integer, intent(in) :: steps
    character(*), intent(in) :: mode
    call step%create("jacobi", khumbu_mpi_ranks(MPI_COMM_WORLD))
    call step%buffer("u", u)
    call step%buffer("v", v)
    call step%buffer("change", change)
    call step%buffer("total", total)

    call step%device("clear", "writes change", clear)
    call step%loop("relax_v", "over j in 1:end-1; reads u(:, j-1:j+1); writes v(2:end-1, j); accumulates change", relax_v)
    call step%post("send_v", "reads v(:, 1), v(:, end-1); writes v(:, 0), v(:, end); channel v", send_v)
    call step%wait("wait_v", "for send_v", wait_for_rows)
    call step%loop("relax_u", "over j in 1:end-1; reads v(:, j-1:j+1); writes u(2:end-1, j); accumulates change", relax_u)
    call step%post("send_u", "reads u(:, 1), u(:, end-1); writes u(:, 0), u(:, end); channel u", send_u)
    call step%wait("wait_u", "for send_u", wait_for_rows)
    call step%host("reduce", "reads change; writes total; collective", sum_changes)
    call step%original(plain_step)

    call step%set("out", "jacobi-run")
    call step%set("trials", "30")
    if (mode == "check") call step%check()
    if (mode == "tune") call step%tune()
    if (mode == "online") call step%tune_online(steps/2)
    if (mode == "load") call step%load("jacobi-run/best.json")

    call time_loop(steps, tuned_step)
    if (step%verdict() /= "") print "(a)", step%verdict()
    call step%destroy()
  end subroutine

  subroutine tuned_step()
    call step%step()
  end subroutine

  subroutine clear(op)
    type(khumbu_op), intent(inout) :: op
    change = 0
  end subroutine

  subroutine relax_v(box)
    type(khumbu_box), intent(inout) :: box
    call relax(u, v, box%first(1), box%last(1))
  end subroutine

  subroutine relax_u(box)
    type(khumbu_box), intent(inout) :: box
    call relax(v, u, box%first(1), box%last(1))
  end subroutine

  subroutine send_v(op)
    type(khumbu_op), intent(inout) :: op
    call start_exchange(v)
  end subroutine

  subroutine send_u(op)
    type(khumbu_op), intent(inout) :: op
    call start_exchange(u)
  end subroutine

  subroutine wait_for_rows(op)
    type(khumbu_op), intent(inout) :: op
    call finish_exchange()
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
  integer :: sizes(2) = [2048, 400], provided, i, file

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
    call time_loop(sizes(2), plain_step)
  else
    call with_khumbu(sizes(2), mode)
  end if
  if (rank == 0) print "(a, g0.6)", "the last step changed the grid by ", sqrt(total)
  write (text, "(a, i0)") "grid.", rank
  open (newunit=file, file=text, access="stream", status="replace")
  write (file) u
  close (file)
  call MPI_Finalize(status)
end program
