//! Puts all hosts on one clock, from the program's own messages.
//!
//! No message arrives before it is sent. So the quickest message in each direction bounds the offset between two
//! hosts from one side. If their wall clocks respect those bounds, they are kept. Otherwise the offset is taken to be
//! midway between the bounds, separately in each slice of the run, since clocks drift.

use std::collections::{BTreeMap, VecDeque};

use crate::format::Role;
use crate::matching::{Side, Sides};
use crate::trace::Trace;

const SLICES: i64 = 16;
/// The collectives that no rank leaves before all have come.
const SYNCHRONISING: [&str; 4] = ["Allreduce", "Barrier", "Allgather", "Alltoall"];

/// In one slice, the least time from a post to its arrival, by the two hosts' own clocks.
#[derive(Default)]
struct Quickest {
    out: Option<i64>,
    back: Option<i64>,
}

/// What to add to a host's times, at some of them. Between those it is interpolated.
#[derive(Clone, Default)]
struct Correction(Vec<(i64, i64)>);

impl Correction {
    fn at(&self, time: i64) -> i64 {
        let next = self.0.partition_point(|&(knot, _)| knot < time);
        match (self.0[..next].last(), self.0.get(next)) {
            (Some(&(from, low)), Some(&(to, high))) => {
                low + ((high - low) as f64 * (time - from) as f64 / (to - from) as f64) as i64
            }
            (one, other) => one.or(other).map_or(0, |knot| knot.1),
        }
    }
}

/// For a host and another that it talks to, the slices of the first one's time.
type Links = BTreeMap<(usize, usize), BTreeMap<i64, Quickest>>;

fn links(trace: &Trace, sides: &Sides, width: i64) -> Links {
    let mut links = Links::new();
    let host = |side: &Side| trace.ranks[side.rank as usize].host;
    let mut add = |from: &Side, to: &Side| {
        let Some(call) = to.ending_call(trace).filter(|_| host(from) != host(to)) else { return };
        let posted = from.part(trace).posted;
        let lower = |bound: &mut Option<i64>| *bound = Some(bound.unwrap_or(i64::MAX).min(call.end - posted));
        lower(&mut links.entry((host(from), host(to))).or_default().entry(posted / width).or_default().out);
        lower(&mut links.entry((host(to), host(from))).or_default().entry(call.end / width).or_default().back);
    };
    for group in sides.groups() {
        let with = |role| group.iter().filter(move |side| side.part(trace).role == role);
        if let Some(sender) = with(Role::Sends).next() {
            with(Role::Receives).for_each(|receiver| add(sender, receiver));
        } else if let Some(first) = with(Role::Joins).next()
            && SYNCHRONISING.contains(&trace.function_of(&trace.ranks[first.rank as usize], first.part(trace)))
        {
            for other in group {
                add(first, other);
                add(other, first);
            }
        }
    }
    links
}

/// How far the other host's clock is ahead, in the middle of each slice. Empty if the clocks may agree.
fn offsets(slices: &BTreeMap<i64, Quickest>, width: i64) -> Vec<(i64, i64)> {
    let is_causal = |slice: &Quickest| [slice.out, slice.back].into_iter().flatten().all(|time| time >= 0);
    if slices.values().all(is_causal) {
        return Vec::new();
    }
    let each = |offset: fn(&Quickest) -> Option<i64>| -> Vec<_> {
        slices.iter().filter_map(|(at, slice)| Some((at * width + width / 2, offset(slice)?))).collect()
    };
    let midway = each(|slice| Some((slice.out? - slice.back?) / 2));
    if midway.is_empty() { each(|slice| slice.out.or(slice.back.map(|back| -back))) } else { midway }
}

pub fn align(trace: &mut Trace, sides: &Sides) {
    if trace.hosts.len() < 2 {
        return;
    }
    let spans = trace.ranks.iter().filter_map(|rank| Some(rank.calls.last()?.end - rank.calls[0].start));
    let width = spans.max().unwrap_or(0) / SLICES + 1;
    let links = links(trace, sides, width);

    let mut corrections: Vec<Option<Correction>> = vec![None; trace.hosts.len()];
    for root in 0..corrections.len() {
        let mut reached = VecDeque::from([root]);
        while let Some(host) = reached.pop_front() {
            let own = corrections[host].get_or_insert_default().clone();
            for (&(_, other), slices) in links.range((host, 0)..(host + 1, 0)) {
                corrections[other].get_or_insert_with(|| {
                    reached.push_back(other);
                    let knots =
                        offsets(slices, width).into_iter().map(|(time, ahead)| (time + ahead, own.at(time) - ahead));
                    Some(Correction(knots.collect())).filter(|new| !new.0.is_empty()).unwrap_or_else(|| own.clone())
                });
            }
        }
    }
    for rank in &mut trace.ranks {
        let Some(correction) = &corrections[rank.host] else { continue };
        // The offset may jump between short slices, and a rank's calls must stay in order.
        if correction.0.is_sorted_by(|one, other| one.0 < other.0 && one.0 + one.1 <= other.0 + other.1) {
            rank.correct_times(|time| time + correction.at(time));
        } else {
            rank.correct_times(|time| time + correction.0[correction.0.len() / 2].1);
        }
    }
}
