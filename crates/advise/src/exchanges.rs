//! Groups calls into exchanges, and finds how much of each could be hidden.
//!
//! An **exchange** begins with a call that starts a send, and lasts until real work or a collective follows. A wait
//! that comes after work belongs to none: the program overlaps there already.

use std::collections::HashMap;
use std::ops::Range;

use crate::format::Role;
use crate::trace::{Call, Rank, Trace};
use crate::transport::{Cost, Transports, quantile};

/// A gap is real work unless it is this many times shorter than the gaps in which the rank spends its time.
const PACKING_DIVISOR: i64 = 16;
/// Cold caches can make an exchange so many times slower than the probe. If it is slower still, it waits for the network.
const COLD: f64 = 3.0;
/// The core's own share of an exchange is taken to be so many times slower than in the probe, whose caches are warm.
const COLD_COPY: f64 = 1.5;
/// The share of the gaps after an exchange that are shorter than usual.
const UNUSUAL: f64 = 0.2;
/// Which of an exchange's times is compared with the probe. It is above the median, since a late rank does not wait.
const TYPICAL: f64 = 0.6;

pub struct Exchange {
    /// An index into `Trace::ranks`.
    pub rank: usize,
    pub calls: Range<usize>,
    pub bytes_sent: u64,
    /// The time of its calls, without their waiting for late ranks.
    pub transfer: f64,
    /// The share of that which needs no core.
    pub hideable: f64,
    /// The work that can likely run meanwhile. Exchanges of one site and size most likely serve one kernel, so this is
    /// the shortest usual gap after them. A longer one also holds later kernels, which need that one's results.
    pub work: f64,
}

/// Sets `follows_work` of every call, going by the gaps in `window`.
pub fn mark_work(trace: &mut Trace, window: &Range<i64>) {
    for rank in &mut trace.ranks {
        let mut gaps: Vec<i64> = rank.within(window).skip(1).map(|call| rank.gap_before(call)).collect();
        gaps.sort_unstable();
        let mut rest = gaps.iter().sum::<i64>() / 2;
        let typical = gaps.into_iter().find(|gap| {
            rest -= gap;
            rest <= 0
        });
        for call in 0..rank.calls.len() {
            rank.calls[call].follows_work = rank.gap_before(call) > typical.unwrap_or(0) / PACKING_DIVISOR;
        }
    }
}

pub fn is_collective(rank: &Rank, call: &Call) -> bool {
    rank.parts_of(call).iter().any(|part| part.role == Role::Joins)
}

fn calls_of_exchanges(rank: &Rank, window: &Range<i64>) -> impl Iterator<Item = Range<usize>> {
    let mut rest = rank.within(window);
    let sends = |call: &Call| rank.parts_of(call).iter().any(|part| part.role == Role::Sends && part.begins);
    std::iter::from_fn(move || {
        let first = rest.find(|&at| sends(&rank.calls[at]))?;
        let more = rank.calls[first + 1..].iter().take_while(|call| !call.follows_work && !is_collective(rank, call));
        rest.start = first + 1 + more.count();
        Some(first..rest.start)
    })
}

/// The exchanges that begin in `window`, by rank and in order.
pub fn find(trace: &Trace, window: &Range<i64>) -> Vec<Exchange> {
    let transports = Transports::new(trace);
    let (mut exchanges, mut costs) = (Vec::new(), Vec::new());
    // One that is slow by chance must not look hideable. So those of a site and a size are judged together.
    let mut slowdowns = HashMap::<_, Vec<f64>>::new();
    let mut gaps = HashMap::<_, Vec<f64>>::new();
    for (index, rank) in trace.ranks.iter().enumerate() {
        for calls in calls_of_exchanges(rank, window) {
            let own = &rank.calls[calls.clone()];
            let parts = own.iter().flat_map(|call| rank.parts_of(call));
            let moved = parts.filter(|part| if part.role == Role::Sends { part.begins } else { part.ends });
            let bytes_sent: u64 = moved.clone().filter(|part| part.role == Role::Sends).map(|part| part.bytes).sum();
            let transfer = own.iter().map(Call::transfer).sum::<i64>() as f64;

            let cost =
                (moved.clone().try_fold(Cost::default(), |sum, part| Some(sum + transports.cost(trace, rank, part)?)))
                    .filter(|cost| cost.plain > 0.0);
            let kind = (own[0].site, bytes_sent.checked_ilog2());
            slowdowns.entry(kind).or_default().extend(cost.map(|cost| transfer / cost.plain));
            costs.push((cost, kind));
            let work = rank.gap_before(calls.end) as f64;
            if rank.calls.get(calls.end).is_some_and(|next| next.follows_work) {
                gaps.entry((index, kind)).or_default().push(work);
            }
            exchanges.push(Exchange { rank: index, calls, bytes_sent, transfer, hideable: 0.0, work });
        }
    }
    let slowdowns: HashMap<_, f64> = slowdowns.into_iter().map(|(kind, all)| (kind, quantile(all, TYPICAL))).collect();
    let gaps: HashMap<_, f64> = gaps.into_iter().map(|(kind, all)| (kind, quantile(all, UNUSUAL))).collect();
    // A transfer also stalls while either of its two ranks waits for a core, and no overlap hides that.
    let running = (1.0 - 2.0 * trace.preempted(window)).max(0.0);
    for (exchange, (cost, kind)) in exchanges.iter_mut().zip(costs) {
        exchange.work = gaps.get(&(exchange.rank, kind)).map_or(exchange.work, |usual| usual.min(exchange.work));
        let Some(cost) = cost else { continue };
        let total = if slowdowns[&kind] > COLD { exchange.transfer } else { exchange.transfer.min(cost.plain) };
        exchange.hideable = running * (1.0 - COLD_COPY * cost.busy / total.max(1.0)).max(0.0);
    }
    exchanges
}
