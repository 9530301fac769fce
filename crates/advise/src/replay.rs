//! Runs the traced steps again, with each exchange hidden behind the work that follows it.
//!
//! Every gap and every transfer takes as long as it did. But a call's transfer begins only when the rank that it
//! awaits has come, and the gap after an exchange shrinks by the time that it hides. So a rank gains nothing by
//! hiding its transfers if it then waits for a slower one.

use std::ops::Range;

use crate::exchanges::Exchange;
use crate::trace::Trace;

/// What a trace cannot tell.
pub struct Assumptions {
    /// The share of the work after an exchange that needs none of its data.
    pub independent: f64,
    /// Whether all of the gap counts as that work, and also fills the wait for a late rank.
    pub is_best_case: bool,
}

pub const LOW: Assumptions = Assumptions { independent: 0.3, is_best_case: false };
pub const LIKELY: Assumptions = Assumptions { independent: 0.9, is_best_case: false };
pub const HIGH: Assumptions = Assumptions { independent: 1.0, is_best_case: true };

pub struct Outcome {
    pub speedup: f64,
    /// For each exchange, the nanoseconds that it hides.
    pub hidden: Vec<f64>,
}

pub struct Replay<'a> {
    trace: &'a Trace,
    window: &'a Range<i64>,
    exchanges: &'a [Exchange],
    /// Each call of the window as its rank and index. They are sorted by their ends, so each follows what it awaits.
    order: Vec<(u32, u32)>,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, window: &'a Range<i64>, exchanges: &'a [Exchange]) -> Self {
        let mut ends: Vec<(i64, u32, u32)> = Vec::new();
        for (index, rank) in (0..).zip(&trace.ranks) {
            ends.extend(rank.within(window).map(|call| (rank.calls[call].end, index, call as u32)));
        }
        ends.sort_unstable();
        Self { trace, window, exchanges, order: ends.into_iter().map(|(_, rank, call)| (rank, call)).collect() }
    }

    pub fn run(&self, assumptions: &Assumptions) -> Outcome {
        let Self { trace, window, exchanges, .. } = *self;
        // How much sooner each call starts, and each rank's next exchange.
        let mut sooner: Vec<Vec<f64>> = trace.ranks.iter().map(|rank| vec![0.0; rank.calls.len() + 1]).collect();
        let mut next: Vec<usize> =
            (0..trace.ranks.len()).map(|rank| exchanges.partition_point(|one| one.rank < rank)).collect();
        // What a rank does after the window is as much sooner as its first call there.
        let ends: Vec<usize> = trace.ranks.iter().map(|rank| rank.call_from(window.end)).collect();
        let mut hidden = vec![0.0; exchanges.len()];
        let mut last = vec![None; trace.ranks.len()];

        for &(index, at) in &self.order {
            let (index, at) = (index as usize, at as usize);
            let rank = &trace.ranks[index];
            let call = &rank.calls[at];
            // Times here count from the call's traced start.
            let start = -sooner[index][at];
            let ready = call.awaits.map_or(start, |(other, time)| {
                let (other, its_call) =
                    (other as usize, trace.ranks[other as usize].call_from(time + 1).saturating_sub(1));
                let its_gain = sooner[other][its_call.min(ends[other])];
                start.max((time - call.start) as f64 - its_gain)
            });
            let mut gain = call.late() as f64 - ready;

            let current = exchanges.get(next[index]).filter(|one| one.rank == index && one.calls.contains(&at));
            if let Some(exchange) = current {
                let late = if assumptions.is_best_case { ready - start } else { 0.0 };
                let hides = &mut hidden[next[index]];
                *hides += exchange.hideable * (call.transfer() as f64 + late);
                if at + 1 == exchange.calls.end {
                    let work = if assumptions.is_best_case { rank.gap_before(at + 1) as f64 } else { exchange.work };
                    *hides = hides.min(assumptions.independent * work);
                    gain += *hides;
                    next[index] += 1;
                }
            }
            sooner[index][at + 1] = gain;
            last[index] = Some((gain, call.end));
        }
        // The slowest rank decides, among those that still make calls in the window's last tenth.
        let length = window.end - window.start;
        let speedups = last.into_iter().flatten().filter(|&(_, end)| end >= window.end - length / 10);
        let speedups = speedups.map(|(gain, end)| (end - window.start) as f64 / ((end - window.start) as f64 - gain));
        Outcome { speedup: speedups.reduce(f64::min).unwrap_or(1.0).max(1.0), hidden }
    }
}
