//! The walk from the race's winner towards the baseline, and what it learns of each change.

use khumbu_core::{Attribution, Change, Measurement, Run, Schedule};
use rustc_hash::FxHashMap;

use super::allowance::{Allowance, Noise};
use crate::changes::{Diff, Edit};

/// A comparison ends early once the candidate is slower by this many standard errors.
const CLEARLY: f64 = 3.0;
/// The rounds that this takes, where a sample may be disturbed and another is cheap.
pub(super) const STEADY_ROUNDS: usize = 3;
/// A change that stays gets up to this many times the usual rounds, so that its worth is known better.
const REFINEMENT: usize = 2;

/// What may be done with a schedule that is not one of the trials.
#[derive(Clone, Copy)]
pub(super) enum Newcomers {
    /// This many more may run. Each becomes a trial.
    Run(usize),
    /// A recording may hold its time. That tells a change's worth, but only a trial can win.
    LookUp,
}

/// A candidate that is being timed against the winner, in rounds of one sample of each.
pub(super) struct Comparison {
    pub candidate: Schedule,
    /// Its seconds in this comparison's rounds.
    pub samples: Vec<f64>,
    /// Whether it has been compared before, and only its worth is refined.
    is_refinement: bool,
    /// The times of the candidate and of the winner in the round in hand.
    pub round: [Option<f64>; 2],
}

pub(super) struct Undoing {
    /// The race's winner. All is timed against it, so that losses too small to see cannot add up.
    pub winner: usize,
    /// The simplest schedule so far that is as fast.
    pub current: Diff,
    /// Whether that may be another than the winner.
    pub may_replace: bool,
    pub newcomers: Newcomers,
    pub allowance: Allowance,
    pub noise: Noise,
    /// The fewest and the usual rounds of a comparison.
    pub rounds: (usize, usize),
    pub needed: Vec<Edit>,
    /// The trials, by fingerprint.
    pub trials: FxHashMap<u64, usize>,
    /// For each schedule that has been compared, by fingerprint: its time over the winner's in each round.
    /// There are none if it failed.
    pub ratios: FxHashMap<u64, Vec<f64>>,
}

impl Undoing {
    pub fn trial_of(&self, schedule: &Schedule) -> Option<usize> {
        self.trials.get(&schedule.fingerprint()).copied()
    }

    fn ratios_of(&self, schedule: &Schedule) -> &[f64] {
        self.ratios.get(&schedule.fingerprint()).map_or(&[], Vec::as_slice)
    }

    /// A schedule's time over the winner's, if they have been compared.
    pub fn ratio(&self, schedule: &Schedule) -> Option<f64> {
        Some(self.ratios_of(schedule))
            .filter(|ratios| !ratios.is_empty())
            .map(|ratios| Measurement::of(ratios).median())
    }

    /// The time to match, over the winner's. It is less than 1 only if undoing has clearly gained time.
    fn bar(&self) -> f64 {
        let is_clear = |ratio: &f64| 1.0 - ratio > CLEARLY * self.noise.error(self.rounds.1);
        self.ratio(&self.current.schedule).filter(is_clear).unwrap_or(1.0)
    }

    /// Whether `schedule` has yet to be compared, and can be.
    pub fn is_open(&self, run: &Run, schedule: &Schedule) -> bool {
        let can_run = match (self.trial_of(schedule), self.newcomers) {
            // The race has already shown the baseline to be slower.
            (Some(trial), _) if trial == 0 || run.failure(trial).is_some() => false,
            (Some(_), _) if self.noise.is_none() => true,
            (None, Newcomers::Run(0)) => false,
            (None, Newcomers::LookUp) => true,
            _ => self.allowance.affords(self.samples_in_a_round() * self.rounds.0),
        };
        can_run && !self.ratios.contains_key(&schedule.fingerprint())
    }

    /// Where times are exact, the winner need not run again.
    fn samples_in_a_round(&self) -> usize {
        if self.noise.is_none() { 1 } else { 2 }
    }

    /// The next comparison, or `None` if nothing more can be undone or learnt.
    pub fn next_comparison(&mut self, run: &Run) -> Option<Comparison> {
        let mut needed = if self.may_replace { std::mem::take(&mut self.needed) } else { self.current.edits.clone() };
        let candidate = self.current.next_undoing(&mut needed, |schedule| self.is_open(run, schedule));
        self.needed = needed;
        let shorter = || self.current.next_shortening(|schedule| self.is_open(run, schedule));
        if let Some(candidate) = candidate.or_else(|| self.may_replace.then(shorter).flatten()) {
            return Some(Comparison::of(candidate));
        }
        if self.noise.is_none() || !self.allowance.affords(self.samples_in_a_round()) {
            return None;
        }
        let alone = self.current.edits.iter().filter_map(|&edit| self.current.without(&[edit]));
        let mut telling = alone.chain(self.current.without(self.current.order_edits()));
        let rough =
            telling.find(|schedule| (1..REFINEMENT * self.rounds.1).contains(&self.ratios_of(schedule).len()))?;
        Some(Comparison { is_refinement: true, ..Comparison::of(rough) })
    }

    /// Adds a round to what is known of a candidate, and returns whether it needs another.
    pub fn add_round(&mut self, comparison: &mut Comparison, own: f64, winner: f64) -> bool {
        comparison.samples.push(own);
        comparison.round = [None; 2];
        let ratios = self.ratios.entry(comparison.candidate.fingerprint()).or_default();
        ratios.push(own / winner);
        let (rounds, ratio) = (ratios.len(), Measurement::of(ratios).median());
        let is_enough = match comparison.is_refinement {
            true => rounds >= REFINEMENT * self.rounds.1,
            false => {
                let margin = self.noise.tolerance(self.rounds.1) + CLEARLY * self.noise.error(rounds);
                rounds >= self.rounds.1 || rounds >= self.rounds.0 && ratio > self.bar() + margin
            }
        };
        !is_enough && self.allowance.affords(self.samples_in_a_round())
    }

    /// Goes on from a candidate that has been compared, if it is simpler and as fast.
    pub fn consider(&mut self, candidate: &Schedule) {
        let rounds = self.ratios_of(candidate).len();
        let is_as_fast = self.ratio(candidate).is_some_and(|ratio| ratio <= self.bar() + self.noise.tolerance(rounds));
        if self.may_replace && is_as_fast && rounds >= self.rounds.1 && self.trial_of(candidate).is_some() {
            let candidate = self.current.of(candidate);
            if candidate.size() < self.current.size() {
                self.current = candidate;
            }
        }
    }

    /// What each edit of the current schedule is worth. That takes `seconds` per step, and is `speedup`
    /// times as fast as the baseline.
    pub fn attribution(&self, seconds: f64, speedup: f64) -> Attribution {
        let current = &self.current;
        // How many times as long a step takes without some edits, and the error of that.
        let slowdown = |edits: &[Edit]| {
            let undone = current.without(edits)?;
            if self.trial_of(&undone) == Some(0) {
                return Some((speedup, 0.0));
            }
            let rounds = self.ratios_of(&undone).len();
            Some((self.ratio(&undone)? / self.bar(), self.noise.tolerance(rounds).max(2.0 * self.noise.error(rounds))))
        };
        // An order is always rebuilt with tight syncs, so undoing any part of it undoes the syncs too.
        let of_syncs = current.edits.contains(&Edit::Syncs).then(|| slowdown(&[Edit::Syncs])).flatten();

        let mut attribution = Attribution::default();
        for &edit in &current.edits {
            let includes_syncs = !edit.is_choice() && edit != Edit::Syncs;
            let rest = of_syncs.filter(|_| includes_syncs).map_or(1.0, |syncs| syncs.0);
            let (measured, mut change) = (slowdown(&[edit]), Change::default());
            change.what = current.advice(edit);
            change.is_choice = edit.is_choice();
            change.seconds = measured.map(|(slowdown, _)| (slowdown - rest) * seconds);
            change.significant = measured.is_some_and(|(slowdown, error)| slowdown - rest > error);
            attribution.changes.push(change);
        }
        let worth = |change: &Change| change.seconds.unwrap_or(f64::NEG_INFINITY);
        attribution.changes.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        attribution.gain_from_order = match current.order_edits() {
            [] => Some(1.0),
            edits => slowdown(edits).map(|slowdown| slowdown.0),
        };
        attribution
    }
}

impl Comparison {
    pub fn of(candidate: Schedule) -> Self {
        Self { candidate, samples: Vec::new(), is_refinement: false, round: [None; 2] }
    }

    /// Whose turn it is: 0 for the candidate, and 1 for the winner. They take turns to go first.
    pub fn turn(&self) -> usize {
        let first = self.samples.len() % 2;
        if self.round[first].is_none() { first } else { 1 - first }
    }
}
