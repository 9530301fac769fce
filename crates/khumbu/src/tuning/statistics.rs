//! What samples show. Nothing here assumes a shape of the noise, except where there are too few samples to do without.

use khumbu_core::Measurement;

/// With fewer rounds, an interval from the ratios could leave none out, and one disturbed step would hide any gain.
const MANY_ROUNDS: usize = 8;
/// Two or three rounds fall into a given order too often to show anything, so their times must also lie this factor apart.
/// That keeps false gains below 2.5% while times scatter by up to a fifth.
const MARGIN: f64 = 1.25;
/// The 99.5th percentile of the normal distribution: 1% of samples without a trend are found to have one.
const TREND: f64 = 2.576;

pub(super) fn median(values: &[f64]) -> f64 {
    Measurement::of(values).median()
}

/// How many times as fast one schedule is as another.
#[derive(Clone, Copy)]
pub(super) struct Gain {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Gain {
    /// The gain of `own` times over `other` times from the same rounds, of which there is at least one. It is the median of
    /// their ratios within rounds, which cancels drift. The truth lies beyond each end with a chance of at most `level`.
    pub fn of(own: &[f64], other: &[f64], level: f64) -> Self {
        let ratios = sorted(other.iter().zip(own).map(|(other, own)| other / own));
        let (rounds, median) = (ratios.len(), median(&ratios));
        if let Some(outside) = sign_test(rounds, level).filter(|_| rounds >= MANY_ROUNDS) {
            return Self { median, low: ratios[outside], high: ratios[rounds - 1 - outside] };
        }
        let [own, other] = [own, other].map(|times| sorted(times.iter().copied()));
        let (leading, margin) = precedence_test(rounds, level).map_or((rounds, MARGIN), |leading| (leading, 1.0));
        let (low, high) = (other[0] / own[leading - 1] / margin, other[leading - 1] / own[0] * margin);
        Self { median, low: low.min(median), high: high.max(median) }
    }

    /// Whether it is beyond noise.
    pub fn is_real(&self) -> bool {
        self.low > 1.0
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

/// How many of `count` sorted ratios may be left out at each end, so that their true median lies beyond an end with a chance
/// of at most `level`. The number below the median is binomial. Its terms are logarithms, as 2^-count underflows.
fn sign_test(count: usize, level: f64) -> Option<usize> {
    let (mut term, mut chance) = (-(count as f64) * std::f64::consts::LN_2, 0.0);
    let is_within = |&below: &usize| {
        chance += term.exp();
        term += ((count - below) as f64 / (below + 1) as f64).ln();
        chance <= level
    };
    (0..count / 2).take_while(is_within).last()
}

/// Of `count` times each of two equally fast schedules: how many of the fastest must all be a given one's, for that to have
/// a chance of at most `level` (Nelson's precedence test). The slowest times, which disturbances make, do not count.
fn precedence_test(count: usize, level: f64) -> Option<usize> {
    let mut chance = 1.0;
    (1..=count).find(|&leading| {
        chance *= (count + 1 - leading) as f64 / (2 * count + 1 - leading) as f64;
        chance <= level
    })
}

/// The Mann–Kendall test for a rising or falling trend. It counts the pairs of samples in which the
/// later one is greater, less those in which it is smaller.
pub(super) fn trends(samples: &[f64]) -> bool {
    let mut score = 0;
    for (index, earlier) in samples.iter().enumerate() {
        score += samples[index + 1..].iter().map(|later| later.total_cmp(earlier) as i64).sum::<i64>();
    }
    let count = samples.len() as f64;
    (score.abs() - 1) as f64 > TREND * (count * (count - 1.0) * (2.0 * count + 5.0) / 18.0).sqrt()
}
