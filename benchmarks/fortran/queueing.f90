! The time for a sweep over 9 by 9 cells. Under KHUMBU_DEFER=all, nearly all of it is that of queueing and scheduling.
program queueing
  implicit none
  integer, parameter :: sweeps = 400000
  real(8), allocatable :: a(:, :), b(:, :)
  integer(8) :: start, finish, rate
  integer :: i, j, sweep

  allocate (a(0:10, 0:10), b(0:10, 0:10), source=1d0)
  call system_clock(start, rate)
  do sweep = 1, sweeps/2
    do j = 1, 9
      do i = 1, 9
        b(i, j) = (a(i - 1, j) + a(i + 1, j) + a(i, j - 1) + a(i, j + 1))/4
      end do
    end do
    do j = 1, 9
      do i = 1, 9
        a(i, j) = (b(i - 1, j) + b(i + 1, j) + b(i, j - 1) + b(i, j + 1))/4
      end do
    end do
  end do
  call system_clock(finish)
  print *, 1d6*(finish - start)/rate/sweeps, a(1, 1)
end program
