//! The tuner's options, and the three things that it can tune.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use khumbu_core::{Graph, Recording, Run, Schedule, Source, Space};
use khumbu_runtime::{Bench, Error, Program, Step};
use khumbu_search::{Evaluator, Search, Solver};

use crate::drive::drive;
use crate::file_error;
use crate::live::Live;

/// The budget of a program's tuning, and of any other, if none is set.
const DEFAULT_TIME: Duration = Duration::from_secs(8);
const DEFAULT_TRIALS: usize = 100;

/// How far a tuning has come. It is reported after each trial.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The trials so far.
    pub trials: usize,
    /// The fastest one's seconds a step.
    pub fastest: Option<f64>,
    /// The share of the budget that is spent; 1 once the final race begins.
    pub done: f64,
}

type MakeSolver = Box<dyn FnOnce(Space) -> Box<dyn Solver>>;

pub(crate) struct Options {
    pub search: Search,
    pub solver: Option<MakeSolver>,
    pub streams: usize,
    pub trials: Option<usize>,
    pub time: Option<Duration>,
    pub race_rounds: Option<usize>,
    pub baseline: Option<PathBuf>,
    pub out: Option<PathBuf>,
    pub resume: bool,
    pub subject: BTreeMap<String, String>,
    pub notes: BTreeMap<String, String>,
    pub progress: Box<dyn FnMut(Progress)>,
    pub stop: Arc<AtomicBool>,
    tolerance: Option<f64>,
    timeout: Duration,
}

/// Searches for the fastest schedule of a [`Program`], of a [`Recording`], or of a graph with an
/// [`Evaluator`] of one's own.
///
/// Without a budget, a program gets 8 seconds and the others get 100 trials. For a program, all
/// ranks call `tune`, and rank 0's options are the ones that count.
#[must_use = "nothing is tuned until `tune` is called"]
pub struct Tuner<S> {
    subject: S,
    options: Options,
}

/// A graph whose schedules something else runs. See [`Tuner::external`].
pub struct External<E>(Graph, E);

impl<S> Tuner<S> {
    fn of(subject: S) -> Self {
        let options = Options {
            search: Search::default(),
            solver: None,
            streams: 2,
            trials: None,
            time: None,
            race_rounds: None,
            baseline: None,
            out: None,
            resume: false,
            subject: BTreeMap::new(),
            notes: BTreeMap::new(),
            progress: Box::new(drop),
            stop: Arc::default(),
            tolerance: None,
            timeout: Duration::from_secs(300),
        };
        Self { subject, options }
    }

    fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Sets the most streams that a schedule may use. The default is 2.
    pub fn streams(self, streams: usize) -> Self {
        self.set(|options| options.streams = streams)
    }

    /// Picks a built-in solver, with its options and seed.
    pub fn search(self, search: Search) -> Self {
        self.set(|options| options.search = search)
    }

    /// Uses a solver of one's own, except on a recording.
    pub fn solver<T: Solver + 'static>(self, make: impl FnOnce(Space) -> T + 'static) -> Self {
        self.set(|options| options.solver = Some(Box::new(|space| Box::new(make(space)))))
    }

    /// Stops after this many distinct schedules, the baseline included.
    pub fn trials(self, trials: usize) -> Self {
        self.set(|options| options.trials = Some(trials))
    }

    /// Stops searching after this long. The final race comes on top.
    pub fn time(self, time: Duration) -> Self {
        self.set(|options| options.time = Some(time))
    }

    /// Sets the rounds of the final race; 0 for none. It takes 10 to be sure of a verdict.
    pub fn race_rounds(self, rounds: usize) -> Self {
        self.set(|options| options.race_rounds = Some(rounds))
    }

    /// Reads the schedule to beat from a file.
    pub fn baseline(self, file: impl Into<PathBuf>) -> Self {
        self.set(|options| options.baseline = Some(file.into()))
    }

    /// Writes a run folder, which must not hold a run yet.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        self.set(|options| options.out = Some(folder.into()))
    }

    /// Writes a run folder, going on from the trials in it if it has any.
    pub fn resume(self, folder: impl Into<PathBuf>) -> Self {
        self.out(folder).set(|options| options.resume = true)
    }

    /// Records a fact about the input, such as its size. Resuming needs the same facts.
    pub fn about(self, key: &str, value: impl ToString) -> Self {
        self.set(|options| drop(options.subject.insert(key.into(), value.to_string())))
    }

    /// Records a fact that may differ when the run is resumed, such as a path.
    pub fn note(self, key: &str, value: impl ToString) -> Self {
        self.set(|options| drop(options.notes.insert(key.into(), value.to_string())))
    }

    /// Calls `report` after each trial.
    pub fn progress(self, report: impl FnMut(Progress) + 'static) -> Self {
        self.set(|options| options.progress = Box::new(report))
    }

    /// Ends the tuning, with the best so far and no race, soon after `flag` is set.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        self.set(|options| options.stop = flag)
    }
}

impl Options {
    /// The baseline, and where it is from. `own` is the program's.
    fn baseline(&self, graph: &Graph, own: Option<Schedule>) -> Result<(Schedule, String), Error> {
        let Some(path) = &self.baseline else {
            let plain = || (graph.default_schedule(), "declaration order on one stream".into());
            return Ok(own.map_or_else(plain, |own| (own, "the program's own schedule".into())));
        };
        Ok((
            khumbu_store::read_schedule(graph, path).map_err(file_error)?.canonical(),
            format!("the schedule in {}", path.display()),
        ))
    }

    fn tune_graph(mut self, graph: &Graph, own: Option<Schedule>, evaluator: &mut dyn Evaluator) -> Result<Run, Error> {
        let (space, baseline) = (Space::new(graph, self.streams)?, self.baseline(graph, own)?);
        self.subject.insert("streams".into(), self.streams.to_string());
        let custom = self.solver.is_some();
        let solver = match self.solver.take() {
            Some(make) => make(space),
            None => self.search.build(space),
        };
        drive(self, graph, (solver, custom), Some(baseline), Source::Measured, evaluator)
    }

    fn by_trials(mut self) -> Self {
        self.trials = self.trials.or(self.time.is_none().then_some(DEFAULT_TRIALS));
        self
    }
}

impl Tuner<Program> {
    /// Tunes a program by running it.
    pub fn new(program: Program) -> Self {
        Self::of(program)
    }

    /// Sets how far a float output may be from the baseline's, relative to its own magnitude plus
    /// its buffer's mean magnitude. The default is 1e-9 for `f64` and 1e-4 for `f32`.
    pub fn tolerance(self, tolerance: f64) -> Self {
        self.set(|options| options.tolerance = Some(tolerance))
    }

    /// Sets how long a step or a preparation may take before it counts as hung. Then a watchdog
    /// names the op, and **ends the process**. The default is five minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|options| options.timeout = timeout)
    }

    /// Collective: tunes, and returns the program with the winner loaded and its buffers as they were.
    ///
    /// # Errors
    /// On every rank, if the program or an option is wrong, the baseline fails, communication fails,
    /// or the run folder cannot be written. Other schedules that fail are only failed trials.
    pub fn tune(self) -> Result<Tuned, Error> {
        let (mut step, mut options) = (self.subject.build()?, self.options);
        let (graph, rank, ranks) = (step.graph().clone(), step.comm().rank(), step.comm().size());
        let mut limits = [options.tolerance.unwrap_or(f64::NAN), options.timeout.as_secs_f64()];
        step.comm().broadcast(&mut limits, 0)?;
        let bench = Bench::new(&mut step, Some(limits[0]).filter(|tolerance| !tolerance.is_nan()));
        let own = bench.baseline(options.streams.max(1))?;
        let mut live = Live::new(bench, Duration::try_from_secs_f64(limits[1]).unwrap_or(Duration::MAX))?;
        let record = if rank == 0 {
            options.time = options.time.or(options.trials.is_none().then_some(DEFAULT_TIME));
            options.subject.insert("ranks".into(), ranks.to_string());
            let run = options.tune_graph(&graph, own, &mut live);
            live.dismiss(
                run.as_ref().map(|run| &run.trials[run.best().expect("a run that ends has a winner")].schedule),
            )?;
            run.ok()
        } else {
            live.follow().map(|()| None)?
        };
        drop(live);
        Ok(Tuned { step, record })
    }
}

impl Tuner<Recording> {
    /// Searches a recording in place of a machine. Only its schedules are proposed.
    pub fn replay(recording: Recording) -> Self {
        Self::of(recording)
    }

    /// Tunes, and returns the run.
    ///
    /// # Errors
    /// If an option is wrong, or the run folder cannot be written.
    pub fn tune(self) -> Result<Run, Error> {
        let (mut recording, options) = (self.subject, self.options.by_trials());
        let graph = khumbu_core::Process::graph(&recording).clone();
        let baseline = options.baseline.as_ref().map(|_| options.baseline(&graph, None)).transpose()?;
        if baseline.as_ref().is_some_and(|baseline| recording.measurement(&baseline.0).is_none()) {
            return Err(Error::Input("the baseline is not one of the recorded schedules, so it has no time".into()));
        }
        let solver = options.search.build(recording.clone());
        drive(options, &graph, (solver, false), baseline, Source::Replayed, &mut recording)
    }
}

impl<E: Evaluator> Tuner<External<E>> {
    /// Tunes a graph whose schedules `evaluator` runs.
    pub fn external(graph: &Graph, evaluator: E) -> Self {
        Self::of(External(graph.clone(), evaluator))
    }

    /// Tunes, and returns the run.
    ///
    /// # Errors
    /// If an option is wrong, every trial fails, or the run folder cannot be written.
    pub fn tune(self) -> Result<Run, Error> {
        let External(graph, mut evaluator) = self.subject;
        self.options.by_trials().tune_graph(&graph, None, &mut evaluator)
    }
}

/// A [`Step`] with its best schedule loaded.
pub struct Tuned {
    step: Step,
    record: Option<Run>,
}

impl Tuned {
    /// The trials and the verdict. Only rank 0 has them.
    pub fn record(&self) -> Option<&Run> {
        self.record.as_ref()
    }
}

impl Deref for Tuned {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.step
    }
}

impl DerefMut for Tuned {
    fn deref_mut(&mut self) -> &mut Step {
        &mut self.step
    }
}
