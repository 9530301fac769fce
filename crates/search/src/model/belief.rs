//! What the model believes of one time.

use statrs::distribution::{Continuous, ContinuousCDF, Normal};

/// A normal distribution of a log time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Belief {
    pub mean: f64,
    pub deviation: f64,
}

impl Belief {
    /// The mean amount by which the log time falls below `best`, counting a slower time as no gain.
    pub fn expected_improvement(self, best: f64) -> f64 {
        let (normal, deviation) = (Normal::standard(), self.deviation.max(f64::MIN_POSITIVE.sqrt()));
        let margin = (best - self.mean) / deviation;
        deviation * (margin * normal.cdf(margin) + normal.pdf(margin)).max(0.0)
    }
}
