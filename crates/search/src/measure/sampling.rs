//! From samples to the measurement of one trial: when there are enough, and whether they have settled.

use std::time::Instant;

use khumbu_core::Measurement;
use statrs::distribution::{ContinuousCDF, Normal};

use crate::Effort;

/// A schedule is clearly slower when even its fastest sample is this many times the best time.
const HOPELESS: f64 = 1.25;
/// The chance that samples without a trend are found to have one.
const TREND_LEVEL: f64 = 0.01;

/// Collects the samples of one trial.
pub(crate) struct Sampler {
    effort: Effort,
    /// The time to beat, at the machine's present speed.
    best: f64,
    started: Instant,
    samples: Vec<f64>,
    /// How many samples are wanted.
    wanted: usize,
    has_restarted: bool,
}

impl Sampler {
    pub fn new(effort: Effort, best: f64) -> Self {
        let wanted = effort.samples.1;
        Self { effort, best, started: Instant::now(), samples: Vec::new(), wanted, has_restarted: false }
    }

    /// Takes a sample, and returns the measurement once no more are needed.
    pub fn add(&mut self, seconds: f64) -> Option<Measurement> {
        self.samples.push(seconds);
        if self.samples.len() < self.effort.samples.0 {
            return None;
        }
        let is_late = self.started.elapsed() > self.effort.trial_time;
        let cut_short = self.samples.len() < self.wanted && !is_late;
        if cut_short && self.samples.iter().any(|&sample| sample <= HOPELESS * self.best) {
            return None;
        }
        let drifting = trends(&self.samples);
        // A trend is most often a warm-up that had not ended, so its first half is taken again, once.
        if drifting && !is_late && !cut_short && !self.has_restarted {
            self.has_restarted = true;
            self.wanted = self.samples.len();
            self.samples.drain(..self.wanted / 2);
            return None;
        }
        let mut measurement = Measurement::of(&self.samples);
        measurement.drifting = drifting;
        measurement.cut_short = cut_short;
        Some(measurement)
    }
}

/// The Mann–Kendall test for a rising or falling trend. It counts the pairs of samples in which the
/// later one is greater, less those in which it is smaller.
fn trends(samples: &[f64]) -> bool {
    let mut score = 0;
    for (index, earlier) in samples.iter().enumerate() {
        score += samples[index + 1..].iter().map(|later| later.total_cmp(earlier) as i64).sum::<i64>();
    }
    let count = samples.len() as f64;
    let deviation = (count * (count - 1.0) * (2.0 * count + 5.0) / 18.0).sqrt();
    (score.abs() - 1) as f64 > Normal::standard().inverse_cdf(1.0 - TREND_LEVEL / 2.0) * deviation
}
