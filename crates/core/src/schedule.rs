//! Schedules, and their identity up to renaming.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashMap;

use crate::MAX_STREAMS;

/// An op in an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Issue {
    /// An index into [`Graph::ops`](crate::Graph::ops).
    pub op: usize,
    /// Its stream, if it is a device op.
    pub stream: Option<usize>,
}

/// One thing that the host does. Ops are indices into [`Graph::ops`](crate::Graph::ops).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the fields are an op, a stream and an event, each counted from 0")]
pub enum Action {
    /// Run a host op, a post or a wait.
    Host { op: usize },
    /// Queue a device op on a stream.
    Device { op: usize, stream: usize },
    /// Record an event, which happens once the stream's earlier work is done.
    Record { event: usize, stream: usize },
    /// Hold the stream's later work until the event.
    StreamWait { event: usize, stream: usize },
    /// Block the host until the event.
    HostWait { event: usize },
}

impl Action {
    /// The op that this issues, unless it is a sync.
    #[inline]
    pub fn op(self) -> Option<usize> {
        match self {
            Self::Host { op } | Self::Device { op, .. } => Some(op),
            _ => None,
        }
    }

    /// The stream that this is queued on.
    #[inline]
    pub fn stream(self) -> Option<usize> {
        match self {
            Self::Device { stream, .. } | Self::Record { stream, .. } | Self::StreamWait { stream, .. } => Some(stream),
            _ => None,
        }
    }

    /// The event that this records.
    #[inline]
    pub(crate) fn recorded(self) -> Option<usize> {
        match self {
            Self::Record { event, .. } => Some(event),
            _ => None,
        }
    }

    /// The event that this waits for.
    #[inline]
    pub fn awaited(self) -> Option<usize> {
        match self {
            Self::StreamWait { event, .. } | Self::HostWait { event } => Some(event),
            _ => None,
        }
    }
}

/// One way to run a graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Schedule {
    /// For each of [`Graph::choices`](crate::Graph::choices), the index of its value; `None` where it does not arise.
    pub choices: Vec<Option<usize>>,
    /// What the host does, in order. If steps [run ahead](crate::Graph::runs_ahead), a wait may stand before its event's
    /// record, and then waits for the record that the host made the time before.
    pub actions: Vec<Action>,
    /// A bit for each stream of high priority, whose work a GPU starts before that of the others.
    pub high_priority: u64,
}

impl Schedule {
    /// An unchecked schedule: see [`Graph::check`](crate::Graph::check).
    pub fn new(choices: Vec<Option<usize>>, actions: Vec<Action>) -> Self {
        Self { choices, actions, high_priority: 0 }
    }

    /// One more than the highest stream used.
    pub fn streams(&self) -> usize {
        self.actions.iter().filter_map(|action| action.stream()).max().map_or(0, |stream| stream + 1)
    }

    /// Whether `stream` has high priority.
    #[inline]
    pub fn is_urgent(&self, stream: usize) -> bool {
        stream < MAX_STREAMS && self.high_priority >> stream & 1 == 1
    }

    /// The ops as they are issued, without the syncs.
    pub fn order(&self) -> Vec<Issue> {
        self.actions.iter().filter_map(|action| Some(Issue { op: action.op()?, stream: action.stream() })).collect()
    }

    /// The same schedule, with streams numbered by their first op and events by their record. Each
    /// stream keeps its priority, unless all have the same.
    pub fn canonical(&self) -> Self {
        fn number(names: &mut FxHashMap<usize, usize>, name: usize) -> usize {
            let next = names.len();
            *names.entry(name).or_insert(next)
        }
        let (mut streams, mut events) = (FxHashMap::default(), FxHashMap::default());
        for action in &self.actions {
            match *action {
                Action::Device { stream, .. } => drop(number(&mut streams, stream)),
                Action::Record { event, .. } => drop(number(&mut events, event)),
                _ => {}
            }
        }
        let rename = |action: &Action| match *action {
            Action::Host { op } => Action::Host { op },
            Action::Device { op, stream } => Action::Device { op, stream: number(&mut streams, stream) },
            Action::Record { event, stream } => {
                Action::Record { event: number(&mut events, event), stream: number(&mut streams, stream) }
            }
            Action::StreamWait { event, stream } => {
                Action::StreamWait { event: number(&mut events, event), stream: number(&mut streams, stream) }
            }
            Action::HostWait { event } => Action::HostWait { event: number(&mut events, event) },
        };
        let mut canonical = Self::new(self.choices.clone(), self.actions.iter().map(rename).collect());
        if self.high_priority != 0 && !streams.keys().all(|&old| self.is_urgent(old)) {
            let urgent = streams.iter().filter(|&(&old, &new)| self.is_urgent(old) && new < MAX_STREAMS);
            canonical.high_priority = urgent.map(|(_, new)| 1 << new).sum();
        }
        canonical
    }

    /// A hash that is equal for renamings of one schedule. It is not stable between builds.
    pub fn fingerprint(&self) -> u64 {
        let pack = |kind: u64, id: usize, stream: usize| kind | (stream as u64) << 3 | (id as u64) << 24;
        let mut hasher = DefaultHasher::new();
        let canonical = self.canonical();
        (&self.choices, canonical.high_priority).hash(&mut hasher);
        for action in canonical.actions {
            hasher.write_u64(match action {
                Action::Host { op } => pack(0, op, 0),
                Action::Device { op, stream } => pack(1, op, stream),
                Action::Record { event, stream } => pack(2, event, stream),
                Action::StreamWait { event, stream } => pack(3, event, stream),
                Action::HostWait { event } => pack(4, event, 0),
            });
        }
        hasher.finish()
    }
}
