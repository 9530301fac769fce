//! From samples to a measurement: when to stop, and whether the machine drifted.

use std::time::Instant;

use khumbu_core::{Measurement, Schedule};

use crate::{Evaluator, Failure};

/// A schedule is clearly slower when even its fastest sample is this many times the best time.
const HOPELESS: f64 = 1.25;
/// The machine has drifted when the reference moves by more than this share.
const DRIFTED: f64 = 0.03;

/// Samples `schedule`. `best` is the time to beat, at the machine's present speed.
pub(crate) fn measure(evaluator: &mut dyn Evaluator, schedule: &Schedule, best: f64) -> Result<Measurement, Failure> {
    let (effort, start) = (evaluator.effort(), Instant::now());
    let (mut samples, mut most, mut cut_short, mut restarted) = (Vec::new(), effort.samples.1, false, false);
    loop {
        samples.push(evaluator.sample(schedule)?);
        if samples.len() < effort.samples.0 {
            continue;
        }
        let late = start.elapsed() > effort.trial_time;
        if samples.len() < most && !late {
            cut_short = samples.iter().all(|&sample| sample > HOPELESS * best);
            if !cut_short {
                continue;
            }
        }
        let drifting = trends(&samples);
        // A trend is most often a warm-up that had not ended, so drop its first half, once.
        if drifting && !late && !cut_short && !std::mem::replace(&mut restarted, true) {
            most = samples.len();
            samples.drain(..most / 2);
            continue;
        }
        let mut measurement = Measurement::of(&samples);
        (measurement.drifting, measurement.cut_short) = (drifting, cut_short);
        return Ok(measurement);
    }
}

/// The Mann–Kendall test for a rising or falling trend, at the 1% level.
fn trends(samples: &[f64]) -> bool {
    let later = |(index, first): (usize, &f64)| {
        samples[index + 1..].iter().map(|second| second.total_cmp(first) as i64).sum::<i64>()
    };
    let (score, count) = (samples.iter().enumerate().map(later).sum::<i64>(), samples.len() as f64);
    (score.abs() - 1) as f64 > 2.576 * (count * (count - 1.0) * (2.0 * count + 5.0) / 18.0).sqrt()
}

/// How slow the machine is now: the time of `reference` relative to its `original` seconds.
///
/// A small move leaves `scale` as it is, and a large one is confirmed, so that the reference's own
/// noise does not reach the trials.
pub(crate) fn rescale(
    evaluator: &mut dyn Evaluator,
    reference: &Schedule,
    original: f64,
    scale: f64,
) -> Result<f64, Failure> {
    let count = evaluator.effort().samples.1.div_ceil(5);
    let mut look = || {
        let start = Instant::now();
        let mut samples = vec![evaluator.sample(reference)?];
        while samples.len() < count && start.elapsed() < evaluator.effort().trial_time {
            samples.push(evaluator.sample(reference)?);
        }
        Ok::<_, Failure>(Measurement::of(&samples).seconds() / original)
    };
    let moved = |now: f64| (now / scale - 1.0).abs() > DRIFTED;
    let first = look()?;
    if !moved(first) {
        return Ok(scale);
    }
    let now = Measurement::of(&[first, look()?, look()?]).median();
    Ok(if moved(now) { now } else { scale })
}
