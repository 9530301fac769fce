//! Asks the program's OpenMP library, if it has one, whether there may be threads.

use std::ffi::c_int;

// Weak references find a static library too, which `dlsym` does not, and Rust has no other way to write them. Fortran
// cannot ask behind `!$`: `-fopenmp-simd` compiles such lines, and links no library.
std::arch::global_asm!(
    ".weak omp_in_parallel, omp_get_max_threads",
    ".pushsection .data.rel.ro.khumbu_openmp, \"aw\"",
    ".balign 8",
    ".globl khumbu_openmp",
    ".hidden khumbu_openmp",
    "khumbu_openmp: .dc.a omp_in_parallel, omp_get_max_threads",
    ".popsection",
);

// SAFETY: the table above has two addresses, which are null or those of OpenMP's functions of this type.
unsafe extern "C" {
    safe static khumbu_openmp: [Option<extern "C" fn() -> c_int>; 2];
}

pub(crate) fn has_threads() -> bool {
    let [in_parallel, threads] = khumbu_openmp;
    // A static library gives only the parts that the program uses, and any parallel region needs the first.
    in_parallel.is_some_and(|in_parallel| in_parallel() != 0 || threads.is_none_or(|threads| threads() > 1))
}
