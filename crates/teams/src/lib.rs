//! Thread teams: hierarchical parallelism with barriers and scratch memory, in safe Rust.
//!
//! A [`Pool`] runs loops over a plain [`Range`], or over a [`League`] of work items that each get a
//! whole team of threads. A team's [`Member`]s run at the same time, so they can meet at barriers,
//! combine values, and share scratch arrays.
//!
//! ```
//! use khumbu_teams::{Pool, Sum};
//!
//! let pool = Pool::new(4)?;
//! let mut x = vec![0.0; 1000];
//! pool.range(0..1000).for_each_mut(&mut x, |i, x| *x = i as f64);
//!
//! // Ten rows of a hundred, each summed by a team of two.
//! let mut sums = [0.0; 10];
//! pool.league(10).team_size(2).for_each_chunk(&mut sums, 1, |member, mut sum| {
//!     let row = &x[100 * member.league_rank()..][..100];
//!     let total = member.thread_reduce(0..100, Sum, |i| row[i]);
//!     member.lead(&mut sum, |sum| sum[0] = total);
//! })?;
//! assert_eq!(sums[0], 4950.0);
//! # Ok::<(), khumbu_teams::Error>(())
//! ```
//!
//! Safe code cannot race. A kernel cannot write what it captured:
//!
//! ```compile_fail
//! let mut x = [0; 8];
//! khumbu_teams::Pool::new(2).unwrap().range(0..8).for_each(|i| x[i] = 1);
//! ```
//!
//! nor keep reading a shared array while its team updates it:
//!
//! ```compile_fail
//! let pool = khumbu_teams::Pool::new(2).unwrap();
//! pool.league(1).for_each_chunk(&mut [0; 8], 8, |member, mut shared| {
//!     let first = &shared[0];
//!     member.fill(&mut shared, |_| 1);
//!     println!("{first}");
//! });
//! ```

mod arena;
mod atomic;
mod deque;
mod league;
mod meeting;
mod member;
mod pool;
mod range;
mod reducer;
mod scratch;
mod view;

pub use arena::{Level, Scratch};
pub use atomic::{Atomic, Scalar};
pub use league::{Kernel, League};
pub use member::Member;
pub use pool::Pool;
pub use range::Range;
pub use reducer::{Custom, Max, Min, Reducer, Sum};
pub use scratch::Shared;
pub use view::{Layout, View};

/// How work is handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Equal consecutive shares. Reductions give the same bits every time.
    #[default]
    Static,
    /// Each takes from the front of its own share, then steals from the back of the others'.
    Dynamic,
}

/// A launch that cannot run, or scratch that cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum Error {
    #[error("a pool needs at least one thread")]
    NoThreads,
    #[error("cannot start or pin a thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error("a team of {size} does not fit: this pool takes 1 to {threads}")]
    TeamSize { size: usize, threads: usize },
    #[error("the vector length must be at least 1")]
    VectorLength,
    #[error("an output of {length} elements is not {items} chunks of {chunk}")]
    Chunks { length: usize, items: usize, chunk: usize },
    #[error("out of scratch: {wanted} bytes are wanted and {left} are left; ask the launch for more")]
    OutOfScratch { wanted: usize, left: usize },
    #[error("the size of the scratch or view is too large for this machine")]
    TooLarge,
    #[error("{0}")]
    Layout(&'static str),
}

/// Part `index` of `count` nearly equal consecutive parts of `0..length`.
#[inline]
fn share(length: usize, index: usize, count: usize) -> std::ops::Range<usize> {
    let start = |index: usize| index * (length / count) + index.min(length % count);
    start(index)..start(index + 1)
}

/// A slice that threads divide among themselves.
struct Divided<'a, T>(*mut T, usize, std::marker::PhantomData<&'a mut [T]>);

// SAFETY: each element is handed to one thread at a time, as by sending it a `&mut T`.
unsafe impl<T: Send> Sync for Divided<'_, T> {}

impl<'a, T> Divided<'a, T> {
    fn new(slice: &'a mut [T]) -> Self {
        Self(slice.as_mut_ptr(), slice.len(), std::marker::PhantomData)
    }

    /// The elements in `part`, as far as the slice goes.
    #[inline]
    fn part(&self, part: std::ops::Range<usize>) -> *mut [T] {
        let end = part.end.min(self.1);
        let start = part.start.min(end);
        std::ptr::slice_from_raw_parts_mut(self.0.wrapping_add(start), end - start)
    }
}
