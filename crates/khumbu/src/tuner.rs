//! The tuner, and the things that it can tune.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use khumbu_core::{Graph, Recording, Run, Schedule, Source, Space};
use khumbu_runtime::{Error, Program, Step};
use khumbu_search::{Evaluator, Search, Solver};

use crate::Online;
use crate::drive::drive;
use crate::live::Live;
use crate::options::Options;
use crate::watchdog::Watchdog;

/// The budget of a program's tuning, if none is set.
const DEFAULT_TIME: Duration = Duration::from_secs(8);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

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
        Self { subject, options: Options { streams: 2, ..Options::default() } }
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
    pub fn solver<T: Solver + 'static>(self, make: impl FnOnce(Space) -> T + Send + 'static) -> Self {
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
    pub fn progress(self, report: impl FnMut(Progress) + Send + 'static) -> Self {
        self.set(|options| options.progress = Some(Box::new(report)))
    }

    /// Ends the tuning, with the best so far and no race, soon after `flag` is set.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        self.set(|options| options.stop = flag)
    }

    /// For a program: sets how far a float output may be from the baseline's, relative to its own
    /// magnitude plus its buffer's mean magnitude. The default is 1e-9 for `f64` and 1e-4 for `f32`.
    pub fn tolerance(self, tolerance: f64) -> Self {
        self.set(|options| options.tolerance = Some(tolerance))
    }

    /// For a program: sets how long a step or a preparation may take before it counts as hung. Then
    /// a watchdog names the op, and **ends the process**. The default is five minutes, and no limit
    /// inside an application's time loop.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|options| options.timeout = Some(timeout))
    }
}

pub(crate) fn winner(run: &Run) -> &Schedule {
    &run.trials[run.best().expect("a run that ends has a winner")].schedule
}

impl Tuner<Program> {
    /// Tunes a program by running it.
    pub fn new(program: Program) -> Self {
        Self::of(program)
    }

    /// Collective: tunes, and returns the program with the winner loaded and its buffers as they were.
    ///
    /// # Errors
    /// On every rank, if the program or an option is wrong, the baseline fails, communication fails,
    /// or the run folder cannot be written. Other schedules that fail are only failed trials.
    pub fn tune(self) -> Result<Tuned, Error> {
        let mut step = self.subject.build()?;
        let record = Tuner { subject: &mut step, options: self.options }.tune()?;
        Ok(Tuned { step, record })
    }
}

impl<'a> Tuner<&'a mut Step> {
    /// Tunes or checks a program that is already built.
    pub fn on(step: &'a mut Step) -> Self {
        Self::of(step)
    }

    /// Collective: tunes, loads the winner, and leaves the buffers as they were. Rank 0 gets the run.
    ///
    /// # Errors
    /// As for a [`Program`]. Then the schedule that was loaded stays.
    pub fn tune(self) -> Result<Option<Run>, Error> {
        let step = self.subject;
        let mut options = self.options.for_step(step)?;
        let (before, leads) = (step.schedule().clone(), khumbu_runtime::ranks(step).rank() == 0);
        options.time = options.time.or(options.trials.is_none().then_some(DEFAULT_TIME));
        let plan = leads.then(|| options.space_of(step));
        let mut live =
            Live::new(step, options.tolerance, options.timeout.unwrap_or(DEFAULT_TIMEOUT), Arc::clone(&options.stop))?;
        let record = match plan {
            Some(plan) => {
                let run = plan.and_then(|(space, baseline)| options.search(space, baseline, &mut live, None));
                live.dismiss(run.as_ref().map(winner)).map(|()| run.ok())
            }
            None => live.follow().map(|()| None),
        };
        let reset = live.reset();
        let record = record.inspect_err(|_| drop(step.load(&before)))?;
        reset.map(|()| record)
    }

    /// Collective: begins to tune inside the application's own time loop, which then calls
    /// [`Online::step`]. It has settled on the winner after at most `steps`.
    ///
    /// No step is repeated, so results cannot be compared. Choices and parameters therefore take only
    /// the baseline's values, those that passed together in the run folder's checked trials, and those that are
    /// [declared equivalent](Program::equivalent). The run folder is always resumed: if it holds
    /// a tuning that spent as many steps, its winner is used from the first step on.
    ///
    /// ```
    /// # use khumbu::{Program, Tuner};
    /// # khumbu::launch(2, |comm| {
    /// let mut program = Program::new("count", &comm);
    /// let [a, b] = ["a", "b"].map(|name| program.buffer(name, vec![0]));
    /// program.device("a").writes(a).run(move |op| op.write(a)[0] += 1);
    /// program.device("b").writes(b).run(move |op| op.write(b)[0] += 2);
    /// let mut step = program.build()?;
    ///
    /// let mut online = Tuner::on(&mut step).online(100)?;
    /// for _ in 0..150 {
    ///     online.step(&mut step)?;
    /// }
    /// assert!(online.is_settled() && step.buffers().get(a) == [150]);
    /// # Ok(())
    /// # })?;
    /// # Ok::<(), khumbu::Error>(())
    /// ```
    ///
    /// # Errors
    /// On every rank, if an option is wrong, or the run folder is of another program.
    pub fn online(self, steps: usize) -> Result<Online, Error> {
        let options = self.options.for_step(self.subject)?;
        Online::start(self.subject, options, steps)
    }

    /// Collective: looks for mistakes in what the ops declare, and returns a sentence for each. It
    /// delays each op as long as the graph allows, to find pairs that lack a dependency, and compares the
    /// buffers around each op, to find writes that were not declared. The buffers end as they were.
    ///
    /// # Errors
    /// If an op fails in the declared order.
    pub fn check(self) -> Result<Vec<String>, Error> {
        let timeout = self.options.for_step(self.subject)?.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let what =
            "during the check\nAn op that waits for another rank must name its channel, or be declared collective.";
        Watchdog::start(self.subject, timeout).watch(&what.into(), || khumbu_runtime::check(self.subject))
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
        let (mut recording, options) = (self.subject, self.options.without_step());
        let graph = khumbu_core::Process::graph(&recording).clone();
        let baseline = options.baseline.as_ref().map(|_| options.baseline(&graph, None)).transpose()?;
        if baseline.as_ref().is_some_and(|baseline| recording.measurement(&baseline.0).is_none()) {
            return Err(Error::Input("the baseline is not one of the recorded schedules, so it has no time".into()));
        }
        let solver = options.search.build(recording.clone());
        drive(options, &graph, (solver, false), baseline, Source::Replayed, &mut recording, None)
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
        let mut options = self.options.without_step();
        let (space, baseline) = (Space::new(&graph, options.streams)?, options.baseline(&graph, None)?);
        options.subject.insert("streams".into(), options.streams.to_string());
        options.search(space, baseline, &mut evaluator, None)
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
