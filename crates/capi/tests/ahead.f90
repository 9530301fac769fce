! Steps that run ahead, with three buffers that rotate: each step adds the last two Fibonacci numbers.
module fibonacci
  use iso_c_binding
  use khumbu
  implicit none
  type(khumbu_program) :: step
  integer(c_int64_t), target :: a(1) = 0, b(1) = 1, c(1) = 0, total(1) = 0
contains
  function at(name)
    character(*), intent(in) :: name
    integer(c_int64_t), pointer :: at
    call c_f_pointer(step%address(name), at)
  end function

  subroutine add(op)
    type(khumbu_op), intent(inout) :: op
    at("next") = op%index * (at("before") + at("now"))
  end subroutine

  subroutine watch(op)
    type(khumbu_op), intent(inout) :: op
    total = total + op%index * at("next")
  end subroutine
end module

program ahead
  use fibonacci
  implicit none
  integer :: i

  call step%create("fibonacci")
  call step%buffer("before", a)
  call step%buffer("now", b)
  call step%buffer("next", c)
  call step%buffer("total", total)
  call step%device("add", "reads before, now; writes next", add, index=1)
  call step%host("watch", "reads next; writes total", watch, index=1)
  call step%swap_each_step("before", "now")
  call step%swap_each_step("now", "next")
  call step%run_ahead()
  call step%set("race_rounds", "0")
  call step%set("trials", "4")
  call step%tune()
  do i = 1, 10
    call step%launch()
  end do
  call step%finish()
  if (at("now") /= 89 .or. total(1) /= 231) error stop "the steps that ran ahead gave another result"
  call step%destroy()
end program
