//! Tuning a collective at each message size: a run folder for each, and a table of the winners.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu::collectives::{Collective, Row, Table};
use khumbu::graph::{Run, Schedule};
use khumbu::{Comm, Error, Program, Tuner, explain};
use serde_json::{Value, json};

use crate::output::Output;
use crate::summary;

pub(crate) fn block_bytes(text: &str) -> Result<usize, String> {
    let valid = |bytes: &usize| (8..=1 << 30).contains(bytes) && bytes.is_multiple_of(8);
    text.parse().ok().filter(valid).ok_or_else(|| "give a multiple of 8, from 8 to 2^30".into())
}

fn size(bytes: usize) -> String {
    let (shift, unit) = [(20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|unit| bytes > 0 && bytes.is_multiple_of(1 << unit.0))
        .unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

pub(crate) struct Sweep<'a> {
    pub collective: Collective,
    /// Empty for the default sizes.
    pub bytes: &'a [usize],
    pub folder: &'a Path,
    pub resume: bool,
    pub configure: &'a (dyn Fn(Tuner<Program>, &Path) -> Tuner<Program> + Sync),
    pub stop: &'a AtomicBool,
}

/// `None` if the size was cut short, so that its winner is not known.
fn row(bytes: usize, run: &Run) -> Option<Row> {
    let summary = run.summary.as_ref().filter(|summary| summary.stop != khumbu::graph::StopReason::Interrupted)?;
    let method = |schedule: &Schedule| run.graph.choices()[0].values[schedule.choices[0].unwrap_or(0)].to_string();
    let speedup =
        summary.verdict.as_ref().map_or(run.trials[0].seconds()? / summary.best_seconds, |verdict| verdict.speedup);
    Some(Row::new(
        bytes,
        method(&run.trials[summary.best].schedule),
        speedup,
        run.timed().map(|(_, schedule, seconds)| (method(schedule), seconds)).collect(),
    ))
}

impl Sweep<'_> {
    pub fn run(&self, comm: &Comm) -> Result<Output, Error> {
        let sizes: BTreeSet<usize> = match self.bytes {
            _ if self.collective == Collective::Barrier => [0].into(),
            [] => (3..=22).map(|bit| 1 << bit).collect(),
            given => given.iter().copied().collect(),
        };
        let (stored, path) = (self.folder.join(Table::FILE), self.folder.display());
        let other =
            Table::read(&stored).is_ok_and(|table| (table.collective, table.ranks) != (self.collective, comm.size()));
        if comm.any(
            comm.rank() == 0 && (self.folder.join("run.json").exists() || other || stored.exists() && !self.resume),
        )? {
            return Err(Error::Input(format!(
                "{path}: the folder already holds a run; resume the same sweep with --resume, or name another folder"
            )));
        }
        let (mut table, mut results) = (Table::new(self.collective, comm), Vec::new());
        let earlier = Table::read(&stored).map(|table| table.rows).unwrap_or_default();
        let listed = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        for bytes in sizes {
            let folder = self.folder.join(format!("{bytes}-bytes"));
            let tuner = Tuner::new(khumbu_workloads::collective::program(comm, self.collective, bytes / 8)?);
            let tuned = (self.configure)(tuner, &folder)
                .about("workload", self.collective)
                .about("bytes", bytes)
                .note("sizes", &listed)
                .about("library", &table.library)
                .tune()?;
            if let Some(run) = tuned.record() {
                let workload = json!({"collective": self.collective, "ranks": comm.size(), "bytes": bytes});
                results.extend(summary::result(run, &folder, Some(workload)).json);
                if let Some(row) = row(bytes, run) {
                    eprintln!("{:>8}: {}, {:.2}×", size(bytes), row.winner, row.speedup);
                    table.rows.push(row);
                    self.save(&table, &earlier)?;
                }
            }
            if comm.any(self.stop.load(Relaxed))? {
                break;
            }
        }
        Ok(self.output(&table, results))
    }

    /// Rows of an earlier job stay until this one has measured their sizes again.
    fn save(&self, table: &Table, earlier: &[Row]) -> Result<(), Error> {
        let mut all = table.clone();
        all.rows.extend(earlier.iter().filter(|row| table.rows.iter().all(|own| own.bytes != row.bytes)).cloned());
        all.rows.sort_by_key(|row| row.bytes);
        let files = [(Table::FILE, format!("{:#}\n", json!(all))), ("report.html", report(&all))];
        files
            .iter()
            .try_for_each(|(name, text)| khumbu::store::write_whole(&self.folder.join(name), text))
            .map_err(crate::file_error)
    }

    /// The keys of a single tuning describe the largest size, but for the counts of trials.
    fn output(&self, table: &Table, results: Vec<Value>) -> Output {
        let Some(mut json) = results.last().cloned() else { return Output::default() };
        for key in ["trials", "failed"] {
            json[key] = results.iter().filter_map(|result| result[key].as_u64()).sum::<u64>().into();
        }
        (json["out"], json["table"], json["sizes"]) =
            (json!(self.folder.to_string_lossy()), json!(table), results.into());
        let mut text =
            format!("{} on {} ranks, against the call of {}:\n", table.collective, table.ranks, table.library);
        for range in table.rows.chunk_by(|a, b| a.winner == b.winner) {
            let [low, high] =
                [f64::min, f64::max].map(|pick| range.iter().map(|row| row.speedup).fold(range[0].speedup, pick));
            let (first, last) = (size(range[0].bytes), size(range[range.len() - 1].bytes));
            text += &format!("  {first:>8} to {last:8}  {:28} {low:.2} to {high:.2}×\n", range[0].winner);
        }
        text += &format!(
            "\n{} trials, {} failed.\nReport: {}\n",
            json["trials"],
            json["failed"],
            self.folder.join("report.html").display()
        );
        Output::new(text, json)
    }
}

pub(crate) fn read_table(folder: &Path) -> Result<Table, Error> {
    Table::read(folder).map_err(|cause| Error::Input(cause.to_string()))
}

pub(crate) fn report(table: &Table) -> String {
    let sizes: Vec<_> = table.rows.iter().map(|row| (size(row.bytes), row.winner.clone(), row.speedup)).collect();
    let mut methods = Vec::from_iter(table.rows.iter().flat_map(|row| row.seconds.keys()).collect::<BTreeSet<_>>());
    methods.sort_by_key(|method| *method != "library");
    let curves: Vec<_> = methods
        .into_iter()
        .map(|method| (method.clone(), table.rows.iter().map(|row| row.seconds.get(method).copied()).collect()))
        .collect();
    explain::sweep_report(&format!("{} on {} ranks, {}", table.collective, table.ranks, table.library), &sizes, &curves)
}

pub(crate) fn openmpi_rules(folder: &Path) -> Result<Output, Error> {
    let missing = "did not measure Open MPI's own algorithms; tune under its mpirun, with `--features mpi` and no rules file in effect";
    let rules = read_table(folder)?
        .to_openmpi()
        .ok_or_else(|| Error::Input(format!("the sweep in {} {missing}", folder.display())))?;
    let flags = Table::openmpi_flags("FILE");
    eprintln!("Save this as FILE, and run: mpirun {flags} ...");
    Ok(Output::new(rules.clone(), json!({"openmpi": rules, "flags": flags})))
}
