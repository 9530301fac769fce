! Solves a diffusion equation with varying coefficients by Chebyshev's iteration.
! Each iteration exchanges a halo, and every twentieth takes a norm.
program solver
  use strip
  implicit none
  real(dp), allocatable, dimension(:, :) :: u, r, d, w, kx, ky
  real(dp), parameter :: least = 1, greatest = 17, centre = (greatest + least)/2, radius = (greatest - least)/2
  real(dp) :: rho, next, own, norm
  integer :: i, j, step, ierr

  call start()
  allocate (u(0:n + 1, 0:rows + 1), source=0._dp)
  allocate (r, d, w, kx, ky, source=u)
  do j = 0, rows + 1
    do i = 0, n + 1
      kx(i, j) = 1 + mod(i + 3*(j + first_row), 17)/17._dp
      ky(i, j) = 1 + mod(5*i + j + first_row, 13)/13._dp
      r(i, j) = mod(i*(j + first_row), 29)
      d(i, j) = r(i, j)/centre
    end do
  end do
  rho = radius/centre
  do step = 1, steps
    call halo(d)
    call multiply(d, w, kx, ky)
    next = 1/(2*centre/radius - rho)
    call update(u, r, d, w, next*rho, 2*next/radius)
    rho = next
    ! A long job gets a new source now and then. Its residual would otherwise become subnormal, which some CPUs are slow on.
    if (mod(step, 1000) == 0) r = r + 1
    if (mod(step, 20) == 0) then
      own = 0
      do j = 1, rows
        do i = 1, n
          own = own + r(i, j)**2
        end do
      end do
      call mpi_allreduce(own, norm, 1, mpi_double_precision, mpi_sum, mpi_comm_world, ierr)
      if (rank == 0) print '(i6, es25.16)', step, sqrt(norm)
    end if
  end do
  call finish(u)
contains
  subroutine multiply(x, y, kx, ky)
    real(dp), dimension(0:n + 1, 0:rows + 1) :: x, y, kx, ky
    integer :: i, j
    do j = 1, rows
      do i = 1, n
        y(i, j) = (1 + kx(i, j) + kx(i + 1, j) + ky(i, j) + ky(i, j + 1))*x(i, j) &
                  - kx(i, j)*x(i - 1, j) - kx(i + 1, j)*x(i + 1, j) - ky(i, j)*x(i, j - 1) - ky(i, j + 1)*x(i, j + 1)
      end do
    end do
  end subroutine

  subroutine update(u, r, d, w, alpha, beta)
    real(dp), dimension(0:n + 1, 0:rows + 1) :: u, r, d, w
    real(dp), intent(in) :: alpha, beta
    integer :: i, j
    do j = 1, rows
      do i = 1, n
        u(i, j) = u(i, j) + d(i, j)
        r(i, j) = r(i, j) - w(i, j)
        d(i, j) = alpha*d(i, j) + beta*r(i, j)
      end do
    end do
  end subroutine
end program
