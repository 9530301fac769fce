//! `khumbu space`.

use std::path::PathBuf;

use khumbu::Error;
use khumbu::graph::{Schedule, Space, Walk};
use khumbu::search::{Random, Solver};
use serde_json::json;

use crate::file_error;
use crate::output::{Output, stream};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The graph file
    graph: PathBuf,
    /// The most streams that a schedule may use
    #[arg(long, default_value_t = 2)]
    streams: usize,
    /// Print every schedule, as JSON Lines
    #[arg(long, conflicts_with = "sample")]
    list: bool,
    /// Print this many distinct random schedules, as JSON Lines
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
    /// The seed of --sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    let graph = khumbu::store::read_graph(&arguments.graph).map_err(file_error)?;
    let space = Space::new(&graph, arguments.streams)?;
    let mut schedules: Box<dyn Iterator<Item = Schedule>> = match arguments.sample {
        Some(count) => {
            let mut random = Random::new(space, arguments.seed);
            Box::new(std::iter::from_fn(move || random.propose()).take(count))
        }
        None if arguments.list => Box::new(Walk::new(space)),
        None => {
            let orders = space.orders();
            let (about, estimate) = if orders.exact { ("", "") } else { ("about ", " (an estimate)") };
            let text = format!("{about}{} orders on {} streams{estimate}\n", orders.count, arguments.streams);
            return Ok(Output::new(text, json!({"orders": orders.count, "exact": orders.exact})));
        }
    };
    let mut line = Vec::new();
    stream(|out| {
        schedules.try_for_each(|schedule| {
            line.clear();
            serde_json::to_writer(&mut line, &graph.name(&schedule))?;
            line.push(b'\n');
            out.write_all(&line)
        })
    })?;
    Ok(Output::default())
}
