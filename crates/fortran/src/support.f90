module khumbu_MODULE
use, intrinsic :: iso_c_binding, only: khumbu_k => c_int64_t, c_bool
implicit none
private :: c_bool
integer(khumbu_k), parameter :: khumbu_0 = 0, khumbu_1 = 1, khumbu_all = -huge(khumbu_1)
integer(khumbu_k) :: khumbu_active, khumbu_least
common /khumbu_switches/ khumbu_active, khumbu_least
interface
logical(c_bool) function khumbu_open(switches, count, results) bind(c, name='khumbu_queue_open')
import
integer(khumbu_k), target :: switches
integer(khumbu_k), value :: count, results
end function
subroutine khumbu_start(body, first, last) bind(c, name='khumbu_queue_body')
import
integer(khumbu_k), value :: body, first, last
end subroutine
! Data are passed without an intent before each use, so that the compiler loads them anew. They are not targets: gfortran
! would then assume that other names may overlap them, and stop vectorising the loops that were left.
subroutine khumbu_array(data, bytes, rank, bounds) bind(c, name='khumbu_queue_array')
import
DATA
integer(khumbu_k), value :: bytes, rank
integer(khumbu_k), intent(in) :: bounds(*)
end subroutine
subroutine khumbu_reach(writes, rank, reach) bind(c, name='khumbu_queue_reach')
import
integer(khumbu_k), value :: writes, rank
integer(khumbu_k), intent(in) :: reach(*)
end subroutine
subroutine khumbu_value(data, bytes) bind(c, name='khumbu_queue_value')
import
DATA
intent(in) :: data
integer(khumbu_k), value :: bytes
end subroutine
logical(c_bool) function khumbu_add(site, order) bind(c, name='khumbu_queue_add')
import
integer(khumbu_k), value :: site, order
end function
subroutine khumbu_result(index, bytes) bind(c, name='khumbu_queue_result')
import
integer(khumbu_k), value :: index
integer(khumbu_k) :: bytes(4)
end subroutine
subroutine khumbu_close() bind(c, name='khumbu_queue_close')
end subroutine
subroutine khumbu_guard(data, bytes, writes) bind(c, name='khumbu_queue_guard')
import
DATA
integer(khumbu_k), value :: bytes, writes
end subroutine
integer(khumbu_k) function khumbu_address(data) bind(c, name='khumbu_queue_address')
import
DATA
intent(in) :: data
end function
subroutine khumbu_drain() bind(c, name='khumbu_queue_drain')
end subroutine
subroutine khumbu_message() bind(c, name='khumbu_queue_message')
end subroutine
subroutine khumbu_call(callee) bind(c, name='khumbu_queue_call')
import
integer(khumbu_k), value :: callee
end subroutine
integer(khumbu_k) function khumbu_enter(callee) bind(c, name='khumbu_queue_enter')
import
integer(khumbu_k), value :: callee
end function
subroutine khumbu_leave(mark) bind(c, name='khumbu_queue_leave')
import
integer(khumbu_k) :: mark
end subroutine
end interface
EXTERNALS
contains
! Fortran 2008 gives the address of a procedure in no other way, unless C could call it.
subroutine khumbu_body(body, first, last)
external body
integer(khumbu_k), intent(in) :: first, last
type holder
procedure(), pointer, nopass :: address
end type
type(holder) :: held
held%address => body
call khumbu_start(transfer(held, first), first, last)
end subroutine
integer(khumbu_k) function khumbu_min(a, b)
integer(khumbu_k), intent(in) :: a, b
khumbu_min = min(a, b)
end function
integer(khumbu_k) function khumbu_max(a, b)
integer(khumbu_k), intent(in) :: a, b
khumbu_max = max(a, b)
end function
end module
