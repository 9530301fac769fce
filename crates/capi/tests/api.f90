! The Fortran module, on one rank and without MPI.
module ops
  use, intrinsic :: iso_c_binding, only: c_int
  use khumbu
  implicit none
  integer(c_int), target :: tile
  logical :: tiles_seen(3) = .false.

  interface
    integer(c_int) function usleep(microseconds) bind(c)
      import
      integer(c_int), value :: microseconds
    end function
  end interface

contains

  recursive subroutine nap10(op)
    type(khumbu_op), intent(inout) :: op
    if (usleep(10000) /= 0) op%failure = "woken"
  end subroutine

  recursive subroutine nap20(op)
    type(khumbu_op), intent(inout) :: op
    call nap10(op)
    call nap10(op)
  end subroutine

  recursive subroutine nap40(op)
    type(khumbu_op), intent(inout) :: op
    call nap20(op)
    call nap20(op)
  end subroutine

  subroutine tangle(op)
    type(khumbu_op), intent(inout) :: op
    op%failure = "the mesh is tangled"
  end subroutine

  subroutine note_tile(op)
    type(khumbu_op), intent(inout) :: op
    tiles_seen(tile) = .true.
    if (tile == 2) op%failure = "the constraint was broken"
  end subroutine
end module

program api
  use ops
  implicit none
  type(khumbu_program) :: step
  real, target :: a(-1:4, 3) = 0
  integer :: stat

  call step%create("bounds")
  call step%buffer("a", a)
  call step%rebind("a", a)
  call step%device("inside", "writes a(-1:4, 3)", tangle)
  call step%device("outside", "writes a(5, :)", tangle, stat)
  if (stat /= KHUMBU_BAD_INPUT .or. index(khumbu_error(), "a(5, :)") == 0) error stop khumbu_error()

  call step%create("failing")
  call step%device("mesh", "", tangle)
  call step%step(stat)
  if (stat /= KHUMBU_FAILED .or. index(khumbu_error(), "the mesh is tangled") == 0) error stop khumbu_error()

  call step%create("constrained")
  call step%parameter("tile", [1, 2, 3], tile)
  call step%constraint("tile != 2")
  call step%host("kernel", "uses tile", note_tile)
  call step%set("race_rounds", "0")
  call step%tune()
  if (any(tiles_seen .neqv. [.true., .false., .true.])) error stop "other tiles ran than the constraint allows"

  ! The sleeps take 90 ms in a row, 50 ms in the best order, and at least 70 ms in any other.
  call step%create("overlap")
  call step%allow_threads()
  call step%device("left", "", nap20)
  call step%device("right", "", nap20)
  call step%device("long", "", nap40)
  call step%device("last", "after left, right, long", nap10)
  call step%set("trials", "8")
  call step%set("race_rounds", "12")
  call step%tune()
  print "(a)", step%verdict()
  if (.not. step%figure("best_seconds") < 0.070) error stop "the overlap was not found"
  if (.not. step%figure("baseline_seconds") >= 0.090) error stop "the baseline is too fast"
  call step%destroy()
end program
