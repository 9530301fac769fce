! As ring.c, in the binding that BINDING selects: 77 for mpif.h, 90 for `use mpi`, or 8 for `use mpi_f08`.
program ring
#if BINDING == 8
    use mpi_f08
    implicit none
    type(MPI_Request) :: requests(2)
#elif BINDING == 90
    use mpi
    implicit none
    integer :: requests(2)
#else
    implicit none
    include 'mpif.h'
    integer :: requests(2)
#endif
    integer :: rank, ranks, step, i, error
    double precision, asynchronous :: sent(500), received(500)
    double precision :: total

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    total = rank
    do step = 1, 40
        sent = total + step
        call MPI_Irecv(received, 500, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests(1), error)
        call MPI_Isend(sent, 500, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 0, MPI_COMM_WORLD, requests(2), error)  ! the send
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
        total = received(step)
        do i = 1, 300000
            total = 0.999999d0 * total + 1d-6
        end do
    end do
    if (rank == 0) print *, total
    call MPI_Finalize(error)
end program
