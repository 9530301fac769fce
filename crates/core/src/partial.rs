//! A list of actions that stays aware of what is ordered after what while syncs are inserted.
//!
//! Positions count from 1, as in [`Clocks`]; position 0 is a blank.

use crate::{Action, Clocks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Op,
    Record,
    Wait,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub verb: Verb,
    /// A stream, or [`Partial::host`].
    pub lane: u8,
    /// An op, the end, or an event: these are numbered in that order.
    pub id: u32,
}

#[derive(Debug)]
pub(crate) struct Partial {
    /// The id of the schedule's end, which acts as a last host op.
    end: usize,
    slots: Vec<Slot>,
    clocks: Clocks,
    /// The position of each id.
    positions: Vec<u32>,
}

impl Clone for Partial {
    fn clone(&self) -> Self {
        Self {
            end: self.end,
            slots: self.slots.clone(),
            clocks: self.clocks.clone(),
            positions: self.positions.clone(),
        }
    }

    fn clone_from(&mut self, source: &Self) {
        self.end = source.end;
        self.slots.clone_from(&source.slots);
        self.clocks.clone_from(&source.clocks);
        self.positions.clone_from(&source.positions);
    }
}

impl Partial {
    pub fn new(ops: usize, streams: usize) -> Self {
        let mut slots = Vec::with_capacity(3 * ops);
        slots.push(Slot { verb: Verb::Wait, lane: streams as u8, id: 0 });
        let mut clocks = Clocks::default();
        clocks.reset(streams, 3 * ops);
        Self { end: ops, slots, clocks, positions: vec![0; ops + 1] }
    }

    pub fn host(&self) -> usize {
        self.clocks.host()
    }

    /// The position of the last action.
    pub fn last(&self) -> usize {
        self.slots.len() - 1
    }

    pub fn slot(&self, position: usize) -> Slot {
        self.slots[position]
    }

    pub fn position(&self, id: usize) -> usize {
        self.positions[id] as usize
    }

    pub fn lane_of(&self, id: usize) -> usize {
        self.slots[self.position(id)].lane.into()
    }

    /// Whether the lane at `position` comes after device op `op` without the host's help.
    pub fn carries(&self, position: usize, op: usize) -> bool {
        self.clocks.carried(position, self.lane_of(op)) >= self.position(op)
    }

    /// The last position on `lane` that happens before the action at `position`.
    pub fn reach(&self, position: usize, lane: usize) -> usize {
        if lane == self.host() { position } else { self.clocks.reach(position, lane) }
    }

    /// Records a new event at `position`, and returns its id.
    pub fn record(&mut self, position: usize, stream: usize) -> usize {
        self.positions.push(0);
        let event = self.positions.len() - 1;
        self.insert(position, Verb::Record, stream, event);
        event
    }

    /// Inserts an action, and brings the clocks from there on up to date.
    pub fn insert(&mut self, position: usize, verb: Verb, lane: usize, id: usize) {
        self.slots.insert(position, Slot { verb, lane: lane as u8, id: id as u32 });
        self.clocks.rewind(position);
        for (at, slot) in self.slots.iter().enumerate().skip(position) {
            let known = &mut self.positions[slot.id as usize];
            if slot.verb == Verb::Wait {
                self.clocks.push(slot.lane.into(), *known as usize);
            } else {
                *known = at as u32;
                self.clocks.push(slot.lane.into(), 0);
            }
        }
    }

    /// The actions, with events numbered as they are recorded.
    pub fn actions(&self) -> Vec<Action> {
        let events = &self.positions[self.end + 1..];
        let mut numbers = Vec::new();
        if !events.is_sorted() {
            numbers.resize(events.len(), 0);
            let records = self.slots.iter().filter(|slot| slot.verb == Verb::Record);
            records.enumerate().for_each(|(number, slot)| numbers[slot.id as usize - self.end - 1] = number);
        }
        let number = |id: usize| numbers.get(id - self.end - 1).copied().unwrap_or(id - self.end - 1);
        let ended = usize::from(self.position(self.end) > 0);
        let action = |slot: &Slot| {
            let (id, stream) = (slot.id as usize, usize::from(slot.lane));
            match (slot.verb, stream == self.host()) {
                (Verb::Op, true) => Action::Host { op: id },
                (Verb::Op, false) => Action::Device { op: id, stream },
                (Verb::Record, _) => Action::Record { event: number(id), stream },
                (Verb::Wait, true) => Action::HostWait { event: number(id) },
                (Verb::Wait, false) => Action::StreamWait { event: number(id), stream },
            }
        };
        self.slots[1..self.slots.len() - ended].iter().map(action).collect()
    }
}
