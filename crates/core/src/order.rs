//! From an order to a schedule in one pass, for callers that do not search the placement of syncs.

use crate::ahead::carry::Carrier;
use crate::{Action, Clocks, Dag, Graph, Issue, Kind, Schedule};

/// Adds the syncs that an order needs, each as tight as can be: recorded right after the op that
/// it stands for, and waited for right before the op that needs it. Reuse one to avoid allocating.
#[derive(Debug, Default)]
pub struct Placer {
    clocks: Clocks,
    /// For each op, where it was issued. Only the entries of the order's device ops are current.
    issued: Vec<Issued>,
    /// For each wait: the place in the order that it precedes, and the place that it waits for.
    waits: Vec<(usize, usize)>,
    /// For each place in the order that is waited for, the event that is recorded after it.
    events: Vec<Option<usize>>,
    carrier: Carrier,
}

#[derive(Clone, Copy, Debug, Default)]
struct Issued {
    place: u32,
    /// Its position in the clocks.
    position: u32,
    stream: u32,
}

impl Placer {
    /// Replaces `actions` with those of `order`, which lists each op of `dag` after its predecessors.
    pub fn place(&mut self, dag: &Dag, order: &[Issue], actions: &mut Vec<Action>) {
        // The schedule's end acts as a last host op, which comes after all others.
        let end = Issue { op: dag.awaited.len() - 1, stream: None };
        self.find_waits(dag, order, end);

        actions.clear();
        let (mut waits, mut recorded) = (self.waits.iter().peekable(), 0);
        for (place, &Issue { op, stream }) in order.iter().chain([&end]).enumerate() {
            while let Some(event) = waits.next_if(|wait| wait.0 == place).and_then(|wait| self.events[wait.1]) {
                actions.push(stream.map_or(Action::HostWait { event }, |stream| Action::StreamWait { event, stream }));
            }
            actions.push(stream.map_or(Action::Host { op }, |stream| Action::Device { op, stream }));
            if let (Some(event), Some(stream)) = (&mut self.events[place], stream) {
                *event = recorded;
                actions.push(Action::Record { event: recorded, stream });
                recorded += 1;
            }
        }
        actions.pop();
        self.carrier.carry(dag, actions);
    }

    /// Makes each op wait for its latest device predecessor that it is not yet after, until there is none.
    fn find_waits(&mut self, dag: &Dag, order: &[Issue], end: Issue) {
        let Self { clocks, issued, waits, events, .. } = self;
        let streams = order.iter().filter_map(|issue| issue.stream).max().map_or(0, |stream| stream + 1);
        clocks.reset(streams, 2 * order.len());
        issued.resize(dag.awaited.len(), Issued::default());
        waits.clear();
        events.clear();
        events.resize(order.len() + 1, None);

        let mut latest_turn = None;
        for (place, issue) in order.iter().chain([&end]).enumerate() {
            let lane = issue.stream.unwrap_or(clocks.host());
            loop {
                let mut witness = Issued::default();
                for op in dag.awaited_after(issue.op, latest_turn).map(|op| issued[op]) {
                    let is_later = op.position > witness.position;
                    if is_later && clocks.reach_of_next(lane, op.stream as usize) < op.position as usize {
                        witness = op;
                    }
                }
                if witness.position == 0 {
                    break;
                }
                clocks.push(lane, witness.position as usize);
                waits.push((place, witness.place as usize));
                events[witness.place as usize] = Some(0);
            }
            if let Some(stream) = issue.stream {
                let position = clocks.push(stream, 0) as u32;
                issued[issue.op] = Issued { place: place as u32, position, stream: stream as u32 };
                if dag.turn_takers.contains(issue.op) {
                    latest_turn = Some(issue.op);
                }
            }
        }
    }
}

impl Graph {
    /// The schedule that issues `order` with tight syncs. See [`Placer`].
    pub fn place(&self, choices: Vec<Option<usize>>, order: &[Issue]) -> Schedule {
        let mut actions = Vec::new();
        Placer::default().place(&self.dag(&choices), order, &mut actions);
        Schedule::new(choices, actions)
    }

    /// Declaration order on one stream, with first alternatives.
    pub fn default_schedule(&self) -> Schedule {
        let choices = self.choose(|_| 0);
        let issue = |&op: &usize| Issue { op, stream: (self.ops()[op].kind == Kind::Device).then_some(0) };
        let order: Vec<_> = self.dag(&choices).ops().iter().map(issue).collect();
        self.place(choices, &order)
    }
}
