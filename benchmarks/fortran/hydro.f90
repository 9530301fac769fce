! A blast wave: Euler's equations with Rusanov's fluxes, split by direction. Each step reduces its time step over all ranks.
module euler
  use strip
  implicit none
  real(dp), parameter :: gamma = 1.4_dp
  type state
    real(dp), allocatable, dimension(:, :) :: mass, mx, my, energy
  end type
  type(state) :: q, f
  real(dp), allocatable, dimension(:, :) :: pressure, sound
contains
  subroutine equation_of_state()
    integer :: i, j
    do j = 0, rows + 1
      do i = 0, n + 1
        pressure(i, j) = (gamma - 1)*(q%energy(i, j) - (q%mx(i, j)**2 + q%my(i, j)**2)/(2*q%mass(i, j)))
        sound(i, j) = sqrt(gamma*pressure(i, j)/q%mass(i, j))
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
        own = max(own, sound(i, j) + max(abs(q%mx(i, j)), abs(q%my(i, j)))/q%mass(i, j))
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
    if (di == 1) then
      call fluxes(di, dj, q%mass, q%mx, q%my, q%energy, pressure, sound, f%mass, f%mx, f%my, f%energy)
    else
      call fluxes(di, dj, q%mass, q%my, q%mx, q%energy, pressure, sound, f%mass, f%my, f%mx, f%energy)
    end if
    call advance(di, dj, dt, q%mass, f%mass)
    call advance(di, dj, dt, q%mx, f%mx)
    call advance(di, dj, dt, q%my, f%my)
    call advance(di, dj, dt, q%energy, f%energy)
    call equation_of_state()
  end subroutine
end module

program hydro
  use euler
  implicit none
  real(dp) :: dt
  integer :: i, j, step

  call start()
  allocate (pressure(0:n + 1, 0:rows + 1), source=0._dp)
  allocate (sound, q%mass, q%mx, q%my, q%energy, f%mass, f%mx, f%my, f%energy, source=pressure)
  do j = 0, rows + 1
    do i = 0, n + 1
      q%mass(i, j) = 1
      q%energy(i, j) = merge(25, 1, (i - n/2)**2 + (j + first_row - n/2)**2 < (n/50)**2)
    end do
  end do
  call equation_of_state()
  do step = 1, steps
    call time_step(dt)
    call sweep(1, 0, dt)
    call sweep(0, 1, dt)
  end do
  call finish(q%energy)
end program
