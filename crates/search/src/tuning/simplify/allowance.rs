//! What the simplification may spend, and how finely it can tell two schedules apart with that.

use std::time::{Duration, Instant};

use khumbu_core::{Measurement, Verdict};

/// Of the samples that the search and the race took, the simplification may take this share, which is a fifth of all.
const SHARE_OF_SAMPLES: f64 = 0.25;
/// Its share of their time is a little less, because a sample that has begun must end.
const SHARE_OF_TIME: f64 = 0.22;
/// At least this share of the allowance is kept for the simplified winner's own race.
const RACE_SHARE: f64 = 0.35;

/// A change that saves less than this share of a step is worth nothing, unless times are exact.
const NEGLIGIBLE: f64 = 0.005;
/// However noisy the machine, one that seems to save this share is kept, as speed counts for more than simplicity.
const SUBSTANTIAL: f64 = 0.01;
/// So is one that seems to bring this share of the whole gain.
const SHARE_OF_GAIN: f64 = 0.25;
/// Between those limits, a difference counts from this many standard errors on.
const STANDARD_ERRORS: f64 = 1.5;
/// Exact times differ by this much through rounding.
const ROUNDING: f64 = 1e-9;

/// For normal noise: the deviation over the median absolute deviation, and a median's error over a mean's.
const MAD_TO_DEVIATION: f64 = 1.48;
const MEDIAN_TO_MEAN: f64 = 1.25;

/// Samples, and the time for them.
pub(super) struct Allowance {
    pub samples: usize,
    /// `None` where all samples cost about the same, so that counting them is enough.
    time: Option<Duration>,
    started: Instant,
    pub taken: usize,
    /// The share that undoing may use. The rest is for the race.
    for_undoing: f64,
}

impl Allowance {
    /// The share of a tuning that has taken `samples` so far. `clock` gives its seconds, and those of one
    /// sample in its race, if time is to count too.
    pub fn after(samples: usize, clock: Option<(f64, f64)>) -> Self {
        let mut samples = SHARE_OF_SAMPLES * samples as f64;
        if let Some((elapsed, each)) = clock {
            samples = samples.min(SHARE_OF_TIME * elapsed / each);
        }
        let time = clock.map(|(elapsed, _)| Duration::from_secs_f64(SHARE_OF_TIME * elapsed));
        Self { samples: samples as usize, time, started: Instant::now(), taken: 0, for_undoing: 1.0 }
    }

    /// Keeps at least that many samples for a race.
    pub fn reserve(&mut self, samples: usize) {
        self.for_undoing = 1.0 - RACE_SHARE.max(samples as f64 / self.samples as f64);
    }

    pub fn samples_for_undoing(&self) -> usize {
        (self.for_undoing * self.samples as f64).round() as usize
    }

    /// Whether that many more samples may go to undoing.
    pub fn affords(&self, samples: usize) -> bool {
        let is_late = self.time.is_some_and(|time| self.started.elapsed() > time.mul_f64(self.for_undoing));
        self.taken + samples <= self.samples_for_undoing() && !is_late
    }

    pub fn time_left(&self) -> Duration {
        self.time.map_or(Duration::MAX, |time| time.saturating_sub(self.started.elapsed()))
    }
}

/// How much the ratio of two schedules' times varies from round to round.
#[derive(Clone, Copy)]
pub(super) struct Noise {
    deviation: f64,
    /// The greatest tolerance, or `None` if times are exact.
    most: Option<f64>,
}

impl Noise {
    pub const NONE: Self = Self { deviation: 0.0, most: None };

    /// The noise that a race showed between the baseline and the finalists.
    pub fn of(verdict: &Verdict) -> Self {
        let median = |values: &[f64]| Measurement::of(values).median();
        let mut deviations = Vec::new();
        for (_, times) in &verdict.rounds[1..] {
            let logs: Vec<f64> =
                times.iter().zip(&verdict.rounds[0].1).map(|(own, other)| (own / other).ln()).collect();
            let centre = median(&logs);
            deviations.extend(logs.iter().map(|log| (log - centre).abs()));
        }
        let most = SUBSTANTIAL.min(SHARE_OF_GAIN * (verdict.speedup - 1.0));
        Self { deviation: MAD_TO_DEVIATION * median(&deviations), most: Some(most) }
    }

    pub fn is_none(self) -> bool {
        self.most.is_none()
    }

    /// The standard error of the median ratio of that many rounds.
    pub fn error(self, rounds: usize) -> f64 {
        MEDIAN_TO_MEAN * self.deviation / (rounds as f64).sqrt()
    }

    /// By what share a schedule may seem slower after that many rounds, and still count as equally fast.
    pub fn tolerance(self, rounds: usize) -> f64 {
        self.most.map_or(ROUNDING, |most| (STANDARD_ERRORS * self.error(rounds)).max(NEGLIGIBLE).min(most))
    }

    /// The rounds that tell a negligible difference from none. More would be wasted.
    pub fn ample_rounds(self) -> usize {
        (STANDARD_ERRORS * self.error(1) / NEGLIGIBLE).powi(2).ceil() as usize
    }
}
