//! A list of actions that stays aware of what is ordered after what while syncs are inserted.
//!
//! Positions count from 1; position 0 is a blank. Each action has a vector clock: for each stream,
//! the last position on it that the action's own lane (its stream, or the host) has waited for.
//! What the host has waited for also holds for all that it queues later, so the two are joined
//! when asked. Keeping them apart tells what an event brings by itself.

use crate::Action;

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
    /// The position of the lane's previous action.
    previous: u32,
    /// The position of the host's latest action.
    host: u32,
}

#[derive(Debug)]
pub(crate) struct Partial {
    streams: usize,
    /// The id of the schedule's end, which acts as a last host op.
    end: usize,
    slots: Vec<Slot>,
    clocks: Vec<u32>,
    /// The last position of each lane.
    tails: Vec<u32>,
    /// The position of each id.
    positions: Vec<u32>,
}

impl Clone for Partial {
    fn clone(&self) -> Self {
        let Self { streams, end, slots, clocks, tails, positions } = self;
        Self {
            streams: *streams,
            end: *end,
            slots: slots.clone(),
            clocks: clocks.clone(),
            tails: tails.clone(),
            positions: positions.clone(),
        }
    }

    fn clone_from(&mut self, source: &Self) {
        (self.streams, self.end) = (source.streams, source.end);
        self.slots.clone_from(&source.slots);
        self.clocks.clone_from(&source.clocks);
        self.tails.clone_from(&source.tails);
        self.positions.clone_from(&source.positions);
    }
}

impl Partial {
    pub fn new(ops: usize, streams: usize) -> Self {
        let mut slots = Vec::with_capacity(3 * ops);
        slots.push(Slot { verb: Verb::Wait, lane: streams as u8, id: 0, previous: 0, host: 0 });
        let clocks = vec![0; 3 * (ops + 1) * streams];
        Self { streams, end: ops, slots, clocks, tails: vec![0; streams + 1], positions: vec![0; ops + 1] }
    }

    pub fn host(&self) -> usize {
        self.streams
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

    /// The last position on `stream` that the lane of the action at `position` has waited for.
    fn clock(&self, position: usize, stream: usize) -> usize {
        self.clocks[position * self.streams + stream] as usize
    }

    /// Whether the lane at `position` comes after device op `op` without the host's help.
    pub fn carries(&self, position: usize, op: usize) -> bool {
        self.clock(position, self.lane_of(op)) >= self.position(op)
    }

    /// The last position on `lane` that happens before the action at `position`.
    pub fn reach(&self, position: usize, lane: usize) -> usize {
        if lane == self.host() {
            return position;
        }
        self.clock(position, lane).max(self.clock(self.slots[position].host as usize, lane))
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
        for slot in self.slots[position..].iter().rev() {
            self.tails[usize::from(slot.lane)] = slot.previous;
        }
        self.slots.insert(position, Slot { verb, lane: lane as u8, id: id as u32, previous: 0, host: 0 });
        let width = self.streams;
        if self.clocks.len() < self.slots.len() * width {
            self.clocks.resize(2 * self.slots.len() * width, 0);
        }
        for (at, slot) in self.slots.iter_mut().enumerate().skip(position) {
            let lane = usize::from(slot.lane);
            slot.previous = std::mem::replace(&mut self.tails[lane], at as u32);
            slot.host = self.tails[width];
            let source = if slot.verb == Verb::Wait {
                self.positions[slot.id as usize]
            } else {
                self.positions[slot.id as usize] = at as u32;
                0
            };
            let (earlier, own) = self.clocks.split_at_mut(at * width);
            let row = |position: u32| &earlier[position as usize * width..][..width];
            for (stream, ((own, before), seen)) in own.iter_mut().zip(row(slot.previous)).zip(row(source)).enumerate() {
                *own = if stream == lane { at as u32 } else { *before.max(seen) };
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
