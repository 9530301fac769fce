//! The legality check. It shares no logic with the generator, so that each tests the other.
//!
//! Walking the actions, it keeps for the host, each stream and each event the set of ops that are
//! surely done by then. Whatever is queued starts after all that the host has seen done.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::{Action, Graph, Illegal, Kind, MAX_STREAMS, Schedule};

macro_rules! refuse {
    ($($message:tt)*) => { return Err(Illegal(format!($($message)*))) };
}

impl Graph {
    /// Checks that `schedule` meets the constraints, issues each op once, records each event once and before its waits,
    /// orders by happens-before every edge and all device ops that communicate, and ends with the host after every op.
    ///
    /// A schedule that [runs ahead](Graph::runs_ahead) need not end so, and may wait for an event of the step before.
    /// It must order each op after what it depends on in earlier steps too.
    ///
    /// # Errors
    /// With the first fault, such as the edge that is not covered.
    pub fn check(&self, schedule: &Schedule) -> Result<(), Illegal> {
        self.check_choices(&schedule.choices)?;
        if let Some(constraint) = self.broken_constraint(&schedule.choices) {
            let values = constraint.describe(self.choices(), &schedule.choices);
            refuse!("the schedule breaks constraint {:?} with {values}", constraint.text);
        }
        let (dag, runs_ahead) = (self.dag(&schedule.choices), self.runs_ahead(schedule));
        let name = |op: usize| &self.ops()[op].name;
        let none = FixedBitSet::with_capacity(self.ops().len());
        let (mut host, mut issued, mut wanted) = (none.clone(), none.clone(), none.clone());
        wanted.extend(dag.ops().iter().copied());
        let mut streams: FxHashMap<usize, FixedBitSet> = FxHashMap::default();
        let mut events: FxHashMap<usize, FixedBitSet> = FxHashMap::default();

        for (index, &action) in schedule.actions.iter().enumerate() {
            let done = match action.stream() {
                None => &mut host,
                Some(stream) if stream >= MAX_STREAMS => {
                    refuse!("action {index} uses stream {stream}, past the limit of {MAX_STREAMS} streams")
                }
                Some(stream) => {
                    let done = streams.entry(stream).or_insert_with(|| none.clone());
                    done.union_with(&host);
                    done
                }
            };
            match action {
                Action::Record { event, .. } => {
                    if events.insert(event, done.clone()).is_some() {
                        refuse!("event {event} is recorded twice (action {index})");
                    }
                }
                Action::StreamWait { event, .. } | Action::HostWait { event } => match events.get(&event) {
                    Some(seen) => done.union_with(seen),
                    None if runs_ahead && schedule.actions.iter().any(|action| action.recorded() == Some(event)) => {}
                    None => refuse!("action {index} waits for event {event} before it is recorded"),
                },
                Action::Host { op } | Action::Device { op, .. } => {
                    if !wanted.contains(op) {
                        refuse!("action {index} issues an op that the graph does not have under these choices");
                    }
                    if issued.put(op) {
                        refuse!("op {:?} is issued twice (action {index})", name(op));
                    }
                    match (self.ops()[op].kind, action.stream()) {
                        (Kind::Device, None) => refuse!("device op {:?} needs a stream", name(op)),
                        (Kind::Device, Some(_)) | (_, None) => {}
                        (kind, Some(_)) => {
                            refuse!("{kind} op {:?} runs on the host, and cannot have a stream", name(op))
                        }
                    }
                    if let Some(&from) = dag.predecessors(op).iter().find(|&&from| !done.contains(from)) {
                        let edge = dag.edges().iter().find(|edge| (edge.from, edge.to) == (from, op));
                        let cause = &edge.expect("a predecessor has an edge").cause;
                        let (before, after) = (name(from), name(op));
                        let fault = if issued.contains(from) { "no sync waits for" } else { "it is issued before" };
                        refuse!(
                            "the edge {before:?} -> {after:?} ({cause}) is not covered: at {after:?}, {fault} {before:?}"
                        );
                    }
                    let communicates =
                        |op: &usize| self.ops()[*op].kind == Kind::Device && self.ops()[*op].channel.is_some();
                    if communicates(&op)
                        && let Some(other) = issued.difference(done).filter(communicates).find(|&other| other != op)
                    {
                        refuse!(
                            "device ops {:?} and {:?} both communicate, and may run at once: put them on one stream, \
                             or add a sync between them",
                            name(other),
                            name(op)
                        );
                    }
                    done.insert(op);
                }
            }
        }
        if let Some(op) = wanted.difference(&issued).next() {
            refuse!("op {:?} is never issued", name(op));
        }
        if runs_ahead {
            return self.check_cycle(schedule);
        }
        if let Some(op) = schedule.actions.iter().rev().filter_map(|action| action.op()).find(|&op| !host.contains(op))
        {
            refuse!(
                "the schedule ends while {:?} may still run: record an event after it, and add a host_wait",
                name(op)
            );
        }
        Ok(())
    }

    fn check_choices(&self, made: &[Option<usize>]) -> Result<(), Illegal> {
        let value = |choice: usize| {
            made.get(choice).copied().flatten().filter(|&value| value < self.choices()[choice].values.len())
        };
        if self.choose(|choice| value(choice).unwrap_or(0)) != made {
            refuse!("the schedule's choices are not a full set for this graph");
        }
        Ok(())
    }
}
