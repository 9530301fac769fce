//! The guard: tests of what a program declares, and of what its schedules compute.
//!
//! Declarations are written by hand, so they are not trusted. Besides the margin with which loops are cut, two kinds of
//! test stand between a slip and a wrong result:
//!
//! - **Masking.** While an op runs, all that it did not declare holds other values. A right op cannot notice.
//! - **The same bits.** Another cut does the same arithmetic, so all that does not depend on a sum must match exactly.
//!
//! | who asks | where | it may repeat |
//! | --- | --- | --- |
//! | a tuning | `bench/`, which also compares alternatives and times the steps | the whole step |
//! | a time loop, and `load` | `live`, `launches` | only device ops |
//! | `check` | `check/`, which also finds what should have been declared | the whole step |
//!
//! | they all use | files |
//! | --- | --- |
//! | running a step again, from its state or a changed one | `rig`, `recording`, `change`, `accesses`, `variation` |
//! | comparing results | `case`, `compare`, `rounding` |
//! | tests that find a mistake | `mask`, `order`, `original`, `late`, `streams`, `rows`, `together`, `finding` |
//!
//! Unless a function says otherwise it is collective, and all ranks come to the same conclusion.

mod accesses;
pub(crate) mod bench;
mod case;
mod change;
pub(crate) mod check;
mod compare;
pub(crate) mod finding;
mod late;
mod launches;
pub mod live;
mod mask;
mod order;
mod original;
mod parts;
mod recording;
mod rig;
mod rounding;
mod rows;
mod streams;
mod together;
mod variation;
