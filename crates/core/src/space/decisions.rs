//! A space as a decision process.
//!
//! After the choices, ops are issued one at a time. While the newest op is not yet ordered after
//! some device predecessor, the latest such one (the *witness*) gets a sync in two decisions: where
//! its event is recorded, then where the host or the op's stream waits for it.
//!
//! A sync may not go where it would also order an earlier sync's witness before that sync's op.
//! So each wait stays necessary for the op that caused it. That gives three properties: no sync can
//! be removed; a schedule tells which op caused each wait, so only one path leads to it; and there
//! is no dead end, because recording right after the witness and waiting right before the op is
//! always allowed. New streams are taken in order, so renamings do not arise.
//!
//! If steps [run ahead](crate::ahead), this orders one pass, and the syncs between passes follow from that.
//!
//! If the space has priorities, each stream gets one at the end. All high would be the same as none.

use std::sync::Arc;

use super::Space;
use crate::ahead::carry::Carrier;
use crate::partial::{Partial, Verb};
use crate::{Action, Dag, Graph, Kind, Process, Schedule};

/// One move in a [`Space`]. Places are indices into the actions of the schedule so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Decision {
    /// Give a choice or a parameter the value with this index.
    Choose { choice: usize, value: usize },
    /// Issue an op; a device op has a stream.
    Issue { op: usize, stream: Option<usize> },
    /// Record the event that the newest op lacks, before this action.
    Record { before: usize },
    /// Use the event that this action already records.
    Reuse { record: usize },
    /// Make the newest op's stream wait for the event, before this action.
    StreamWait { before: usize },
    /// Make the host wait for the event, before this action.
    HostWait { before: usize },
    /// Give this stream high priority, or not.
    Prioritise { stream: usize, high: bool },
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Choose { choice: usize },
    Issue,
    Record { witness: usize },
    Wait { witness: usize, event: usize },
    Prioritise { stream: usize },
    Complete,
}

/// A partial schedule in a [`Space`].
#[derive(Debug)]
pub struct State {
    phase: Phase,
    choices: Vec<Option<usize>>,
    dag: Option<Arc<Dag>>,
    partial: Partial,
    streams_used: usize,
    high_priority: u64,
    /// The last op that [takes turns](crate::turns) and has all its syncs.
    latest_turn: Option<usize>,
    /// For each op, its predecessors that are not issued yet.
    lacking: Vec<u16>,
    ready: Vec<u16>,
    /// For each wait, in the order of their ops: its witness, and the op that caused it.
    needs: Vec<(u16, u16)>,
}

impl Clone for State {
    fn clone(&self) -> Self {
        Self {
            choices: self.choices.clone(),
            dag: self.dag.clone(),
            partial: self.partial.clone(),
            lacking: self.lacking.clone(),
            ready: self.ready.clone(),
            needs: self.needs.clone(),
            ..*self
        }
    }

    // A depth-first walk copies a state at each branch, and this keeps it from allocating.
    fn clone_from(&mut self, source: &Self) {
        (self.phase, self.streams_used, self.high_priority) = (source.phase, source.streams_used, source.high_priority);
        self.latest_turn = source.latest_turn;
        if self.dag.as_ref().map(Arc::as_ptr) != source.dag.as_ref().map(Arc::as_ptr) {
            self.dag.clone_from(&source.dag);
        }
        self.choices.clone_from(&source.choices);
        self.partial.clone_from(&source.partial);
        self.lacking.clone_from(&source.lacking);
        self.ready.clone_from(&source.ready);
        self.needs.clone_from(&source.needs);
    }
}

impl State {
    fn newest(&self) -> usize {
        self.partial.slot(self.partial.last()).id as usize
    }

    /// Finds what the newest op still lacks, or moves on.
    fn settle(&mut self, space: &Space) {
        let (partial, newest, end) = (&self.partial, self.newest(), space.graph.ops().len());
        let dag = self.dag.as_ref().expect("choices come first");
        let awaited = dag.awaited_after(newest, self.latest_turn);
        let lacking = awaited.filter(|&op| partial.reach(partial.last(), partial.lane_of(op)) < partial.position(op));
        let witness = lacking.max_by_key(|&op| partial.position(op));
        if witness.is_none() && dag.turn_takers.contains(newest) {
            self.latest_turn = Some(newest);
        }
        self.phase = match witness {
            Some(witness) => Phase::Record { witness },
            None if newest == end && space.priorities && self.streams_used > 1 => Phase::Prioritise { stream: 0 },
            None if newest == end => Phase::Complete,
            None if self.ready.is_empty() => {
                self.partial.insert(self.partial.last() + 1, Verb::Op, self.partial.host(), end);
                return self.settle(space);
            }
            None => Phase::Issue,
        };
    }

    fn records(&self, witness: usize, out: &mut Vec<Decision>) {
        let (partial, newest) = (&self.partial, self.newest());
        let siblings = self.needs.iter().rev().take_while(|need| usize::from(need.1) == newest);
        let stream = partial.lane_of(witness);
        for position in partial.position(witness)..partial.last() {
            let slot = partial.slot(position);
            if usize::from(slot.lane) == stream {
                if siblings.clone().any(|need| partial.carries(position, need.0.into())) {
                    return;
                }
                if slot.verb == Verb::Record {
                    out.push(Decision::Reuse { record: position - 1 });
                }
            }
            out.push(Decision::Record { before: position });
        }
    }

    fn waits(&self, event: usize, out: &mut Vec<Decision>) {
        let (partial, record) = (&self.partial, self.partial.position(event));
        let places = |lane: usize| {
            let later = self.needs.iter().rev().take_while(|need| partial.position(need.1.into()) > record);
            let endangered = later.filter(|need| partial.carries(record, need.0.into()));
            endangered.map(|need| partial.reach(partial.position(need.1.into()), lane)).fold(record, usize::max)
                ..partial.last()
        };
        let lane = partial.lane_of(self.newest());
        if lane != partial.host() {
            out.extend(places(lane).rev().map(|before| Decision::StreamWait { before }));
        }
        out.extend(places(partial.host()).rev().map(|before| Decision::HostWait { before }));
    }
}

impl Space {
    /// Whether the process generates this legal schedule, up to renaming.
    pub fn contains(&self, schedule: &Schedule) -> bool {
        let target = schedule.canonical();
        let (_, state) = self.follow(&target);
        matches!(state.phase, Phase::Complete) && self.schedule(&state) == target
    }

    fn next_choice(&self, state: &mut State) {
        if let Some(choice) = self.graph.open_choice(&state.choices) {
            state.phase = Phase::Choose { choice };
            return;
        }
        let dag = self.graph.dag(&state.choices);
        state.lacking = (0..self.graph.ops().len()).map(|op| dag.predecessors(op).len() as u16).collect();
        state.ready = dag.ops().iter().filter(|&&op| state.lacking[op] == 0).map(|&op| op as u16).collect();
        state.ready.sort_unstable();
        state.phase = if state.ready.is_empty() { Phase::Complete } else { Phase::Issue };
        state.dag = Some(dag);
    }

    /// Takes the decisions that match a canonical `target`, until none does.
    fn follow(&self, target: &Schedule) -> (Vec<Decision>, State) {
        let bare = self.graph.spec().run_ahead.then(|| target.without_carried().canonical());
        let actions = &bare.as_ref().unwrap_or(target).actions;
        let (mut state, mut path, mut open) = (self.initial(), Vec::new(), Vec::new());
        let records: Vec<usize> =
            (0..actions.len()).filter(|&at| matches!(actions[at], Action::Record { .. })).collect();
        let mut issues = (0..actions.len()).filter(|&at| actions[at].op().is_some());
        // The indices in `target` of the actions taken so far, ascending.
        let mut taken: Vec<usize> = Vec::new();
        let mut wait = 0;
        let is_offered =
            |(choice, value): (usize, &Option<usize>)| value.is_none_or(|value| self.values(choice).contains(&value));
        let is_allowed = target.choices.len() == self.graph.choices().len()
            && target.choices.iter().enumerate().all(is_offered)
            && self.graph.allows(&target.choices);
        loop {
            let mut take = |at: usize| taken.binary_search(&at).inspect_err(|&place| taken.insert(place, at));
            let decision = match state.phase {
                Phase::Complete => None,
                Phase::Prioritise { stream } => Some(Decision::Prioritise { stream, high: target.is_urgent(stream) }),
                Phase::Choose { choice } => {
                    target.choices.get(choice).copied().flatten().map(|value| Decision::Choose { choice, value })
                }
                Phase::Issue => issues.next().and_then(|at| {
                    take(at).err()?;
                    Some(Decision::Issue { op: actions[at].op()?, stream: actions[at].stream() })
                }),
                Phase::Record { witness } => {
                    let partial = &state.partial;
                    let after = taken[partial.position(witness) - 1];
                    let before = taken.get(partial.last() - 1).copied().unwrap_or(actions.len());
                    let serves = |at: usize| {
                        let record = *records.get(actions[at].awaited()?)?;
                        let reaches = actions[at].stream().is_none_or(|lane| lane == partial.lane_of(state.newest()));
                        (reaches && record > after && actions[record].stream() == actions[after].stream())
                            .then_some((at, record))
                    };
                    (after..before).find_map(serves).map(|(at, record)| {
                        wait = at;
                        match taken.binary_search(&record) {
                            Ok(record) => Decision::Reuse { record },
                            Err(before) => {
                                taken.insert(before, record);
                                Decision::Record { before }
                            }
                        }
                    })
                }
                Phase::Wait { .. } => take(wait).err().map(|before| match actions[wait] {
                    Action::HostWait { .. } => Decision::HostWait { before },
                    _ => Decision::StreamWait { before },
                }),
            };
            match decision {
                // The target shows that its values can be completed, so that needs no search.
                Some(chosen @ Decision::Choose { .. }) if is_allowed => {
                    open = vec![chosen];
                }
                _ => self.decisions_into(&state, &mut open),
            }
            let Some(decision) = decision.filter(|decision| open.contains(decision)) else { return (path, state) };
            self.advance(&mut state, decision);
            path.push(decision);
        }
    }
}

impl Process for Space {
    type State = State;
    type Decision = Decision;

    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn space(&self) -> Option<&Space> {
        Some(self)
    }

    fn initial(&self) -> State {
        let mut state = State {
            phase: Phase::Issue,
            choices: vec![None; self.graph.choices().len()],
            dag: None,
            partial: Partial::new(self.graph.ops().len(), self.streams),
            streams_used: 0,
            high_priority: 0,
            latest_turn: None,
            lacking: Vec::new(),
            ready: Vec::new(),
            needs: Vec::new(),
        };
        self.next_choice(&mut state);
        state
    }

    fn decisions_into(&self, state: &State, out: &mut Vec<Decision>) {
        out.clear();
        match state.phase {
            Phase::Choose { choice } => {
                let allowed = self.allowed(choice, &state.choices);
                out.extend(allowed.into_iter().map(|value| Decision::Choose { choice, value }));
            }
            Phase::Issue => {
                let streams = self.streams.min(state.streams_used + 1);
                for op in state.ready.iter().map(|&op| usize::from(op)) {
                    match self.graph.ops()[op].kind {
                        Kind::Device => {
                            out.extend((0..streams).map(|stream| Decision::Issue { op, stream: Some(stream) }))
                        }
                        _ => out.push(Decision::Issue { op, stream: None }),
                    }
                }
            }
            Phase::Record { witness } => state.records(witness, out),
            Phase::Wait { event, .. } => state.waits(event, out),
            Phase::Prioritise { stream } => {
                out.push(Decision::Prioritise { stream, high: false });
                if state.high_priority.count_ones() as usize + 1 < state.streams_used {
                    out.push(Decision::Prioritise { stream, high: true });
                }
            }
            Phase::Complete => {}
        }
    }

    fn advance(&self, state: &mut State, decision: Decision) {
        match (state.phase, decision) {
            (Phase::Choose { .. }, Decision::Choose { choice, value }) => {
                state.choices[choice] = Some(value);
                self.next_choice(state);
            }
            (Phase::Issue, Decision::Issue { op, stream }) => {
                let place = state.ready.binary_search(&(op as u16)).expect("the op is ready");
                state.ready.remove(place);
                for &next in state.dag.as_ref().expect("choices come first").successors(op) {
                    state.lacking[next] -= 1;
                    if state.lacking[next] == 0 {
                        let place = state.ready.partition_point(|&other| usize::from(other) < next);
                        state.ready.insert(place, next as u16);
                    }
                }
                state.streams_used = state.streams_used.max(stream.map_or(0, |stream| stream + 1));
                state.partial.insert(state.partial.last() + 1, Verb::Op, stream.unwrap_or(self.streams), op);
                state.settle(self);
            }
            (Phase::Record { witness }, Decision::Record { before }) => {
                let event = state.partial.record(before + 1, state.partial.lane_of(witness));
                state.phase = Phase::Wait { witness, event };
            }
            (Phase::Record { witness }, Decision::Reuse { record }) => {
                state.phase = Phase::Wait { witness, event: state.partial.slot(record + 1).id as usize };
            }
            (Phase::Wait { witness, event }, Decision::StreamWait { before } | Decision::HostWait { before }) => {
                let newest = state.newest();
                let lane = if matches!(decision, Decision::HostWait { .. }) {
                    self.streams
                } else {
                    state.partial.lane_of(newest)
                };
                state.partial.insert(before + 1, Verb::Wait, lane, event);
                state.needs.push((witness as u16, newest as u16));
                state.settle(self);
            }
            (Phase::Prioritise { stream }, Decision::Prioritise { high, .. }) => {
                state.high_priority |= u64::from(high) << stream;
                state.phase = if stream + 1 < state.streams_used {
                    Phase::Prioritise { stream: stream + 1 }
                } else {
                    Phase::Complete
                };
            }
            _ => panic!("{decision:?} is not one of this state's decisions"),
        }
    }

    fn schedule(&self, state: &State) -> Schedule {
        let mut actions = state.partial.actions();
        if let (Phase::Complete, Some(dag)) = (state.phase, &state.dag) {
            Carrier::default().carry(dag, &mut actions);
        }
        Schedule { choices: state.choices.clone(), actions, high_priority: state.high_priority }
    }

    fn path(&self, schedule: &Schedule) -> Vec<Decision> {
        self.follow(&schedule.canonical()).0
    }

    fn describe(&self, decision: Decision) -> String {
        match decision {
            Decision::Choose { choice, value } => {
                let choice = &self.graph.choices()[choice];
                format!("{} = {}", choice.name, choice.values[value])
            }
            Decision::Issue { op, stream: None } => self.graph.label(op),
            Decision::Issue { op, stream: Some(stream) } => format!("{} on stream {stream}", self.graph.label(op)),
            Decision::Record { before } => format!("record before action {before}"),
            Decision::Reuse { record } => format!("reuse the event of action {record}"),
            Decision::StreamWait { before } => format!("stream waits before action {before}"),
            Decision::HostWait { before } => format!("host waits before action {before}"),
            Decision::Prioritise { stream, high } => {
                format!("stream {stream} has {} priority", if high { "high" } else { "normal" })
            }
        }
    }
}
