//! Yes-or-no facts about a schedule that a person can act on.

use khumbu_core::{Action, Clocks, Graph, Kind, Schedule};
use rustc_hash::FxHashMap;

/// Ops are given by the first op of their name, so that alternatives count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Choice(usize, usize),
    Before(usize, usize),
    Together(usize, usize),
    /// The host has waited for the first when it issues the second.
    HostWaits(usize, usize),
    /// The first sync that waits for the first op also waits for the second, issued later.
    Covers(usize, usize),
    /// Both are device ops, and the second cannot start until the first is done.
    Queues(usize, usize),
    /// The op is on a stream of high priority.
    Urgent(usize),
}

impl Feature {
    pub fn holds(self, facts: &Facts) -> bool {
        let both = |a: usize, b: usize| facts.ops[a].zip(facts.ops[b]);
        match self {
            Self::Choice(choice, value) => facts.choices[choice] == Some(value),
            Self::Urgent(op) => {
                facts.ops[op].and_then(|op| op.stream).is_some_and(|stream| facts.high_priority >> stream & 1 == 1)
            }
            Self::Before(a, b) => both(a, b).is_some_and(|(a, b)| a.place < b.place),
            Self::Together(a, b) => both(a, b).is_some_and(|(a, b)| a.stream.is_some() && a.stream == b.stream),
            Self::HostWaits(a, b) => both(a, b).is_some_and(|(a, b)| {
                a.stream.is_some_and(|stream| facts.clocks.host_reach(b.place, stream) >= a.place)
            }),
            Self::Covers(a, b) => {
                both(a, b).is_some_and(|(a, b)| a.stream == b.stream && a.place < b.place && b.place < a.covered_at)
            }
            Self::Queues(a, b) => both(a, b).is_some_and(|(a, b)| {
                a.place < b.place && a.stream.is_some_and(|stream| facts.clocks.reach(b.place, stream) >= a.place)
            }),
        }
    }

    /// Whether it is about an op that only some of these schedules have, and is the same in all that do. It then
    /// stands for a choice, and advice to issue b before a would only mean to do without b.
    pub fn is_a_choice_in_disguise(self, all: &[Facts]) -> bool {
        let (a, b) = match self {
            Self::Choice(..) => return false,
            Self::Urgent(op) => (op, op),
            Self::Before(a, b) | Self::Together(a, b) | Self::HostWaits(a, b) => (a, b),
            Self::Covers(a, b) | Self::Queues(a, b) => (a, b),
        };
        let applies = |facts: &&Facts| facts.ops[a].is_some() && facts.ops[b].is_some();
        let is_ever = |holds: bool| all.iter().filter(applies).any(|facts| self.holds(facts) == holds);
        all.iter().any(|facts| !applies(&facts)) && !(is_ever(true) && is_ever(false))
    }

    /// The feature, or its absence, as a clause.
    pub fn clause(self, graph: &Graph, holds: bool) -> String {
        let name = |op: usize| &graph.ops()[op].name;
        let always = |op: usize| graph.ops()[op].alternative.is_none() || graph.label(op) != *name(op);
        let pick = |yes, no| if holds { yes } else { no };
        match self {
            Self::Choice(choice, value) => {
                let choice = &graph.choices()[choice];
                format!("{} {} {}", choice.name, pick("is", "is not"), choice.values[value])
            }
            Self::Before(a, b) if !holds && always(a) && always(b) => {
                format!("{} is issued before {}", name(b), name(a))
            }
            Self::Before(a, b) if !holds => {
                // This is also so in a schedule that lacks one of the two.
                let any = |op: usize| if always(op) { name(op).clone() } else { format!("any {}", name(op)) };
                format!("{} is issued after {}", any(a), any(b))
            }
            Self::Before(a, b) => format!("{} is issued before {}", name(a), name(b)),
            Self::Urgent(op) => format!("{} {} high priority", name(op), pick("has", "does not have")),
            Self::Together(a, b) => format!("{} and {} {} a stream", name(a), name(b), pick("share", "do not share")),
            Self::HostWaits(a, b) => {
                format!("the host {} for {} before it issues {}", pick("waits", "does not wait"), name(a), name(b))
            }
            Self::Covers(a, b) => {
                format!("the sync for {} {} {}", name(a), pick("also covers", "does not cover"), name(b))
            }
            Self::Queues(a, b) => {
                format!("{} {} {} is done", name(b), pick("cannot start until", "may start before"), name(a))
            }
        }
    }

    /// The feature, or its absence, as something to do. `choices` are those of a schedule that does it.
    pub fn command(self, graph: &Graph, holds: bool, choices: &[Option<usize>]) -> String {
        let name = |op: usize| &graph.ops()[op].name;
        match (self, holds) {
            (Self::Choice(index, value), _) => {
                let choice = &graph.choices()[index];
                match choices[index] {
                    Some(chosen) => khumbu_search::choice_as_advice(graph, index, chosen),
                    None => format!("Use something other than {} for {}", choice.values[value], choice.name),
                }
            }
            (Self::Before(a, b), true) | (Self::Before(b, a), false) => format!("Issue {} before {}", name(a), name(b)),
            (Self::Urgent(op), true) => format!("Give high priority to the stream of {}", name(op)),
            (Self::Urgent(op), false) => format!("Run {} at normal priority", name(op)),
            (Self::Together(a, b), true) => format!("Run {} and {} on the same stream", name(a), name(b)),
            (Self::Together(a, b), false) => format!("Run {} and {} on different streams", name(a), name(b)),
            (Self::HostWaits(a, b), true) => format!("Synchronize with {} before issuing {}", name(a), name(b)),
            (Self::HostWaits(a, b), false) => format!("Issue {} before synchronizing with {}", name(b), name(a)),
            (Self::Covers(a, b), true) => format!("Wait for {} and {} with one event", name(a), name(b)),
            (Self::Covers(a, b), false) => format!("Wait for {} with an event that leaves out {}", name(a), name(b)),
            (Self::Queues(a, b), true) => format!("Start {} once {} is done", name(b), name(a)),
            (Self::Queues(a, b), false) => format!("Let {} start before {} is done", name(b), name(a)),
        }
    }
}

/// Conditions as clauses, with the values that a choice does not have gathered into one.
pub(crate) fn clauses(graph: &Graph, conditions: &[(Feature, bool)]) -> Vec<String> {
    let (mut clauses, mut negated): (Vec<String>, FxHashMap<usize, usize>) = Default::default();
    for &(feature, holds) in conditions {
        match feature {
            Feature::Choice(choice, value)
                if !holds && *negated.entry(choice).or_insert(clauses.len()) < clauses.len() =>
            {
                clauses[negated[&choice]] += &format!(" or {}", graph.choices()[choice].values[value]);
            }
            _ => clauses.push(feature.clause(graph, holds)),
        }
    }
    clauses
}

#[derive(Clone, Copy)]
struct Placed {
    /// Its action, counted from 1.
    place: usize,
    stream: Option<usize>,
    /// The place of the first awaited record after it on its stream, or 0.
    covered_at: usize,
}

/// What features need to know of one schedule.
pub(crate) struct Facts {
    choices: Vec<Option<usize>>,
    ops: Vec<Option<Placed>>,
    clocks: Clocks,
    high_priority: u64,
}

/// The features of one graph.
#[derive(Clone, Debug)]
pub(crate) struct Catalogue {
    pub graph: Graph,
    names: Vec<usize>,
}

impl Catalogue {
    pub fn new(graph: &Graph) -> Self {
        let mut first = FxHashMap::default();
        let names = graph.ops().iter().enumerate().map(|(index, op)| *first.entry(&op.name).or_insert(index)).collect();
        Self { graph: graph.clone(), names }
    }

    /// Every feature, the plainest first. In a very large graph, only pairs declared near each other.
    pub fn features(&self) -> Vec<Feature> {
        const PAIRS: usize = 60_000;
        let graph = &self.graph;
        let ops: Vec<usize> = (0..self.names.len()).filter(|&op| self.names[op] == op).collect();
        let (dag, reach) = (graph.dag(&graph.choose(|_| 0)), PAIRS / ops.len());
        let pairs =
            || ops.iter().enumerate().flat_map(|(index, &a)| ops[index + 1..].iter().take(reach).map(move |&b| (a, b)));
        let device = |op: usize| graph.ops()[op].kind == Kind::Device;
        let either = || pairs().flat_map(|(a, b)| [(a, b), (b, a)]).filter(|&(a, b)| device(a) && !dag.precedes(b, a));
        let choices = graph
            .choices()
            .iter()
            .enumerate()
            .flat_map(|(index, choice)| (0..choice.values.len()).map(move |value| Feature::Choice(index, value)));
        choices
            .chain(
                pairs()
                    .filter(|&(a, b)| !dag.precedes(a, b) && !dag.precedes(b, a))
                    .map(|(a, b)| Feature::Before(a, b)),
            )
            .chain(pairs().filter(|&(a, b)| device(a) && device(b)).map(|(a, b)| Feature::Together(a, b)))
            .chain(ops.iter().copied().filter(|&op| device(op)).map(Feature::Urgent))
            .chain(either().map(|(a, b)| Feature::HostWaits(a, b)))
            .chain(either().filter(|&(_, b)| device(b)).map(|(a, b)| Feature::Covers(a, b)))
            .chain(either().filter(|&(a, b)| device(b) && !dag.precedes(a, b)).map(|(a, b)| Feature::Queues(a, b)))
            .collect()
    }

    /// `schedule` must be legal.
    pub fn facts(&self, schedule: &Schedule) -> Facts {
        let schedule = schedule.canonical();
        let mut ops: Vec<Option<Placed>> = vec![None; self.names.len()];
        // For each event: its place and its stream. For each stream: its ops that no wait has covered yet.
        let (mut events, mut queued) = (Vec::new(), vec![Vec::new(); schedule.streams()]);
        for (place, &action) in (1..).zip(&schedule.actions) {
            match action {
                Action::Host { op } => ops[self.names[op]] = Some(Placed { place, stream: None, covered_at: 0 }),
                Action::Device { op, stream } => {
                    ops[self.names[op]] = Some(Placed { place, stream: Some(stream), covered_at: 0 });
                    queued[stream].push((place, self.names[op]));
                }
                Action::Record { stream, .. } => events.push((place, stream)),
                Action::StreamWait { event, .. } | Action::HostWait { event } => {
                    // A wait for the step before covers no op of this one.
                    let Some(&(recorded, stream)) = events.get(event) else { continue };
                    let covered = queued[stream].partition_point(|&(place, _)| place < recorded);
                    for (_, op) in queued[stream].drain(..covered) {
                        if let Some(op) = &mut ops[op] {
                            op.covered_at = recorded;
                        }
                    }
                }
            }
        }
        Facts { clocks: schedule.clocks(), choices: schedule.choices, ops, high_priority: schedule.high_priority }
    }
}
