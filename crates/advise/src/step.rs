//! Finds the step that repeats, in the calls of one rank.
//!
//! A **run** is a stretch in which the sequence of call sites repeats with some period. Runs of one pattern may be
//! interrupted, as by a sum in every tenth step. The step is the shortest pattern whose runs cover much of the time.
//! It is then lengthened if the work between the calls repeats only after several periods, as it does when the stages
//! of a step call one routine for their exchanges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::trace::{Call, Trace};
use crate::transport::quantile;

/// A run has at least so many periods.
const REPEATS: usize = 3;
/// Periods are looked for at so many moments, in this many of the calls that follow.
const MOMENTS: i64 = 32;
const LOOK_AHEAD: usize = 1 << 17;
/// The share of the time that a step's runs must cover.
const LEAST_SHARE: f64 = 0.05;
/// A shorter pattern is preferred if it covers this much of what the best one does.
const NEARLY: f64 = 0.5;
/// The most periods in a step.
const STAGES: usize = 8;

pub struct Step {
    /// The longest time in which it repeats with only short interruptions.
    pub window: Range<i64>,
    /// How many steps that holds.
    pub count: f64,
    /// The share of the traced time in which it repeats, in the window or not.
    pub share: f64,
}

impl Step {
    pub fn nanoseconds(&self) -> f64 {
        (self.window.end - self.window.start) as f64 / self.count
    }
}

/// The periods with which `calls` begins to repeat, without their multiples. This is the Z algorithm.
fn periods_at(calls: &[Call]) -> Vec<usize> {
    let calls = &calls[..calls.len().min(LOOK_AHEAD)];
    let mut common = vec![0; calls.len() / REPEATS + 1];
    let (mut periods, mut known, mut explained) = (Vec::new(), 0..0, 0);
    for period in 1..common.len() {
        let mut length = if known.contains(&period) { common[period - known.start].min(known.end - period) } else { 0 };
        while calls.get(period + length).is_some_and(|call| call.site == calls[length].site) {
            length += 1;
        }
        common[period] = length;
        if period + length > known.end {
            known = period..period + length;
        }
        if length >= (REPEATS - 1) * period && period + length > explained {
            periods.push(period);
            explained = period + length;
        }
    }
    periods
}

/// The runs of each pattern of this period. A run goes from a call to the same call some periods later.
fn runs(calls: &[Call], period: usize) -> impl Iterator<Item = Vec<Range<usize>>> {
    let mut patterns = BTreeMap::<Vec<u32>, Vec<_>>::new();
    let mut first = 0;
    for at in period..=calls.len() {
        if calls.get(at).is_some_and(|call| call.site == calls[at - period].site) {
            continue;
        }
        if at - first >= REPEATS * period {
            // A run may begin anywhere in its pattern.
            let mut sites: Vec<u32> = calls[first..first + period].iter().map(|call| call.site).collect();
            sites.sort_unstable();
            patterns.entry(sites).or_default().push(first..first + (at - 1 - first) / period * period);
        }
        first = at + 1 - period;
    }
    patterns.into_values()
}

fn duration(calls: &[Call], run: &Range<usize>) -> i64 {
    calls[run.end].start - calls[run.start].start
}

/// How many periods pass before the gaps between the calls of `run` repeat too.
///
/// Noise only lengthens a gap. So with the right number, each gap has a floor of its own, and the floors account for
/// most of the work. With a wrong one, long gaps are mixed with short ones, whose floor they get.
fn stages(calls: &[Call], period: usize, run: &Range<usize>) -> usize {
    const FLOOR: f64 = 0.2;
    const LEAST_SAMPLES: usize = 5;
    const MOST_SAMPLES: usize = 200;
    // Fewer stages are preferred if they account for this share of what the best number does.
    const ENOUGH: f64 = 0.88;
    let work = |stages: usize| {
        let floor = |first: usize| {
            let same = (first..run.end).step_by(stages * period).take(MOST_SAMPLES / stages);
            quantile(same.map(|at| (calls[at + 1].start - calls[at].end) as f64).collect(), FLOOR)
        };
        (run.start..run.start + stages * period).map(floor).sum::<f64>() / stages as f64
    };
    let works: Vec<f64> = (1..=STAGES.min(run.len() / period / LEAST_SAMPLES)).map(work).collect();
    let most = works.iter().copied().fold(0.0, f64::max);
    works.iter().position(|&work| work >= ENOUGH * most).map_or(1, |at| at + 1)
}

fn find_in(calls: &[Call]) -> Option<Step> {
    let (first, total) = (calls.first()?.start, calls.last()?.end - calls[0].start);
    let moments =
        (0..MOMENTS).map(|moment| calls.partition_point(|call| call.start < first + total / MOMENTS * moment));
    let periods: BTreeSet<usize> = moments.flat_map(|at| periods_at(&calls[at..])).collect();
    let covered = |runs: &[Range<usize>]| runs.iter().map(|run| duration(calls, run)).sum::<i64>() as f64;
    let patterns: Vec<_> =
        periods.iter().flat_map(|&period| runs(calls, period).map(move |runs| (period, runs))).collect();
    let most = patterns.iter().map(|(_, runs)| covered(runs)).fold(0.0, f64::max);
    let enough = (NEARLY * most).max(LEAST_SHARE * total as f64).max(1.0);
    let shortest = patterns.iter().find(|(_, runs)| covered(runs) >= enough)?.0;
    let same = patterns.iter().filter(|(period, _)| *period == shortest);
    let (period, runs) = same.max_by(|one, other| covered(&one.1).total_cmp(&covered(&other.1)))?;

    // An interruption is part of the loop unless it outlasts the runs on both sides.
    let joined = runs.chunk_by(|one, next| {
        calls[next.start].start - calls[one.end].start <= duration(calls, one).max(duration(calls, next))
    });
    let loops: Vec<Range<usize>> = joined.map(|runs| runs[0].start..runs[runs.len() - 1].end).collect();
    let longest = loops.iter().max_by_key(|run| duration(calls, run))?;

    // The steps that interrupt the runs count too, and most likely keep one of the pattern's calls.
    let mut counts = BTreeMap::<u32, (usize, usize)>::new();
    calls[runs[0].start..][..*period].iter().for_each(|call| counts.entry(call.site).or_default().0 += 1);
    calls[longest.clone()]
        .iter()
        .for_each(|call| counts.get_mut(&call.site).into_iter().for_each(|count| count.1 += 1));
    let rarest = counts.values().map(|count| count.0).min()?;
    let periods = counts.values().filter(|count| count.0 == rarest).map(|count| count.1).max()? as f64 / rarest as f64;
    Some(Step {
        window: calls[longest.start].start..calls[longest.end].start,
        count: periods / stages(calls, *period, runs.iter().max_by_key(|run| run.len())?) as f64,
        share: (covered(&loops) / total as f64).min(1.0),
    })
}

/// Looks at a typical rank, and then at the busiest, in the time of which all ranks have kept their calls.
pub fn find(trace: &Trace) -> Option<Step> {
    let kept = trace.ranks.iter().filter(|rank| rank.is_cut).filter_map(|rank| Some(rank.calls.first()?.start)).max();
    let mut ranks: Vec<&[Call]> =
        trace.ranks.iter().map(|rank| &rank.calls[rank.call_from(kept.unwrap_or(i64::MIN))..]).collect();
    ranks.sort_by_key(|calls| calls.len());
    find_in(ranks.get(ranks.len() / 2)?).or_else(|| find_in(ranks.last()?))
}
