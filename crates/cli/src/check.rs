//! `khumbu check`.

use std::path::PathBuf;

use khumbu::{Error, store};
use serde_json::json;

use crate::file_error;
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The graph file
    graph: PathBuf,
    /// A schedule, JSON Lines of them, a run folder, or a recording
    file: PathBuf,
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let graph = store::read_graph(&arguments.graph).map_err(file_error)?;
    let entries = store::read_schedules(&arguments.file).map_err(file_error)?;
    let (mut text, mut illegal) = (String::new(), Vec::new());
    for (index, entry) in entries.iter().enumerate() {
        if let Err(reason) = graph.resolve(&entry.schedule) {
            text += &format!("schedule {index} (line {}): {reason}\n", entry.line);
            illegal.push(json!({"index": index, "reason": reason.to_string()}));
        }
    }
    let legal = entries.len() - illegal.len();
    let mut output = Output::new(
        format!("{text}{legal} legal, {} illegal\n", illegal.len()),
        json!({"legal": legal, "illegal": illegal}),
    );
    output.failed = !illegal.is_empty();
    Ok(output)
}
