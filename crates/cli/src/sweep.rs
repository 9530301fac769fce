//! Tuning a collective at each message size: a run folder for each, and a table of the winners.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use khumbu::collectives::{Collective, Row, Table};
use khumbu::graph::{Run, Schedule};
use khumbu::{Comm, Error, Program, Tuner, explain, store};
use serde_json::{Value, json};

use crate::output::Output;
use crate::{file_error, summary};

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
    pub timeout: Duration,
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

/// Ends the job unless the result is dropped in time. The tuner's own watchdog covers only its steps.
fn watch(limit: Duration) -> Sender<()> {
    let (alive, ended) = channel();
    std::thread::spawn(move || {
        if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            khumbu::say(format_args!(
                "error: the ranks were stuck for {} between two sizes",
                humantime::format_duration(limit)
            ));
            signal_hook::low_level::exit(1);
        }
    });
    alive
}

impl Sweep<'_> {
    /// Locks the folder, and returns the rows that earlier jobs of this sweep found.
    fn claim(&self, table: &Table) -> Result<(File, Vec<Row>), Error> {
        let path = self.folder.display();
        let lock = std::fs::create_dir_all(self.folder).and_then(|()| File::open(self.folder));
        let lock = lock.map_err(|cause| Error::Failed(format!("cannot write {path}: {cause}")))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Input(format!(
                "{path}: another tuning is using this folder; wait for it, or name another folder"
            )));
        } else if !self.resume || self.folder.join("run.json").exists() {
            store::RunFolder::check_free(self.folder).map_err(file_error)?;
        }
        let now = [
            ("workload", table.collective.to_string()),
            ("ranks", table.ranks.to_string()),
            ("library", table.library.clone()),
        ];
        for size in store::sweep_runs(self.folder) {
            let then = store::read_header(&size).map_err(file_error)?.provenance.subject;
            if let Some((key, now)) = now.iter().find(|(key, now)| then.get(*key) != Some(now)) {
                let then = then.get(*key).map_or("nothing", String::as_str);
                return Err(Error::Input(format!(
                    "{path}: cannot resume, because of a difference in {key}: the sweep has {then}, and this one has {now}"
                )));
            }
        }
        let earlier = self.folder.join(Table::FILE).exists().then(|| read_table(self.folder)).transpose()?;
        Ok((lock, earlier.map(|table| table.rows).unwrap_or_default()))
    }

    pub fn run(&self, comm: &Comm) -> Result<Output, Error> {
        let sizes: BTreeSet<usize> = match self.bytes {
            _ if self.collective == Collective::Barrier => [0].into(),
            [] => (3..=22).map(|bit| 1 << bit).collect(),
            given => given.iter().copied().collect(),
        };
        let (mut table, mut results) = (Table::new(self.collective, comm), Vec::new());
        let claimed = (comm.rank() == 0).then(|| self.claim(&table)).transpose();
        let cause = comm.broadcastv(claimed.as_ref().err().map(Error::to_string).unwrap_or_default().as_bytes(), 0)?;
        let (_lock, earlier) = match claimed? {
            Some((lock, earlier)) => (Some(lock), earlier),
            None if cause.is_empty() => Default::default(),
            None => return Err(Error::Input(String::from_utf8_lossy(&cause).into_owned())),
        };
        let watch = || (comm.rank() == 0).then(|| watch(self.timeout));
        let mut between = watch();
        let listed = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        for bytes in sizes {
            let folder = self.folder.join(format!("{bytes}-bytes"));
            let tuner = Tuner::new(khumbu_workloads::collective::program(comm, self.collective, bytes / 8)?);
            let tuned = (self.configure)(tuner, &folder)
                .about("workload", self.collective)
                .about("bytes", bytes)
                .note("sizes", &listed)
                .about("library", &table.library)
                .progress(move |_| drop(between.take()))
                .tune()?;
            between = watch();
            if let Some(run) = tuned.record() {
                let workload = json!({"collective": self.collective, "ranks": comm.size(), "bytes": bytes});
                results.extend(summary::result(run, &folder, Some(workload)).json);
                if let Some(row) = row(bytes, run) {
                    khumbu::say(format_args!("{:>8}: {}, {:.2}×", size(bytes), row.winner, row.speedup));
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
        files.iter().try_for_each(|(name, text)| store::write_whole(&self.folder.join(name), text)).map_err(file_error)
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
        text += &format!("\n{} trials, {} failed.\n", json["trials"], json["failed"]);
        let report = self.folder.join("report.html");
        text.extend(report.exists().then(|| format!("Report: {}\n", report.display())));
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
    khumbu::say(format_args!("Save this as FILE, and run: mpirun {flags} ..."));
    Ok(Output::new(rules.clone(), json!({"openmpi": rules, "flags": flags})))
}
