! Code that is easily translated wrongly, on grids that are large enough for the default settings. It needs -DWIDTH=300.
module speeds
  implicit none
  real(8) :: c_s(300, 300), sent(300, 300), first(300, 300), second(300, 300)
  common /neighbours/ first, second
end module

module pitfalls
  use iso_c_binding
  use speeds
  implicit none
  integer, parameter :: width = WIDTH, n = width
  real(8), target :: u(n, n), v(n, n)
  real(8), allocatable :: grown(:, :)
  REAL :: plain(n, n)
contains
  subroutine fill(a, x)
    real(8) :: a(n, n), x
    integer :: i, j
    do j = 1, n
      do i = 1, n
        a(i, j) = x + i*j
      end do
    end do
  end subroutine

  ! A queued nest reads w, and then a small one uses it as scratch.
  subroutine scratch()
    real(8) :: w(2), e(n)
    integer :: i, j
    w(1) = 0.25
    w(2) = 0.5
    do j = 2, n
      do i = 1, n
        v(i, j) = w(1)*u(i, j - 1) + w(2)*u(i, j)
      end do
    end do
    do i = 1, n
      w(1) = i
      w(2) = 2*i
      e(i) = w(1)*w(2)
    end do
    print *, v(9, 9), e(9)
  end subroutine

  ! A local object points at other memory.
  subroutine held()
    type holder
      real(8), pointer :: field(:, :)
    end type
    type(holder) :: own
    own%field => u
    call fill(u, 2d0)
    print *, own%field(5, 5)
  end subroutine

  ! Objects are seen as numbers.
  subroutine viewed()
    type, bind(c) :: pair
      real(c_double) :: x, y
    end type
    type(pair), allocatable, target :: pairs(:)
    real(c_double), pointer :: flat(:, :)
    allocate (pairs(n*n/2), source=pair(0, 0))
    call c_f_pointer(c_loc(pairs), flat, [n, n])
    call fill(flat, 3d0)
    print *, pairs(7)%y
  end subroutine

  ! A pointer takes one component of each object, and is used and passed on.
  subroutine strided()
    type particle
      real(8) :: x = 0, speed = 1
    end type
    type(particle), allocatable, target :: particles(:)
    real(8), pointer :: x(:)
    allocate (particles(n*n))
    call fill(u, 9d0)
    x => particles%x
    x = x + 1
    call push(x)
    print *, sum(particles%x), sum(particles%speed)
  end subroutine

  subroutine push(x)
    real(8) :: x(:)
    x = x + 2
  end subroutine

  ! The old memory is freed on return, by a procedure with no nest.
  subroutine grow()
    real(8), allocatable :: old(:, :)
    call move_alloc(grown, old)
    allocate (grown(2*n, n))
  end subroutine

  ! No guard may follow a pointer that the program leaves undefined.
  subroutine weighted(has_weights)
    type options
      real(8), allocatable :: weights(:)
    end type
    type(options), pointer :: chosen
    logical :: has_weights
    real(8) :: total
    integer :: i
    if (has_weights) allocate (chosen, source=options([(2, i=1, 9)]))
    total = 0
    do i = 1, 9
      if (has_weights) total = total + chosen%weights(i)
      total = total + sin(u(i, i))
    end do
    print *, total
  end subroutine

  ! A flag may redefine both of these words.
  subroutine redefined()
    REAL, allocatable :: r(:, :)
    allocate (r(n, n))
    r = 0.1d0*u
    v = SNGL(0.1d0*u) + r
    print *, v(5, 5)
  end subroutine

  ! One name looks like iso_c_binding's, one gets a further attribute, and one is reached through its neighbour.
  subroutine named()
    asynchronous :: sent
    call fill(c_s, 6d0)
    print *, sum(c_s)
    call fill(second, 7d0)
    call show_last(first, 2*n*n)
    call fill_sent()
    print *, sum(sent)
  end subroutine

  subroutine fill_sent()
    call fill(sent, 8d0)
  end subroutine

  subroutine show_last(a, count)
    integer :: count
    real(8) :: a(*)
    print *, a(count)
  end subroutine

  ! One bound is either of two values, one is in an array that is not there, and a constant is a part of another.
  subroutine bounded(is_whole)
    complex(8), parameter :: pole = (1, 2)
    real(8), parameter :: height = pole%im
    logical :: is_whole
    integer, allocatable :: widths(:)
    integer :: i, j, last
    u(:, 1:merge(n, n - 1, is_whole)) = 11
    v = height
    do j = 1, n
      if (is_whole) cycle
      last = widths(2)
      do i = 1, last
        v(i, j) = 0
      end do
    end do
    print *, u(n, n), v(n, n), __FILE__
  end subroutine

  subroutine shared()
    integer :: i, j
    !$omp do private(i)
    do j = 1, n
      do i = 1, n
        v(i, j) = v(i, j) + u(i, j)
      end do
    end do
  end subroutine
end module

! Scalars that are never declared keep what a nest leaves in them.
subroutine undeclared(a, n)
  implicit real(8) (a-h, o-z)
  dimension a(n, n)
  do j = 2, n
    do i = 1, n
      t = a(i, j - 1)/2
      a(i, j) = t + 1
    end do
  end do
  print *, i, j, t
end subroutine
