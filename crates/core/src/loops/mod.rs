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
//! | add the pieces to the graph as ops | `plan`, `stored`, `cut` |
//! | list the calls that a schedule's pieces make | `selection`, `plan`, `fuse` |
//! | work out which cut is likeliest to pay, from the sizes of the caches | `guess` |
//! | fuse the loops of several steps | `unroll`, `time_tiling` |
//! | check all calls against the declared order, with none of the logic above | `verify` |

mod block;
mod cut;
mod declare;
mod dependence;
mod file;
mod footprint;
mod fuse;
mod guess;
mod map;
mod notation;
mod outline;
mod plan;
mod program;
mod selection;
mod split;
mod stored;
mod time_tiling;
mod unroll;
mod verify;
mod words;

pub use crate::access::Mode;
pub use crate::region::{Extent, FixedRegion, Slice};
pub(crate) use cut::{add_cuts, add_time_tiling};
pub use declare::{Along, Call, Ends, Index, Loop, MAX_INDICES, Reach, Tile};
pub(crate) use file::{maps, read_loop};
pub use guess::Caches;
pub use map::Map;
pub(crate) use map::is_name;
pub use notation::Written;
pub use outline::Outline;
pub use plan::Plan;
pub use stored::{Cut, Guess, MapSpec, Part, Piece, TimeTiling, Way};
pub use time_tiling::{Batch, TimeTiler};
pub use verify::verify;
