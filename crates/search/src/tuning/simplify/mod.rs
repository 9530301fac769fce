//! The tasks that follow a race with a gain: undoing the winner's changes that are worth nothing, and
//! measuring those that stay.
//!
//! A *candidate* is the simplest schedule so far with some changes undone. Its result is checked, and it is
//! timed in turns with the winner. If it is as fast, the undoing goes on from it. If not, the difference is what
//! those changes are worth. Candidates that are kept were partly lucky, so the last one must pass a race of
//! its own, against the baseline and the winner. Its verdict is from that race alone.

mod allowance;
mod rehearsal;
mod undoing;

use std::time::Duration;

use khumbu_core::{Measurement, Run, Schedule, Source, Summary, Trial, Verdict};

use self::allowance::{Allowance, Noise};
use self::undoing::{Comparison, Newcomers, STEADY_ROUNDS, Undoing};
use super::{Need, Told, Tuning, mismatch};
use crate::changes::{Diff, Edit};
use crate::measure::race::{LEVEL, Length, Race};
use crate::measure::verdict::{self, Gain, Rounds};
use crate::{Answer, Request};

const ACTIVITY: &str = "simplifying";
/// With fewer rounds, no gain is beyond noise at the race's level.
const FEWEST_ROUNDS: usize = 6;
/// The rounds of a comparison are set so that the allowance lasts for one for each change, but for no more than so many.
const MOST_COMPARISONS: usize = 10;

/// What a tuning's caller has allowed, and how far that has come.
#[derive(Default)]
pub(super) struct Simplifier {
    is_on: bool,
    /// How many schedules may still be added to the trials.
    spare_trials: usize,
    samples_left: Option<usize>,
    /// The trials of the search that went to undoing, and the edits that they found to be needed.
    rehearsed: usize,
    needed: Vec<Edit>,
    was_interrupted: bool,
}

pub(super) struct Task {
    undoing: Box<Undoing>,
    stage: Stage,
}

enum Stage {
    /// Picks the next candidate.
    Pick,
    Admit(Comparison),
    Compare(Comparison),
    /// The simplified winner's own race.
    Race(Box<Race>),
}

impl Task {
    pub(super) fn need(&mut self, run: &Run) -> Option<Need> {
        let schedule = |trial: usize| run.trials[trial].schedule.clone();
        let request = match &mut self.stage {
            Stage::Pick => return None,
            Stage::Admit(comparison) => Request::Admit(comparison.candidate.clone()),
            Stage::Compare(comparison) if comparison.turn() == 0 => Request::Sample(comparison.candidate.clone()),
            Stage::Compare(_) => Request::Sample(schedule(self.undoing.winner)),
            Stage::Race(race) => Request::Sample(schedule(race.next_trial()?)),
        };
        Some((request, ACTIVITY))
    }
}

/// The gain of one entrant of a race over another.
fn gain(rounds: &Rounds, trial: usize, other: usize, level: f64) -> Option<Gain> {
    let times = |trial: usize| Some(&rounds.iter().find(|entrant| entrant.0 == trial)?.1);
    Gain::of(times(trial)?, times(other)?, level)
}

/// Whether a race shows `trial` to be as fast as `winner`.
fn is_as_fast(rounds: &Rounds, trial: usize, winner: usize, noise: Noise, level: f64) -> bool {
    gain(rounds, winner, trial, level).is_some_and(|lead| lead.median <= 1.0 + noise.tolerance(rounds[0].1.len()))
        && !verdict::beats(rounds, winner, trial, level)
}

/// Makes `trial` the winner, if `rounds` show it to beat the baseline. Returns the verdict that this replaces.
fn crown(summary: &mut Summary, rounds: &Rounds, trial: usize, level: f64) -> Option<Verdict> {
    let gain = gain(rounds, trial, 0, level).filter(Gain::is_real)?;
    let verdict = verdict::with_gain(rounds, gain);
    (summary.best, summary.best_seconds) = (trial, verdict.baseline_seconds / verdict.speedup);
    summary.verdict.replace(verdict)
}

impl Tuning {
    /// Has the finish simplify a winner that beats the baseline, and say what each of its changes is worth.
    /// That may add up to `spare_trials` trials.
    #[doc(hidden)]
    pub fn simplify_winner(&mut self, spare_trials: usize) {
        self.simplifier.is_on = true;
        self.simplifier.spare_trials = spare_trials;
    }

    /// Says how many more samples can be taken, so that the simplification plans with no more.
    #[doc(hidden)]
    pub fn limit_samples(&mut self, samples: usize) {
        self.simplifier.samples_left = Some(samples);
    }

    /// Whether what was asked last is for the simplification.
    #[doc(hidden)]
    pub fn is_simplifying(&self) -> bool {
        matches!(self.agenda.front(), Some(super::Task::Simplify(_)))
    }

    /// Whether the simplification was cut short.
    #[doc(hidden)]
    pub fn is_half_simplified(&self) -> bool {
        self.simplifier.was_interrupted
    }

    /// Whether the run's result has a gain to look into.
    pub(super) fn can_simplify(&self) -> bool {
        let has_gain = |summary: &Summary| match &summary.verdict {
            Some(verdict) => verdict.significant && verdict.rounds.len() > 1,
            None => self.run.provenance.source == Source::Replayed && self.run.speedup() > Some(1.0),
        };
        self.simplifier.is_on && self.has_baseline() && self.run.summary.as_ref().is_some_and(has_gain)
    }

    fn diff_of(&self, trial: usize) -> Diff {
        Diff::new(&self.run.graph, &self.run.trials[0].schedule, &self.run.trials[trial].schedule)
    }

    /// A recording has no noise, and nor has a command that gave each finalist its trial's time in every round.
    fn noise(&self, summary: &Summary) -> Noise {
        let repeats = |(trial, times): &(usize, Vec<f64>)| {
            times.iter().all(|&time| Some(time) == self.run.trials[*trial].seconds())
        };
        summary.verdict.as_ref().filter(|verdict| !verdict.rounds.iter().all(repeats)).map_or(Noise::NONE, Noise::of)
    }

    /// Lets the simplest finalist win that is as fast as the leader. The race's `level` holds for all finalists
    /// at once, so its interval is as honest as the leader's.
    pub(super) fn prefer_simplest_finalist(&self, summary: &mut Summary, level: f64) {
        let Some(verdict) = summary.verdict.clone().filter(|verdict| verdict.significant && self.simplifier.is_on)
        else {
            return;
        };
        let (rounds, leader, noise) = (&verdict.rounds, summary.best, self.noise(summary));
        let beats_baseline = |trial: usize| verdict::beats(rounds, trial, 0, level);
        let entrants = rounds.iter().map(|entrant| entrant.0);
        let equals = entrants.filter(|&trial| beats_baseline(trial) && is_as_fast(rounds, trial, leader, noise, level));
        if let Some(simplest) = equals.min_by_key(|&trial| (self.diff_of(trial).size(), trial != leader)) {
            crown(summary, rounds, simplest, level);
        }
    }

    fn allowance(&self, verdict: Option<&Verdict>) -> Allowance {
        let raced: usize = verdict.iter().flat_map(|verdict| &verdict.rounds).map(|entrant| entrant.1.len()).sum();
        let searched: usize = self.run.trials.iter().flat_map(|trial| &trial.outcome).map(|time| time.samples).sum();
        // A sample of a program takes longer when the schedule changes each time, as it does here and in the race.
        let is_clocked = self.effort.samples.1 > 1 && self.effort.race_time != Duration::MAX;
        let each = self.spent.get("racing").map_or(0.0, |seconds| seconds / raced as f64);
        let mut allowance = Allowance::after(searched + raced, is_clocked.then(|| (self.elapsed(), each)));
        let rehearsed = self.simplifier.rehearsed * self.effort.samples.0;
        allowance.samples = allowance.samples.saturating_sub(rehearsed);
        allowance.samples = allowance.samples.min(self.simplifier.samples_left.unwrap_or(usize::MAX));
        allowance
    }

    /// The fewest rounds of the simplified winner's race. It has as many as the user has fixed.
    fn fewest_rounds(&self) -> usize {
        self.ending.fixed_rounds.unwrap_or(0).max(FEWEST_ROUNDS)
    }

    /// Begins, if [`can_simplify`](Self::can_simplify). Unless `may_replace`, the winner stays, and is only explained.
    pub(super) fn begin_simplifying(&mut self, mut may_replace: bool) {
        let Some(summary) = &self.run.summary else { return };
        let (winner, noise) = (summary.best, self.noise(summary));
        let (current, mut allowance) = (self.diff_of(winner), self.allowance(summary.verdict.as_ref()));
        let is_replay = summary.verdict.is_none();
        if !is_replay {
            // Without noise, the undoing needs few samples of its own, and the winner need not race again.
            let (entrants, times_over) = if noise.is_none() { (2, 1) } else { (3, 2) };
            let reserve = entrants * self.fewest_rounds();
            may_replace &= allowance.samples >= times_over * reserve && !current.edits.is_empty();
            if may_replace {
                allowance.reserve(reserve);
            }
        }
        let fewest = if self.effort.samples.1 > 1 && !noise.is_none() { STEADY_ROUNDS } else { 1 };
        let affordable = allowance.samples_for_undoing() / 2 / (current.edits.len() + 1).min(MOST_COMPARISONS);
        let undoing = Box::new(Undoing {
            winner,
            current,
            may_replace,
            newcomers: if is_replay { Newcomers::LookUp } else { Newcomers::Run(self.simplifier.spare_trials) },
            allowance,
            noise,
            rounds: (fewest, affordable.min(noise.ample_rounds()).max(fewest)),
            needed: Vec::new(),
            trials: self.run.trials.iter().map(|trial| trial.schedule.fingerprint()).zip(0..).collect(),
            ratios: [(self.run.trials[winner].schedule.fingerprint(), Vec::new())].into_iter().collect(),
        });
        // The search may have come across a short cut.
        let is_promising = |(_, leader): &(usize, Diff)| {
            may_replace && leader.size() < undoing.current.size() && undoing.is_open(&self.run, &leader.schedule)
        };
        match self.simplest_leader().filter(is_promising) {
            Some((_, leader)) => self.begin_comparison(undoing, Comparison::of(leader.schedule)),
            None => self.go_on(undoing, Stage::Pick),
        }
    }

    fn go_on(&mut self, undoing: Box<Undoing>, stage: Stage) {
        self.do_next(super::Task::Simplify(Task { undoing, stage }));
    }

    pub(super) fn advance_simplification(&mut self, Task { mut undoing, stage }: Task, told: Option<Told>) {
        self.simplifier.was_interrupted |= matches!(told, Some(Told::Interrupted));
        match (stage, told) {
            (Stage::Pick, _) => match undoing.next_comparison(&self.run) {
                Some(comparison) => self.begin_comparison(undoing, comparison),
                None => self.begin_own_race(undoing),
            },

            (Stage::Race(mut race), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                race.add(seconds);
                self.go_on(undoing, Stage::Race(race));
            }
            (Stage::Race(race), None) => self.end_simplifying(*undoing, Some(race.rounds)),
            // Whatever goes wrong from here on, the race's winner and its verdict stand.
            (Stage::Race(_), _) | (_, Some(Told::Interrupted)) => self.end_simplifying(*undoing, None),
            (Stage::Compare(comparison), Some(Told::Failed(_))) if comparison.turn() == 1 => {
                self.end_simplifying(*undoing, None);
            }

            (Stage::Admit(Comparison { candidate, .. }), Some(Told::Failed(cause))) => {
                undoing.ratios.insert(candidate.fingerprint(), Vec::new());
                // In a time loop, a schedule that is refused has not run.
                if self.checks_results && undoing.trial_of(&candidate).is_none() {
                    self.add_trial(&mut undoing, candidate, Err(cause));
                }
                self.go_on(undoing, Stage::Pick);
            }
            (Stage::Admit(comparison), _) => self.go_on(undoing, Stage::Compare(comparison)),

            // The cause may be an outage, so the candidate is left out without being blamed.
            (Stage::Compare(comparison), Some(Told::Failed(_))) => {
                undoing.allowance.taken += 1;
                undoing.ratios.insert(comparison.candidate.fingerprint(), Vec::new());
                self.go_on(undoing, Stage::Pick);
            }
            (Stage::Compare(mut comparison), Some(Told::Answered(Answer::Seconds(seconds)))) => {
                undoing.allowance.taken += 1;
                comparison.round[comparison.turn()] = Some(seconds);
                self.go_on_comparing(undoing, comparison);
            }
            (Stage::Compare(_), _) => mismatch(),
        }
    }

    fn begin_comparison(&mut self, mut undoing: Box<Undoing>, mut comparison: Comparison) {
        let trial = undoing.trial_of(&comparison.candidate);
        let measured = trial.and_then(|trial| self.run.trials[trial].outcome.as_ref().ok());
        let is_checked = measured.is_some_and(|time| !time.unchecked) || undoing.ratio(&comparison.candidate).is_some();
        if let (None, Newcomers::Run(spare)) = (trial, &mut undoing.newcomers) {
            *spare -= 1;
        }
        if undoing.noise.is_none() {
            let known = measured.filter(|_| is_checked).map(Measurement::seconds);
            comparison.round = [known, self.run.trials[undoing.winner].seconds()];
        }
        if is_checked {
            self.go_on_comparing(undoing, comparison)
        } else {
            self.go_on(undoing, Stage::Admit(comparison))
        }
    }

    fn go_on_comparing(&mut self, mut undoing: Box<Undoing>, mut comparison: Comparison) {
        let is_over = match comparison.round {
            [Some(own), Some(winner)] => !undoing.add_round(&mut comparison, own, winner),
            _ => false,
        };
        if !is_over {
            return self.go_on(undoing, Stage::Compare(comparison));
        }
        let Comparison { candidate, samples, .. } = comparison;
        if undoing.trial_of(&candidate).is_none() && matches!(undoing.newcomers, Newcomers::Run(_)) {
            // The winner ran in the same rounds, so it shows how the machine has drifted since the search.
            let mut measurement = Measurement::of(&samples);
            let expected = self.run.trials[undoing.winner].seconds().zip(undoing.ratio(&candidate));
            if let Some((winner, ratio)) = expected.filter(|_| !undoing.noise.is_none()) {
                measurement.scale = measurement.seconds() / (winner * ratio);
            }
            measurement.unchecked = !self.checks_results;
            self.add_trial(&mut undoing, candidate.clone(), Ok(measurement));
        }
        undoing.consider(&candidate);
        self.go_on(undoing, Stage::Pick);
    }

    /// The search is over, so the solver is not told.
    fn add_trial(&mut self, undoing: &mut Undoing, schedule: Schedule, outcome: Result<Measurement, String>) {
        undoing.trials.insert(schedule.fingerprint(), self.run.trials.len());
        self.run.trials.push(Trial::new(schedule, outcome, self.elapsed()));
    }

    fn begin_own_race(&mut self, undoing: Box<Undoing>) {
        let simplified = undoing.trial_of(&undoing.current.schedule).filter(|&trial| trial != undoing.winner);
        let verdict = self.run.summary.as_ref().and_then(|summary| summary.verdict.as_ref());
        let Some((simplified, verdict)) = simplified.zip(verdict) else {
            return self.end_simplifying(*undoing, None);
        };
        let mut rounds = vec![(0, Vec::new()), (simplified, Vec::new())];
        if !undoing.noise.is_none() {
            rounds.push((undoing.winner, Vec::new()));
        }
        let affordable = undoing.allowance.samples.saturating_sub(undoing.allowance.taken) / rounds.len();
        let fewest = self.fewest_rounds();
        let most = affordable.min(verdict.rounds[0].1.len()).max(fewest);
        let length = Length { rounds: (fewest, most), time: undoing.allowance.time_left(), patience: None };
        let race = Race::new(rounds, length, self.run.trials.len() as u64);
        self.go_on(undoing, Stage::Race(Box::new(race)));
    }

    /// Names the winner for good. `rounds` are those of the simplified winner's race, if that was run to its end.
    fn end_simplifying(&mut self, mut undoing: Undoing, rounds: Option<Rounds>) {
        let (winner, first) = (undoing.winner, self.diff_of(undoing.winner));
        let simplified = undoing.trial_of(&undoing.current.schedule).unwrap_or(winner);
        let Some(mut summary) = self.run.summary.take() else { return };
        let earlier = summary.attribution.take().unwrap_or_default();
        let mut first_race = earlier.first_race;
        match rounds {
            Some(rounds)
                if undoing.noise.is_none() || is_as_fast(&rounds, simplified, winner, undoing.noise, LEVEL) =>
            {
                if let Some(replaced) = crown(&mut summary, &rounds, simplified, LEVEL) {
                    first_race = replaced.rounds;
                }
            }
            None if summary.verdict.is_none() => {
                summary.best = simplified;
                summary.best_seconds = self.run.trials[simplified].seconds().unwrap_or(summary.best_seconds);
            }
            _ => {}
        }
        let undone =
            if summary.best == winner { 0 } else { first.edits.len().saturating_sub(undoing.current.edits.len()) };
        if summary.best == winner {
            undoing.current = first;
        }
        let seconds = summary.best_seconds;
        self.run.summary = Some(summary);
        let mut attribution = undoing.attribution(seconds, self.run.speedup().unwrap_or(1.0));
        (attribution.undone, attribution.first_race) = (earlier.undone + undone, first_race);
        if let Some(summary) = &mut self.run.summary {
            summary.attribution = Some(attribution);
        }
    }
}
