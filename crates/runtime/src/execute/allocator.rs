//! Gives a job that loads a winner the allocator that the tuning had.
//!
//! glibc's `malloc` maps each large block afresh, and gives the top of the heap back to the system, beyond two thresholds.
//! They start at 128 KiB, and rise for good with the largest block that is freed. A tuning frees whole arrays. A later job
//! that runs only tiles would not, and would fault in the pages of each tile's temporaries anew, at up to five times the cost.

/// Just below 32 MiB, beyond which a block no longer raises the thresholds.
const LARGEST_THAT_COUNTS: usize = (32 << 20) - (128 << 10);

/// Raises the thresholds as far as any tuning could. Unlike `mallopt`, this leaves those alone that the user has set.
pub(super) fn settle() {
    // SAFETY: the block, or null, is freed once and never touched.
    unsafe { libc::free(std::hint::black_box(libc::malloc(LARGEST_THAT_COUNTS))) };
}
