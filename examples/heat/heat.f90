! heat.cpp in Fortran. Its rows are the second index here, so the two write the same files.
!
!     mpirun -n 2 ./heat_fortran plain|check|online|tune|load [SIZE [STEPS]]

! The solver as it was before Khumbu.
module solver
  use mpi
  implicit none
  integer, parameter :: REPORT_EVERY = 160
  integer :: rank, above, below, rows, n, requests(4), status
  real(8), pointer, contiguous :: u(:, :), v(:, :)

contains

  subroutine set_up(size)
    integer, intent(in) :: size
    integer :: ranks, i, j
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
    above = modulo(rank - 1, ranks)
    below = modulo(rank + 1, ranks)
    rows = size/ranks
    n = size
    if (rows < 3) error stop "it needs 3 rows for each rank"
    allocate (u(n, 0:rows + 1), v(n, 0:rows + 1))
    do concurrent(j=0:rows + 1, i=1:n)
      u(i, j) = modulo((rank*rows + j)*7 + (i - 1)*13, 32)/32d0
      v(i, j) = u(i, j)
    end do
  end subroutine

  subroutine start_exchange(u)
    real(8), intent(inout), asynchronous :: u(n, 0:rows + 1)
    integer, parameter :: up = 0, down = 1  ! tags
    call MPI_Irecv(u(1, rows + 1), n, MPI_DOUBLE_PRECISION, below, up, MPI_COMM_WORLD, requests(1), status)
    call MPI_Irecv(u(1, 0), n, MPI_DOUBLE_PRECISION, above, down, MPI_COMM_WORLD, requests(2), status)
    call MPI_Isend(u(1, 1), n, MPI_DOUBLE_PRECISION, above, up, MPI_COMM_WORLD, requests(3), status)
    call MPI_Isend(u(1, rows), n, MPI_DOUBLE_PRECISION, below, down, MPI_COMM_WORLD, requests(4), status)
  end subroutine

  subroutine finish_exchange()
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, status)
  end subroutine

  subroutine sweep(u, v, first, last)
    real(8), intent(in) :: u(n, 0:rows + 1)
    real(8), intent(inout) :: v(n, 0:rows + 1)
    integer, intent(in) :: first, last
    integer :: i, j
    do j = first, last
      do i = 2, n - 1
        v(i, j) = 0.25d0*(((u(i, j - 1) + u(i, j + 1)) + u(i - 1, j)) + u(i + 1, j))
      end do
    end do
  end subroutine

  subroutine report()
    real(8) :: own, change
    own = maxval(abs(u(:, 1:rows) - v(:, 1:rows)))
    call MPI_Allreduce(own, change, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, status)
    if (rank == 0) print "(a, g0.6)", "the last step changed a point by at most ", change
  end subroutine

  subroutine plain_step(is_report_due)
    logical, intent(in) :: is_report_due
    real(8), pointer, contiguous :: old(:, :)
    call start_exchange(u)
    call finish_exchange()
    call sweep(u, v, 1, rows)
    old => u
    u => v
    v => old
    if (is_report_due) call report()
  end subroutine

  ! Does the steps, and prints how long they took.
  subroutine time_loop(steps, one_step)
    integer, intent(in) :: steps
    procedure(plain_step) :: one_step
    integer :: t
    real(8) :: start
    start = MPI_Wtime()
    do t = 1, steps
      call one_step(modulo(t, REPORT_EVERY) == 0 .or. t == steps)
    end do
    if (rank == 0) print "(i0, a, g0.6, a)", steps, " steps took ", MPI_Wtime() - start, " s"
  end subroutine
end module

module tuned
  use iso_c_binding
  use khumbu
  use khumbu_mpi
  use solver
  implicit none
  type(khumbu_program) :: step

contains

  subroutine with_khumbu(steps, mode)
    integer, intent(in) :: steps
    character(*), intent(in) :: mode
    call step%create("heat", khumbu_mpi_ranks(MPI_COMM_WORLD))
    call step%buffer("u", u)
    call step%buffer("v", v)
    call step%swap_each_step("u", "v")
    call step%post("send", "reads u(:, 1), u(:, end-1); writes u(:, 0), u(:, end); channel halo", send_rows)
    call step%wait("wait", "for send", wait_for_rows)
    call step%loop("sweep", "over j in 1:end-1; reads u(:, j-1:j+1); writes v(2:end-1, j)", sweep_rows)
    call step%run_ahead(16)

    if (mode == "check") call step%check()
    if (mode == "online") call step%tune_online(12)
    if (mode == "tune") call step%set("out", "heat-run")
    if (mode == "tune") call step%tune()
    if (mode == "load") call step%load("heat-run/best.json")

    call time_loop(steps, launch_step)
    if (step%verdict() /= "") print "(a)", step%verdict()
    call step%destroy()
  end subroutine

  ! The memory that a buffer has now, or in an op, in that op's step.
  function grid(name)
    character(*), intent(in) :: name
    real(8), pointer, contiguous :: grid(:, :)
    call c_f_pointer(step%address(name), grid, [n, rows + 2])
  end function

  subroutine launch_step(is_report_due)
    logical, intent(in) :: is_report_due
    call step%launch()
    if (.not. is_report_due) return
    call step%finish()
    u(1:, 0:) => grid("u")
    v(1:, 0:) => grid("v")
    call report()
  end subroutine

  subroutine send_rows(op)
    type(khumbu_op), intent(inout) :: op
    call start_exchange(grid("u"))
  end subroutine

  subroutine wait_for_rows(op)
    type(khumbu_op), intent(inout) :: op
    call finish_exchange()
  end subroutine

  subroutine sweep_rows(box)
    type(khumbu_box), intent(inout) :: box
    call sweep(grid("u"), grid("v"), box%first(1), box%last(1))
  end subroutine
end module

program heat
  use tuned
  implicit none
  character(32) :: mode, text
  integer :: sizes(2) = [4096, 320], provided, i, file

  call get_command_argument(1, mode)
  do i = 2, min(command_argument_count(), 3)
    call get_command_argument(i, text)
    read (text, *) sizes(i - 1)
  end do
  if (index("|plain|check|online|tune|load|", "|"//trim(mode)//"|") == 0 .or. sizes(2) < 1) &
    error stop "usage: heat_fortran plain|check|online|tune|load [SIZE [STEPS]]"

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, status)
  call set_up(sizes(1))
  if (mode == "plain") then
    call time_loop(sizes(2), plain_step)
  else
    call with_khumbu(sizes(2), mode)
  end if
  write (text, "(a, i0)") "grid.", rank
  open (newunit=file, file=text, access="stream", status="replace")
  write (file) u(:, 1:rows)
  close (file)
  call MPI_Finalize(status)
end program
