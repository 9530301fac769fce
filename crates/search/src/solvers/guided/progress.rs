//! Decides when more trials are unlikely to be worth their time.
//!
//! The search is done once a run of trials has gained less than 1%, and the model expects less than
//! that from as many more. A model can be hopeful and wrong, so a much longer run without a gain ends it too.
//!
//! On a noisy machine some trial is always lucky, and the model promises what it has fitted to the luck.
//! So neither a gain nor a promise counts if it is smaller than the noise.

use super::terrain::Terrain;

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
/// A gain of this size counts however noisy the samples are.
const MOST_NOISE: f64 = 0.05;

pub(super) struct Progress {
    patience: usize,
    /// The time at the last worthwhile gain.
    milestone: f64,
    /// The trials since then.
    idle: usize,
    /// The gain that the model expected of each of its picks.
    promises: Vec<f64>,
    /// The share by which each trial's samples scattered.
    scatters: Vec<f64>,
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
        Self {
            patience: patience as usize,
            milestone: f64::INFINITY,
            idle: 0,
            promises: Vec::new(),
            scatters: Vec::new(),
        }
    }

    pub fn promised(&mut self, gain: f64) {
        self.promises.push(gain);
    }

    pub fn scattered(&mut self, share: f64) {
        self.scatters.push(share);
    }

    /// The median of the last run of values, because a drawn prior or a disturbed trial now and then gives a large one.
    fn typical(&self, values: &[f64]) -> f64 {
        let mut latest: Vec<f64> = values.iter().rev().take(self.patience).copied().collect();
        latest.sort_by(f64::total_cmp);
        latest.get(latest.len() / 2).copied().unwrap_or(0.0)
    }

    fn noise(&self) -> f64 {
        self.typical(&self.scatters).min(MOST_NOISE)
    }

    /// Takes a trial's seconds, or `None` if it failed.
    pub fn measured(&mut self, seconds: Option<f64>) {
        match seconds {
            Some(seconds) if seconds < (1.0 - WORTHWHILE.max(self.noise())) * self.milestone => {
                (self.milestone, self.idle) = (seconds, 0)
            }
            _ => self.idle += 1,
        }
    }

    pub fn is_done(&self) -> bool {
        let promise = self.typical(&self.promises);
        let is_hopeful = promise * self.patience as f64 >= WORTHWHILE && promise >= self.noise();
        self.idle >= self.patience * if is_hopeful { HOPEFUL } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The trials until the search is done, if each is promised a gain of 2% and the eighth has it.
    fn trials_with(noise: f64) -> Option<usize> {
        let mut progress =
            Progress { patience: 10, milestone: f64::INFINITY, idle: 0, promises: Vec::new(), scatters: Vec::new() };
        (1..100).find(|&trial| {
            progress.promised(0.02);
            progress.scattered(noise);
            progress.measured(Some(if trial == 8 { 0.98 } else { 1.0 }));
            progress.is_done()
        })
    }

    #[test]
    fn gains_and_promises_count_only_above_the_noise() {
        assert_eq!(trials_with(0.005), Some(8 + 20));
        assert_eq!(trials_with(0.04), Some(1 + 10));
    }
}
