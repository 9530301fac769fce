//! Undoing the changes of the fastest trial that are worth nothing, and measuring those that stay.
//!
//! A search changes many things at once, and most make no difference. Each *candidate* is the simplest schedule so far with
//! some changes undone. It is timed in turns with the fastest trial, and never with an earlier candidate, so that losses too
//! small to see cannot add up. If it is as fast, the undoing goes on from it. If not, the difference is what those changes are
//! worth. Candidates that are kept were partly lucky, so the last one has yet to prove itself in the race.

use std::collections::HashMap;

use khumbu_core::{Attribution, Candidate, Change, Measurement, Run, Schedule, Source};

use super::changes::{Diff, Edit};
use super::requests::Halt;
use super::statistics::median;
use super::trials::Trials;

/// A change that saves less than this share of a step is worth nothing, unless times are exact.
const NEGLIGIBLE: f64 = 0.005;
/// However noisy the machine, one that seems to save this share is kept, as speed counts for more than simplicity.
pub(super) const SUBSTANTIAL: f64 = 0.01;
/// Exact times differ by this share through rounding.
const ROUNDING: f64 = 1e-9;
/// Between those limits, a difference counts from this many standard errors on. From the second number on it is clear.
const STANDARD_ERRORS: (f64, f64) = (1.5, 3.0);
/// For normal noise: the standard error of the median of n values, times √n, over their median absolute value.
const MEDIAN_ERROR: f64 = 1.85;

/// Undoing may take this share of the samples and of the time of the search and the race, which is a fifth of all.
const SHARE: f64 = 0.25;
/// A race times at least this many schedules, once there is a simplified one.
const ENTRANTS: f64 = 3.0;
/// The samples are shared out among the changes, but among no more than this many.
const MOST_SHARES: usize = 10;
/// Undoing takes about this many candidates for each change. Of a budget of trials it gets at most one in five, and 40 in all.
const TRIALS_PER_CHANGE: usize = 2;
const ONE_TRIAL_IN: usize = 5;
const MOST_TRIALS: usize = 40;

/// What the undoing has found out.
#[derive(Default)]
pub(super) struct Undoing {
    /// The simplest trial that is as fast as the fastest.
    pub simplest: Option<usize>,
    /// How many changes fewer it has.
    undone: usize,
    /// For each candidate, by fingerprint: its time over the fastest trial's in each round. There are none if it failed.
    ratios: HashMap<u64, Vec<f64>>,
    /// The fastest trial's samples, which show how noisy the machine is.
    samples: Vec<f64>,
}

/// The fastest trial and its changes, if it seems to gain.
fn fastest(trials: &Trials) -> Option<(usize, Diff)> {
    let (run, baseline) = (&trials.run, &trials.run.trials[trials.run.baseline()?]);
    let (trial, seconds) = *trials.ranking().first()?;
    let gains = seconds * (1.0 + NEGLIGIBLE) < baseline.seconds()?;
    gains.then(|| (trial, Diff::new(&run.graph, &baseline.schedule, &run.trials[trial].schedule)))
}

/// Whether a search that has `left` trials should leave them to the undoing.
pub(super) fn needs(trials: &Trials, left: usize) -> bool {
    left <= ((trials.run.trials.len() + left) / ONE_TRIAL_IN).min(MOST_TRIALS)
        && fastest(trials).is_some_and(|(_, diff)| left <= TRIALS_PER_CHANGE * diff.edits.len())
}

impl Undoing {
    /// Simplifies the fastest trial. Candidates that are no trials yet become trials, if it `may_add` any. The search has
    /// left it `reserved` trials, which it uses whatever they cost.
    pub async fn run(&mut self, trials: &mut Trials, may_add: bool, reserved: usize) -> Result<(), Halt> {
        let Some((trial, mut current)) = fastest(trials) else { return Ok(()) };
        let (fastest, changes, mut needed) = (trials.run.trials[trial].clone(), current.edits.len(), Vec::new());
        self.ratios.insert(fastest.schedule.fingerprint(), vec![1.0]);
        self.samples.extend(fastest.outcome.as_ref().map(Measurement::median));
        self.simplest = Some(trial);

        // A recording's times cost nothing. They show a change's worth, but only a trial can win.
        let is_replay = trials.run.provenance.source == Source::Replayed;
        let (samples, elapsed, effort) = (trials.samples() as f64, trials.budget.elapsed(), trials.effort);
        let race_time = effort.race_time.as_secs_f64() / 2.0;
        let race = (race_time * samples / elapsed)
            .min(ENTRANTS * effort.rounds.1 as f64)
            .max(ENTRANTS * effort.rounds.0 as f64);
        let (rounds, deadline) = ((SHARE * (samples + race)) as usize / 2, elapsed + SHARE * (elapsed + race_time));
        let rounds_each = if is_replay { 1 } else { rounds / (changes + 1).min(MOST_SHARES) / TRIALS_PER_CHANGE };
        let last_reserved = trials.run.trials.len() + reserved;
        while is_replay
            || trials.run.trials.len() < last_reserved
            || self.samples.len() <= rounds && trials.budget.elapsed() < deadline
        {
            let may_add = may_add && !is_replay && trials.budget.trials_left(&trials.run) != Some(0);
            let is_open = |schedule: &Schedule| {
                let can_run = |known| known != 0 && trials.run.failure(known).is_none();
                !self.ratios.contains_key(&schedule.fingerprint())
                    && trials.find(&schedule.into()).map_or(may_add || is_replay, can_run)
            };
            let next = current.next_undoing(&mut needed, is_open).or_else(|| current.next_shortening(is_open));
            let Some(candidate) = next.map(Candidate::from) else { break };

            let (is_new, to_match) = (may_add && trials.find(&candidate).is_none(), self.to_match(&current.schedule));
            if is_new {
                trials.announce(&candidate)?;
            }
            let mut outcome = self.compare(trials, [&candidate, &fastest.schedule], to_match, rounds_each).await?;
            let ratio = self.ratio(&candidate);
            if let (Ok(measurement), Some((ratio, error)), Some(seconds)) = (&mut outcome, ratio, fastest.seconds())
                && error > 0.0
            {
                // The fastest trial ran in the same rounds, and so shows how the machine has drifted since.
                measurement.scale = measurement.seconds() / (seconds * ratio);
            }
            if is_new {
                trials.record(candidate.clone(), outcome)?;
            }
            let simpler = current.of(&candidate);
            if ratio.is_some_and(|(ratio, error)| ratio <= to_match + tolerance(error))
                && simpler.size() < current.size()
                && let Some(trial) = trials.find(&candidate)
            {
                (self.simplest, self.undone) = (Some(trial), changes.saturating_sub(simpler.edits.len()));
                current = simpler;
            }
        }
        Ok(())
    }

    /// Times a candidate and the fastest trial in turns, until it is clear whether the candidate's ratio is `to_match`.
    async fn compare(
        &mut self,
        trials: &mut Trials,
        pair: [&Candidate; 2],
        to_match: f64,
        most_rounds: usize,
    ) -> Result<Result<Measurement, String>, Halt> {
        let (print, mut own) = (pair[0].fingerprint(), Vec::new());
        loop {
            let mut seconds = [0.0; 2];
            for turn in [own.len() % 2, 1 - own.len() % 2] {
                match trials.sample(pair[turn], "simplifying").await? {
                    Ok(sample) => seconds[turn] = sample,
                    Err(fault) if turn == 0 || own.is_empty() => {
                        self.ratios.insert(print, Vec::new());
                        return Ok(Err(fault));
                    }
                    Err(_) => return Ok(Ok(Measurement::of(&own))),
                }
            }
            own.push(seconds[0]);
            self.samples.push(seconds[1]);
            self.ratios.entry(print).or_default().push(seconds[0] / seconds[1]);
            let is_clear =
                |(ratio, error): (f64, f64)| (ratio - to_match - tolerance(error)).abs() > STANDARD_ERRORS.1 * error;
            if own.len() >= trials.effort.samples.0
                && (own.len() >= most_rounds || self.ratio(pair[0]).is_some_and(is_clear))
            {
                return Ok(Ok(Measurement::of(&own)));
            }
        }
    }

    /// A candidate's time over the fastest trial's, and the standard error of that.
    fn ratio(&self, candidate: &Schedule) -> Option<(f64, f64)> {
        let ratios = self.ratios.get(&candidate.fingerprint()).filter(|ratios| !ratios.is_empty())?;
        let noise = Vec::from_iter(self.samples.windows(2).map(|pair| (pair[1] / pair[0]).ln().abs()));
        let noise = if noise.is_empty() { 0.0 } else { median(&noise) };
        Some((median(ratios), MEDIAN_ERROR * noise / (ratios.len() as f64).sqrt()))
    }

    /// The ratio that a candidate must reach to replace `current`. It is less than 1 only if undoing has clearly gained time.
    fn to_match(&self, current: &Schedule) -> f64 {
        self.ratio(current)
            .filter(|(ratio, error)| 1.0 - ratio > STANDARD_ERRORS.1 * error)
            .map_or(1.0, |clear| clear.0)
    }

    /// The changes of the winner of a run that has a gain, each with as much as is known of its worth.
    pub fn attribution(&self, run: &Run) -> Option<Attribution> {
        let (winner, seconds, speedup) = (run.best()?, run.best_seconds()?, run.speedup().filter(|&gain| gain > 1.0)?);
        let (baseline, schedule) = (&run.trials[0].schedule, &run.trials[winner].schedule);
        let diff = Diff::new(&run.graph, baseline, schedule);
        // How many times as long a step takes without some edits, and by how much that may be off.
        let slowdown = |edits: &[Edit]| match diff.without(edits)? {
            undone if *baseline == undone => Some((speedup, 0.0)),
            undone => {
                let (ratio, error) = self.ratio(schedule).and(self.ratio(&undone))?;
                Some((ratio / self.to_match(schedule), tolerance(error).max(2.0 * error)))
            }
        };
        // An order is always rebuilt with tight syncs, so undoing any part of it undoes the syncs too.
        let of_syncs = diff.edits.contains(&Edit::Syncs).then(|| slowdown(&[Edit::Syncs])).flatten();

        let mut attribution = Attribution::default();
        for &edit in &diff.edits {
            let rest = of_syncs.filter(|_| !edit.is_choice() && edit != Edit::Syncs).map_or(1.0, |syncs| syncs.0);
            let (measured, mut change) = (slowdown(&[edit]), Change::default());
            change.what = diff.advice(edit);
            change.is_choice = edit.is_choice();
            change.seconds = measured.map(|(slowdown, _)| (slowdown - rest) * seconds);
            change.significant = measured.is_some_and(|(slowdown, error)| slowdown - rest > error);
            attribution.changes.push(change);
        }
        let worth = |change: &Change| change.seconds.unwrap_or(f64::NEG_INFINITY);
        attribution.changes.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        attribution.gain_from_order = match diff.order_edits() {
            [] => Some(1.0),
            edits => slowdown(edits).map(|slowdown| slowdown.0),
        };
        attribution.undone = if self.simplest == Some(winner) { self.undone } else { 0 };
        Some(attribution)
    }
}

/// By what share a schedule may seem slower, if that has this standard `error`, and still count as equally fast.
fn tolerance(error: f64) -> f64 {
    if error == 0.0 { ROUNDING } else { (STANDARD_ERRORS.0 * error).clamp(NEGLIGIBLE, SUBSTANTIAL) }
}
