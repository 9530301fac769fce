! A blast wave: Euler's equations with Rusanov's fluxes, split by direction. Each step reduces its time step over all ranks.
module euler
  use strip
  implicit none
  real(dp), parameter :: gamma = 1.4_dp
  integer, parameter :: mass = 1, mx = 2, my = 3, energy = 4
  real(dp), allocatable, dimension(:, :, :) :: q, f
  real(dp), allocatable, dimension(:, :) :: pressure, sound
contains
  subroutine equation_of_state()
    integer :: i, j
    do j = 0, rows + 1
      do i = 0, n + 1
        pressure(i, j) = (gamma - 1)*(q(i, j, energy) - (q(i, j, mx)**2 + q(i, j, my)**2)/(2*q(i, j, mass)))
        sound(i, j) = sqrt(gamma*pressure(i, j)/q(i, j, mass))
      end do
    end do
  end subroutine

  subroutine time_step(dt)
    real(dp), intent(out) :: dt
    real(dp) :: own, fastest
    integer :: i, j, ierr
    own = 0
    do j = 1, rows
      do i = 1, n
        own = max(own, sound(i, j) + max(abs(q(i, j, mx)), abs(q(i, j, my)))/q(i, j, mass))
      end do
    end do
    call mpi_allreduce(own, fastest, 1, mpi_double_precision, mpi_max, mpi_comm_world, ierr)
    dt = 0.4_dp/fastest
  end subroutine

  ! The fluxes through the lower face of each cell, in the direction (di, dj).
  subroutine fluxes(di, dj, mass, along, across, energy, p, c, f_mass, f_along, f_across, f_energy)
    integer, intent(in) :: di, dj
    real(dp), dimension(0:n + 1, 0:rows + 1) :: mass, along, across, energy, p, c, f_mass, f_along, f_across, f_energy
    real(dp) :: left, right, speed
    integer :: i, j, k, l
    do j = 1, rows + dj
      do i = 1, n + di
        k = i - di
        l = j - dj
        left = along(k, l)/mass(k, l)
        right = along(i, j)/mass(i, j)
        speed = max(abs(left) + c(k, l), abs(right) + c(i, j))
        f_mass(i, j) = along(k, l) + along(i, j) - speed*(mass(i, j) - mass(k, l))
        f_along(i, j) = along(k, l)*left + p(k, l) + along(i, j)*right + p(i, j) - speed*(along(i, j) - along(k, l))
        f_across(i, j) = across(k, l)*left + across(i, j)*right - speed*(across(i, j) - across(k, l))
        f_energy(i, j) = (energy(k, l) + p(k, l))*left + (energy(i, j) + p(i, j))*right - speed*(energy(i, j) - energy(k, l))
      end do
    end do
  end subroutine

  subroutine advance(di, dj, dt, a, flux)
    integer, intent(in) :: di, dj
    real(dp) :: dt, a(0:n + 1, 0:rows + 1), flux(0:n + 1, 0:rows + 1)
    integer :: i, j
    do j = 1, rows
      do i = 1, n
        a(i, j) = a(i, j) - dt/2*(flux(i + di, j + dj) - flux(i, j))
      end do
    end do
    call halo(a)
  end subroutine

  subroutine sweep(di, dj, dt)
    integer, intent(in) :: di, dj
    real(dp), intent(in) :: dt
    integer :: along, across, field
    along = merge(mx, my, di == 1)
    across = merge(my, mx, di == 1)
    call fluxes(di, dj, q(:, :, mass), q(:, :, along), q(:, :, across), q(:, :, energy), pressure, sound, &
                f(:, :, mass), f(:, :, along), f(:, :, across), f(:, :, energy))
    do field = mass, energy
      call advance(di, dj, dt, q(:, :, field), f(:, :, field))
    end do
    call equation_of_state()
  end subroutine
end module

program hydro
  use euler
  implicit none
  real(dp) :: dt
  integer :: i, j, step

  call start()
  allocate (pressure(0:n + 1, 0:rows + 1), sound(0:n + 1, 0:rows + 1), source=0._dp)
  allocate (q(0:n + 1, 0:rows + 1, energy), f(0:n + 1, 0:rows + 1, energy), source=0._dp)
  do j = 0, rows + 1
    do i = 0, n + 1
      q(i, j, mass) = 1
      q(i, j, energy) = merge(25, 1, (i - n/2)**2 + (j + first_row - n/2)**2 < (n/50)**2)
    end do
  end do
  call equation_of_state()
  do step = 1, steps
    call time_step(dt)
    call sweep(1, 0, dt)
    call sweep(0, 1, dt)
  end do
  call finish(q(:, :, energy))
end program
