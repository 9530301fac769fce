//! One schedule and its outcome.

use serde::{Deserialize, Serialize};

use crate::Candidate;

/// The distribution of a schedule's seconds a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The 1st, 10th, 50th, 90th and 99th percentiles, as measured.
    pub percentiles: [f64; 5],
    /// The standard deviation.
    pub deviation: f64,
    /// How many samples there were; 0 if that is not known.
    pub samples: usize,
    /// How slow the machine was, relative to the start of the tuning.
    pub scale: f64,
    /// Whether the samples rose or fell over time.
    pub drifting: bool,
    /// Whether sampling stopped early because the schedule was clearly slower than the best.
    pub cut_short: bool,
    /// Whether its result was not compared with the baseline's, as in an application's time loop it cannot be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
}

impl Measurement {
    /// A measurement known only by its statistics.
    pub fn new(percentiles: [f64; 5], deviation: f64) -> Self {
        Self { percentiles, deviation, samples: 0, scale: 1.0, drifting: false, cut_short: false, unchecked: false }
    }

    /// Summarises samples.
    ///
    /// # Panics
    /// If there are none.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let percentiles = [0.01, 0.1, 0.5, 0.9, 0.99].map(|share| {
            let place = share * (sorted.len() - 1) as f64;
            let (low, high) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
            low + (high - low) * place.fract()
        });
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
        Self { samples: samples.len(), ..Self::new(percentiles, (squares / (count - 1.0).max(1.0)).sqrt()) }
    }

    /// The time that schedules are ranked by: the 10th percentile, corrected for the machine's drift.
    pub fn seconds(&self) -> f64 {
        self.percentiles[1] / self.scale
    }

    /// The median, as measured.
    pub fn median(&self) -> f64 {
        self.percentiles[2]
    }
}

/// One schedule and its outcome.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// What was tried.
    pub schedule: Candidate,
    /// Its measurement, or why it failed.
    pub outcome: Result<Measurement, String>,
    /// Seconds from the start of the tuning to the end of this trial.
    pub elapsed: f64,
}

impl Trial {
    /// A finished trial.
    pub fn new(schedule: impl Into<Candidate>, outcome: Result<Measurement, String>, elapsed: f64) -> Self {
        Self { schedule: schedule.into(), outcome, elapsed }
    }

    /// See [`Measurement::seconds`]. `None` if the trial failed.
    pub fn seconds(&self) -> Option<f64> {
        self.outcome.as_ref().ok().map(Measurement::seconds)
    }
}

/// A time to three digits, in a unit that suits it: `53.6 µs`.
pub fn format_seconds(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds.abs() >= 0.9995 * size).unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    let decimals = [99.95, 9.995].iter().filter(|&&limit| value.abs() < limit && value != 0.0).count();
    format!("{value:.decimals$} {unit}")
}
