//! What a sweep prints, and what is made from its table later.

use std::path::Path;

use khumbu::Error;
use khumbu::collectives::Table;
use khumbu::explain::block_size;
use khumbu::graph::StopReason;
use serde_json::{Value, json};

use crate::output::Output;

/// `results` has the JSON of each size's tuning. The keys of a single tuning describe the largest
/// size, but for the counts of trials.
pub(super) fn summary(folder: &Path, table: &Table, results: Vec<Value>, interrupted: bool) -> Output {
    let mut json = results.last().cloned().unwrap_or_else(|| json!({}));
    for key in ["trials", "failed"] {
        json[key] = results.iter().filter_map(|result| result[key].as_u64()).sum::<u64>().into();
    }
    json["out"] = json!(folder.to_string_lossy());
    json["table"] = json!(table);
    json["sizes"] = results.into();

    let mut text = format!("{} on {} ranks, against the call of {}:\n", table.collective, table.ranks, table.library);
    for range in table.rows.chunk_by(|a, b| a.winner == b.winner) {
        let [low, high] =
            [f64::min, f64::max].map(|pick| range.iter().map(|row| row.speedup).fold(range[0].speedup, pick));
        let (first, last) = (block_size(range[0].bytes), block_size(range[range.len() - 1].bytes));
        let (sizes, speedups) = (span(first, last), span(format!("{low:.2}"), format!("{high:.2}")));
        text += &format!("  {sizes:20}  {:28} {speedups}×\n", range[0].winner);
    }
    text += &format!("\n{} trials, {} failed.\n", json["trials"], json["failed"]);
    if interrupted {
        json["stop"] = json!(StopReason::Interrupted);
        text += "The sweep was interrupted. A size stays with the library until a method has won both its races; \
                 --resume goes on.\n";
    }
    let report = folder.join("report.html");
    if report.exists() {
        text += &format!("Report: {}\n", report.display());
    }
    Output::new(text, json)
}

fn span(first: String, last: String) -> String {
    if first == last { first } else { format!("{first} to {last}") }
}

pub(crate) fn read_table(folder: &Path) -> Result<Table, Error> {
    Table::read(folder).map_err(|cause| Error::Input(cause.to_string()))
}

pub(crate) fn openmpi_rules(folder: &Path, commutative: bool) -> Result<Output, Error> {
    let table = read_table(folder)?;
    let rules = if commutative { table.to_openmpi_commutative() } else { table.to_openmpi() };
    let rules = rules.ok_or_else(|| {
        Error::Input(format!(
            "the sweep in {} did not measure Open MPI's own algorithms; \
             tune under mpirun or srun, with `--features mpi`, no rules file in effect, \
             and enough --trials and --time to reach them",
            folder.display()
        ))
    })?;
    // The rules go to a file, so their opening comments are also shown.
    for remark in rules.lines().map_while(|line| line.strip_prefix("# ")) {
        khumbu::say(remark);
    }
    let (flags, variables) = (Table::openmpi_flags("FILE"), Table::openmpi_variables("FILE"));
    Ok(Output::new(rules.clone(), json!({"openmpi": rules, "flags": flags, "variables": variables})))
}
