! Runs the pitfalls from a file that is not preprocessed.
program main
  use pitfalls
  implicit none
  integer :: j
  call fill(u, 1d0)
  call scratch()
  call held()
  call viewed()
  call named()
  call strided()
  call bounded(.true.)
  allocate (grown(n, n))
  call fill(grown, 4d0)
  v = grown
  call grow()
  print *, v(9, 9)
  call fill(u, 5d0)
  call weighted(.false.)
  u = u + 1
  call redefined()
  plain = 0.1d0*u
  print *, plain(5, 5)
  !$omp parallel
  !$omp do
  do j = 1, n
    v(:, j) = 2*v(:, j)
  end do
  call shared()
  !$omp end parallel
  print *, sum(v)
  !$omp parallel do
  do j = 1, 1
    call fill(u, 1d0*j)
    v(j, j) = u(9, 9)
    call fill(u, 2d0*j)
  end do
  print *, u(9, 9), v(1, 1)
  call undeclared(u, n)
end program
