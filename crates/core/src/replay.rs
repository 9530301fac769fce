//! Replay: the host launches a row of device ops as one CUDA graph, and does not call their bodies.
//!
//! A *segment* is a longest row of a schedule's actions that begins and ends with a replayable op, and has only such
//! ops and the streams' syncs. It is launched on the lowest of its streams, its *origin*, and acts there as one op:
//! it starts after all that any of its actions waits for, and whatever waits for one of its actions waits for all.
//! That adds order and takes none away, so a legal schedule stays legal.
//!
//! A stream whose ops are all in segments of one origin exists only inside their graphs. Outside them the origin is its
//! *home*, and syncs between the two fall away. So a step that is one segment needs no call but its launch.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tables::Tables;
use crate::{Action, Choice, ChoiceKind, Graph, GraphError, Illegal, Key, Schedule, Spec};

/// The name of the choice, and its values.
pub(crate) const CHOICE: &str = "graph replay";
const VALUES: [&str; 2] = ["off", "on"];
const ON: usize = 1;

/// What the host does in place of one action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// The action is inside a segment, or is a sync that is no longer needed.
    Nothing,
    /// The action, on its stream's home.
    Direct(Action),
    /// The action is the first of the segment with this index, and stands for all of it.
    Launch(usize),
}

/// The actions that become one graph.
#[derive(Clone, Debug, Default)]
pub struct Segment {
    /// The stream that the graph is launched on.
    pub origin: usize,
    /// The syncs that come before the launch.
    pub before: Vec<Action>,
    /// What is captured. It forks from the origin and joins it again, and numbers its own events from 0.
    pub inside: Vec<Action>,
    /// The syncs that follow the launch.
    pub after: Vec<Action>,
}

/// A schedule, as it is issued with graphs.
#[derive(Clone, Debug)]
pub struct Replay {
    /// One for each action.
    pub moves: Vec<Move>,
    /// In the order of their launches.
    pub segments: Vec<Segment>,
    /// How many events are used outside the graphs.
    pub events: usize,
}

/// Adds the choice if any op is replayable. It comes last, so all others have the indices that they have without it.
pub(crate) fn add_replay(_: &Spec, tables: &mut Tables) -> Result<(), GraphError> {
    let Some(op) = tables.ops.iter().find(|op| op.replayable) else { return Ok(()) };
    let place = [&op.place[..], &[Key::Field("replayable")]].concat();
    tables.add_choice(Choice::new(ChoiceKind::Replay, CHOICE, VALUES.map(Into::into).into()), &place).map(drop)
}

/// Where a segment is among a schedule's actions.
struct Span {
    places: Range<usize>,
    /// Ascending, so the origin is first.
    streams: Vec<usize>,
}

impl Graph {
    /// The index of the choice of whether to replay, if any op is replayable.
    pub fn replay_choice(&self) -> Option<usize> {
        self.choices().len().checked_sub(1).filter(|&last| self.choices()[last].kind == ChoiceKind::Replay)
    }

    /// Whether `schedule` launches its replayable ops as CUDA graphs.
    pub fn replays(&self, schedule: &Schedule) -> bool {
        self.replay_choice().is_some_and(|choice| schedule.choices.get(choice) == Some(&Some(ON)))
    }

    /// How a legal schedule is issued, if it [replays](Self::replays).
    pub fn replay(&self, schedule: &Schedule) -> Option<Replay> {
        if !self.replays(schedule) {
            return None;
        }
        let (actions, spans) = (&schedule.actions, self.spans(schedule));
        let homes = homes(schedule, &spans);
        let events = actions.iter().filter_map(|action| action.recorded()).max().map_or(0, |event| event + 1);
        let at_home = |action: &Action| Move::Direct(action.stream().map_or(*action, |own| on(*action, homes[own])));
        let mut replay = Replay { moves: actions.iter().map(at_home).collect(), segments: Vec::new(), events };
        for span in &spans {
            replay.moves[span.places.clone()].fill(Move::Nothing);
            replay.moves[span.places.start] = Move::Launch(replay.segments.len());
            replay.add_segment(&actions[span.places.clone()], &span.streams, &homes);
        }
        replay.drop_needless_syncs();
        Some(replay)
    }

    /// Passes the syncs around a replay's graphs through the legality check, with each graph as a row of ops on its
    /// origin. Those inside a graph are the schedule's own.
    pub fn check_replay(&self, schedule: &Schedule, replay: &Replay) -> Result<(), Illegal> {
        let mut actions = Vec::new();
        for &each in &replay.moves {
            match each {
                Move::Nothing => {}
                Move::Direct(action) => actions.push(action),
                Move::Launch(segment) => {
                    let Segment { origin, before, inside, after } = &replay.segments[segment];
                    let ops = inside.iter().filter(|action| action.op().is_some()).map(|&op| on(op, *origin));
                    actions.extend(before.iter().copied().chain(ops).chain(after.iter().copied()));
                }
            }
        }
        if self.runs_ahead(schedule) {
            // A last wait may be all that says so, and may have fallen away.
            actions.extend(link(replay.events, 0, [0]));
        }
        self.check(&Schedule::new(schedule.choices.clone(), actions))
    }

    fn spans(&self, schedule: &Schedule) -> Vec<Span> {
        // A pass may leave out the late ops or the others, and a step those after an early end. A graph runs whole.
        let enders = Vec::from_iter((0..self.ops().len()).filter(|&op| self.ops()[op].may_end));
        let dag = (self.late_choice().is_some() || !enders.is_empty()).then(|| self.dag(&schedule.choices));
        let run_together = |a: usize, b: usize| {
            dag.as_ref().is_none_or(|dag| {
                dag.is_late(a) == dag.is_late(b)
                    && enders.iter().all(|&ender| dag.precedes(ender, a) == dag.precedes(ender, b))
            })
        };
        let (mut all, mut latest_op): (Vec<Range<usize>>, _) = (Vec::new(), None);
        for (place, &action) in schedule.actions.iter().enumerate() {
            match action {
                Action::Device { op, .. } if self.ops()[op].replayable => {
                    let goes_on = latest_op.replace(op).is_some_and(|latest| run_together(latest, op));
                    match all.last_mut().filter(|_| goes_on) {
                        Some(places) => places.end = place + 1,
                        None => all.push(place..place + 1),
                    }
                }
                Action::Record { .. } | Action::StreamWait { .. } => {}
                Action::Device { .. } | Action::Host { .. } | Action::HostWait { .. } => latest_op = None,
            }
        }
        let span = |places: Range<usize>| {
            let mut streams = Vec::from_iter(schedule.actions[places.clone()].iter().filter_map(|one| one.stream()));
            streams.sort_unstable();
            streams.dedup();
            Span { places, streams }
        };
        all.into_iter().map(span).collect()
    }
}

/// For each stream, the one that stands for it outside the graphs.
fn homes(schedule: &Schedule, spans: &[Span]) -> Vec<usize> {
    let mut homes = vec![None; schedule.streams()];
    let mut place_on = |stream: usize, home: usize| {
        homes[stream] = Some(if homes[stream].is_none_or(|other| other == home) { home } else { stream });
    };
    for span in spans {
        span.streams.iter().for_each(|&stream| place_on(stream, span.streams[0]));
    }
    for (place, action) in schedule.actions.iter().enumerate() {
        if let Action::Device { stream, .. } = *action
            && !spans.iter().any(|span| span.places.contains(&place))
        {
            place_on(stream, stream);
        }
    }
    homes.iter().enumerate().map(|(stream, home)| home.unwrap_or(stream)).collect()
}

/// The same action on another stream.
fn on(action: Action, stream: usize) -> Action {
    match action {
        Action::Device { op, .. } => Action::Device { op, stream },
        Action::Record { event, .. } => Action::Record { event, stream },
        Action::StreamWait { event, .. } => Action::StreamWait { event, stream },
        Action::Host { .. } | Action::HostWait { .. } => action,
    }
}

/// The syncs that put the later work of the streams `to` after the earlier work of `from`.
fn link(event: usize, from: usize, to: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Action> {
    let waits = to.into_iter().map(move |stream| Action::StreamWait { event, stream });
    [Action::Record { event, stream: from }].into_iter().chain(waits)
}

/// Hands out the next of some numbers that count from 0.
fn next(count: &mut usize) -> usize {
    std::mem::replace(count, *count + 1)
}

impl Replay {
    fn add_segment(&mut self, actions: &[Action], streams: &[usize], homes: &[usize]) {
        let (origin, branches) = (streams[0], &streams[1..]);
        let mut segment = Segment { origin, ..Segment::default() };
        let (mut own_events, mut recorded) = (0, FxHashMap::default());
        if !branches.is_empty() {
            segment.inside.extend(link(next(&mut own_events), origin, branches.iter().copied()));
        }
        for &action in actions {
            match action {
                Action::Record { event, stream } => {
                    let own = *recorded.entry(event).or_insert(next(&mut own_events));
                    segment.inside.push(Action::Record { event: own, stream });
                    segment.after.push(on(action, origin));
                }
                Action::StreamWait { event, stream } => match recorded.get(&event) {
                    Some(&own) => segment.inside.push(Action::StreamWait { event: own, stream }),
                    None => segment.before.push(on(action, origin)),
                },
                _ => segment.inside.push(action),
            }
        }
        for &branch in branches {
            segment.inside.extend(link(next(&mut own_events), branch, [origin]));
        }

        let with_work_outside = || branches.iter().copied().filter(|&branch| homes[branch] != origin);
        for branch in with_work_outside() {
            segment.before.extend(link(next(&mut self.events), branch, [origin]));
        }
        segment.after.extend(link(next(&mut self.events), origin, with_work_outside()));
        self.segments.push(segment);
    }

    /// Drops the waits of a stream for itself, and then the records that nothing waits for.
    fn drop_needless_syncs(&mut self) {
        let mut recorders = vec![None; self.events];
        self.retain_outside(|action| {
            if let Action::Record { event, stream } = action {
                recorders[event] = Some(stream);
            }
            true
        });
        let mut awaited = FxHashSet::default();
        self.retain_outside(|action| {
            let is_needless = action.awaited().is_some_and(|event| recorders[event] == action.stream());
            awaited.extend(action.awaited().filter(|_| !is_needless));
            !is_needless
        });
        self.retain_outside(|action| action.recorded().is_none_or(|event| awaited.contains(&event)));
    }

    /// Shows `keep` each action outside the graphs, and drops those that it refuses.
    fn retain_outside(&mut self, mut keep: impl FnMut(Action) -> bool) {
        for each in &mut self.moves {
            if matches!(*each, Move::Direct(action) if !keep(action)) {
                *each = Move::Nothing;
            }
        }
        for segment in &mut self.segments {
            segment.before.retain(|&action| keep(action));
            segment.after.retain(|&action| keep(action));
        }
    }
}
