//! Why a schedule is fast: design rules, a report and exports, from a finished or unfinished run.

mod advice;
mod c_export;
mod classes;
mod dot;
mod evidence;
mod explanation;
mod export;
mod features;
mod gain;
mod headroom;
mod outcome;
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
pub use explanation::{Explanation, verdict};
pub use export::{to_csv, to_perfetto};
pub use report::report;
pub use report::{SweptSize, block_size, sweep_report};
pub use rules::{Class, Rule, Rules};
pub use words::{LIBRARY_CALL, changes};
pub use worth::Worth;
