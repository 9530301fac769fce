//! A catalogue of collective algorithms, as data.
//!
//! An [`Algorithm`] gives each rank a [`Plan`]. [`check`] proves plans right without running them, a
//! [`Runner`] executes them on any communicator, and [`simulate`] replays them in SimGrid. A
//! [`Dispatcher`] picks, for each call, what a tuning found fastest.
//!
//! ```
//! use khumbu_collectives::{Collective, Runner};
//! use khumbu_comm::{Error, Sum, launch};
//!
//! launch(3, |comm| {
//!     let mut ring = Runner::new(&comm, Collective::Allreduce, "ring")?;
//!     let mut total = [0; 2];
//!     ring.run(&[1, comm.rank()], &mut total, &Sum, 0)?;
//!     assert_eq!(total, [3, 3]);
//!     Ok::<_, Error>(())
//! })?;
//! # Ok::<(), Error>(())
//! ```

mod algorithms;
mod checker;
mod dispatch;
mod executor;
mod openmpi;
mod plan;
mod runner;
mod simgrid;
mod single_copy;
mod window;

use std::fmt;
use std::str::FromStr;

pub use algorithms::Algorithm;
pub use checker::check;
pub use dispatch::{Dispatcher, Row, Table};
use khumbu_comm::Error;
pub use plan::{Area, Place, Plan, Shape, Step};
pub use runner::{NoOperator, Persistent, Runner};
pub use simgrid::{Platform, simulate};

type Result<T, E = Error> = std::result::Result<T, E>;

/// What can be in a collective's buffers.
pub trait Element: bytemuck::Pod + Send {}

impl<T: bytemuck::Pod + Send> Element for T {}

/// An operation that all ranks take part in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets every rank's block.
    Allgather,
    /// Every rank gets its own block of every rank's input.
    Alltoall,
    /// Every rank gets all blocks combined.
    Allreduce,
    /// Every rank gets the root's block. It has no input: the root's output holds the data.
    Bcast,
    /// The root gets all blocks combined.
    Reduce,
    /// No rank leaves before all have come.
    Barrier,
}

impl Collective {
    /// All of them.
    pub const ALL: &[Self] =
        &[Self::Allgather, Self::Alltoall, Self::Allreduce, Self::Bcast, Self::Reduce, Self::Barrier];

    /// The lengths of a rank's input and output, for blocks of `count` elements.
    #[inline]
    pub fn lengths(self, ranks: usize, count: usize, is_root: bool) -> [usize; 2] {
        match self {
            Self::Allgather => [count, ranks * count],
            Self::Alltoall => [ranks * count; 2],
            Self::Allreduce => [count; 2],
            Self::Bcast => [0, count],
            Self::Reduce => [count, if is_root { count } else { 0 }],
            Self::Barrier => [0; 2],
        }
    }

    /// `root` if this collective has one, and 0 if it ignores that argument.
    #[inline]
    fn root_if_any(self, root: usize) -> usize {
        if matches!(self, Self::Bcast | Self::Reduce) { root } else { 0 }
    }

    /// The elements in a block, given the lengths of a rank's input and output.
    #[inline]
    pub fn count(self, ranks: usize, [input, output]: [usize; 2]) -> usize {
        match self {
            Self::Alltoall => input / ranks,
            Self::Bcast => output,
            _ => input,
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

impl FromStr for Collective {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names: Vec<String> = Self::ALL.iter().map(Self::to_string).collect();
        names
            .iter()
            .position(|known| known == name)
            .map(|index| Self::ALL[index])
            .ok_or_else(|| format!("{name:?} is not one of {}", names.join(", ")))
    }
}
