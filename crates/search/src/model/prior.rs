//! What is believed about the timeline's costs before any trial.
//!
//! The logarithm of each cost is its mean, plus a weighted sum of *latents*: independent unknowns
//! with a standard normal prior. Kin share a latent, so what a trial shows about one stage of a step
//! carries over to the others. An op's load has the latents of its work, and two more for its share.
//! A channel's time on the link is tied to its transfer time in the same way.

use khumbu_core::Kind;
use nalgebra::DVector;

use super::timeline::{RECORD, STREAM_WAIT, Timeline, channel_costs};
use super::{Kin, Timings};

/// The deviation of a cost's logarithm: if it is a guess, and if it was profiled.
const GUESSED: f64 = 1.2;
const PROFILED: f64 = 0.6;
/// The part of a cost's variance that it does not share with its kin.
const OWN_VARIANCE: f64 = 0.1;
/// With a profile, the costs that it does not show are overheads, and their logarithms lie this far
/// below those of guesses that would account for the whole step.
const OVERHEADS_BELOW: f64 = 2.0;
/// The share of its transfer time for which a message keeps the link busy, with the deviation of that share's logarithm.
/// The rest is latency, or travels by other ways.
const LINK_SHARE: (f64, f64) = (0.7, 0.7);

/// A device op's load as a share of its work, with the deviation of that share's logarithm.
fn share(timings: &Timings, op: usize) -> (f64, f64) {
    match timings.cores {
        Some(_) if timings.sleeps[op] => (0.02, 0.3),
        Some(1) => (1.0, 0.05),
        // An op may use all the cores that it is given, or only one.
        Some(_) => (0.7, 0.3),
        // Few kernels fill a GPU.
        None => (0.2, 0.6),
    }
}

/// The prior of one timeline's costs.
#[derive(Clone, Debug)]
pub(super) struct Prior {
    /// For each cost, its logarithm: in seconds if it was profiled, and up to a common term if not.
    means: Vec<f64>,
    profiled: Vec<bool>,
    /// For each cost, its latents with their weights.
    loadings: Vec<Vec<(usize, f64)>>,
    /// How many latents there are.
    pub latents: usize,
}

impl Prior {
    pub fn new(timeline: &Timeline, kin: &Kin, timings: &Timings) -> Self {
        let count = timeline.typical.len();
        let mut seconds = vec![None; count];
        (seconds[RECORD], seconds[STREAM_WAIT]) = (timings.record, timings.stream_wait);
        let mut first: Vec<usize> = (0..count).collect();
        for (op, costs) in timeline.ops.iter().enumerate() {
            let model = &timeline.ops[kin.ops[op]];
            (first[costs.issue], first[costs.work]) = (model.issue, model.work);
            seconds[costs.issue] = timings.issue[op];
            seconds[costs.work] = timings.work[op];
            let (Some(channel), Some(first_channel)) = (costs.channel, model.channel) else { continue };
            let [transfer, progress, on_link] = channel_costs(channel);
            [first[transfer], first[progress], first[on_link]] = channel_costs(first_channel);
            if costs.kind == Kind::Wait && timings.idled[op] {
                seconds[transfer] = timings.transfer[op];
            }
        }

        // Latents are numbered like the costs. Those that kin share follow, and last are one for all loads, and one for the link.
        let mut latents = count;
        let mut shared = vec![None; count];
        for cost in (0..count).filter(|&cost| first[cost] != cost) {
            shared[first[cost]].get_or_insert_with(|| {
                latents += 1;
                latents - 1
            });
        }
        let loadings = (0..count).map(|cost| {
            let deviation = if seconds[cost].is_some() { PROFILED } else { GUESSED };
            match shared[first[cost]] {
                Some(latent) => {
                    vec![(cost, deviation * OWN_VARIANCE.sqrt()), (latent, deviation * (1.0 - OWN_VARIANCE).sqrt())]
                }
                None => vec![(cost, deviation)],
            }
        });
        let mut prior = Self {
            means: seconds
                .iter()
                .zip(&timeline.typical)
                .map(|(seconds, &typical)| seconds.unwrap_or(typical).ln())
                .collect(),
            profiled: seconds.iter().map(Option::is_some).collect(),
            loadings: loadings.collect(),
            latents: latents + 2,
        };
        for (op, costs) in timeline.ops.iter().enumerate() {
            let (Some(load), Some(first_load)) = (costs.load, timeline.ops[kin.ops[op]].load) else { continue };
            prior.tie(load, costs.work, share(timings, op), [first_load, latents]);
        }
        for [transfer, _, on_link] in (0..timeline.channels).map(channel_costs) {
            prior.tie(on_link, transfer, LINK_SHARE, [first[on_link], latents + 1]);
        }
        prior
    }

    /// Makes the cost `part` a share of the cost `whole`. The share varies with each of `latents`.
    fn tie(&mut self, part: usize, whole: usize, (share, deviation): (f64, f64), latents: [usize; 2]) {
        self.means[part] = self.means[whole] + share.ln();
        self.profiled[part] = self.profiled[whole];
        self.loadings[part] = self.loadings[whole].clone();
        self.loadings[part].extend(latents.map(|latent| (latent, deviation)));
    }

    /// The mean logarithm of each cost, in units of `unit` seconds. `level` is the logarithm of the
    /// factor by which the typical costs fall short of explaining the trials.
    pub fn means(&self, unit: f64, level: f64) -> DVector<f64> {
        let level = if self.profiled.contains(&true) { level - OVERHEADS_BELOW } else { level };
        let mean = |cost: usize, _| self.means[cost] + if self.profiled[cost] { -unit.ln() } else { level };
        DVector::from_fn(self.means.len(), mean)
    }

    /// Turns the derivatives of something by the logarithms of the costs into parts of its derivatives by the latents.
    pub fn spread(&self, derivatives: &[f64], mut add: impl FnMut(usize, f64)) {
        for (loadings, derivative) in
            self.loadings.iter().zip(derivatives).filter(|(_, derivative)| **derivative != 0.0)
        {
            loadings.iter().for_each(|&(latent, weight)| add(latent, weight * derivative));
        }
    }

    /// How far `latents` move the logarithm of each cost from its mean.
    pub fn shifts(&self, latents: &DVector<f64>) -> DVector<f64> {
        let shift = |cost: usize, _| self.loadings[cost].iter().map(|&(latent, weight)| weight * latents[latent]).sum();
        DVector::from_fn(self.means.len(), shift)
    }
}
