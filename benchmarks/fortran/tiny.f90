! A small system of equations for each cell, in nests of a few iterations each. There is nothing to gain.
program tiny
  use strip
  implicit none
  real(dp), allocatable :: a(:, :), y(:), slope(:), coupling(:, :)
  integer :: i, j, step, species

  call start()
  species = 9 + command_argument_count()
  allocate (a(0:n + 1, 0:rows + 1), y(species), slope(species), coupling(species, species))
  a = 1
  do j = 1, species
    do i = 1, species
      coupling(i, j) = (i - j)/100._dp
    end do
  end do
  do step = 1, steps
    do j = 1, rows
      do i = 1, n
        y = a(i, j) + i
        call derivative(coupling, y, slope)
        y = y + slope/10
        a(i, j) = y(1 + mod(i, species))/2
      end do
    end do
  end do
  call finish(a)
contains
  subroutine derivative(coupling, y, slope)
    real(dp) :: coupling(species, species), y(species), slope(species)
    integer :: i, j
    slope = 0
    do j = 1, species
      do i = 1, species
        slope(i) = slope(i) + coupling(i, j)*y(j)
      end do
    end do
  end subroutine
end program
