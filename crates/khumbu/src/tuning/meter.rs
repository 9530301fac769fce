//! What tuning in a time loop may spend, in steps and in seconds, and what it has spent.

use std::time::Duration;

use khumbu_core::{StopReason, Summary};
use khumbu_search::{Effort, Tuning};

use super::verified::Freedom;

/// The first steps of a job fill caches and connect ranks, and are not counted as samples.
const WARM_UP: usize = 3;
/// The race leaves these for profiles of the baseline and the winner.
const LAST_STEPS: usize = 2;
/// The share of the budget that is kept for the race, and the fewest and most steps that this may be.
/// The fewest still give a verdict if the search's last trial runs over.
const RACE_SHARE: f64 = 0.35;
const RACE_STEPS: (usize, usize) = (25, 500);
/// A verdict takes up to this many rounds, so a short race has few finalists.
const ROUNDS_FOR_A_VERDICT: usize = 10;
/// A race that is decided after this many rounds ends there, since each round runs the slower entrants too.
const FIRST_ROUNDS: usize = 16;
/// Only trials that were about as fast as the baseline, or faster, are worth the race's steps.
const SLOWEST_FINALIST: f64 = 1.02;

/// If the ranks take more than this share of a step to meet, that would both cost too much and skew the
/// step's time. A sample is then a series of steps, which grows by one for each so many steps of budget.
const SLOW_MEETING: f64 = 0.05;
const BUDGET_FOR_A_LONGER_SERIES: usize = 100;
const LONGEST_SERIES: usize = 3;
/// Steps that run ahead gain only in a series, and the longer it is, the less its two ends count.
const SERIES_AHEAD: (usize, usize) = (2, 8);

/// The search may cost this share of the time that the budget's steps would take untuned. With the
/// race and the run folder, a job in which there is nothing to find then loses less than a tenth.
const ALLOWANCE: f64 = 0.04;
/// However small the budget, it may cost as much as this many steps, or it could try nothing.
const LEAST_ALLOWANCE: f64 = 4.0;
/// It may also spend this share of what its faster trials have saved. The job keeps the rest.
const REINVESTED: f64 = 0.25;
/// A user who has declared values equivalent wants them tried, so that search has this many trials at any cost.
const TRIALS_FOR_VALUES: usize = 30;
/// The search ends when the fastest trial is within this factor of what the profile says is possible.
const NEAR_THE_BOUND: f64 = 1.05;

pub(super) struct Meter {
    budget: usize,
    /// The steps that earlier jobs took.
    earlier_steps: usize,
    /// The trials that earlier jobs made, and paid for.
    earlier_trials: usize,
    /// The steps that this job has taken.
    taken: usize,
    /// All the seconds for which this job's tuning has held the application.
    pub held: f64,
    /// The part of those that was spent in its steps.
    stepping: f64,
    /// The least time that the ranks took to meet before and after a step of the warm-up.
    meeting: f64,
    /// Whether they have to meet around every step, however long that takes.
    must_meet: bool,
    runs_ahead: bool,
    /// The steps in one sample.
    series: usize,
    /// The seconds that the job may be behind an untuned one while its winner is simplified.
    most_behind: Option<f64>,
}

impl Meter {
    pub fn new(budget: usize, must_meet: bool, runs_ahead: bool) -> Self {
        let (held, stepping, meeting) = (0.0, 0.0, f64::INFINITY);
        let (shortest, longest) = SERIES_AHEAD;
        let series = if runs_ahead { (shortest + budget / BUDGET_FOR_A_LONGER_SERIES).min(longest) } else { 1 };
        Self {
            budget,
            must_meet,
            runs_ahead,
            earlier_steps: 0,
            earlier_trials: 0,
            taken: 0,
            held,
            stepping,
            meeting,
            series,
            most_behind: None,
        }
    }

    pub fn resume(&mut self, earlier_steps: usize, earlier_trials: usize) {
        self.earlier_steps = earlier_steps;
        self.earlier_trials = earlier_trials;
    }

    /// Counts a step, with the seconds for which the ranks met around it, if they did.
    pub fn count(&mut self, seconds: f64, meeting: Option<f64>) {
        if self.is_warming_up() && !self.runs_ahead {
            self.meeting = self.meeting.min(meeting.unwrap_or(f64::INFINITY));
            let is_slow = !self.must_meet && self.meeting > SLOW_MEETING * seconds;
            self.series = if is_slow { (1 + self.budget / BUDGET_FOR_A_LONGER_SERIES).min(LONGEST_SERIES) } else { 1 };
        }
        self.taken += 1;
        self.stepping += seconds;
    }

    pub fn steps_in_a_sample(&self) -> usize {
        self.series
    }

    /// The steps that are kept for the race.
    fn reserve(&self) -> usize {
        let fewest = self.series * RACE_STEPS.0 + (self.series - 1) * (WARM_UP + LAST_STEPS);
        ((self.budget as f64 * RACE_SHARE) as usize).clamp(fewest, RACE_STEPS.1).min(self.budget / 2)
    }

    /// The share of the search's steps that is spent.
    pub fn searched(&self) -> f64 {
        (self.earlier_steps + self.taken) as f64 / (self.budget - self.reserve()) as f64
    }

    /// The steps that are left. Earlier jobs have not used up the race's.
    pub fn left(&self) -> usize {
        (self.budget - self.earlier_steps.min(self.budget - self.reserve())).saturating_sub(self.taken)
    }

    /// Whether no more samples may be taken.
    pub fn is_spent(&self) -> bool {
        self.left() < LAST_STEPS + self.series
    }

    /// How many more samples may be taken.
    pub fn samples_left(&self) -> usize {
        self.left().saturating_sub(LAST_STEPS) / self.series
    }

    /// Whether the winner is being simplified, and that has begun to cost time. Its steps are mostly faster
    /// than the baseline's, and it may spend only what they save, or what the search has left of its allowance.
    pub fn has_simplified_enough(&mut self, tuning: &Tuning) -> bool {
        let Some(baseline_seconds) = tuning.run().baseline_seconds().filter(|_| tuning.is_simplifying()) else {
            return false;
        };
        let behind = self.held - self.taken as f64 * baseline_seconds;
        let allowance = self.allowance(baseline_seconds);
        behind > *self.most_behind.get_or_insert(behind.max(allowance))
    }

    /// The seconds that searching may cost.
    fn allowance(&self, baseline_seconds: f64) -> f64 {
        (ALLOWANCE * self.budget as f64).max(LEAST_ALLOWANCE) * baseline_seconds
    }

    pub fn is_warming_up(&self) -> bool {
        self.taken < WARM_UP.min(self.budget / 8)
    }

    /// How much sampling the budget affords.
    pub fn effort(&self) -> Effort {
        let mut effort = Effort::COSTLY;
        effort.samples = match self.budget / self.series {
            ..200 => (1, 2),
            200..1000 => (2, 3),
            _ => (2, 6),
        };
        effort.trial_time = Duration::MAX;
        effort.race_time = Duration::MAX;
        let entrants = self.reserve().saturating_sub(WARM_UP + LAST_STEPS) / self.series / ROUNDS_FOR_A_VERDICT;
        effort.finalists = entrants.saturating_sub(1).clamp(1, effort.finalists);
        effort.rounds = (FIRST_ROUNDS, FIRST_ROUNDS);
        effort.slowest_finalist = SLOWEST_FINALIST;
        effort
    }

    /// Why the search should end now, if it should.
    pub fn reason_to_stop(&self, tuning: &Tuning, freedom: Freedom) -> Option<StopReason> {
        let run = tuning.run();
        let baseline_seconds = run.timed().next()?.2;
        if self.searched() >= 1.0 {
            return Some(StopReason::Steps);
        }
        let mut scheduled = run.timed().filter(|timed| !timed.1.original);
        scheduled.next()?;
        // A verdict needs something to compare with the baseline, be that only the declared order with the original.
        if freedom == Freedom::Order
            && run.trials.len() > 1
            && tuning
                .lower_bound()
                .zip(tuning.fastest())
                .is_some_and(|(bound, fastest)| fastest < NEAR_THE_BOUND * bound)
        {
            return Some(StopReason::LittleToGain);
        }
        // The solver's best guess is always tried.
        scheduled.next()?;
        if freedom == Freedom::Values && run.trials.len() < TRIALS_FOR_VALUES {
            return None;
        }

        let (mut cost, mut saved) = (self.held - self.stepping, 0.0);
        for time in run.trials.iter().skip(self.earlier_trials).flat_map(|trial| &trial.outcome) {
            let excess = (time.seconds() - baseline_seconds) * (time.samples * self.series) as f64;
            cost += excess.max(0.0);
            saved -= excess.min(0.0);
        }
        (cost > self.allowance(baseline_seconds) + REINVESTED * saved).then_some(StopReason::Cost)
    }

    /// Notes from which step on this job is ahead of one that ran only the baseline.
    pub fn note_break_even(&self, summary: &mut Summary) {
        let Some(verdict) = summary.verdict.as_ref().filter(|verdict| verdict.significant) else { return };
        let excess = self.held - self.taken as f64 * summary.best_seconds;
        summary.break_even = Some((excess / (verdict.baseline_seconds - summary.best_seconds)).ceil().max(1.0) as u64);
    }
}
