//! A race: fresh samples of the baseline and some *finalists*, from which alone a verdict is drawn.
//!
//! The fastest trials were partly lucky, so their times flatter them. Each *round* of a race times every entrant once. It
//! runs in *stages*, and is judged after each. If it is undecided then, the next stage doubles its rounds. Every judgement is
//! one more chance to mistake noise for a gain, so the chance that is allowed in all is divided among the stages and the
//! finalists (Bonferroni).

use khumbu_core::{Candidate, Verdict};
use khumbu_runtime::Fault;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::requests::Halt;
use super::statistics::{Gain, median};
use super::trials::Trials;

/// The chance that a tuning claims a gain where there is none.
pub(super) const LEVEL: f64 = 0.025;
/// Each stage's share of a race's chance. Most races end with the first.
const STAGES: [f64; 4] = [0.5, 0.25, 0.125, 0.125];
/// A time loop looks for an obvious gain after this many rounds. After two, a pair of disturbed steps could feign one.
const OBVIOUS_ROUNDS: usize = 3;
/// A gain of this factor is worth more rounds.
pub(super) const WORTH_KNOWING: f64 = 1.03;

/// Up to this many rounds can confirm only a large gain. A guess whose fastest sample leads by this factor is then more
/// likely to gain than to lose, and a job loses far more by dropping a good guess than by keeping an idle one.
const FEW_ROUNDS: usize = 3;
const LIKELY: f64 = 1.1;

/// How long a race is.
pub(super) struct Length {
    /// The fewest and the most rounds of the first stage.
    pub rounds: (usize, usize),
    /// The seconds after which a first stage that has its fewest rounds ends.
    pub seconds: f64,
    /// The seconds after which no third or later stage begins. `None` if there is only one stage.
    pub patience: Option<f64>,
}

impl Length {
    pub fn fixed(rounds: usize) -> Self {
        Self { rounds: (rounds, rounds), seconds: f64::INFINITY, patience: None }
    }
}

pub(super) struct Entrant {
    pub trial: usize,
    pub schedule: Candidate,
    /// Its seconds in each round.
    pub times: Vec<f64>,
}

pub(super) struct Race {
    /// The baseline is first.
    pub entrants: Vec<Entrant>,
    /// The trials that have failed, and are out.
    pub failed: Vec<(usize, Fault)>,
    /// A trial that gets a second try if it fails.
    pub excused: Option<usize>,
    /// The chance of a false gain that is allowed for each finalist, if the race is judged now.
    level: f64,
}

impl Race {
    /// A race that may claim a false gain with the chance `level`.
    pub fn new(entrants: impl IntoIterator<Item = (usize, Candidate)>, level: f64) -> Self {
        let entrant = |(trial, schedule)| Entrant { trial, schedule, times: Vec::new() };
        let entrants = Vec::from_iter(entrants.into_iter().map(entrant));
        Self { level: level / (entrants.len() - 1).max(1) as f64, entrants, failed: Vec::new(), excused: None }
    }

    /// The rounds that have been run to their end. There are none once the baseline is out.
    pub fn rounds(&self) -> usize {
        self.entrants.first().filter(|first| first.trial == 0).map_or(0, |baseline| baseline.times.len())
    }

    /// Runs the race. If that is halted, the rounds so far can still be judged.
    pub async fn run(&mut self, trials: &mut Trials, length: Length) -> Result<(), Halt> {
        let (level, began, mut goal) = (self.level, trials.budget.held(), length.rounds.1);
        let mut rng = SmallRng::seed_from_u64(trials.run.trials.len() as u64);
        let mut order = Vec::from_iter(self.entrants.iter().map(|entrant| entrant.trial));
        for (stage, share) in length.patience.map_or(&[1.0][..], |_| &STAGES).iter().enumerate() {
            self.level = level * share;
            while self.rounds() < goal {
                // Each order is followed by its reverse, which cancels drift and any rhythm of two steps.
                if self.rounds().is_multiple_of(2) {
                    order.shuffle(&mut rng)
                } else {
                    order.reverse()
                }
                self.round(trials, &order).await?;
                if self.rounds() == 0 || trials.budget.steps.is_some() && self.is_obvious() {
                    return Ok(());
                }
                if stage == 0 && self.rounds() >= length.rounds.0 && trials.budget.held() - began > length.seconds {
                    break;
                }
            }
            if !self.is_undecided() || stage > 0 && length.patience < Some(trials.budget.held() - began) {
                break;
            }
            goal = 2 * self.rounds();
        }
        Ok(())
    }

    async fn round(&mut self, trials: &mut Trials, order: &[usize]) -> Result<(), Halt> {
        let mut times = Vec::new();
        for &trial in order {
            let Some(entrant) = self.entrants.iter().position(|entrant| entrant.trial == trial) else { continue };
            let mut sample = trials.sample(&self.entrants[entrant].schedule, "racing").await?;
            if sample.is_err() && self.excused.take_if(|excused| *excused == trial).is_some() {
                sample = trials.sample(&self.entrants[entrant].schedule, "racing").await?;
            }
            match sample {
                Ok(seconds) => times.push((trial, seconds)),
                Err(fault) => self.failed.push((self.entrants.remove(entrant).trial, fault)),
            }
        }
        for entrant in &mut self.entrants {
            entrant.times.extend(times.iter().find(|time| time.0 == entrant.trial).map(|time| time.1));
        }
        Ok(())
    }

    /// The gain of one trial over another, if both are in the race.
    pub fn gain(&self, trial: usize, other: usize) -> Option<Gain> {
        let times = |trial| self.entrants.iter().find(|entrant| entrant.trial == trial).map(|entrant| &entrant.times);
        Some(Gain::of(times(trial)?, times(other)?, self.level))
    }

    /// Each finalist's gain over the baseline.
    fn gains(&self) -> impl Iterator<Item = (usize, Gain)> {
        self.entrants[1..].iter().filter_map(|entrant| Some((entrant.trial, self.gain(entrant.trial, 0)?)))
    }

    /// Whether a job that pays for each slow step should end the race early: all finalists have lost, or the only one has won
    /// by the wide margin that so few rounds need. That adds next to nothing to the chance of a false gain.
    fn is_obvious(&self) -> bool {
        let is_won =
            self.rounds() == OBVIOUS_ROUNDS && self.entrants.len() == 2 && self.gains().all(|own| own.1.is_real());
        is_won || self.rounds() > 1 && self.gains().all(|(_, gain)| gain.high < 1.0)
    }

    fn is_undecided(&self) -> bool {
        match self.gains().filter(|(_, gain)| gain.is_real()).map(|(_, gain)| gain.median).reduce(f64::max) {
            // A small gain that is sure must not hide a large one that is not yet.
            Some(surest) => self.gains().any(|(_, gain)| gain.median > WORTH_KNOWING * surest),
            None => self.gains().any(|(_, gain)| gain.median > 1.0 && gain.high > WORTH_KNOWING),
        }
    }

    /// The speed-up of the only finalist, if that is likely, though there were too few rounds to be sure.
    pub fn likely_gain(&self) -> Option<(usize, f64)> {
        let [baseline, guess] = &self.entrants[..] else { return None };
        let [own, other] = [guess, baseline].map(|entrant| entrant.times.iter().copied().fold(f64::MAX, f64::min));
        (self.rounds() <= FEW_ROUNDS && other / own >= LIKELY).then_some((guess.trial, other / own))
    }

    /// The winning trial and the verdict, after at least one round. The winner is the baseline, unless a finalist is faster
    /// beyond noise. It is then the first of the `favourites` that is about as fast as the fastest: the race does not show it
    /// to be slower, and it seems so by no more than its factor. The level holds for all finalists, so any may be picked.
    pub fn judge(&self, favourites: &[(usize, f64)]) -> (usize, Verdict) {
        let better = |a: &Gain, b: &Gain| a.is_real().cmp(&b.is_real()).then(a.median.total_cmp(&b.median));
        let none = (0, Gain { median: 1.0, low: 1.0, high: 1.0 });
        let fastest = self.gains().max_by(|a, b| better(&a.1, &b.1)).unwrap_or(none);
        let is_as_fast = |&(trial, factor): &(usize, f64)| {
            let (gain, lead) = (self.gain(trial, 0)?, self.gain(fastest.0, trial)?);
            (gain.is_real() && !lead.is_real() && lead.median <= factor).then_some((trial, gain))
        };
        let (trial, gain) = favourites.iter().find_map(is_as_fast).unwrap_or(fastest);

        let mut verdict = Verdict::default();
        verdict.baseline_seconds = median(&self.entrants[0].times);
        verdict.significant = gain.is_real();
        verdict.speedup = if gain.is_real() { gain.median } else { 1.0 };
        verdict.speedup_interval = [gain.low, gain.high.max(1.0)];
        verdict.rounds = self.entrants.iter().map(|entrant| (entrant.trial, entrant.times.clone())).collect();
        (if gain.is_real() { trial } else { 0 }, verdict)
    }
}
