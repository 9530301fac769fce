! Under a real MPI, a mistake in a graph reaches every rank with its cause. Wide floats and records are numbers.
module mistaken_ops
  use, intrinsic :: iso_c_binding, only: c_double, c_int
  use, intrinsic :: iso_fortran_env, only: real128
  use khumbu
  implicit none

  type, bind(c) :: particle
    integer(c_int) :: id
    real(c_double) :: at(2)
  end type

  real(real128), target :: wide(4) = 0
  type(particle), target :: particles(4) = particle(0, 0)

contains

  subroutine exact(op)
    type(khumbu_op), intent(inout) :: op
    wide = 1
    particles = particle(op%tag, 1)
  end subroutine

  subroutine rounded(op)
    type(khumbu_op), intent(inout) :: op
    wide = 1 + epsilon(wide)
    particles = particle(op%tag, 1 + epsilon(1d0))
  end subroutine
end module

program errors_mpi
  use, intrinsic :: iso_c_binding, only: c_loc, c_sizeof
  use mistaken_ops
  use khumbu_mpi
  use mpi_f08
  implicit none
  type(khumbu_program) :: step
  integer :: stat, rank, journal
  character(200) :: second_trial

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call step%create("unfinished", khumbu_mpi_ranks(MPI_COMM_WORLD%MPI_VAL))
  call step%post("receive", "channel c", exact)
  call step%step(stat)
  if (stat /= KHUMBU_BAD_INPUT .or. index(khumbu_error(), "has no wait") == 0) error stop khumbu_error()

  call step%create("rounding", khumbu_mpi_ranks(MPI_COMM_WORLD%MPI_VAL))
  call step%buffer("wide", wide)
  call step%buffer_at("particles", c_loc(particles), int(c_sizeof(particles(1))), shape(particles))
  call step%field("particles", "id", 0, 4, 1)
  call step%field("particles", "at", 8, KHUMBU_DOUBLE, 2)
  call step%begin_choice("kernel", "")
  call step%host("exact", "writes wide, particles", exact)
  call step%host("rounded", "writes wide, particles", rounded)
  call step%end()
  call step%set("race_rounds", "0")
  call step%set("out", "rounding")
  call step%tune()
  if (rank == 0) then
    open (newunit=journal, file="rounding/trials.jsonl", action="read")
    read (journal, "(/, a)") second_trial
    if (index(second_trial, '{"seconds"') /= 1) error stop second_trial
  end if
  call step%destroy()
  call MPI_Finalize()
end program
