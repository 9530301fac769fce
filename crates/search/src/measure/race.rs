//! The final race.
//!
//! The fastest trials were picked for having been fast, and partly lucky, so their times flatter
//! them. The race takes fresh samples: each round times the baseline and every finalist once, in a
//! shuffled order.
//!
//! It runs in *stages*, and is judged after each. If it is still undecided then, the next stage
//! doubles its rounds. Every judgement is one more chance to mistake noise for a gain, so the chance
//! that is allowed in all is divided among the stages and the finalists (Bonferroni).

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::verdict::{Gain, Rounds};

/// The chance of claiming a gain where there is none.
pub(crate) const LEVEL: f64 = 0.025;
/// Each stage's share of that chance. Most races end with the first.
const STAGES: [f64; 4] = [0.5, 0.25, 0.125, 0.125];
/// A race is undecided while a finalist is ahead, and may yet turn out to be this many times as fast.
const WORTH_KNOWING: f64 = 1.03;

/// How long a race is.
#[derive(Clone, Copy)]
pub(crate) struct Length {
    /// The fewest and the most rounds of the first stage.
    pub rounds: (usize, usize),
    /// The time after which a first stage that has its fewest rounds ends.
    pub time: Duration,
    /// The time after which no third or later stage begins. `None` if there is only one stage.
    pub patience: Option<Duration>,
}

impl Length {
    /// Exactly that many rounds.
    pub fn fixed(rounds: usize) -> Self {
        Self { rounds: (rounds, rounds), time: Duration::MAX, patience: None }
    }
}

pub(crate) struct Race {
    pub rounds: Rounds,
    /// How many finalists began it.
    finalists: usize,
    length: Length,
    stage: usize,
    /// The round with which the stage ends, at the latest.
    last_round: usize,
    /// The trials that have yet to run in this round, the next one last.
    waiting: Vec<usize>,
    /// The trials that have run in this round, with their times.
    timed: Vec<(usize, f64)>,
    started: Instant,
    rng: SmallRng,
}

impl Race {
    /// A race that goes on from `rounds`, which may have no times yet.
    pub fn new(rounds: Rounds, length: Length, seed: u64) -> Self {
        let done = rounds[0].1.len();
        let mut race = Self {
            finalists: rounds.len() - 1,
            rounds,
            length,
            stage: 0,
            last_round: length.rounds.1,
            waiting: Vec::new(),
            timed: Vec::new(),
            started: Instant::now(),
            rng: SmallRng::seed_from_u64(seed + done as u64),
        };
        while done > race.last_round && race.has_another_stage() {
            race.stage += 1;
            race.last_round *= 2;
        }
        race
    }

    /// The chance of a false gain that is allowed for each finalist, if the race is judged now.
    pub fn level(&self) -> f64 {
        let share = if self.length.patience.is_some() { STAGES[self.stage] } else { 1.0 };
        LEVEL * share / self.finalists.max(1) as f64
    }

    /// The trial to time next, or `None` if the race is over.
    pub fn next_trial(&mut self) -> Option<usize> {
        if self.waiting.is_empty() && self.goes_on() {
            self.waiting = self.rounds.iter().map(|entrant| entrant.0).collect();
            self.waiting.shuffle(&mut self.rng);
        }
        self.waiting.last().copied()
    }

    /// Takes the time of the trial whose turn it is.
    pub fn add(&mut self, seconds: f64) {
        self.timed.extend(self.waiting.pop().map(|trial| (trial, seconds)));
        self.close_round();
    }

    /// Takes the finalist whose turn it is out of the race, and returns its trial.
    pub fn disqualify(&mut self) -> Option<usize> {
        let trial = self.waiting.pop()?;
        self.rounds.retain(|entrant| entrant.0 != trial);
        self.close_round();
        Some(trial)
    }

    /// Only whole rounds count, so that all entrants have as many times.
    fn close_round(&mut self) {
        if !self.waiting.is_empty() {
            return;
        }
        for (trial, times) in &mut self.rounds {
            times.extend(self.timed.iter().find(|timed| timed.0 == *trial).map(|timed| timed.1));
        }
        self.timed.clear();
    }

    fn has_another_stage(&self) -> bool {
        self.length.patience.is_some() && self.stage + 1 < STAGES.len()
    }

    /// Whether there is another round, in this stage or in a new one.
    fn goes_on(&mut self) -> bool {
        let (done, elapsed) = (self.rounds[0].1.len(), self.started.elapsed());
        let is_late = self.stage == 0 && done >= self.length.rounds.0 && elapsed > self.length.time;
        if done < self.last_round && !is_late {
            return true;
        }
        let can_afford = self.stage == 0 || self.length.patience.is_some_and(|patience| elapsed < patience);
        if !(self.has_another_stage() && can_afford && self.is_undecided()) {
            return false;
        }
        self.stage += 1;
        self.last_round = 2 * done;
        true
    }

    fn is_undecided(&self) -> bool {
        let gain = |(_, times): &(usize, Vec<f64>)| Gain::of(times, &self.rounds[0].1, self.level());
        let gains: Vec<Gain> = self.rounds[1..].iter().filter_map(gain).collect();
        let surest = gains.iter().filter(|gain| gain.is_real()).map(|gain| gain.median).reduce(f64::max);
        match surest {
            // A small gain that is sure must not hide a large one that is not yet.
            Some(surest) => gains.iter().any(|gain| gain.median > WORTH_KNOWING * surest),
            None => gains.iter().any(|gain| gain.median > 1.0 && gain.high > WORTH_KNOWING),
        }
    }
}
