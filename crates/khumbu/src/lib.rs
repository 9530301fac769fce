//! An autotuner for MPI + GPU programs.
