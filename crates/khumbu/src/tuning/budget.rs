//! What a tuning may spend, and what it has spent: trials, seconds, and steps of an application. Only this reads the clock.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use khumbu_core::{Run, StopReason};

use crate::options::Options;

/// The limits of a search that was given none: a time for a program, and trials for anything else.
pub(super) const DEFAULT_TIME: Duration = Duration::from_secs(8);
pub(super) const DEFAULT_TRIALS: usize = 100;
/// The default time never ends a search before this many trials, or a slow step would spend it all on the baseline.
const FEWEST_TRIALS_BY_DEFAULT: f64 = 6.0;

/// A time loop keeps this share of its steps for the final race, within these bounds. The fewest are eight rounds of three
/// schedules, and one profile.
const RACE_SHARE: f64 = 0.35;
const RACE_SAMPLES: (usize, usize) = (25, 500);
/// The search may cost this share of the time that the budget's steps would take untuned.
const SEARCH_COST: f64 = 0.04;
/// A sample of steps that run together has at least two. It may have four, or an eighth of the budget if that is more.
const BATCH: (usize, usize) = (2, 4);
const BATCHES_IN_A_BUDGET: usize = 8;

/// Tells the time since any fixed moment.
#[derive(Clone)]
pub(crate) struct Clock(pub Arc<dyn Fn() -> Duration + Send + Sync>);

impl Default for Clock {
    fn default() -> Self {
        let start = Instant::now();
        Self(Arc::new(move || start.elapsed()))
    }
}

impl Clock {
    pub fn seconds(&self) -> f64 {
        (self.0)().as_secs_f64()
    }
}

/// The protocol asks it what is left, and a time loop's driver tells it of each step.
pub(super) struct Budget {
    clock: Clock,
    /// The clock's reading when the run began, as if it had never lain interrupted.
    began: f64,
    trials: Option<usize>,
    time: Option<Duration>,
    /// Whether the user set no limit, so that the search also ends when its solver is done.
    pub is_default: bool,
    stop: Arc<AtomicBool>,
    /// When the application last handed over control, unless it has it back.
    entered: Cell<Option<f64>>,
    held: Cell<f64>,
    /// Only a time loop has them.
    pub steps: Option<Steps>,
}

/// A time loop's steps.
pub(super) struct Steps {
    limit: usize,
    /// Those that earlier jobs took.
    earlier: usize,
    taken: Cell<usize>,
    /// The seconds in this job's steps, except for those that tested a schedule.
    stepping: Cell<f64>,
    /// The fewest steps in a sample.
    pub series: Cell<usize>,
    /// The most steps in a sample of a schedule that runs several together.
    batch: Cell<usize>,
}

/// A moment at which a time loop could have settled, for steps of `seconds` each.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    held: f64,
    taken: usize,
    seconds: f64,
}

impl Budget {
    /// The budget of a job that began at `entered`, and goes on with `run`.
    pub fn new(
        options: &Options,
        is_default: bool,
        clock: Clock,
        stop: Arc<AtomicBool>,
        run: &Run,
        entered: f64,
    ) -> Self {
        Self {
            began: clock.seconds() - run.trials.last().map_or(0.0, |trial| trial.elapsed),
            clock,
            trials: options.trials,
            time: options.time,
            is_default,
            stop,
            entered: Cell::new(Some(entered)),
            held: Cell::new(0.0),
            steps: None,
        }
    }

    /// The seconds that the run has taken, in all its jobs.
    pub fn elapsed(&self) -> f64 {
        self.clock.seconds() - self.began
    }

    /// The seconds for which this job's tuning has had control.
    pub fn held(&self) -> f64 {
        self.held.get() + self.entered.get().map_or(0.0, |entered| self.clock.seconds() - entered)
    }

    /// Notes whether the tuning has control from now on, or the application.
    pub fn hold(&self, has_control: bool) {
        self.held.set(self.held());
        self.entered.set(has_control.then(|| self.clock.seconds()));
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn trials_left(&self, run: &Run) -> Option<usize> {
        self.trials.map(|most| most.saturating_sub(run.trials.len()))
    }

    /// The share of the search's budget that is spent, by the limit that is nearest.
    pub fn searched(&self, run: &Run) -> (f64, StopReason) {
        let trials = run.trials.len() as f64;
        let by_trials = self.trials.map_or(0.0, |most| trials / most as f64);
        let by_time = self.time.map_or(0.0, |time| self.elapsed() / time.as_secs_f64());
        let by_time = by_time.min(if self.is_default { trials / FEWEST_TRIALS_BY_DEFAULT } else { trials });
        let by_steps = self.steps.as_ref().filter(|_| trials > 0.0).map_or(0.0, Steps::searched);
        let shares = [(by_steps, StopReason::Steps), (by_time, StopReason::Time), (by_trials, StopReason::Trials)];
        let shares = shares.map(|(share, limit)| (share.min(1.0), limit));
        shares.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are three")
    }

    /// This moment, at which steps of `seconds` are to be had.
    pub fn mark(&self, seconds: f64) -> Mark {
        Mark { held: self.held(), taken: self.steps.as_ref().map_or(0, |steps| steps.taken.get()), seconds }
    }

    /// Whether a time loop that has made `trials` can afford one more. All that it has lost by not settling at `mark` counts
    /// as cost, so that a larger budget does not make the job noticeably slower than a smaller one would.
    pub fn affords_a_trial(&self, mark: Mark, trials: usize, baseline_seconds: f64) -> bool {
        let Some(steps) = &self.steps else { return true };
        let lost = self.held() - mark.held - (steps.taken.get() - mark.taken) as f64 * mark.seconds;
        let overhead_of_a_trial = (self.held() - steps.stepping.get()) / trials.max(1) as f64;
        lost + overhead_of_a_trial <= SEARCH_COST * steps.limit as f64 * baseline_seconds
    }

    /// In a time loop: the step from which on a job with these times is ahead of one that ran only the baseline.
    pub fn break_even(&self, baseline_seconds: f64, best_seconds: f64) -> Option<u64> {
        let excess = self.held() - self.steps.as_ref()?.taken.get() as f64 * best_seconds;
        Some((excess / (baseline_seconds - best_seconds)).ceil().max(1.0) as u64)
    }
}

impl Steps {
    pub fn new(limit: usize, series: usize, run: &Run) -> Self {
        let earlier = run.trials.iter().flat_map(|trial| &trial.outcome).filter(|time| time.unchecked);
        Self {
            limit,
            earlier: earlier.map(|time| time.samples).sum(),
            taken: Cell::new(0),
            stepping: Cell::new(0.0),
            series: Cell::new(series),
            batch: Cell::new(BATCH.1.max(limit / BATCHES_IN_A_BUDGET)),
        }
    }

    pub fn count(&self, seconds: f64) {
        self.taken.update(|taken| taken + 1);
        self.stepping.update(|stepping| stepping + seconds);
    }

    pub fn taken(&self) -> usize {
        self.taken.get()
    }

    /// The steps that are not kept for the final race.
    fn for_searching(&self) -> usize {
        let share = ((RACE_SHARE * self.limit as f64) as usize).min(RACE_SAMPLES.1);
        self.limit.saturating_sub(share.max(RACE_SAMPLES.0 * self.series.get()))
    }

    fn searched(&self) -> f64 {
        (self.earlier + self.taken.get()) as f64 / self.for_searching().max(1) as f64
    }

    /// Earlier jobs have not used up the race's steps.
    pub fn left(&self) -> usize {
        (self.limit - self.earlier.min(self.for_searching())).saturating_sub(self.taken.get())
    }

    /// The steps in a sample of a schedule that runs `together` at once. Fewer than those only understate its gain.
    pub fn in_a_sample(&self, together: usize) -> usize {
        self.series.get().next_multiple_of(together).min(self.batch.get()).max(self.series.get())
    }

    /// Shortens batches, until each of `rounds` has room for one and for a sample of the baseline.
    pub fn make_room_for(&self, rounds: usize) {
        self.batch.update(|batch| batch.min((self.left() / rounds).saturating_sub(self.series.get())).max(BATCH.0));
    }
}
