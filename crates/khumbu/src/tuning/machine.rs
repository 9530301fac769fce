//! The tuning as a whole, as a state machine that is asked and told. It measures nothing itself.
//!
//! ```text
//!   between trials ──next_trial──▶ in a trial ──(its last answer)──▶ between trials
//!         │                            │ interrupted, or an outage
//!         └────end_search, or the budget is spent────▶ finishing ──(its last answer)──▶ close
//! ```

use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::{Measurement, Run, Schedule, Source, StopReason, Summary};
use khumbu_runtime::Error;
use khumbu_search::{Answer, Effort, Failure, Goal, Request, SolverKind, Tuning};

use super::files::Files;
use super::setup::{Problem, Progress, Setup};
use crate::file_error;

/// The default limit on time never ends a search before this many trials. Otherwise a slow step would spend it all on
/// the original and the declared order, and the solver's best guesses would go untried.
const FEWEST_TRIALS_BY_DEFAULT: f64 = 6.0;

/// What the machine wants of its caller.
pub(super) enum Question {
    /// Call `next_trial`, or `end_search`.
    GoOn,
    /// Do this, and `tell` what came of it.
    Measure(Request),
    /// Call `close`.
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    BetweenTrials,
    InTrial,
    Finishing,
}

/// How the caller measures. These are an evaluator's `effort` and `checks_results`.
#[derive(Clone, Copy)]
pub(super) struct Method {
    pub effort: Effort,
    pub checks_results: bool,
}

pub(super) struct Machine {
    tuning: Tuning,
    setup: Setup,
    /// The caller may change it, for the trials that have not begun.
    pub method: Method,
    phase: Phase,
    files: Option<Files>,
    /// The schedule that an earlier job died on, with the cause if that counts as its failure.
    unfinished: Option<(Schedule, Option<String>)>,
    /// The share of the budget that is spent.
    done: f64,
    /// Whether the caller could not measure because it was asked to stop.
    is_interrupted: bool,
    /// Whether the caller's own budget is spent, so that no later job will go on with the race.
    has_run_out: bool,
    /// Why nothing can be measured any more, if that is so.
    outage: Option<String>,
}

impl Machine {
    pub fn start(setup: Setup, problem: Problem, method: Method) -> Result<Self, Error> {
        let (Problem { mut run, solver, baseline }, options) = (problem, &setup.options);
        if options.trials == Some(0) {
            return Err(Error::Input("a tuning needs at least one trial".into()));
        }
        let open = |path| Files::open(path, options, &mut run, baseline.as_ref());
        let mut files = options.out.as_deref().map(open).transpose().map_err(file_error)?;
        // The first trials are what results are checked against, so they are always tried again.
        let references = if baseline.as_ref().is_some_and(|baseline| baseline.original) { 2 } else { 1 };
        let unfinished = files.as_mut().and_then(|files| files.unfinished(&run));
        let unfinished = unfinished.filter(|_| run.trials.len() >= references);

        let mut tuning = Tuning::new(run, solver, baseline);
        if let Some(rounds) = options.race_rounds {
            tuning.race_rounds(rounds);
        }
        tuning.simplify_winner(0);
        let phase = Phase::BetweenTrials;
        Ok(Self {
            tuning,
            setup,
            method,
            phase,
            files,
            unfinished,
            done: 0.0,
            is_interrupted: false,
            has_run_out: false,
            outage: None,
        })
    }

    /// For a caller that does nothing else meanwhile: blames a crash of the process on the schedule that is running.
    pub fn blame_crashes(&mut self) {
        if let Some(files) = &mut self.files {
            files.blame_crashes();
        }
    }

    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// Says how many more samples the caller can take.
    pub fn limit_samples(&mut self, samples: usize) {
        self.tuning.limit_samples(samples);
    }

    fn is_stopped(&self) -> bool {
        self.is_interrupted || self.outage.is_some() || self.setup.stop.load(Relaxed)
    }

    /// What must happen next.
    pub fn ask(&mut self) -> Result<Question, Error> {
        while self.phase != Phase::BetweenTrials {
            match self.tuning.ask() {
                Ok(Some(Request::Sample(_) | Request::Profile(_))) if self.is_stopped() => {
                    self.tell(Err(Failure::Interrupted))?;
                }
                Ok(Some(Request::Admit(_))) if self.is_stopped() && self.tuning.is_simplifying() => {
                    self.tell(Err(Failure::Interrupted))?;
                }
                Ok(Some(request)) => {
                    self.note_simplification(&request)?;
                    return Ok(Question::Measure(request));
                }
                Ok(None) if self.phase == Phase::InTrial => self.end_trial()?,
                Ok(None) => return Ok(Question::Ended),
                // Stopped before any trial has ended, a tuning has no result, but has not failed either. Nor has a time loop
                // whose steps all ended early.
                Err(_)
                    if (self.is_stopped() || !self.method.checks_results)
                        && self.tuning.run().timed().next().is_none() =>
                {
                    return Ok(Question::Ended);
                }
                Err(failure) => return Err(Error::Failed(failure.to_string())),
            }
        }
        Ok(Question::GoOn)
    }

    /// Stores the trials that simplifying the winner adds, and notes each new schedule before it runs.
    fn note_simplification(&mut self, request: &Request) -> Result<(), Error> {
        let Some(files) = self.files.as_mut().filter(|_| self.tuning.is_simplifying()) else { return Ok(()) };
        let run = self.tuning.run();
        files.append(run).map_err(file_error)?;
        match request {
            Request::Admit(schedule) if run.trials.iter().all(|trial| trial.schedule != *schedule) => {
                files.begin(run, schedule).map_err(file_error)
            }
            _ => Ok(()),
        }
    }

    /// Takes the answer to [`Question::Measure`].
    pub fn tell(&mut self, answer: Result<Answer, Failure>) -> Result<(), Error> {
        self.is_interrupted |= answer == Err(Failure::Interrupted);
        match self.tuning.tell(answer) {
            Ok(()) => Ok(()),
            Err(Failure::Interrupted) => self.end_search(StopReason::Interrupted),
            Err(Failure::Outage(cause)) => {
                self.outage = Some(cause);
                self.end_search(StopReason::Interrupted)
            }
            Err(failure) => {
                let cause = failure.to_string();
                if let Some(files) = &self.files {
                    files.blame(&cause);
                }
                Err(Error::Failed(cause))
            }
        }
    }

    /// Answers [`Question::Measure`] by saying that the caller's own budget is spent for good. A trial is
    /// given up, and a race ends with the rounds that it has.
    pub fn run_out(&mut self, reason: StopReason) -> Result<(), Error> {
        self.has_run_out = true;
        match self.tuning.tell(Err(Failure::Interrupted)) {
            Ok(()) => Ok(()),
            Err(_) => self.end_search(reason),
        }
    }

    /// Begins the next trial, or ends the search if there should be none. `own_share` is the share that
    /// is spent of any budget of the caller's, and `stored` finds measurements that need not be made.
    pub fn next_trial(
        &mut self,
        own_share: f64,
        stored: impl FnOnce(&Schedule) -> Option<Measurement>,
    ) -> Result<(), Error> {
        let (options, trials) = (&self.setup.options, self.tuning.run().trials.len());
        let by_trials = options.trials.map_or(0.0, |most| trials as f64 / most as f64);
        let mut by_time =
            options.time.filter(|_| trials > 0).map_or(0.0, |time| self.tuning.elapsed() / time.as_secs_f64());
        if self.setup.stops_when_done {
            by_time = by_time.min(trials as f64 / FEWEST_TRIALS_BY_DEFAULT);
        }
        self.done = by_trials.max(by_time).max(own_share).min(1.0);
        if self.is_stopped() {
            return self.end_search(StopReason::Interrupted);
        } else if by_trials >= 1.0 {
            return self.end_search(StopReason::Trials);
        } else if by_time >= 1.0 {
            return self.end_search(StopReason::Time);
        }
        let has_converged = self.setup.stops_when_done && self.tuning.solver().is_done() == Some(true);
        let simpler = if self.unfinished.is_none() { self.propose_simpler(by_time, has_converged) } else { None };
        if has_converged && simpler.is_none() {
            return self.end_search(StopReason::Converged);
        }
        self.report(false);

        let propose = || Some((simpler.or_else(|| self.tuning.propose())?, None));
        let Some((schedule, cause)) = self.unfinished.take().or_else(propose) else {
            return self.end_search(StopReason::Exhausted);
        };
        let illegal = |cause| Error::Failed(format!("the solver proposed an illegal schedule: {cause}"));
        self.tuning.run().graph.check(&schedule).map_err(illegal)?;
        if let Some(outcome) = cause.map(Err).or_else(|| stored(&schedule).map(Ok)) {
            self.tuning.record(schedule, outcome);
            return self.end_trial();
        }
        if let Some(files) = &mut self.files {
            files.begin(self.tuning.run(), &schedule).map_err(file_error)?;
        }
        self.tuning.begin_trial(schedule, self.method.effort, self.method.checks_results);
        self.phase = Phase::InTrial;
        Ok(())
    }

    /// How many more trials their budget allows, if there is one.
    fn trials_left(&self) -> Option<usize> {
        self.setup.options.trials.map(|most| most.saturating_sub(self.tuning.run().trials.len()))
    }

    /// Near the end of a search for speed, a trial that undoes changes of the leader, where that cannot wait
    /// until after the race. Other solvers promise particular trials, and keep them all.
    fn propose_simpler(&mut self, by_time: f64, has_converged: bool) -> Option<Schedule> {
        let (search, run) = (self.setup.options.search, self.tuning.run());
        let is_for_speed = (search.solver, search.goal) == (SolverKind::Guided, Goal::Speed);
        let is_live = self.method.checks_results && run.provenance.source == Source::Measured;
        if !is_for_speed || !is_live || self.setup.has_own_solver {
            return None;
        }
        let is_costly = self.method.effort.samples.1 == 1;
        if has_converged {
            return is_costly.then(|| self.tuning.propose_simpler(None)).flatten();
        }
        let in_time = (is_costly && by_time > 0.0).then(|| (run.trials.len() as f64 * (1.0 / by_time - 1.0)) as usize);
        let left = self.trials_left().into_iter().chain(in_time).min()?;
        self.tuning.propose_simpler(Some(left))
    }

    fn end_trial(&mut self) -> Result<(), Error> {
        self.phase = Phase::BetweenTrials;
        self.files.as_mut().map_or(Ok(()), |files| files.append(self.tuning.run())).map_err(file_error)
    }

    /// Goes on to the race. After an interruption nothing more is measured, and the race is left to a later job.
    pub fn end_search(&mut self, reason: StopReason) -> Result<(), Error> {
        if self.phase != Phase::Finishing {
            if reason != StopReason::Interrupted {
                self.done = 1.0;
            }
            // A schedule that killed the last job while its winner was simplified must not run again.
            if reason != StopReason::Interrupted
                && self.trials_left() != Some(0)
                && let Some((schedule, Some(cause))) = self.unfinished.take()
            {
                self.tuning.record(schedule, Err(cause));
                self.end_trial()?;
            }
            let may_add = reason != StopReason::Exhausted && !self.setup.has_own_solver;
            self.tuning.simplify_winner(if may_add { self.trials_left().unwrap_or(usize::MAX) } else { 0 });
            self.report(true);
            if let Some(files) = &mut self.files {
                files.end_search(self.tuning.solver().to_dot()).map_err(file_error)?;
            }
        }
        self.tuning.begin_finish(reason, self.method.effort, self.method.checks_results);
        self.phase = Phase::Finishing;
        Ok(())
    }

    fn report(&mut self, is_last: bool) {
        let (trials, fastest) = (self.tuning.run().trials.len(), self.tuning.fastest());
        if let Some(progress) = &mut self.setup.progress {
            progress(Progress { trials, fastest, done: self.done, is_last });
        }
    }

    /// Lets the caller `amend` the summary, and writes the result. There is none if the tuning was stopped
    /// before its first trial had ended.
    pub fn close(self, amend: impl FnOnce(&mut Summary)) -> Result<Option<Run>, Error> {
        // A time loop is settled once it has a verdict. Any other tuning goes on simplifying when it is resumed.
        let is_half_simplified = self.tuning.is_half_simplified() && self.method.checks_results;
        let mut run = self.tuning.into_run();
        if let Some(summary) = &mut run.summary {
            if self.has_run_out {
                summary.unfinished_race.clear();
            } else if !summary.unfinished_race.is_empty() || is_half_simplified {
                summary.stop = StopReason::Interrupted;
            }
            amend(summary);
            self.files.map_or(Ok(()), |files| files.finish(&run)).map_err(file_error)?;
        }
        match self.outage {
            Some(cause) => Err(Error::Failed(format!(
                "{cause}\nSo the fault is not a schedule's, and none is blamed. Resume the run once it is mended."
            ))),
            None => Ok(run.summary.is_some().then_some(run)),
        }
    }
}
