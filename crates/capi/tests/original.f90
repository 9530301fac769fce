! The program's own step, the threads that an op may use, and a stop.
module counter
  use khumbu
  implicit none
  type(khumbu_program) :: step
  double precision, target :: u(1) = 0, scratch(1) = 0
  integer :: originals = 0, runs = 0, threads = 0
  logical :: stops = .false.
contains
  subroutine original()
    originals = originals + 1
    u = u + 1
  end subroutine

  ! It takes 5 ms, so that no schedule beats the original.
  subroutine add(op)
    type(khumbu_op), intent(inout) :: op
    integer(8) :: start, now, rate
    call system_clock(start, rate)
    now = start
    do while (now - start < rate / 200)
      call system_clock(now)
    end do
    scratch = u + op%index
    u = scratch
    threads = khumbu_threads()
    runs = runs + 1
    if (stops .and. runs == 20) call step%stop()
  end subroutine

  subroutine original_that_ends()
    if (u(1) > 1) call khumbu_end_step()
    if (u(1) <= 1) u = u + 1
  end subroutine

  subroutine test(op)
    type(khumbu_op), intent(inout) :: op
    op%ends = u(1) > 1
  end subroutine

  subroutine declare()
    call step%create("counter")
    call step%buffer("u", u)
    call step%buffer("scratch", scratch)
    call step%device("add", "writes u, scratch", add, index=1)
    call step%original(original)
  end subroutine
end module

program own_step
  use counter
  implicit none
  integer :: i

  call declare()
  call step%set("race_rounds", "10")
  call step%tune()
  if (index(step%verdict(), "original") == 0) error stop "the verdict does not name the original"
  if (threads < 1 .or. threads /= khumbu_threads()) error stop "a lone stream does not have all the threads"
  originals = 0
  call step%step()
  if (originals /= 1 .or. nint(u(1)) /= 1) error stop "the step is not the original"
  call step%destroy()

  call declare()
  call step%tune_online(30)
  do i = 1, 40
    call step%step()
  end do
  if (nint(u(1)) /= 41) error stop "the time loop repeated or lost a step"
  call step%destroy()

  u = 0
  call step%create("ending")
  call step%buffer("u", u)
  call step%host("test", "may_end; reads u", test)
  call step%device("add", "writes u", add, index=1)
  call step%original(original_that_ends)
  do i = 1, 3
    call step%step()
    if (step%ended_early() .neqv. i == 3) error stop "the original does not end the step"
  end do

  ! Without the stop, this race would run into the test's time-out.
  call declare()
  runs = 0
  stops = .true.
  call step%set("race_rounds", "10000")
  call step%tune()
  if (runs < 20 .or. runs > 1000) error stop "the stop did not end the tuning"
  call step%destroy()
end program
