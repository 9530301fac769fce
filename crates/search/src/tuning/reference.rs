//! The tasks that watch the machine by way of the reference, which is the first trial that succeeded
//! and so nearly always the baseline. They find out whether the machine has drifted, and whether it still works.

use khumbu_core::Run;

use super::{Need, Told, Tuning, mismatch, trial};
use crate::measure::drift::DriftCheck;
use crate::{Answer, Failure, Request};

/// Looks are at most this many times as rare as the effort asks, so that a drift is still found soon.
const MOST_SPACING: usize = 4;

/// What is known of the machine.
pub(super) struct Machine {
    /// How slow it is now, relative to the start of the run.
    pub scale: f64,
    /// The lowest scale so far.
    calmest: f64,
    /// How many trials there were when the reference was last measured. `None` in a resumed run before that.
    looked_at: Option<usize>,
    /// If the machine has slowed, the trials since the last look may seem unfairly slow. This holds each
    /// one's index and corrected time, so that it can still enter the race.
    pub hopes: Vec<(usize, f64)>,
    /// The reference's samples in this job's looks, which show how noisy the machine is.
    pub samples: Vec<f64>,
    /// Whether the baseline could not be timed, and nothing has been since.
    pub baseline_failed: bool,
}

impl Machine {
    pub fn of(run: &Run) -> Self {
        let latest = run.trials.iter().rev().find_map(|trial| trial.outcome.as_ref().ok());
        Self {
            scale: latest.map_or(1.0, |measurement| measurement.scale),
            calmest: 1.0,
            looked_at: run.trials.is_empty().then_some(0),
            hopes: Vec::new(),
            samples: Vec::new(),
            baseline_failed: false,
        }
    }

    /// Whether it is time for a look, which is taken after `every` trials. A reference that takes several
    /// times the `fastest` trial's seconds costs as many times more to look at, and so is looked at more rarely.
    pub fn is_due(&self, run: &Run, every: usize, fastest: f64) -> bool {
        let slowness = run.timed().next().map_or(1.0, |(_, _, seconds)| seconds / fastest);
        let every = every * (slowness as usize).clamp(1, MOST_SPACING);
        self.looked_at.is_none_or(|trials| run.trials.len() >= trials + every)
    }

    pub fn is_slow(&self) -> bool {
        self.scale > self.calmest
    }
}

pub(super) enum Task {
    Begin,
    /// Shows the evaluator a trial of an earlier job, from which it learns the right results.
    Reacquaint(usize),
    /// The number is that of the first trial since the last look.
    Look(DriftCheck, usize),
    /// Runs the reference after a failure. If that fails too, the fault is not a schedule's.
    RuleOutOutage,
}

impl From<Task> for super::Task {
    fn from(task: Task) -> Self {
        Self::Reference(task)
    }
}

impl Task {
    pub(super) fn need(&self, run: &Run) -> Option<Need> {
        match self {
            Self::Begin => None,
            Self::Reacquaint(trial) => Some((Request::Admit(run.trials[*trial].schedule.clone()), "checking")),
            Self::Look(..) | Self::RuleOutOutage => Some((Request::Sample(run.timed().next()?.1.clone()), "reference")),
        }
    }
}

impl Tuning {
    pub(super) fn advance_reference(&mut self, task: Task, told: Option<Told>) -> Result<(), Failure> {
        match (task, told) {
            (Task::Begin, _) => self.begin_look(),
            // Whatever needed the reference is interrupted in its turn.
            (Task::Look(..) | Task::Reacquaint(_), Some(Told::Interrupted)) => {}
            (Task::Reacquaint(_), _) => {}

            (Task::Look(..), Some(Told::Failed(_))) => self.do_next(Task::RuleOutOutage),
            (Task::Look(mut check, since), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                self.machine.samples.push(seconds);
                match check.add(seconds) {
                    Some(scale) => self.rescale(scale, since),
                    None => self.do_next(Task::Look(check, since)),
                }
            }
            (Task::Look(..), _) => mismatch(),

            (Task::RuleOutOutage, Some(Told::Failed(cause))) => return Err(outage(&cause)),
            // A failure that could not be looked into is blamed on nothing.
            (Task::RuleOutOutage, Some(Told::Interrupted)) if !self.ending.has_begun => {
                return Err(Failure::Interrupted);
            }
            (Task::RuleOutOutage, _) => {}
        }
        Ok(())
    }

    /// Each task here goes before those above it.
    fn begin_look(&mut self) {
        let trials = self.run.trials.len();
        let since = self.machine.looked_at.replace(trials);
        let first = self.run.timed().next().filter(|_| self.effort.reference_every > 0);
        let Some((reference, _, first_seconds)) = first else { return };
        self.do_next(Task::Look(
            DriftCheck::new(self.effort, first_seconds, self.machine.scale),
            since.unwrap_or(trials),
        ));
        if since.is_some() {
            return;
        }
        let declared = self.run.timed().find(|(_, schedule, _)| !schedule.original).map(|timed| (timed.0, timed.2));
        if let Some((declared, seconds)) = declared {
            self.do_next(trial::Task::Hint(self.run.trials[declared].schedule.clone(), seconds));
            if declared != reference {
                self.do_next(Task::Reacquaint(declared));
            }
        }
        self.do_next(Task::Reacquaint(reference));
    }

    fn rescale(&mut self, scale: f64, since: usize) {
        let before = std::mem::replace(&mut self.machine.scale, scale);
        self.machine.calmest = self.machine.calmest.min(scale);
        if scale > before {
            let recent = self.run.timed().filter(|timed| timed.0 >= since);
            self.machine.hopes.extend(recent.map(|(trial, _, seconds)| (trial, seconds * before / scale)));
        }
    }
}

pub(super) fn outage(cause: &str) -> Failure {
    Failure::Outage(format!("the baseline ran before, and now fails too: {cause}"))
}
