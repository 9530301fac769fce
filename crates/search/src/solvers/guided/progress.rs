//! Decides when more trials are unlikely to be worth their time.
//!
//! The search is done once a run of trials has gained less than 1%, and the model expects less than
//! that from as many more. A model can be hopeful and wrong, so a much longer run without a gain ends it too.

use super::Terrain;

/// The gain that is worth more trials.
const WORTHWHILE: f64 = 0.01;
/// The length of that run: so many trials in any case, and more for each thing that can be decided.
/// Twins count once. A parameter counts most, since a kernel's best values are often a narrow peak.
const PATIENCE: f64 = 8.0;
const PER_OP: f64 = 0.5;
const PER_ALTERNATIVE: f64 = 0.5;
const PER_PARAMETER: f64 = 5.0;
/// How many times as long the run may grow while the model stays hopeful.
const HOPEFUL: usize = 2;

pub(super) struct Progress {
    patience: usize,
    /// The time at the last worthwhile gain.
    milestone: f64,
    /// The trials since then.
    idle: usize,
    /// The gain that the model expected of each of its picks.
    promises: Vec<f64>,
}

impl Progress {
    pub fn new(terrain: &Terrain) -> Self {
        let firsts = |kin: &[usize]| (0..kin.len()).filter(|&item| kin[item] == item).collect::<Vec<_>>();
        let weight = |choice: usize| match terrain.values(choice).len() - 1 {
            others if terrain.graph.choices()[choice].is_parameter => PER_PARAMETER.min(others as f64 * 2.0),
            others => PER_ALTERNATIVE * others as f64,
        };
        let choices: f64 = firsts(&terrain.kin.choices).into_iter().map(weight).sum();
        let patience = PATIENCE + PER_OP * firsts(&terrain.kin.ops).len() as f64 + choices;
        Self { patience: patience as usize, milestone: f64::INFINITY, idle: 0, promises: Vec::new() }
    }

    pub fn promised(&mut self, gain: f64) {
        self.promises.push(gain);
    }

    /// Takes a trial's seconds, or `None` if it failed.
    pub fn measured(&mut self, seconds: Option<f64>) {
        match seconds {
            Some(seconds) if seconds < (1.0 - WORTHWHILE) * self.milestone => {
                (self.milestone, self.idle) = (seconds, 0)
            }
            _ => self.idle += 1,
        }
    }

    pub fn is_done(&self) -> bool {
        // The median, because a drawn prior now and then promises a lot by chance.
        let mut latest: Vec<f64> = self.promises.iter().rev().take(self.patience).copied().collect();
        latest.sort_by(f64::total_cmp);
        let is_hopeful =
            latest.get(latest.len() / 2).is_some_and(|typical| typical * self.patience as f64 >= WORTHWHILE);
        self.idle >= self.patience * if is_hopeful { HOPEFUL } else { 1 }
    }
}
