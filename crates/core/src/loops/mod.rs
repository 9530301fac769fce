//! Splitting and fusing loops, as pure functions on declarations.
//!
//! A [`Loop`] is a device op whose body can do any box of its iterations. From what the loops of a
//! graph reach, this module works out ways to cut them, and adds each as an alternative of an ordinary
//! choice. So solvers, schedules and the legality check need to know nothing of loops.
//!
//! | step | where |
//! | --- | --- |
//! | read and check a declaration | `notation`, `declare`, `map`, `dependence`, `file` |
//! | pick the chains of loops, and the ways to cut them, alike for all ranks | `outline` |
//! | cut this rank's loops into cores and rims | `split`, on the sets of `block` and `footprint` |
//! | add the pieces to the graph as ops | `plan`, `cut` |
//! | list the calls that a schedule's pieces make | `plan`, `fuse` |
//! | check those calls against the declared order, with none of the logic above | `verify` |

mod block;
mod cut;
mod declare;
mod dependence;
mod file;
mod footprint;
mod fuse;
mod map;
mod notation;
mod outline;
mod plan;
mod program;
mod split;
mod verify;
mod words;

pub use cut::{Cut, Part, Piece, Way};
pub(crate) use cut::{Placed, add_cuts};
pub use declare::{Along, Index, Loop, MAX_INDICES, Mode, Reach, Tile};
pub use file::MapSpec;
pub(crate) use file::{maps, read_loop, with_cuts};
pub use map::Map;
pub use notation::{Extent, Written};
pub use outline::Outline;
pub use plan::{Call, Plan};
pub use verify::verify;
