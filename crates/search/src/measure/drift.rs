//! Machines speed up and slow down while they are measured. The *reference*, which is the first trial
//! that succeeded, is therefore timed again now and then. The *scale* is its time now, divided by
//! its time at first, and each trial's time is divided by the scale.

use std::time::Instant;

use khumbu_core::Measurement;

use crate::Effort;

/// The machine has drifted when the reference moves by more than this share.
const DRIFTED: f64 = 0.03;
/// A look at the reference takes this many times fewer samples than a trial.
const ECONOMY: usize = 5;
/// A move counts only if the median of this many looks shows it, so that the reference's own noise
/// does not reach the trials.
const LOOKS: usize = 3;

/// Finds the present scale, by one look at the reference or by several.
pub(crate) struct DriftCheck {
    effort: Effort,
    /// The reference's seconds at first.
    first_seconds: f64,
    scale: f64,
    /// The scale that each finished look gave.
    looks: Vec<f64>,
    /// The samples of the look in hand, and when it began.
    samples: Vec<f64>,
    started: Instant,
}

impl DriftCheck {
    pub fn new(effort: Effort, first_seconds: f64, scale: f64) -> Self {
        Self { effort, first_seconds, scale, looks: Vec::new(), samples: Vec::new(), started: Instant::now() }
    }

    /// Takes a sample of the reference, and returns the scale once it is known.
    pub fn add(&mut self, seconds: f64) -> Option<f64> {
        self.samples.push(seconds);
        let wants_more = self.samples.len() < self.effort.samples.1.div_ceil(ECONOMY);
        if wants_more && self.started.elapsed() < self.effort.trial_time {
            return None;
        }
        self.looks.push(Measurement::of(&self.samples).seconds() / self.first_seconds);
        self.samples.clear();
        self.started = Instant::now();

        let now = Measurement::of(&self.looks).median();
        let has_moved = (now / self.scale - 1.0).abs() > DRIFTED;
        match self.looks.len() {
            1 | LOOKS if !has_moved => Some(self.scale),
            LOOKS => Some(now),
            _ => None,
        }
    }
}
