//! The tasks that measure one schedule: check it, sample it, and record it.

use khumbu_core::{Measurement, Run, Schedule};

use super::{Need, Told, Tuning, mismatch, reference};
use crate::measure::bound::cautious_bound;
use crate::measure::sampling::Sampler;
use crate::{Answer, Failure, Request};

/// A trial within this factor of the fastest may become a finalist.
const CONTENDER: f64 = 1.05;

pub(super) enum Task {
    Begin(Schedule),
    Admit(Schedule),
    Sample(Schedule, Sampler),
    /// Gives the solver a profile to start from. The seconds are those of the schedule's trial.
    Hint(Schedule, f64),
    /// Runs a baseline that failed once more, now that another schedule has worked.
    RetryBaseline,
    Record(Schedule, Result<Measurement, String>),
}

impl From<Task> for super::Task {
    fn from(task: Task) -> Self {
        Self::Trial(task)
    }
}

impl Task {
    pub(super) fn need(&self, run: &Run) -> Option<Need> {
        match self {
            Self::Begin(_) | Self::Record(..) => None,
            Self::Admit(schedule) => Some((Request::Admit(schedule.clone()), "checking")),
            Self::Sample(schedule, _) => Some((Request::Sample(schedule.clone()), "measuring")),
            Self::Hint(schedule, _) => Some((Request::Profile(schedule.clone()), "profiling")),
            Self::RetryBaseline => Some((Request::Sample(run.trials[0].schedule.clone()), "reference")),
        }
    }
}

impl Tuning {
    pub(super) fn advance_trial(&mut self, task: Task, told: Option<Told>) -> Result<(), Failure> {
        match (task, told) {
            (Task::Begin(schedule), _) => {
                self.do_next(Task::Admit(schedule));
                if self.machine.is_due(&self.run, self.effort.reference_every, self.fastest) {
                    self.do_next(reference::Task::Begin);
                }
            }
            (Task::Record(schedule, mut outcome), _) => {
                if let Ok(measurement) = &mut outcome {
                    measurement.scale = measurement.scale.min(self.machine.scale);
                }
                self.record(schedule, outcome);
            }

            (Task::Hint(schedule, seconds), told) => {
                let profiles = match told {
                    Some(Told::Answered(Answer::Profiles(profiles))) => profiles,
                    _ => Vec::new(),
                };
                self.is_hinted = true;
                // A trial's time is corrected for the machine's drift, and a profile is not.
                self.lower_bound = cautious_bound(&self.run.graph, &schedule, &profiles, seconds * self.machine.scale);
                self.solver.hint(&schedule, &profiles);
            }
            (_, Some(Told::Interrupted)) => return Err(Failure::Interrupted),

            (Task::Admit(schedule), Some(Told::Failed(cause))) => self.do_next(Task::Record(schedule, Err(cause))),
            (Task::Admit(schedule), _) => {
                let sampler = Sampler::new(self.effort, self.fastest * self.machine.scale);
                self.do_next(Task::Sample(schedule, sampler));
            }

            (Task::Sample(schedule, _), Some(Told::Failed(cause))) => {
                self.machine.baseline_failed |= self.run.trials.is_empty() && self.baseline.is_some();
                self.do_next(Task::Record(schedule, Err(cause)));
                self.do_next(reference::Task::RuleOutOutage);
            }
            (Task::Sample(schedule, mut sampler), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                match sampler.add(seconds) {
                    Some(measurement) => self.conclude_trial(schedule, measurement),
                    None => self.do_next(Task::Sample(schedule, sampler)),
                }
            }
            (Task::Sample(..), _) => mismatch(),

            (Task::RetryBaseline, Some(Told::Failed(_))) => {}
            (Task::RetryBaseline, _) => {
                let cause = self.run.failure(0).unwrap_or_default();
                return Err(Failure::Outage(format!("the baseline works now, but failed at first: {cause}")));
            }
        }
        Ok(())
    }

    /// Each task here goes before those above it.
    fn conclude_trial(&mut self, schedule: Schedule, mut measurement: Measurement) {
        measurement.scale = self.machine.scale;
        measurement.unchecked = !self.checks_results;
        let seconds = measurement.seconds();
        let is_contender = seconds < CONTENDER * self.fastest;
        self.do_next(Task::Record(schedule.clone(), Ok(measurement)));
        if !self.is_hinted && !schedule.original {
            self.do_next(Task::Hint(schedule, seconds));
        }
        // A slow spell may have ended since the reference was measured, which would flatter this trial.
        if is_contender && self.machine.is_slow() {
            self.do_next(reference::Task::Begin);
        }
        if std::mem::take(&mut self.machine.baseline_failed) {
            self.do_next(Task::RetryBaseline);
        }
    }
}
