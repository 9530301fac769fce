! One sweep of a grid, and then a call for each column, with small nests and single elements. There is nothing to gain.
program columns
  use strip
  implicit none
  integer, parameter :: levels = 32
  real(dp), allocatable :: a(:, :), rain(:, :), profile(:), tendency(:)
  integer :: i, j, step

  call start()
  allocate (a(0:n + 1, 0:rows + 1), rain(0:n + 1, 0:rows + 1), profile(levels), tendency(levels), source=1._dp)
  do step = 1, steps
    rain = a/2
    do j = 1, rows
      do i = 1, n
        call column(i, j)
      end do
    end do
  end do
  call finish(a)
contains
  subroutine column(i, j)
    integer, intent(in) :: i, j
    integer :: k
    do k = 1, size(profile)
      tendency(k) = (k + i - profile(k))/4
    end do
    do k = 1, size(profile)
      profile(k) = profile(k) + tendency(k)
    end do
    a(i, j) = a(i, j)/2 + profile(1 + mod(j, levels))
  end subroutine
end program
