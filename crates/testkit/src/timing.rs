//! Interleaved timing, and the table that a benchmark prints.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use khumbu_core::{Measurement, format_seconds};

/// The seconds that one of `count` calls of `work` takes.
pub fn time(count: usize, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..count).for_each(|_| work());
    start.elapsed().as_secs_f64() / count as f64
}

/// Each contender's times over `rounds` in which they take turns, in a rotating order. The `pause`
/// before a turn lets the last contender's spinning threads go to sleep.
pub fn interleave<const N: usize>(
    rounds: usize,
    pause: Duration,
    contenders: [&mut dyn FnMut() -> f64; N],
) -> [Vec<f64>; N] {
    let mut times = [const { Vec::new() }; N];
    for turn in (0..rounds).flat_map(|round| (0..N).map(move |place| (round + place) % N)) {
        std::thread::sleep(pause);
        times[turn].push(contenders[turn]());
    }
    times
}

/// The median.
pub fn median(values: &[f64]) -> f64 {
    Measurement::of(values).median()
}

/// The geometric mean.
pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// The median, over the rounds, of the peer's time divided by ours.
pub fn ratio(ours: &[f64], peer: &[f64]) -> f64 {
    median(&peer.iter().zip(ours).map(|(peer, ours)| peer / ours).collect::<Vec<_>>())
}

/// Prints a row of the table, and returns the ratio to the fastest of `peers`.
pub fn row(case: &str, ours: &[f64], peers: &[(&str, &[f64])]) -> f64 {
    let lowest = peers.iter().map(|peer| ratio(ours, peer.1)).fold(f64::INFINITY, f64::min);
    let peers: String =
        peers.iter().map(|(name, times)| format!("  {name} {:>8}", format_seconds(median(times)))).collect();
    println!("{case:34}{lowest:6.2}×  khumbu {:>8}{peers}", format_seconds(median(ours)));
    lowest
}

/// Prints a suite's last line.
pub fn conclude(ratios: impl IntoIterator<Item = (&'static str, f64)>) {
    println!(
        "{}",
        serde_json::json!(
            ratios.into_iter().map(|(case, ratio)| (case, (ratio * 1e3).round() / 1e3)).collect::<BTreeMap<_, _>>()
        )
    );
}
