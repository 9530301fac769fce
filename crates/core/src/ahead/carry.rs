//! Adds to the actions of one pass the syncs that order it after the passes before.

use rustc_hash::FxHashSet;

use crate::{Action, Clocks, Dag, Schedule};

/// A carried wait. Places are indices into the pass's actions.
#[derive(Clone, Copy, Debug)]
struct Wait {
    /// The place of the op that it waits for.
    source: usize,
    /// The place of the action that it goes before.
    before: usize,
    /// The stream that waits, or else the host.
    stream: Option<usize>,
}

/// Finds carried waits. Reuse one to avoid allocating.
#[derive(Debug, Default)]
pub(crate) struct Carrier {
    clocks: Clocks,
    /// The place of each op, and of each event's record.
    places: Vec<usize>,
    records: Vec<usize>,
    /// For each pass in turn, the position in the clocks of each action.
    positions: Vec<usize>,
    waits: Vec<Wait>,
}

impl Carrier {
    /// Completes `actions`, which cover the edges of `dag`, and whose events are numbered as they are recorded.
    pub fn carry(&mut self, dag: &Dag, actions: &mut Vec<Action>) {
        let Some(most_passes) = dag.carried.iter().flatten().map(|carried| carried.passes).max() else { return };
        self.places.resize(dag.carried.len(), 0);
        self.records.clear();
        for (place, action) in actions.iter().enumerate() {
            match *action {
                Action::Host { op } | Action::Device { op, .. } => self.places[op] = place,
                Action::Record { .. } => self.records.push(place),
                _ => {}
            }
        }
        let streams = actions.iter().filter_map(|action| action.stream()).max().map_or(0, |stream| stream + 1);
        self.clocks.reset(streams, (most_passes + 2) * actions.len());
        self.positions.clear();
        self.waits.clear();
        for pass in 0..=most_passes {
            self.follow_pass(dag, actions, pass);
        }
        if !self.waits.is_empty() {
            self.insert_waits(actions);
        }
    }

    /// Adds a pass to the clocks. Wherever an op is not after what it needs of pass 0, it gets a wait.
    fn follow_pass(&mut self, dag: &Dag, actions: &[Action], pass: usize) {
        let Self { clocks, places, records, positions, waits } = self;
        let (this_pass, last_pass) = (pass * actions.len(), pass.saturating_sub(1) * actions.len());
        let known = waits.len();
        for (place, action) in actions.iter().enumerate() {
            for wait in waits[..known].iter().filter(|wait| wait.before == place) {
                clocks.push(wait.stream.unwrap_or(clocks.host()), positions[last_pass + wait.source]);
            }
            let lane = action.stream().unwrap_or(clocks.host());
            let needed = action.op().map_or(&[][..], |op| &dag.carried[op]);
            loop {
                let sources = needed.iter().filter(|carried| carried.passes == pass).map(|carried| places[carried.op]);
                let is_lacking = |&source: &usize| {
                    let stream = actions[source].stream().expect("only device ops are carried");
                    clocks.reach_of_next(lane, stream) < positions[source]
                };
                let Some(source) = sources.filter(is_lacking).max() else { break };
                clocks.push(lane, positions[last_pass + source]);
                // Once this pass has recorded the event again, a wait would be for that record.
                waits.push(Wait { source, before: place.min(source + 1), stream: action.stream() });
            }
            let awaited = action.awaited().map_or(0, |event| positions[this_pass + records[event]]);
            positions.push(clocks.push(lane, awaited));
        }
    }

    /// Puts the waits among the actions, each with a record right after its source unless one is there.
    fn insert_waits(&mut self, actions: &mut Vec<Action>) {
        let plain = std::mem::take(actions);
        let own_record = |source: usize| match plain.get(source + 1) {
            Some(&Action::Record { event, stream }) if plain[source].stream() == Some(stream) => Some(event),
            _ => None,
        };
        // New events get numbers that are free, until all are numbered afresh.
        let event_of = |source: usize| own_record(source).unwrap_or(self.records.len() + source);
        for place in 0..=plain.len() {
            for wait in self.waits.iter().filter(|wait| wait.before == place) {
                let event = event_of(wait.source);
                actions.push(
                    wait.stream.map_or(Action::HostWait { event }, |stream| Action::StreamWait { event, stream }),
                );
            }
            let source = self.waits.iter().map(|wait| wait.source).find(|source| source + 1 == place);
            if let Some(source) = source.filter(|&source| own_record(source).is_none()) {
                actions.extend(plain[source].stream().map(|stream| Action::Record { event: event_of(source), stream }));
            }
            actions.extend(plain.get(place));
        }

        let numbers = &mut self.positions;
        numbers.resize(self.records.len() + plain.len(), 0);
        let recorded = actions.iter().filter_map(|action| action.recorded());
        recorded.enumerate().for_each(|(number, event)| numbers[event] = number);
        for action in actions {
            if let Action::Record { event, .. } | Action::StreamWait { event, .. } | Action::HostWait { event } = action
            {
                *event = numbers[*event];
            }
        }
    }
}

impl Schedule {
    /// The schedule without its carried waits, or the records that only those wait for.
    pub(crate) fn without_carried(&self) -> Self {
        let (mut recorded, mut awaited) = (FxHashSet::default(), FxHashSet::default());
        let mut bare = self.clone();
        bare.actions.retain(|action| match (*action, action.awaited()) {
            (Action::Record { event, .. }, _) => recorded.insert(event),
            (_, Some(event)) if !recorded.contains(&event) => false,
            (_, event) => {
                awaited.extend(event);
                true
            }
        });
        bare.actions.retain(|action| !matches!(action, Action::Record { event, .. } if !awaited.contains(event)));
        bare
    }
}
