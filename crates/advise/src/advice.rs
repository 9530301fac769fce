//! The findings, as `advice.json` has them. docs/advise.md describes each key.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::exchanges::{self, Exchange, is_collective};
use crate::format::Role;
use crate::matching::Messages;
use crate::replay::{self, Replay};
use crate::step::Step;
use crate::symbols::Symbols;
use crate::trace::{Place, Trace};

/// What takes less than this share of the time is not listed.
pub(crate) const MATTERS: f64 = 0.01;
/// The most entries of a list.
const LISTED: usize = 3;
/// The collectives that `khumbu tune` knows.
const TUNABLE: [&str; 6] = ["allgather", "alltoall", "allreduce", "bcast", "reduce", "barrier"];
/// If ranks wait for a core for more than this share of the time, the advice says so.
pub(crate) const CROWDED: f64 = 0.05;
const SECOND: f64 = 1e9;

/// What a trace shows. It displays as one screen of text.
#[derive(Default, Serialize)]
pub struct Advice {
    pub(crate) step_seconds: Option<f64>,
    pub(crate) overlap_speedup: Option<f64>,
    pub(crate) overlap_range: Option<[f64; 2]>,
    /// Why there is no step.
    pub(crate) cause: Option<String>,
    pub(crate) ranks: usize,
    pub(crate) nodes: usize,
    pub(crate) traced_seconds: f64,
    pub(crate) messages: Messages,
    pub(crate) steps: u64,
    pub(crate) step_share: f64,
    #[serde(skip)]
    pub(crate) preempted: f64,
    #[serde(skip)]
    pub(crate) is_unprobed: bool,
    pub(crate) seconds_per_step: Option<Breakdown>,
    pub(crate) exchanges: Vec<ExchangeAdvice>,
    pub(crate) cache: Option<Cache>,
    pub(crate) collectives: Vec<Collective>,
    pub(crate) unseen: Vec<String>,
}

/// Where the time of a step goes, in the mean over the ranks.
#[derive(Default, Serialize)]
pub(crate) struct Breakdown {
    pub computing: f64,
    pub hideable_transfers: f64,
    pub other_transfers: f64,
    pub late_ranks: f64,
    pub collectives: f64,
}

#[derive(Serialize)]
pub(crate) struct Location {
    pub call: String,
    pub function: Option<String>,
    pub line: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct ExchangeAdvice {
    pub sends: Location,
    pub waits: Location,
    pub per_step: f64,
    pub bytes: u64,
    pub hidden_seconds_per_step: f64,
    pub meanwhile: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Cache {
    pub data_bytes: u64,
    pub cache_bytes: u64,
}

#[derive(Serialize)]
pub(crate) struct Collective {
    pub call: String,
    pub ranks: u32,
    pub bytes: Option<u64>,
    pub share: f64,
    pub command: Option<String>,
}

/// The keys of the largest values, largest first.
fn largest<K>(values: impl IntoIterator<Item = (K, f64)>, least: f64) -> Vec<(K, f64)> {
    let mut values: Vec<_> = values.into_iter().filter(|&(_, value)| value >= least).collect();
    values.sort_by(|one, other| other.1.total_cmp(&one.1));
    values.truncate(LISTED);
    values
}

fn breakdown(trace: &Trace, step: &Step, exchanges: &[Exchange]) -> Breakdown {
    let [mut late, mut collectives, mut transfers] = [0; 3];
    for rank in &trace.ranks {
        let calls = &rank.calls[rank.within(&step.window).start.saturating_sub(1)..rank.within(&step.window).end];
        for call in calls {
            let inside = |from: i64, to: i64| (to.min(step.window.end) - from.max(step.window.start)).max(0);
            let ready = call.start + call.late();
            late += inside(call.start, ready);
            *if is_collective(rank, call) { &mut collectives } else { &mut transfers } += inside(ready, call.end);
        }
    }
    let hideable = exchanges.iter().map(|one| one.hideable * one.transfer).sum::<f64>().min(transfers as f64);
    let per_step = |total: f64| total / trace.ranks.len() as f64 / step.count / SECOND;
    Breakdown {
        computing: step.nanoseconds() / SECOND - per_step((late + collectives + transfers) as f64),
        hideable_transfers: per_step(hideable),
        other_transfers: per_step(transfers as f64 - hideable),
        late_ranks: per_step(late as f64),
        collectives: per_step(collectives as f64),
    }
}

/// Sums up the exchanges that begin at one site.
fn describe(trace: &Trace, step: &Step, exchanges: &[&Exchange], hidden: f64, symbols: &mut Symbols) -> ExchangeAdvice {
    let (mut waits, mut samples) = (BTreeMap::<u32, i64>::new(), BTreeMap::<Place, f64>::new());
    for exchange in exchanges {
        let rank = &trace.ranks[exchange.rank];
        let calls = &rank.calls[exchange.calls.clone()];
        calls.iter().for_each(|call| *waits.entry(call.site).or_default() += call.transfer());
        let end = calls[calls.len() - 1].end;
        let later = &rank.samples[rank.samples.partition_point(|&(time, _)| time < end)..];
        let in_gap = later.iter().take_while(|&&(time, _)| time < end + rank.gap_before(exchange.calls.end));
        in_gap.for_each(|&(_, place)| *samples.entry(place).or_default() += 1.0);
    }
    let mut functions = BTreeMap::<String, f64>::new();
    samples.iter().for_each(|(&place, count)| *functions.entry(symbols.function(place)).or_default() += count);
    // A function with less than this share of the samples hides too little.
    const SHARE: f64 = 0.1;
    let meanwhile = largest(functions, SHARE * samples.values().sum::<f64>());

    let mut locate = |site: u32| {
        let site = &trace.sites[site as usize];
        let (function, line) = match site.place {
            Some(place) => (Some(symbols.function(place)), symbols.line(place)),
            None => site.python.clone().unzip(),
        };
        Location { call: format!("MPI_{}", site.function), function, line }
    };
    let first = trace.ranks[exchanges[0].rank].calls[exchanges[0].calls.start].site;
    let ranks = exchanges.chunk_by(|one, other| one.rank == other.rank).count() as f64;
    ExchangeAdvice {
        sends: locate(first),
        waits: locate(waits.into_iter().max_by_key(|&(_, time)| time).map_or(first, |(site, _)| site)),
        per_step: exchanges.len() as f64 / ranks / step.count,
        bytes: exchanges.iter().map(|one| one.bytes_sent).sum::<u64>() / exchanges.len() as u64,
        hidden_seconds_per_step: hidden / ranks / step.count / SECOND,
        meanwhile: meanwhile.into_iter().map(|(function, _)| function).collect(),
    }
}

fn main_exchanges(trace: &Trace, step: &Step, exchanges: &[Exchange], hidden: &[f64]) -> Vec<ExchangeAdvice> {
    let mut sites = BTreeMap::<u32, (Vec<&Exchange>, f64)>::new();
    for (exchange, hidden) in exchanges.iter().zip(hidden) {
        let site = sites.entry(trace.ranks[exchange.rank].calls[exchange.calls.start].site).or_default();
        site.0.push(exchange);
        site.1 += hidden;
    }

    let mut symbols = Symbols::new(&trace.modules);
    let main = largest(sites.into_values(), 0.0);
    main.iter().map(|(exchanges, hidden)| describe(trace, step, exchanges, *hidden, &mut symbols)).collect()
}

/// The data and the share of the cache of the median rank, from spans in the loop that hold a whole step.
fn cache(trace: &Trace, step: &Step) -> Option<Cache> {
    let mut sharing = HashMap::<_, u64>::new();
    trace.ranks.iter().for_each(|rank| *sharing.entry((rank.host, &rank.cache)).or_default() += 1);
    let mut ranks: Vec<Cache> = (trace.ranks.iter())
        .filter_map(|rank| {
            // A span before the ring's first call is in the loop as well, if the loop fills the ring.
            let from = if rank.is_cut && step.share > 1.0 - MATTERS { i64::MIN } else { step.window.start };
            let touched = rank.touched.iter().rfind(|touched| {
                let span = &touched.span;
                from <= span.start
                    && span.end <= step.window.end
                    && (span.end - span.start) as f64 >= step.nanoseconds()
            })?;
            Some(Cache {
                data_bytes: touched.bytes,
                cache_bytes: rank.cache.as_ref()?.0 / sharing[&(rank.host, &rank.cache)],
            })
        })
        .collect();
    ranks.sort_by_key(|rank| rank.data_bytes);
    let median = ranks.len() / 2;
    ranks.into_iter().nth(median)
}

/// The collectives of the whole trace, without their waiting for late ranks.
fn collectives(trace: &Trace, traced: f64) -> Vec<Collective> {
    // Sizes within a factor of two count as one, and the largest stands for them.
    let mut kinds = BTreeMap::<_, (u64, f64)>::new();
    for rank in &trace.ranks {
        for call in &rank.calls {
            let Some(part) = rank.parts_of(call).iter().find(|part| part.role == Role::Joins) else { continue };
            let kind = kinds.entry((trace.function_of(rank, part), part.peer, part.bytes.checked_ilog2())).or_default();
            *kind = (kind.0.max(part.bytes), kind.1 + call.transfer() as f64 / traced / trace.ranks.len() as f64);
        }
    }
    let kinds = kinds.into_iter().map(|((function, ranks, _), (bytes, share))| ((function, ranks, bytes), share));
    let describe = |((function, ranks, bytes), share): ((&str, u32, u64), f64)| {
        let name = function.to_lowercase();
        let name = name.trim_start_matches('i');
        // The sweep's blocks are of doubles.
        let size =
            if name == "barrier" { String::new() } else { format!(" --bytes {}", bytes.max(1).next_multiple_of(8)) };
        let command =
            (ranks > 1 && TUNABLE.contains(&name)).then(|| format!("mpirun -n {ranks} khumbu tune {name}{size}"));
        Collective { call: format!("MPI_{function}"), ranks, bytes: (bytes > 0).then_some(bytes), share, command }
    };
    largest(kinds, MATTERS).into_iter().map(describe).collect()
}

fn is_unprobed(trace: &Trace) -> bool {
    trace.size > 1 && trace.ranks.iter().all(|rank| rank.probes.is_empty())
}

fn unseen(trace: &Trace, preempted: f64, &Messages { matched, unmatched }: &Messages) -> Vec<String> {
    let one_sided = format!(
        "The other side of {unmatched} of the {} messages. They are unmatched, so a wait for them counts as a transfer.",
        matched + unmatched
    );
    let crowded = format!(
        "What ranks with cores of their own would gain: these waited for one {:.0}% of the time.",
        100.0 * preempted
    );
    let ranks = &trace.ranks;
    let missing =
        format!("{} of the ranks left no trace here. All nodes must share the folder.", trace.size - ranks.len());
    let notes = [
        (true, "Time on a GPU, in files or asleep counts as computing: it is only a gap between two calls."),
        (true, "Whether the work after an exchange needs its data. The range allows for 30% to 100% that does not."),
        (ranks.len() < trace.size, &missing),
        (ranks.iter().any(|rank| !rank.has_finished), "The job's end: it did not reach MPI_Finalize."),
        (ranks.iter().any(|rank| rank.is_cut), "The job's start: each rank keeps only its latest calls."),
        (ranks.iter().any(|rank| rank.has_threads), "The waits of other threads than the one that calls MPI most."),
        (preempted > CROWDED, &crowded),
        (unmatched > 0, &one_sided),
        (
            ranks.iter().all(|rank| rank.is_unsampled),
            "Which functions could run meanwhile. Sampling needs perf events: sysctl kernel.perf_event_paranoid=2",
        ),
        (is_unprobed(trace), "What the transport can hide. It was not probed, so no transfer counts as hideable."),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

impl Advice {
    pub(crate) fn none(cause: &str) -> Self {
        Self { cause: Some(cause.into()), ..Self::default() }
    }

    pub(crate) fn new(trace: &Trace, step: Option<&Step>, messages: Messages) -> Self {
        let spans = trace.ranks.iter().filter_map(|rank| Some(rank.calls.last()?.end - rank.calls[0].start));
        let traced = spans.max().unwrap_or(0).max(1) as f64;
        let preempted = step.map_or(0.0, |step| trace.preempted(&step.window));
        let whole = Self {
            preempted,
            ranks: trace.size,
            nodes: trace.hosts.len(),
            traced_seconds: traced / SECOND,
            collectives: collectives(trace, traced),
            unseen: unseen(trace, preempted, &messages),
            is_unprobed: is_unprobed(trace),
            messages,
            ..Self::default()
        };
        let Some(step) = step else {
            let cause = "no step repeats: no sequence of MPI calls comes three times in a row and takes 5% of the time";
            return Self { cause: Some(cause.into()), ..whole };
        };
        let exchanges = exchanges::find(trace, &step.window);
        let replay = Replay::new(trace, &step.window, &exchanges);
        let [low, likely, high] =
            [replay::LOW, replay::LIKELY, replay::HIGH].map(|assumptions| replay.run(&assumptions));
        Self {
            step_seconds: Some(step.nanoseconds() / SECOND),
            overlap_speedup: Some(likely.speedup),
            overlap_range: Some([low.speedup.min(likely.speedup), high.speedup.max(likely.speedup)]),
            steps: step.count.round() as u64,
            step_share: step.share,
            seconds_per_step: Some(breakdown(trace, step, &exchanges)),
            exchanges: main_exchanges(trace, step, &exchanges, &likely.hidden),
            cache: cache(trace, step),
            ..whole
        }
    }
}
