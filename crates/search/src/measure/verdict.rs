//! What the rounds of a race show.
//!
//! A finalist's speed-up is the median of its ratios to the baseline within rounds, which cancels
//! drift. Its interval is a pair of order statistics, which assumes nothing about the noise's shape.

use khumbu_core::{Measurement, Verdict};
use statrs::distribution::{Binomial, DiscreteCDF};

/// For the baseline and then each finalist: its trial's index, and its time in each round.
pub(crate) type Rounds = Vec<(usize, Vec<f64>)>;

/// How many times as fast one entrant is as another.
#[derive(Clone, Copy)]
pub(crate) struct Gain {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Gain {
    /// The gain of `own` times over `other` times in the same rounds. The truth lies beyond each end
    /// with a chance of at most `level`. `None` if there are too few rounds for that.
    pub fn of(own: &[f64], other: &[f64], level: f64) -> Option<Self> {
        let mut ratios: Vec<f64> = other.iter().zip(own).map(|(other, own)| other / own).collect();
        let outside = outside(ratios.len(), level)?;
        ratios.sort_by(f64::total_cmp);
        let median = Measurement::of(&ratios).median();
        Some(Self { median, low: ratios[outside], high: ratios[ratios.len() - 1 - outside] })
    }

    /// Whether it is beyond noise.
    pub fn is_real(&self) -> bool {
        self.low > 1.0
    }
}

/// The winning trial and the verdict, or `None` if there are too few rounds for one.
///
/// `holder` is the winner of an earlier race. If it still beats the baseline, it gives way only to a
/// finalist that beats it too.
pub(crate) fn judge(rounds: &Rounds, level: f64, holder: Option<usize>) -> Option<(usize, Verdict)> {
    let (baseline, baseline_times) = &rounds[0];
    let unchanged = Gain::of(baseline_times, baseline_times, level)?;
    let mut gains = Vec::new();
    for (trial, times) in &rounds[1..] {
        gains.push((*trial, Gain::of(times, baseline_times, level)?));
    }
    let better = |a: &Gain, b: &Gain| a.is_real().cmp(&b.is_real()).then(a.median.total_cmp(&b.median));
    let leader = gains.iter().copied().max_by(|a, b| better(&a.1, &b.1)).unwrap_or((*baseline, unchanged));
    let holds = |(trial, gain): &(usize, Gain)| {
        Some(*trial) == holder && gain.is_real() && !beats(rounds, leader.0, *trial, level)
    };
    let (trial, gain) = gains.iter().copied().find(holds).unwrap_or(leader);

    Some((if gain.is_real() { trial } else { *baseline }, with_gain(rounds, gain)))
}

/// The verdict of a race in which the leading finalist has that gain.
pub(crate) fn with_gain(rounds: &Rounds, gain: Gain) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.baseline_seconds = Measurement::of(&rounds[0].1).median();
    verdict.significant = gain.is_real();
    verdict.speedup = if gain.is_real() { gain.median } else { 1.0 };
    verdict.speedup_interval = [gain.low, gain.high.max(1.0)];
    verdict.rounds = rounds.clone();
    verdict
}

/// Whether both trials raced, and `trial` was faster than `other` beyond noise.
pub(crate) fn beats(rounds: &Rounds, trial: usize, other: usize, level: f64) -> bool {
    let times = |trial: usize| rounds.iter().find(|entrant| entrant.0 == trial).map(|entrant| &entrant.1);
    let gain = times(trial).zip(times(other)).and_then(|(own, other)| Gain::of(own, other, level));
    gain.is_some_and(|gain| gain.is_real())
}

/// How many of `count` sorted samples may be left out at each end, so that the median lies beyond
/// an end with a chance of at most `level`. `None` if even all of them are too few.
///
/// The number of samples below the median is binomial, and its terms are summed as logarithms
/// because 2^-count underflows in a long race.
fn outside(count: usize, level: f64) -> Option<usize> {
    let below_median = Binomial::new(0.5, count as u64).expect("a half is a probability");
    // The tail is not exact to the last digit, and must still pass a level that it equals.
    let is_within = |&left_out: &usize| below_median.cdf(left_out as u64) <= level * (1.0 + 1e-9);
    (0..count / 2).take_while(is_within).last()
}
