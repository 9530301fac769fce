//! The state of one tuning: propose, measure, and in the end race.

use std::collections::BTreeMap;
use std::time::Instant;

use khumbu_core::{Measurement, Run, Schedule, Summary, Trial};

use crate::{Evaluator, Failure, Solver, sampling};

mod finish;

/// A trial within this factor of the fastest may become a finalist.
const CONTENDER: f64 = 1.05;

/// Drives a solver against an evaluator. The caller owns the loop, the budget and the files.
pub struct Tuning {
    run: Run,
    solver: Box<dyn Solver>,
    baseline: Option<Schedule>,
    started: Instant,
    /// The seconds that the run had taken before it was resumed.
    earlier: f64,
    fastest: f64,
    scale: f64,
    /// The lowest scale so far.
    calmest: f64,
    /// How many trials there were when the reference was last measured.
    referenced: Option<usize>,
    /// For trials between two references that differ: their time if the later one applies.
    hopes: Vec<(usize, f64)>,
    spent: BTreeMap<String, f64>,
    rounds: Option<usize>,
    /// How the run had ended before it was resumed, and after how many trials.
    before: Option<(Summary, usize)>,
}

impl Tuning {
    /// Starts, or resumes if `run` has trials. The baseline, if any, is the first trial.
    pub fn new(mut run: Run, mut solver: Box<dyn Solver>, baseline: Option<Schedule>) -> Self {
        for (index, trial) in run.trials.iter().enumerate().filter(|(_, trial)| !trial.schedule.original) {
            solver.observe(&trial.schedule, trial.seconds().filter(|_| !run.dropped.contains_key(&index)));
        }
        let last = run.trials.iter().rev().find_map(|trial| trial.outcome.as_ref().ok());
        Self {
            solver,
            baseline: baseline.map(|baseline| run.trials.first().map_or(baseline, |trial| trial.schedule.clone())),
            started: Instant::now(),
            earlier: run.trials.last().map_or(0.0, |trial| trial.elapsed),
            fastest: run.timed().map(|timed| timed.2).fold(f64::INFINITY, f64::min),
            scale: last.map_or(1.0, |measurement| measurement.scale),
            calmest: 1.0,
            referenced: run.trials.is_empty().then_some(0),
            hopes: Vec::new(),
            spent: BTreeMap::new(),
            rounds: None,
            before: run.summary.take().map(|summary| (summary, run.trials.len())),
            run,
        }
    }

    /// Sets the rounds of the final race in place of the evaluator's; 0 for no race.
    pub fn race_rounds(&mut self, rounds: usize) {
        self.rounds = Some(rounds);
    }

    /// The run so far.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The solver.
    pub fn solver(&self) -> &dyn Solver {
        &*self.solver
    }

    /// Seconds since the run began, not counting the time that it lay interrupted.
    pub fn elapsed(&self) -> f64 {
        self.earlier + self.started.elapsed().as_secs_f64()
    }

    /// The fastest trial's seconds a step, if any has succeeded.
    pub fn fastest(&self) -> Option<f64> {
        self.fastest.is_finite().then_some(self.fastest)
    }

    fn timed<R>(&mut self, activity: &str, work: impl FnOnce(&mut Self) -> R) -> R {
        let start = Instant::now();
        let result = work(self);
        *self.spent.entry(activity.into()).or_default() += start.elapsed().as_secs_f64();
        result
    }

    /// The next schedule to try, or `None` if the space is exhausted.
    pub fn propose(&mut self) -> Option<Schedule> {
        let first = self.baseline.clone().and_then(|mut baseline| match self.run.trials.len() {
            0 => Some(baseline),
            1 if std::mem::take(&mut baseline.original) => Some(baseline),
            _ => None,
        });
        first.or_else(|| self.timed("proposing", |tuning| tuning.solver.propose()))
    }

    /// Measures a legal schedule as the next trial.
    ///
    /// # Errors
    /// Any [`Failure`] but [`Failure::Trial`], which is the trial's outcome. Then no trial is added.
    pub fn measure(&mut self, schedule: Schedule, evaluator: &mut dyn Evaluator) -> Result<&Trial, Failure> {
        let outcome = match evaluator.stored(&schedule) {
            Some(stored) => Ok(stored),
            None => survivable(self.sample(&schedule, evaluator))?,
        };
        Ok(self.record(schedule, outcome))
    }

    /// Adds a trial whose outcome was found some other way.
    pub fn record(&mut self, schedule: Schedule, outcome: Result<Measurement, String>) -> &Trial {
        let trial = Trial::new(schedule, outcome, self.elapsed());
        if !trial.schedule.original {
            self.timed("proposing", |tuning| tuning.solver.observe(&trial.schedule, trial.seconds()));
        }
        self.fastest = self.fastest.min(trial.seconds().unwrap_or(f64::INFINITY));
        self.run.trials.push_mut(trial)
    }

    fn sample(&mut self, schedule: &Schedule, evaluator: &mut dyn Evaluator) -> Result<Measurement, Failure> {
        let every = evaluator.effort().reference_every;
        if self.referenced.is_none_or(|count| self.run.trials.len() >= count + every) {
            self.reference(evaluator)?;
        }
        self.timed("checking", |_| evaluator.admit(schedule))?;
        let best = self.fastest * self.scale;
        let mut measurement = self.timed("measuring", |_| sampling::measure(evaluator, schedule, best))?;
        (measurement.scale, measurement.unchecked) = (self.scale, !evaluator.checks_results());
        // A slow spell may have ended since the reference was measured, which would flatter this trial.
        if self.scale > self.calmest && measurement.seconds() < CONTENDER * self.fastest {
            self.reference(evaluator)?;
            measurement.scale = measurement.scale.min(self.scale);
        }
        if !schedule.original && self.run.trials.iter().all(|trial| trial.schedule.original) {
            self.hint(schedule, evaluator)?;
        }
        Ok(measurement)
    }

    fn hint(&mut self, schedule: &Schedule, evaluator: &mut dyn Evaluator) -> Result<(), Failure> {
        let profiles = optional(self.timed("profiling", |_| evaluator.profile(schedule)))?;
        self.solver.hint(schedule, &profiles);
        Ok(())
    }

    /// Measures the first successful trial again, to learn how fast the machine is now.
    fn reference(&mut self, evaluator: &mut dyn Evaluator) -> Result<(), Failure> {
        let since = self.referenced.replace(self.run.trials.len());
        let first = self.run.timed().next().filter(|_| evaluator.effort().reference_every > 0);
        let Some((schedule, original)) = first.map(|(_, schedule, seconds)| (schedule.clone(), seconds)) else {
            return Ok(());
        };
        if since.is_none() {
            // The run was resumed, and the evaluator has yet to see its baseline.
            survivable(evaluator.admit(&schedule))?.ok();
            self.hint(&schedule, evaluator)?;
        }
        let before = self.scale;
        let now = self.timed("reference", |_| sampling::rescale(evaluator, &schedule, original, before));
        self.scale = survivable(now)?.unwrap_or(before);
        self.calmest = self.calmest.min(self.scale);
        if self.scale > before {
            let trials = self.run.trials.iter().enumerate().skip(since.unwrap_or(usize::MAX));
            self.hopes
                .extend(trials.filter_map(|(index, trial)| Some((index, trial.seconds()? * before / self.scale))));
        }
        Ok(())
    }
}

/// For work that a tuning can do without.
fn optional<T: Default>(result: Result<T, Failure>) -> Result<T, Failure> {
    match result {
        Err(Failure::Trial(_) | Failure::Interrupted) => Ok(T::default()),
        result => result,
    }
}

/// Separates the failures that end a tuning from those that only end a trial.
fn survivable<T>(result: Result<T, Failure>) -> Result<Result<T, String>, Failure> {
    match result {
        Err(Failure::Trial(cause)) => Ok(Err(cause)),
        result => result.map(Ok),
    }
}
