//! Tuning. `protocol` is the whole of it, from top to bottom; start there.
//!
//! The protocol runs on rank 0, and measures nothing itself: it makes `requests`, and a *driver* answers them.
//!
//! | driver | answers with |
//! | --- | --- |
//! | `now` | a `live` program or an evaluator, at once |
//! | `time_loop`, with `dispatcher` on rank 0 | the next steps of an application's own loop |
//!
//! | job | files |
//! | --- | --- |
//! | the protocol's parts | `trials`, `undo` with `changes`, `race`, `statistics` |
//! | every limit, and the clock | `budget` |
//! | what it starts from, and the run folder | `setup`, `verified`, `files` |
//! | the other ranks | `orders` |
//! | schedules that crash or hang | `crash`, `watchdog` |

pub(crate) mod budget;
mod changes;
pub(crate) mod crash;
mod dispatcher;
mod files;
mod live;
pub(crate) mod now;
pub(crate) mod orders;
mod protocol;
mod race;
mod requests;
pub(crate) mod setup;
mod statistics;
pub(crate) mod time_loop;
mod trials;
mod undo;
mod verified;
pub(crate) mod watchdog;
