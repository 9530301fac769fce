! Arrays as Fortran programs have them. With an argument, it makes that mistake, which must stop it.
module array_ops
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use khumbu
  implicit none

  ! Its size is no multiple of a complex number's.
  type :: cell
    real(real64) :: heat
    complex(real64) :: wave
  end type

  type(cell), target :: cells(0:9), grid(4, 5)
  real(real64), target :: line(-2:7), plane(0:3, 5:6), pool(10, 2), padded(8, 6)
  real(real64), pointer :: field(:)
  integer, target :: shift

contains

  subroutine fill_line(box)
    type(khumbu_box), intent(inout) :: box
    field(box%first(1):box%last(1)) = field(box%first(1):box%last(1)) + box%index + shift
  end subroutine

  subroutine fill_plane(box)
    type(khumbu_box), intent(inout) :: box
    plane(box%first(1):box%last(1), box%first(2):box%last(2)) = 1
  end subroutine

  ! It also counts its calls between the elements of its buffer, where nothing may be compared or put back.
  subroutine fill_gappy(op)
    type(khumbu_op), intent(inout) :: op
    padded(2:4, 2:5:2) = padded(2:4, 2:5:2) + 1 + op%stream_index
    padded(2, 3) = padded(2, 3) + 1
  end subroutine
end module

program arrays
  use array_ops
  implicit none
  type(khumbu_program) :: step
  real(real32), target :: narrow(-2:7)
  integer(int64), target :: whole(-2:7)
  real(real64), pointer :: heats(:)
  character(20) :: mistake

  field => line
  call step%create("arrays")
  call step%buffer("field", field)
  call step%buffer("plane", plane)
  call step%buffer("one", cells(3)%heat)
  call step%buffer("none", pool(1:0, 1))
  call step%buffer("section", padded(2:4, 2:5:2))
  call step%device("gappy", "writes section", fill_gappy)
  call step%parameter("shift", [-3, 5], shift)
  call step%loop("all", "over i in :; writes field(i); uses shift", fill_line, index=4)
  call step%loop("some", "over i in :0; writes field(i); uses shift", fill_line, index=13)
  call step%loop("plane", "over i in :, j in :end-1; writes plane(i, j)", fill_plane)

  call get_command_argument(1, mistake)
  heats => cells%heat
  select case (mistake)
  case ("component"); call step%buffer("bad", cells%heat)
  case ("complex"); call step%buffer("bad", cells%wave)
  case ("plane"); call step%buffer("bad", grid%wave)
  case ("pointer"); call step%buffer("bad", heats)
  case ("skipping"); call step%buffer("bad", pool(1:5:2, :))
  case ("reversed"); call step%buffer("bad", pool(:, 2:1:-1))
  case ("rebound"); call step%rebind("section", pool(1:3, 1:2))
  case ("kind"); call step%rebind("field", narrow)
  case ("type"); call step%rebind("field", whole)
  case ("shape"); call step%rebind("field", line(-2:6))
  case ("bounds"); call step%rebind("field", pool(:, 2))
  end select

  line = 0
  plane = 0
  pool = 0
  padded = 0
  call step%step()
  if (any(nint(line) /= [11, 11, 11, 1, 1, 1, 1, 1, 1, 1])) error stop "the loops over a line did other iterations"
  if (any(nint(plane(:, 5)) /= 1) .or. any(nint(plane(:, 6)) /= 0)) error stop "the loop over a plane did other iterations"

  field(-2:) => pool(:, 2)
  call step%rebind("field", field)
  call step%check()
  call step%step()
  if (any(nint(pool(:, 2)) /= nint(line))) error stop "the rebound array has another result"
  if (any(nint(padded(2:4, 2:5:2)) /= 2)) error stop "a buffer with gaps is not put back"
  if (padded(2, 3) < 3) error stop "the gaps are put back"
  call step%destroy()
end program
