//! Happens-before between the actions of a schedule, as vector clocks.
//!
//! A *lane* is a stream or the host. Actions have *positions*, which count from 1; position 0 is a
//! blank that stands for "nothing". Each action has a clock: for each stream, the last position on it
//! that the action's own lane has waited for. What the host has waited for also holds for all that it
//! queues later, so the two are joined when asked. Keeping them apart tells what an event brings by itself.
//!
//! The generator, the placer of syncs and the rules all use this. Only the legality check has a method
//! of its own, so that it can catch a fault here.

use rustc_hash::FxHashMap;

use crate::{Action, Schedule};

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    lane: u32,
    /// The position of the lane's previous action.
    previous: u32,
    /// The position of the host's latest action.
    host: u32,
}

/// What is surely done at each action of a schedule. [`Schedule::clocks`] makes one.
#[derive(Debug, Default)]
pub struct Clocks {
    streams: usize,
    links: Vec<Link>,
    /// The clock of each position, `streams` long. There may be spare rows at the end.
    rows: Vec<u32>,
    /// The last position of each stream, and then of the host.
    tails: Vec<u32>,
}

impl Clone for Clocks {
    fn clone(&self) -> Self {
        Self { streams: self.streams, links: self.links.clone(), rows: self.rows.clone(), tails: self.tails.clone() }
    }

    // A depth-first walk copies a state at each branch, and this keeps it from allocating.
    fn clone_from(&mut self, source: &Self) {
        self.streams = source.streams;
        self.links.clone_from(&source.links);
        self.rows.clone_from(&source.rows);
        self.tails.clone_from(&source.tails);
    }
}

impl Clocks {
    /// Forgets all actions, and makes room for about `actions` new ones on `streams` streams.
    pub(crate) fn reset(&mut self, streams: usize, actions: usize) {
        self.streams = streams;
        self.links.clear();
        self.links.reserve(actions + 1);
        self.links.push(Link::default());
        self.rows.resize(self.rows.len().max((actions + 1) * streams), 0);
        self.rows[..streams].fill(0);
        self.tails.clear();
        self.tails.resize(streams + 1, 0);
    }

    /// The lane of the host, which comes after the streams.
    #[inline]
    pub(crate) fn host(&self) -> usize {
        self.streams
    }

    /// Forgets the actions from `position` on.
    #[inline]
    pub(crate) fn rewind(&mut self, position: usize) {
        for link in self.links[position..].iter().rev() {
            self.tails[link.lane as usize] = link.previous;
        }
        self.links.truncate(position);
    }

    /// Adds an action that waits for the one at `awaited`, or for none if that is 0. Returns its position.
    #[inline(always)]
    pub(crate) fn push(&mut self, lane: usize, awaited: usize) -> usize {
        let (position, width) = (self.links.len(), self.streams);
        let previous = std::mem::replace(&mut self.tails[lane], position as u32);
        self.links.push(Link { lane: lane as u32, previous, host: self.tails[width] });
        if self.rows.len() < (position + 1) * width {
            self.rows.resize(2 * (position + 1) * width, 0);
        }
        let (earlier, own) = self.rows.split_at_mut(position * width);
        let row = |position: usize| &earlier[position * width..][..width];
        let sources = row(previous as usize).iter().zip(row(awaited));
        for (stream, (own, (before, seen))) in own.iter_mut().zip(sources).enumerate() {
            *own = if stream == lane { position as u32 } else { *before.max(seen) };
        }
        position
    }

    /// The last position on `stream` that the lane at `position` has waited for, without the host's help.
    #[inline]
    pub(crate) fn carried(&self, position: usize, stream: usize) -> usize {
        self.rows[position * self.streams + stream] as usize
    }

    /// The last position on `stream` that is done before the next action of `lane` starts.
    #[inline]
    pub(crate) fn reach_of_next(&self, lane: usize, stream: usize) -> usize {
        let last = |lane: usize| self.carried(self.tails[lane] as usize, stream);
        last(lane).max(last(self.host()))
    }

    /// The last position on `stream` that the host has waited for when it issues the action at `position`.
    ///
    /// # Panics
    /// If the schedule has no such position.
    #[inline]
    pub fn host_reach(&self, position: usize, stream: usize) -> usize {
        self.carried(self.links[position].host as usize, stream)
    }

    /// The last position on `stream` that is done once the action at `position` is.
    ///
    /// # Panics
    /// If the schedule has no such position.
    #[inline]
    pub fn reach(&self, position: usize, stream: usize) -> usize {
        self.carried(position, stream).max(self.host_reach(position, stream))
    }
}

impl Schedule {
    /// Happens-before in a legal schedule. An action's position is its index plus 1.
    pub fn clocks(&self) -> Clocks {
        let mut clocks = Clocks::default();
        clocks.reset(self.streams(), self.actions.len());
        let mut records = FxHashMap::default();
        for &action in &self.actions {
            let awaited = action.awaited().and_then(|event| records.get(&event).copied());
            let position = clocks.push(action.stream().unwrap_or(clocks.host()), awaited.unwrap_or(0));
            if let Action::Record { event, .. } = action {
                records.insert(event, position);
            }
        }
        clocks
    }
}
