! A program whose default integers are wider than those of its MPI, as under -fdefault-integer-8.
module wide_ops
  use khumbu
  implicit none
  integer, target :: counts(3) = 0
contains
  subroutine count_up(op)
    type(khumbu_op), intent(inout) :: op
    counts = counts + op%index
  end subroutine
end module

program wide_mpi
  use wide_ops
  use khumbu_mpi
  use mpi
  implicit none
  type(khumbu_program) :: step
  integer(kind(MPI_COMM_WORLD)) :: status

  if (storage_size(counts) /= 64) error stop "compile this with default integers of 64 bits"
  call MPI_Init(status)
  call step%create("wide", khumbu_mpi_ranks(MPI_COMM_WORLD))
  call step%buffer("counts", counts)
  call step%device("count", "writes counts", count_up, index=2**40)
  call step%set("race_rounds", "0")
  call step%tune()
  call step%step()
  if (any(counts /= 2**40)) error stop "the result is wrong"
  call step%destroy()
  call MPI_Finalize(status)
end program
