//! The state of one tuning: propose, measure, and in the end race.
//!
//! A tuning runs nothing itself. It keeps an *agenda* of tasks, each of which needs one measurement
//! or more. [`Tuning::ask`] says what the first task needs, and [`Tuning::tell`] hands it the answer,
//! upon which the task may put others in its place. `trial` has the tasks that measure one schedule,
//! `reference` those that watch the machine, `finish` those that pick the winner, and `simplify` those
//! that undo its needless changes.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use khumbu_core::{Measurement, Run, Schedule, StopReason, Trial};

use crate::{Answer, Effort, Evaluator, Failure, Request, Solver};

mod finish;
mod reference;
mod simplify;
mod trial;

/// Something on the agenda.
enum Task {
    Trial(trial::Task),
    Reference(reference::Task),
    Finish(finish::Task),
    Simplify(simplify::Task),
}

/// What a task needs to have measured, and the activity that the time for it counts as.
type Need = (Request, &'static str);

/// An answer, less the failures that end the whole tuning.
enum Told {
    Answered(Answer),
    Failed(String),
    Interrupted,
}

/// Drives a solver against a machine. The caller owns the loop, the budget and the files.
///
/// With an [`Evaluator`], call [`measure`](Self::measure) for each proposal, and then
/// [`finish`](Self::finish). Where measurements cannot be made on demand, as in an application's time loop,
/// call [`begin_trial`](Self::begin_trial) or [`begin_finish`](Self::begin_finish) instead, and then
/// [`ask`](Self::ask) and [`tell`](Self::tell) in turn until nothing more is asked.
pub struct Tuning {
    run: Run,
    solver: Box<dyn Solver>,
    baseline: Option<Schedule>,
    effort: Effort,
    checks_results: bool,
    agenda: VecDeque<Task>,
    /// The activity of the request that is being answered, and when that was asked.
    asked: Option<(&'static str, Instant)>,
    started: Instant,
    /// The seconds that the run had taken before it was resumed.
    earlier_seconds: f64,
    spent: BTreeMap<String, f64>,
    fastest: f64,
    lower_bound: Option<f64>,
    /// Whether the solver has been given a profile.
    is_hinted: bool,
    machine: reference::Machine,
    ending: finish::Ending,
    simplifier: simplify::Simplifier,
}

impl Tuning {
    /// Starts, or resumes if `run` has trials. The baseline, if any, is the first trial. If that stands
    /// for the program's [original step](Schedule::original), its actions are the second.
    pub fn new(mut run: Run, mut solver: Box<dyn Solver>, baseline: Option<Schedule>) -> Self {
        for (index, trial) in run.trials.iter().enumerate().filter(|(_, trial)| !trial.schedule.original) {
            note_noise(&mut *solver, trial);
            solver.observe(&trial.schedule, trial.seconds().filter(|_| !run.dropped.contains_key(&index)));
        }
        Self {
            solver,
            baseline: baseline.map(|baseline| run.trials.first().map_or(baseline, |trial| trial.schedule.clone())),
            effort: Effort::CHEAP,
            checks_results: true,
            agenda: VecDeque::new(),
            asked: None,
            started: Instant::now(),
            earlier_seconds: run.trials.last().map_or(0.0, |trial| trial.elapsed),
            spent: BTreeMap::new(),
            fastest: run.timed().map(|timed| timed.2).fold(f64::INFINITY, f64::min),
            lower_bound: None,
            is_hinted: false,
            machine: reference::Machine::of(&run),
            ending: finish::Ending::taken_from(&mut run),
            simplifier: simplify::Simplifier::default(),
            run,
        }
    }

    /// Sets the rounds of the final race in place of the evaluator's; 0 for no race.
    pub fn race_rounds(&mut self, rounds: usize) {
        self.ending.fixed_rounds = Some(rounds);
    }

    /// The run so far.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Gives up the run, as it stands.
    pub fn into_run(self) -> Run {
        self.run
    }

    /// The solver.
    pub fn solver(&self) -> &dyn Solver {
        &*self.solver
    }

    /// Seconds since the run began, not counting the time that it lay interrupted.
    pub fn elapsed(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }

    /// The fastest trial's seconds a step, if any has succeeded.
    pub fn fastest(&self) -> Option<f64> {
        self.fastest.is_finite().then_some(self.fastest)
    }

    /// The seconds per step that no order can beat with the baseline's choices, once that has been profiled.
    pub fn lower_bound(&self) -> Option<f64> {
        self.lower_bound
    }

    /// The next schedule to try, or `None` if the space is exhausted.
    pub fn propose(&mut self) -> Option<Schedule> {
        match (self.baseline.clone(), self.run.trials.len()) {
            (Some(baseline), 0) => Some(baseline),
            (Some(mut declared), 1) if declared.original => {
                declared.original = false;
                Some(declared)
            }
            _ => {
                let start = Instant::now();
                let proposal = self.solver.propose();
                self.charge("proposing", start);
                proposal
            }
        }
    }

    /// Measures a legal schedule as the next trial.
    ///
    /// # Errors
    /// Any [`Failure`] but [`Failure::Trial`], which is the trial's outcome. Then no trial is added.
    pub fn measure(&mut self, schedule: Schedule, evaluator: &mut dyn Evaluator) -> Result<&Trial, Failure> {
        if let Some(stored) = evaluator.stored(&schedule) {
            return Ok(self.record(schedule, Ok(stored)));
        }
        self.begin_trial(schedule, evaluator.effort(), evaluator.checks_results());
        while let Some(request) = self.ask()? {
            self.tell(request.put_to(evaluator))?;
        }
        Ok(self.run.trials.last().expect("the last task recorded the trial"))
    }

    /// Adds a trial whose outcome was found some other way.
    pub fn record(&mut self, schedule: Schedule, outcome: Result<Measurement, String>) -> &Trial {
        let trial = Trial::new(schedule, outcome, self.elapsed());
        if !trial.schedule.original {
            let start = Instant::now();
            note_noise(&mut *self.solver, &trial);
            self.solver.observe(&trial.schedule, trial.seconds());
            self.charge("proposing", start);
        }
        self.fastest = self.fastest.min(trial.seconds().unwrap_or(f64::INFINITY));
        self.run.trials.push_mut(trial)
    }

    /// Races the finalists against the baseline, and profiles the winner. Once `hurry` returns
    /// true nothing more is measured, and without a race the fastest trial wins. A run that was
    /// resumed and has no new trials keeps its verdict, or goes on with its race.
    ///
    /// # Errors
    /// If no trial succeeded, or the evaluator fails for good.
    pub fn finish(
        mut self,
        stop: StopReason,
        evaluator: &mut dyn Evaluator,
        hurry: &dyn Fn() -> bool,
    ) -> Result<Run, Failure> {
        self.begin_finish(stop, evaluator.effort(), evaluator.checks_results());
        while let Some(request) = self.ask()? {
            let is_skipped = hurry() && !matches!(request, Request::Admit(_));
            self.tell(if is_skipped { Err(Failure::Interrupted) } else { request.put_to(evaluator) })?;
        }
        if let Some(summary) = self.run.summary.as_mut().filter(|summary| !summary.unfinished_race.is_empty())
            && hurry()
        {
            summary.stop = StopReason::Interrupted;
        }
        Ok(self.run)
    }

    /// Begins to measure a legal schedule. Once nothing more is asked, it is the run's last trial. The
    /// other arguments are as an [`Evaluator`] would give them.
    pub fn begin_trial(&mut self, schedule: Schedule, effort: Effort, checks_results: bool) {
        self.begin(trial::Task::Begin(schedule).into(), effort, checks_results);
    }

    /// Begins what [`finish`](Self::finish) does. Once nothing more is asked, the run has its summary.
    pub fn begin_finish(&mut self, stop: StopReason, mut effort: Effort, checks_results: bool) {
        // A search that stopped by itself was short. Its race still doubles while it is undecided.
        // No limit must stay no limit, as what follows the race then counts samples and ignores the clock.
        if stop == StopReason::Converged && effort.race_time != Duration::MAX {
            effort.race_time /= 2;
        }
        self.ending.stop = stop;
        self.begin(finish::Task::Review.into(), effort, checks_results);
    }

    fn begin(&mut self, task: Task, effort: Effort, checks_results: bool) {
        self.agenda = VecDeque::from([task]);
        self.effort = effort;
        self.checks_results = checks_results;
    }

    /// What must be measured next, or `None` if the work that was begun is done.
    ///
    /// # Errors
    /// At the finish, if no trial succeeded.
    pub fn ask(&mut self) -> Result<Option<Request>, Failure> {
        while let Some(mut task) = self.agenda.pop_front() {
            let need = match &mut task {
                Task::Trial(task) => task.need(&self.run),
                Task::Reference(task) => task.need(&self.run),
                Task::Finish(task) => task.need(&self.run),
                Task::Simplify(task) => task.need(&self.run),
            };
            if let Some((request, activity)) = need {
                self.agenda.push_front(task);
                self.asked = Some((activity, Instant::now()));
                return Ok(Some(request));
            }
            self.perform(task, None)?;
        }
        Ok(None)
    }

    /// Takes the answer to what was asked last.
    ///
    /// # Errors
    /// If that is a failure which ends the work that was begun: a fatal one, an outage, or an
    /// interruption of a trial. It is also an outage when a schedule fails and then the baseline does too.
    ///
    /// # Panics
    /// If nothing was asked, or the answer is to another kind of request.
    pub fn tell(&mut self, answer: Result<Answer, Failure>) -> Result<(), Failure> {
        let (activity, start) = self.asked.take().expect("a tuning is told only what it asked");
        self.charge(activity, start);
        let task = self.agenda.pop_front().expect("the task that asked is still first");
        let outcome = match answer {
            Ok(answer) => self.perform(task, Some(Told::Answered(answer))),
            Err(Failure::Trial(cause)) => self.perform(task, Some(Told::Failed(cause))),
            Err(Failure::Interrupted) => self.perform(task, Some(Told::Interrupted)),
            Err(failure) => Err(failure),
        };
        outcome.inspect_err(|_| self.agenda.clear())
    }

    /// Advances a task. It is told nothing if it needed nothing.
    fn perform(&mut self, task: Task, told: Option<Told>) -> Result<(), Failure> {
        match task {
            Task::Trial(task) => self.advance_trial(task, told),
            Task::Reference(task) => self.advance_reference(task, told),
            Task::Finish(task) => self.advance_finish(task, told),
            Task::Simplify(task) => {
                self.advance_simplification(task, told);
                Ok(())
            }
        }
    }

    /// Puts a task before all others.
    fn do_next(&mut self, task: impl Into<Task>) {
        self.agenda.push_front(task.into());
    }

    fn charge(&mut self, activity: &str, start: Instant) {
        *self.spent.entry(activity.into()).or_default() += start.elapsed().as_secs_f64();
    }
}

/// Tells the solver how far a trial's median lay above its time, which is a low percentile.
fn note_noise(solver: &mut dyn Solver, trial: &Trial) {
    if let Ok(measurement) = &trial.outcome {
        let [_, low, median, ..] = measurement.percentiles;
        if low > 0.0 {
            solver.note_noise(median / low - 1.0);
        }
    }
}

/// For an answer that does not fit its request.
fn mismatch() -> ! {
    panic!("the answer is to another kind of request")
}
