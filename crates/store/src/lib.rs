//! Khumbu's files: graphs, schedules, recordings and run folders.

mod entry;
mod error;
mod folder;
mod graph_file;
mod in_flight;
mod json;
mod migrate;
mod schedules;
mod tenzing;

pub use entry::Entry;
pub use error::Error;
pub use folder::{RunFolder, read_header, sweep_runs, write_whole};
pub use folder::{load_run, read_tuned_for};
pub use graph_file::read_graph;
pub use in_flight::InFlight;
pub use json::from_json;
pub use migrate::{difference, mend};
pub use schedules::{read_recording, read_schedule, read_schedules};
pub use tenzing::to_tenzing;

use std::path::Path;

/// The text of a file that a user saved, with a line feed at the end of each line.
fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::unreadable(path, &cause))?;
    Ok(decode(&bytes))
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}
