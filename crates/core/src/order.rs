//! From an order to a schedule in one pass, for callers that do not search the placement of syncs.

use crate::{Action, Dag, Graph, Kind, Schedule};

/// An op in an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Issue {
    /// An index into [`Graph::ops`].
    pub op: usize,
    /// Its stream, if it is a device op.
    pub stream: Option<usize>,
}

/// Adds the syncs that an order needs, each as tight as can be: recorded right after the op that
/// it stands for, and waited for right before the op that needs it. Reuse one to avoid allocating.
#[derive(Debug, Default)]
pub struct Placer {
    /// For each op: its place in the order, from 1, and its stream.
    places: Vec<(u32, u32)>,
    /// For each place and stream, the last place on that stream known to be done.
    clocks: Vec<u32>,
    /// The same for each stream, then for the host.
    lanes: Vec<u32>,
    /// For each wait: the place that it precedes, and the place that it waits for.
    waits: Vec<(usize, usize)>,
    events: Vec<Option<usize>>,
}

impl Placer {
    /// Replaces `actions` with those of `order`, which lists each op of `dag` after its predecessors.
    pub fn place(&mut self, dag: &Dag, order: &[Issue], actions: &mut Vec<Action>) {
        let end = Issue { op: dag.awaited.len() - 1, stream: None };
        let width = order.iter().filter_map(|issue| issue.stream).max().map_or(0, |stream| stream + 1);
        let Self { places, clocks, lanes, waits, events } = self;
        places.resize(dag.awaited.len(), (0, 0));
        clocks.resize((order.len() + 2) * width, 0);
        lanes.clear();
        lanes.resize((width + 1) * width, 0);
        waits.clear();
        events.clear();
        events.resize(order.len() + 2, None);

        for (place, issue) in (1..).zip(order.iter().chain([&end])) {
            let lane = issue.stream.unwrap_or(width);
            loop {
                let known =
                    |stream: u32| lanes[lane * width + stream as usize].max(lanes[width * width + stream as usize]);
                let lacking =
                    dag.awaited[issue.op].iter().map(|&op| places[op]).filter(|&(at, stream)| known(stream) < at);
                let Some((witness, _)) = lacking.max() else { break };
                let witness = witness as usize;
                for (own, seen) in lanes[lane * width..][..width].iter_mut().zip(&clocks[witness * width..]) {
                    *own = (*own).max(*seen);
                }
                waits.push((place, witness));
                events[witness] = Some(0);
            }
            if let Some(stream) = issue.stream {
                places[issue.op] = (place as u32, stream as u32);
                lanes[stream * width + stream] = place as u32;
                for (own, lane) in clocks[place * width..][..width].iter_mut().zip(&lanes[stream * width..]) {
                    *own = *lane;
                }
            }
        }

        actions.clear();
        let (mut waits, mut recorded) = (waits.iter().peekable(), 0);
        for (place, &Issue { op, stream }) in (1..).zip(order.iter().chain([&end])) {
            while let Some(event) = waits.next_if(|wait| wait.0 == place).and_then(|wait| events[wait.1]) {
                actions.push(stream.map_or(Action::HostWait { event }, |stream| Action::StreamWait { event, stream }));
            }
            actions.push(stream.map_or(Action::Host { op }, |stream| Action::Device { op, stream }));
            if let (Some(event), Some(stream)) = (&mut events[place], stream) {
                *event = recorded;
                actions.push(Action::Record { event: recorded, stream });
                recorded += 1;
            }
        }
        actions.pop();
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
