//! `khumbu space`.

use std::path::PathBuf;

use khumbu::Error;
use khumbu::graph::{Schedule, Space, Walk};
use khumbu::search::{Random, Solver};
use serde_json::json;

use crate::file_error;
use crate::output::{Output, stream};

/// A count with more digits than this is printed in scientific notation. The JSON has them all.
const MOST_DIGITS: usize = 24;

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

/// A decimal number of more than [`MOST_DIGITS`], to two digits. It may be too large for a float.
fn scientific(digits: &str) -> String {
    let (leading, rest) = digits.split_at(MOST_DIGITS);
    let rounded = format!("{:.1e}", leading.parse::<f64>().expect("a count is decimal"));
    let (mantissa, exponent) = rounded.split_once('e').expect("the format has an exponent");
    format!("{mantissa}e{}", exponent.parse::<usize>().expect("a count is at least 1") + rest.len())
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
            let is_long = orders.count.len() > MOST_DIGITS;
            let count = if is_long { scientific(&orders.count) } else { orders.count.clone() };
            let (about, estimate) = if orders.exact && !is_long { ("", "") } else { ("about ", " (an estimate)") };
            let text = format!("{about}{count} orders on {} streams{estimate}\n", arguments.streams);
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
