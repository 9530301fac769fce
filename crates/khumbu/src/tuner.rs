//! The tuner, and the things that it can tune.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use khumbu_core::{Graph, Recording, Run, Space};
use khumbu_runtime::{DefaultFloats, Error, Finding, Program, Step};
use khumbu_search::{Evaluator, Search, Solver};

use crate::options::Options;
use crate::tuning::budget::Clock;
use crate::tuning::now;
use crate::tuning::setup::{Progress, Setup};
use crate::tuning::time_loop::Online;
use crate::tuning::watchdog::{DEFAULT_TIMEOUT, Watchdog};

/// Searches for the fastest schedule of a [`Program`], of a [`Recording`], or of a graph with an
/// [`Evaluator`] of one's own.
///
/// Without a budget, a program gets 8 seconds, but at least six trials, and the others get 100 trials.
/// For a program, all ranks call `tune`, and rank 0's options are the ones that count.
#[must_use = "nothing is tuned until `tune` is called"]
pub struct Tuner<S> {
    subject: S,
    setup: Setup,
}

/// A graph whose schedules something else runs. See [`Tuner::external`].
pub struct External<E>(Graph, E);

impl<S> Tuner<S> {
    fn of(subject: S) -> Self {
        Self { subject, setup: Setup::default() }
    }

    fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.setup.options);
        self
    }

    /// Replaces all options that are plain data, which is all but `solver`, `progress`, `stop_on` and `clock`.
    pub fn options(self, options: Options) -> Self {
        self.set(|own| *own = options)
    }

    /// Sets the most streams that a schedule may use. The default is 2.
    pub fn streams(self, streams: usize) -> Self {
        self.set(|options| options.streams = streams)
    }

    /// Picks a built-in solver, with its options and seed.
    pub fn search(self, search: Search) -> Self {
        self.set(|options| options.set_search(search))
    }

    /// Uses a solver of one's own, except on a recording.
    pub fn solver<T: Solver + 'static>(mut self, make: impl FnOnce(Space) -> T + Send + 'static) -> Self {
        self.setup.own_solver = Some(Box::new(|space| Box::new(make(space))));
        self
    }

    /// Stops after this many distinct schedules, the baseline included.
    ///
    /// With neither this nor a [`time`](Self::time), the search stops once more trials are unlikely to gain 1%.
    pub fn trials(self, trials: usize) -> Self {
        self.set(|options| options.trials = Some(trials))
    }

    /// Stops searching after this long. The final race comes on top.
    pub fn time(self, time: Duration) -> Self {
        self.set(|options| options.time = Some(time))
    }

    /// Fixes the rounds of the final race; 0 for none. A verdict takes six. Otherwise the
    /// race grows with the search, and goes on while it is undecided.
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

    /// Writes a run folder, going on from the trials in it if it has any. `tune` keeps that run's solver, seed, limits and
    /// total budget, unless others are given.
    pub fn resume(self, folder: impl Into<PathBuf>) -> Self {
        self.out(folder).set(|options| options.resume = true)
    }

    /// Starts from the run folder of an earlier tuning of the same graph, at another size, on other ranks or on
    /// another machine. Its winners are tried first and its trials guide the search, but all is measured afresh.
    pub fn start_from(self, folder: impl Into<PathBuf>) -> Self {
        self.set(|options| options.from = Some(folder.into()))
    }

    /// Records a fact about the input, such as its size. Resuming needs the same facts.
    pub fn about(self, key: &str, value: impl ToString) -> Self {
        self.set(|options| drop(options.about.insert(key.into(), value.to_string())))
    }

    /// Records a fact that may differ when the run is resumed, such as a path.
    pub fn note(self, key: &str, value: impl ToString) -> Self {
        self.set(|options| drop(options.notes.insert(key.into(), value.to_string())))
    }

    /// Calls `report` after each trial.
    pub fn progress(mut self, report: impl FnMut(Progress) + Send + 'static) -> Self {
        self.setup.progress = Some(Box::new(report));
        self
    }

    /// Ends the tuning, with the best so far and no race, soon after `flag` is set on any rank.
    pub fn stop_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.setup.stop = flag;
        self
    }

    /// Reads the time from `now` in place of the system's clock, so that a simulated machine can be tuned without waiting
    /// for it. It measures every budget, and the steps of a time loop.
    pub fn clock(mut self, now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        self.setup.clock = Clock(Arc::new(now));
        self
    }

    /// For a program: sets how far a float output may be from the baseline's, relative to its own
    /// magnitude plus the median magnitude in its buffer. The default is 1e-9 for `f64` and 1e-4 for `f32`.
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

impl Tuner<Program> {
    /// Tunes a program by running it.
    pub fn new(program: Program) -> Self {
        Self::of(program)
    }

    /// Collective: tunes, and returns the program with the winner loaded and its buffers as they were.
    ///
    /// # Errors
    /// On every rank, if the program or an option is wrong, the baseline fails or is not repeatable, most
    /// trials give a wrong result, communication fails,
    /// or the run folder cannot be written. Other schedules that fail are only failed trials.
    pub fn tune(self) -> Result<Tuned, Error> {
        let mut step = self.subject.build()?;
        let record = Tuner { subject: &mut step, setup: self.setup }.tune()?;
        Ok(Tuned { step, record })
    }
}

impl<'a> Tuner<&'a mut Step> {
    /// Tunes or checks a program that is already built.
    pub fn on(step: &'a mut Step) -> Self {
        Self::of(step)
    }

    /// Collective: tunes, loads the winner, and leaves the buffers as they were. Rank 0 gets the run,
    /// unless the tuning was stopped before its first trial had ended.
    ///
    /// # Errors
    /// As for a [`Program`]. Then the schedule that was loaded stays.
    pub fn tune(mut self) -> Result<Option<Run>, Error> {
        let _floats = DefaultFloats::enter();
        if self.subject.rank() == 0 {
            self.setup.keep_stored_options();
        }
        now::step(self.setup, self.subject)
    }

    /// Collective: begins to tune inside the application's own time loop, which then calls
    /// [`Online::step`]. Its first twelve steps or so race one guess against the baseline, and give a verdict. A larger
    /// budget then searches on, while that costs a few percent of the time of `steps` at most. After those it has settled.
    ///
    /// No host op or message is repeated. If the program has loops, its device ops run a few times more, to test each
    /// cut. Choices and parameters take only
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
        let _floats = DefaultFloats::enter();
        Online::start(self.subject, self.setup, steps)
    }

    /// Collective: looks for mistakes in what the ops declare, and returns a sentence for each: a step that cannot be
    /// repeated, work that outlives its op, a reach that is too short, pairs of ops that lack a dependency, and ops that
    /// differ from the original step. The buffers end as they were. After a mistake that could change a result, the step
    /// runs only untuned.
    ///
    /// # Errors
    /// If an op fails in the declared order.
    pub fn check(self) -> Result<Vec<String>, Error> {
        Ok(self.findings()?.iter().map(ToString::to_string).collect())
    }

    /// Collective: as [`check`](Self::check), before the findings are put into words.
    ///
    /// # Errors
    /// As there.
    pub fn findings(self) -> Result<Vec<Finding>, Error> {
        let _floats = DefaultFloats::enter();
        let options = self.setup.for_step(self.subject)?.options;
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        crate::tuning::crash::catch_crashes();
        let what = "during the check\nAn op that waits for another rank must name its channel, or be declared collective. \
             The check also disturbs the data slightly, which may keep a loop from ending.";
        Watchdog::start(self.subject, timeout)
            .watch(&what.into(), || khumbu_runtime::check(self.subject, options.tolerance))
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
        let _floats = DefaultFloats::enter();
        now::replay(self.setup, self.subject)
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
        now::external(self.setup, &graph, &mut evaluator)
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
