//! Undoing before the race, in ordinary trials.
//!
//! A budget of trials counts every schedule that runs, and so leaves none to try after the race. And where each
//! sample launches a program, a second race costs too much. In both cases the search's last trials undo the
//! leader's changes instead, and the simplest trial that is as fast becomes a finalist.

use khumbu_core::{Measurement, Schedule};
use rustc_hash::FxHashSet;

use crate::Tuning;
use crate::changes::Diff;

/// No more than one trial in this many goes to undoing, and no more than so many in all.
const ONE_IN: usize = 5;
const MOST_TRIALS: usize = 40;
/// Undoing takes about this many trials for each change.
const TRIALS_PER_CHANGE: usize = 2;
/// A trial is as fast as the fastest if it is within this many times the usual difference between two
/// samples, and within this share.
const NOISE_FACTOR: f64 = 2.0;
const MOST_TOLERANCE: f64 = 0.04;
/// Only this many of the latest such trials are looked into.
const MOST_COMPARED: usize = 100;

impl Tuning {
    /// A schedule that is simpler than the leading trial, if it is time to try one. `left` is how many more
    /// trials the budget has room for, or `None` if the search would end now without having spent it.
    #[doc(hidden)]
    pub fn propose_simpler(&mut self, left: Option<usize>) -> Option<Schedule> {
        let (trials, left) = (self.run.trials.len(), left.unwrap_or(1));
        if self.simplifier.rehearsed + left > ((trials + left) / ONE_IN).min(MOST_TRIALS) {
            return None;
        }
        let (_, leader) = self.simplest_leader()?;
        if left > TRIALS_PER_CHANGE * leader.edits.len() {
            return None;
        }
        let tried: FxHashSet<u64> = self.run.trials.iter().map(|trial| trial.schedule.fingerprint()).collect();
        let is_new = |schedule: &Schedule| !tried.contains(&schedule.fingerprint());
        let proposal =
            leader.next_undoing(&mut self.simplifier.needed, is_new).or_else(|| leader.next_shortening(is_new))?;
        self.simplifier.rehearsed += 1;
        Some(proposal)
    }

    /// The trial with the fewest changes among those that are as fast as the fastest, unless the baseline is one of them.
    pub(in crate::tuning) fn simplest_leader(&self) -> Option<(usize, Diff)> {
        let baseline = self.run.trials.first().filter(|_| self.simplifier.is_on && self.has_baseline())?;
        let steps: Vec<f64> = self.machine.samples.windows(2).map(|pair| (pair[1] / pair[0]).ln().abs()).collect();
        let noise = if steps.is_empty() { 0.0 } else { Measurement::of(&steps).median() };
        let fastest = self.run.timed().map(|timed| timed.2).reduce(f64::min)?;
        let slowest = fastest * (1.0 + (NOISE_FACTOR * noise).min(MOST_TOLERANCE));
        if baseline.seconds()? <= slowest {
            return None;
        }
        let leaders: Vec<_> = self.run.timed().filter(|timed| timed.2 <= slowest).collect();
        let latest = leaders.into_iter().rev().take(MOST_COMPARED);
        let diffs =
            latest.map(|(trial, schedule, _)| (trial, Diff::new(&self.run.graph, &baseline.schedule, schedule)));
        diffs.min_by_key(|(_, diff)| diff.size())
    }
}
