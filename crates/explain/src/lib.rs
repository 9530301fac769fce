//! Why a schedule is fast: design rules, a report and exports, from a finished or unfinished run.

mod advice;
mod c_export;
mod classes;
mod dot;
mod evidence;
mod explanation;
mod export;
mod features;
mod headroom;
mod regression;
mod report;
mod rules;
mod table;
mod timeline;
mod tree;
mod words;
mod worth;

pub use c_export::to_c;
pub use dot::{graph_to_dot, schedule_to_dot};
pub use explanation::Explanation;
pub use export::{to_csv, to_perfetto};
pub use report::report;
pub use report::{SweptSize, block_size, sweep_report};
pub use rules::{Class, Rule, Rules};
pub use words::changes;
pub use words::verdict;
pub use worth::Worth;

/// The index, schedule and seconds of each trial that ran a schedule. The time of a program's original
/// step says nothing about the actions that stand in for it.
fn scheduled(run: &khumbu_core::Run) -> impl Iterator<Item = (usize, &khumbu_core::Schedule, f64)> {
    run.timed().filter(|(_, schedule, _)| !schedule.original)
}

/// Whether the run's race showed a gain, if it had a race.
fn has_gain(run: &khumbu_core::Run) -> Option<bool> {
    Some(run.summary.as_ref()?.verdict.as_ref()?.significant)
}
