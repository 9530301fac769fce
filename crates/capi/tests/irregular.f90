! On three ranks under MPI: a wait for each neighbour, where rank 0 has two and the others one, and an early end.
module exchange
  use khumbu
  use mpi
  implicit none
  integer :: rank, neighbours, peers(2), receives(2), sends(2), polls = 0
  double precision, target, asynchronous :: own(1), inbox(2), ghosts(2), late(1)
  logical :: broken = .false.
contains
  subroutine receive(op)
    type(khumbu_op), intent(inout) :: op
    integer :: status
    call MPI_Irecv(inbox(op%index), 1, MPI_DOUBLE_PRECISION, peers(op%index), op%tag, MPI_COMM_WORLD, receives(op%index), status)
  end subroutine

  subroutine send(op)
    type(khumbu_op), intent(inout) :: op
    integer :: status
    call MPI_Isend(own(1), 1, MPI_DOUBLE_PRECISION, peers(op%index), op%tag, MPI_COMM_WORLD, sends(op%index), status)
  end subroutine

  subroutine poll(op)
    type(khumbu_op), intent(inout) :: op
    integer :: status
    logical :: done
    call MPI_Test(sends(op%index), done, MPI_STATUS_IGNORE, status)
    polls = polls + 1
  end subroutine

  subroutine unpack_one(op)
    type(khumbu_op), intent(inout) :: op
    integer :: status
    call MPI_Wait(receives(op%index), MPI_STATUS_IGNORE, status)
    ghosts(op%index) = inbox(op%index)
  end subroutine

  subroutine sent(op)
    type(khumbu_op), intent(inout) :: op
    integer :: status
    call MPI_Waitall(op%index, sends, MPI_STATUSES_IGNORE, status)
  end subroutine

  subroutine test(op)
    type(khumbu_op), intent(inout) :: op
    op%ends = broken
  end subroutine

  subroutine add(op)
    type(khumbu_op), intent(inout) :: op
    late = late + op%index
  end subroutine
end module

program irregular
  use exchange
  use khumbu_mpi
  implicit none
  type(khumbu_program) :: step
  character(:), allocatable :: all_sends
  character :: n
  integer :: i, provided, status

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  neighbours = merge(2, 1, rank == 0)
  peers = merge([1, 2], [0, 0], rank == 0)
  own = 10**rank
  inbox = 0
  ghosts = 0
  late = 0

  call step%create("exchange", khumbu_mpi_ranks(MPI_COMM_WORLD))
  call step%buffer("own", own)
  call step%buffer("inbox", inbox)
  call step%buffer("ghosts", ghosts)
  call step%buffer("late", late)
  all_sends = "for"
  do i = 1, neighbours
    write (n, "(i1)") i
    call step%post("receive" // n, "channel halo; writes inbox(" // n // ")", receive, index=i)
    call step%post("send" // n, "channel halo; reads own", send, index=i)
    all_sends = all_sends // " send" // n // ","
  end do
  call step%poll("poll", "after send1", poll, index=1)
  call step%host("test", "may_end", test)
  do i = 1, neighbours
    write (n, "(i1)") i
    call step%wait("unpack" // n, "for receive" // n // "; reads inbox(" // n // "); writes ghosts(" // n // ")", &
                   unpack_one, index=i)
  end do
  call step%wait("sent", all_sends, sent, index=neighbours)
  call step%device("add", "writes late", add, index=1)
  call step%set("trials", "8")
  call step%set("race_rounds", "10")
  call step%tune()

  do i = 1, 2
    broken = i == 1 .and. rank == 2
    ghosts = 0
    polls = 0
    call step%step()
    if (nint(sum(ghosts)) /= merge(110, 1, rank == 0) .or. polls /= 1) error stop "the exchange is wrong"
    if ((step%ended_early() .neqv. i == 1) .or. nint(late(1)) /= i - 1) error stop "the early end is wrong"
  end do
  call step%destroy()
  call MPI_Finalize(status)
end program
