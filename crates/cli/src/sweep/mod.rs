//! Tuning a collective at each message size: a run folder for each, and a table of the winners.
//!
//! A method can win one race by the luck of where its buffers lie, or of what else the machine was
//! doing. So a size's winner is only a **challenger**. After the last size, each challenger races the
//! library again, on new buffers and communicators, and gets its size only if it wins that too.

mod ledger;
mod pages;
mod results;
mod settled;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use khumbu::collectives::{Collective, Row, Table};
use khumbu::explain::block_size;
use khumbu::graph::{Process, Run, Schedule, Space, StopReason, Walk};
use khumbu::search::Solver;
use khumbu::{Comm, Error, Program, Tuner, Watchdog};
use serde_json::json;

use crate::output::Output;
use crate::{ranks, summary};
use ledger::Ledger;
pub(crate) use pages::rewrite_reports;
pub(crate) use results::openmpi_rules;
pub(crate) use settled::load_run;
use settled::{method, second_race_folder, size_folder};

/// A second race is bounded by its two trials. This replaces the user's `--time`, which could end it sooner.
const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn block_bytes(text: &str) -> Result<usize, String> {
    let valid = |bytes: &usize| (8..=1 << 30).contains(bytes) && bytes.is_multiple_of(8);
    text.parse().ok().filter(valid).ok_or_else(|| "give a multiple of 8, from 8 to 2^30".into())
}

pub(crate) struct Sweep<'a> {
    pub collective: Collective,
    /// Empty for the default sizes. Rank 0's count, as only it can read those of a stored sweep.
    pub bytes: &'a [usize],
    pub folder: &'a Path,
    pub resume: bool,
    pub configure: &'a (dyn Fn(Tuner<Program>, &Path) -> Tuner<Program> + Sync),
    pub stop: &'a AtomicBool,
    pub timeout: Duration,
}

/// What a tuning found. `None` if it was cut short, so that its winner is not known.
fn row(bytes: usize, run: &Run) -> Option<Row> {
    let summary = run.summary.as_ref().filter(|summary| summary.stop != StopReason::Interrupted)?;
    let speedup = match &summary.verdict {
        Some(verdict) => verdict.speedup,
        None => run.trials[0].seconds()? / summary.best_seconds,
    };
    let seconds = run.timed().map(|(_, schedule, seconds)| (method(&run.graph, schedule), seconds)).collect();
    Some(Row::new(bytes, method(&run.graph, &run.trials[summary.best].schedule), speedup, seconds))
}

/// A size's graph is only its choice of methods, so a user needs another reason than that it differs.
fn explain_other_methods(error: Error) -> Error {
    match error {
        Error::Input(cause) if cause.contains("difference in graph") => Error::Input(format!(
            "{cause}\nThe methods on offer depend on how the ranks lie on nodes. Sweep each placement in its own folder."
        )),
        other => other,
    }
}

/// The solver of a second race, which proposes only the challenger.
struct Only(Option<Schedule>);

impl Only {
    fn method(space: Space, name: &str) -> Self {
        let graph = space.graph().clone();
        Self(Walk::new(space).find(|schedule| method(&graph, schedule) == name))
    }
}

impl Solver for Only {
    fn propose(&mut self) -> Option<Schedule> {
        self.0.take()
    }

    fn observe(&mut self, schedule: &Schedule, _: Option<f64>) {
        self.0.take_if(|own| own == schedule);
    }
}

/// One rank's part in a sweep. Only rank 0 has a ledger, and gets runs to put in it.
struct Job<'a> {
    sweep: &'a Sweep<'a>,
    comm: &'a Comm,
    sizes: Vec<usize>,
    ledger: Option<Ledger>,
    /// The sizes that have a run.
    tuned: Vec<usize>,
    /// The first races that a method other than the library won.
    challengers: Vec<Row>,
    /// Watches the time between two tunings, since a tuner watches only its steps.
    watch: Option<Watchdog>,
    /// Whether a signal has kept something from being measured.
    interrupted: bool,
}

impl Job<'_> {
    fn folder_of(&self, bytes: usize) -> PathBuf {
        self.sweep.folder.join(size_folder(bytes))
    }

    fn watch(&mut self) {
        let start = || Watchdog::until_dropped(0, self.sweep.timeout, "between two sizes");
        self.watch = (self.comm.rank() == 0).then(start);
    }

    /// Collective: whether any rank has had a signal.
    fn is_told_to_stop(&mut self) -> Result<bool, Error> {
        self.interrupted = self.comm.any(self.sweep.stop.load(Relaxed))?;
        Ok(self.interrupted)
    }

    /// Collective: tunes one size on new buffers. Rank 0 gets the run, unless a signal came before its first trial.
    fn tune(
        &mut self,
        bytes: usize,
        folder: &Path,
        adjust: impl FnOnce(Tuner<Program>) -> Tuner<Program>,
    ) -> Result<Option<Run>, Error> {
        let collective = self.sweep.collective;
        let program = khumbu_workloads::collective::program(self.comm, collective, bytes / size_of::<f64>())?;
        let mut between = self.watch.take();
        let tuner = (self.sweep.configure)(Tuner::new(program), folder)
            .about("workload", collective)
            .about("bytes", bytes)
            .about("library", self.comm.library())
            .note("sizes", self.sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
            .progress(move |_| drop(between.take()));
        let tuned = adjust(tuner).tune().map_err(explain_other_methods)?;
        self.watch();
        Ok(tuned.record().cloned())
    }

    /// Collective: measures every method at one size, and races the fastest.
    fn first_race(&mut self, bytes: usize) -> Result<(), Error> {
        let folder = self.folder_of(bytes);
        let (Some(run), Some(ledger)) = (self.tune(bytes, &folder, |tuner| tuner)?, &mut self.ledger) else {
            return Ok(());
        };
        let offers = |name: &str| run.graph.choices()[0].values.iter().any(|method| method.to_string() == name);
        if self.tuned.is_empty() && offers("openmpi-tuned") {
            khumbu::say(
                "note: on these nodes Open MPI prefers its han component. `library` is measured with it, \
                 and each `openmpi-…` without it.",
            );
        }
        self.tuned.push(bytes);
        let Some(row) = row(bytes, &run) else { return Ok(()) };
        khumbu::say(format_args!("{:>8}: {} leads", block_size(bytes), row.winner));

        let baseline = method(&run.graph, &run.trials[0].schedule);
        let was_raced = run.summary.as_ref().is_some_and(|summary| summary.verdict.is_some());
        if row.winner == baseline || !was_raced {
            return ledger.enter(row);
        }
        if !ledger.has(bytes) {
            ledger.enter(Row::new(bytes, baseline, 1.0, row.seconds.clone()))?;
        }
        self.challengers.push(row);
        Ok(())
    }

    /// Collective: races a size's challenger against the library again.
    fn second_race(&mut self, bytes: usize) -> Result<(), Error> {
        let first = self.challengers.iter().find(|row| row.bytes == bytes).cloned();
        let name = first.as_ref().map(|row| row.winner.clone()).unwrap_or_default();
        let folder = self.folder_of(bytes).join(second_race_folder(&name));
        let only_challenger = |tuner: Tuner<Program>| {
            tuner.note("second race", &name).solver(move |space| Only::method(space, &name)).trials(2).time(UNLIMITED)
        };
        let second = self.tune(bytes, &folder, only_challenger)?.and_then(|run| row(bytes, &run));
        let (Some(first), Some(second), Some(ledger)) = (first, second, &mut self.ledger) else { return Ok(()) };
        if second.winner != first.winner {
            khumbu::say(format_args!("{:>8}: {} did not win its second race", block_size(bytes), first.winner));
        }
        ledger.enter(Row::new(bytes, second.winner, second.speedup, first.seconds))
    }

    /// Collective: runs `race` for each of `sizes`, until a signal comes.
    fn for_each(&mut self, sizes: &[usize], race: fn(&mut Self, usize) -> Result<(), Error>) -> Result<(), Error> {
        for &bytes in sizes {
            if self.is_told_to_stop()? {
                break;
            }
            race(self, bytes)?;
            if self.tuned.contains(&bytes) {
                pages::rewrite_size(&self.folder_of(bytes))?;
            }
        }
        self.is_told_to_stop().map(drop)
    }
}

impl Sweep<'_> {
    /// Collective: rank 0's sizes, in ascending order.
    fn sizes(&self, comm: &Comm) -> Result<Vec<usize>, Error> {
        let sizes: BTreeSet<usize> = match self.bytes {
            _ if self.collective == Collective::Barrier => [0].into(),
            [] => (3..=22).map(|bit| 1 << bit).collect(),
            given => given.iter().copied().collect(),
        };
        Ok(comm.broadcastv(&Vec::from_iter(sizes), 0)?)
    }

    pub fn run(&self, comm: &Comm) -> Result<Output, Error> {
        let open = || Ledger::open(self.folder, Table::new(self.collective, comm), self.resume);
        let opened = (comm.rank() == 0).then(open).transpose();
        // Rank 0 keeps its own error, which need not be one of bad input.
        let agreed = ranks::agree(comm, opened.as_ref().map(drop).map_err(Error::clone));
        let ledger = opened?;
        agreed?;

        let sizes = self.sizes(comm)?;
        let mut job = Job {
            sweep: self,
            comm,
            sizes: sizes.clone(),
            ledger,
            tuned: Vec::new(),
            challengers: Vec::new(),
            watch: None,
            interrupted: false,
        };
        job.watch();
        job.for_each(&sizes, Job::first_race)?;
        let challenged: Vec<usize> = job.challengers.iter().map(|row| row.bytes).collect();
        job.for_each(&comm.broadcastv(&challenged, 0)?, Job::second_race)?;

        let Some(ledger) = job.ledger else { return Ok(Output::default()) };
        let mut table = ledger.table();
        table.rows.retain(|row| sizes.contains(&row.bytes));
        let mut results = Vec::new();
        for bytes in job.tuned {
            let folder = self.folder.join(size_folder(bytes));
            let workload = json!({"collective": self.collective, "ranks": comm.size(), "bytes": bytes});
            results.extend(summary::result(&load_run(&folder)?, &folder, Some(workload)).json);
        }
        Ok(results::summary(self.folder, &table, results, job.interrupted))
    }
}
