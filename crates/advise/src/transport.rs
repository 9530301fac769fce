//! What the tracer's probe found out about the transports within a host and between hosts.

use std::collections::BTreeMap;

use crate::format::Part;
use crate::trace::{Probe, Rank, Trace};

/// The nanoseconds that MPI is allowed for packing a byte of a datatype with gaps, which the probe does not send.
const PACKING: f64 = 0.5;

/// The time in MPI that the probe predicts.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub plain: f64,
    /// What stays however much work there is to hide it behind, since the core itself does the copying.
    pub busy: f64,
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { plain: self.plain + other.plain, busy: self.busy + other.busy }
    }
}

/// The value below which this share of `values` lies.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}

/// The median cost at each size, between hosts and within one.
pub struct Transports([Vec<(f64, Cost)>; 2]);

impl Transports {
    pub fn new(trace: &Trace) -> Self {
        Self([false, true].map(|is_local| {
            let mut sizes = BTreeMap::<u64, Vec<&Probe>>::new();
            for rank in &trace.ranks {
                let probes =
                    rank.probes.iter().filter(|probe| (trace.host_of(probe.peer) == Some(rank.host)) == is_local);
                probes.for_each(|probe| sizes.entry(probe.bytes).or_default().push(probe));
            }
            let median =
                |probes: &[&Probe], time: fn(&Probe) -> f64| quantile(probes.iter().copied().map(time).collect(), 0.5);
            let cost = |probes: &[&Probe]| {
                let plain = median(probes, |probe| probe.plain);
                Cost { plain, busy: median(probes, |probe| probe.busy).min(plain) }
            };
            sizes.iter().map(|(&bytes, probes)| (bytes as f64, cost(probes))).collect()
        }))
    }

    /// The cost of one side of a message, which is half of an exchange. `None` if its transport was not probed.
    pub fn cost(&self, trace: &Trace, rank: &Rank, part: &Part) -> Option<Cost> {
        let sizes = &self.0[usize::from(trace.host_of(part.peer as usize) == Some(rank.host))];
        let bytes = part.bytes as f64;
        let next = sizes.partition_point(|&(size, _)| size < bytes);
        let (low, high, along) = match (sizes[..next].last(), sizes.get(next)) {
            (Some(&(from, low)), Some(&(to, high))) => (low, high, (bytes - from) / (to - from)),
            (Some(&(largest, cost)), None) => (Cost::default(), cost, bytes / largest),
            (None, smallest) => (Cost::default(), smallest?.1, 1.0),
        };
        let packing = if part.strided { PACKING * bytes } else { 0.0 };
        let half = |low: f64, high: f64| (low + (high - low) * along) / 2.0 + packing;
        Some(Cost { plain: half(low.plain, high.plain), busy: half(low.busy, high.busy) })
    }
}
