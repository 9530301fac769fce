! Heat spreads over a plate, on a GPU through OpenACC. docs/offload.md explains the port.
!
!     ./heat plain|check|tune
module plate
  implicit none
  integer, parameter :: n = 1024
  real(8), target :: u(n, n), v(n, n)
contains
  ! Each kernel does some of the columns, on an asynchronous queue.
  subroutine diffuse(first, last, queue)
    integer, intent(in) :: first, last, queue
    integer :: i, j
    !$acc parallel loop collapse(2) present(u, v) async(queue)
    do j = first, last
      do i = 2, n - 1
        v(i, j) = (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1)) / 4
      end do
    end do
  end subroutine

  subroutine warm(first, last, queue)
    integer, intent(in) :: first, last, queue
    integer :: i, j
    !$acc parallel loop collapse(2) present(u, v) async(queue)
    do j = first, last
      do i = 2, n - 1
        u(i, j) = v(i, j) + 0.125d0
      end do
    end do
  end subroutine

  subroutine plain_step()
    call diffuse(2, n - 1, 0)
    call warm(2, n - 1, 0)
    !$acc wait(0)
  end subroutine
end module

module port
  use, intrinsic :: iso_c_binding
  use khumbu
  use plate
  implicit none
  ! Queue k sends its work to streams(k). Queue 0 is left to the rest of the program.
  type(c_ptr), allocatable :: streams(:)

  interface
    subroutine set_cuda_stream(queue, stream) bind(c, name="acc_set_cuda_stream")
      import
      integer(c_long), value :: queue
      type(c_ptr), value :: stream
    end subroutine
  end interface
contains
  ! The queue for an op's stream. A queue keeps its stream for good, as GCC destroys one that is replaced.
  integer function queue_of(stream) result(queue)
    type(c_ptr), intent(in) :: stream
    if (.not. allocated(streams)) allocate (streams(0))
    do queue = 1, size(streams)
      if (c_associated(streams(queue), stream)) return
    end do
    streams = [streams, stream]
    call set_cuda_stream(int(queue, c_long), stream)
  end function

  subroutine diffuse_op(box)
    type(khumbu_box), intent(inout) :: box
    call diffuse(box%first(1), box%last(1), queue_of(box%stream))
  end subroutine

  subroutine warm_op(box)
    type(khumbu_box), intent(inout) :: box
    call warm(box%first(1), box%last(1), queue_of(box%stream))
  end subroutine

  subroutine declare(step)
    type(khumbu_program), intent(inout) :: step
    call step%create("heat", device=KHUMBU_CUDA_DEVICE)
    !$acc host_data use_device(u, v)
    call step%buffer_at("u", c_loc(u), KHUMBU_DOUBLE, [n, n])
    call step%buffer_at("v", c_loc(v), KHUMBU_DOUBLE, [n, n])
    !$acc end host_data
    call step%loop("diffuse", "over j in 2:end-1; reads u(:, j-1:j+1); writes v(2:end-1, j)", diffuse_op)
    call step%loop("warm", "over j in 2:end-1; reads v(2:end-1, j); writes u(2:end-1, j)", warm_op)
    call step%original(plain_step)
  end subroutine
end module

program heat
  use port
  implicit none
  type(khumbu_program) :: step
  character(8) :: mode
  integer :: i, t

  call get_command_argument(1, mode)
  if (all(mode /= [character(8) :: "plain", "check", "tune"])) error stop "usage: heat plain|check|tune"
  u = reshape([(mod(7 * i, 32) / 32d0, i = 1, n * n)], [n, n])
  v = 0

  ! The data region comes first, so that Khumbu finds the GPU that OpenACC has chosen.
  !$acc data copy(u) copyin(v)
  if (mode /= "plain") call declare(step)
  if (mode == "check") call step%check()
  if (mode == "tune") call step%tune()
  if (mode == "tune") print "(a)", step%verdict()
  do t = 1, 100
    if (mode == "plain") call plain_step()
    if (mode /= "plain") call step%step()
  end do
  call step%destroy()
  !$acc end data
  print "(a, es24.16)", "the heat is", sum(u)
end program
