//! Gives the two sides of a message the same id, with no word between the ranks.
//!
//! MPI delivers the messages of one **channel** in order: those from one rank to another with the same communicator
//! and tag. So both sides count each channel's messages, and hash the channel with the count. The receiver counts
//! when a receive completes, since only then does a wildcard have a channel. Collectives are counted likewise.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::format::{Part, Role};
use crate::mpi::Group;
use crate::system::{Map, mix};

/// Tags that differ by this share a count, so a program that uses the step's number as its tag fills no table.
const TAGS: i32 = 1021;
/// The most entries of a table. Beyond that, messages go unmatched.
const MOST: usize = 1 << 18;

/// A send, a receive or a collective.
#[derive(Clone)]
pub struct Operation {
    pub part: Part,
    pub group: Arc<Group>,
    /// Negative for a wildcard, as is the tag.
    pub peer: i32,
    pub tag: i32,
    pub is_probe: bool,
}

#[derive(Default)]
pub struct Messages {
    rank: u64,
    groups: Map<usize, Arc<Group>>,
    counts: Map<usize, u64>,
    persistent: Map<usize, Operation>,
    /// Oldest first. A handle can stand for several requests: sends that are complete at once share one, and another
    /// thread may be given a handle before the wait that freed it has been recorded.
    active: Map<usize, VecDeque<Operation>>,
    active_count: usize,
}

impl Messages {
    pub fn new(rank: usize) -> Self {
        Self { rank: rank as u64, ..Self::default() }
    }

    pub fn group(&mut self, comm: usize, find: impl FnOnce() -> Group) -> Arc<Group> {
        self.groups.entry(comm).or_insert_with(|| Arc::new(find())).clone()
    }

    pub fn free_comm(&mut self, comm: usize) {
        self.groups.remove(&comm);
    }

    /// Fills in the id and the peer. `None` if the peer is not of this job.
    fn identify(&mut self, operation: &mut Operation, status: Option<[i32; 2]>) -> Option<()> {
        let Operation { part, group, peer, tag, is_probe } = operation;
        let (peer, tag) = if *peer < 0 || *tag < 0 { status?.into() } else { (*peer, *tag) };
        let other = u64::try_from(*group.peers.get(peer as usize)?).ok()?;
        let (from, to, peer) = match part.role {
            Role::Sends => (self.rank, other, other),
            Role::Receives => (other, self.rank, other),
            Role::Joins => (u64::MAX, u64::MAX, group.peers.len() as u64),
        };
        let channel = [from, to, (tag % TAGS) as u64].into_iter().fold(group.id, mix);
        // A rank that sends to itself keeps both counts.
        let key = mix(channel, part.role as u64) as usize;
        let count =
            if self.counts.len() < MOST { self.counts.entry(key).or_default() } else { self.counts.get_mut(&key)? };
        (part.id, part.peer) = (mix(channel, *count), peer as u32);
        *count += u64::from(!*is_probe);
        Some(())
    }

    /// A blocking call.
    pub fn whole(&mut self, mut operation: Operation, status: Option<[i32; 2]>, record: &mut impl FnMut(Part)) {
        if self.identify(&mut operation, status).is_some() {
            record(Part { ends: true, ..operation.part });
        }
    }

    pub fn post(&mut self, handle: usize, mut operation: Operation, record: &mut impl FnMut(Part)) {
        if operation.part.role != Role::Receives {
            let Some(()) = self.identify(&mut operation, None) else { return };
            record(operation.part);
        }
        if self.active_count.max(self.active.len()) >= MOST {
            (self.active, self.active_count) = Default::default();
        }
        self.active.entry(handle).or_default().push_back(operation);
        self.active_count += 1;
    }

    fn take(&mut self, handle: usize) -> Option<Operation> {
        self.active.get_mut(&handle)?.pop_front().inspect(|_| self.active_count -= 1)
    }

    pub fn complete(&mut self, handle: usize, status: Option<[i32; 2]>, record: &mut impl FnMut(Part)) {
        let Some(mut operation) = self.take(handle) else { return };
        if operation.part.role != Role::Receives || self.identify(&mut operation, status).is_some() {
            record(Part { begins: false, ends: true, ..operation.part });
        }
    }

    /// Keeps the operation of a persistent request.
    pub fn keep(&mut self, handle: usize, operation: Operation) {
        self.persistent.insert(handle, operation);
    }

    pub fn start(&mut self, handle: usize, posted: i64, record: &mut impl FnMut(Part)) {
        let Some(mut operation) = self.persistent.get(&handle).cloned() else { return };
        operation.part.posted = posted;
        self.post(handle, operation, record);
    }

    pub fn cancel(&mut self, handle: usize) {
        self.take(handle);
    }

    pub fn free_request(&mut self, handle: usize) {
        self.persistent.remove(&handle);
        self.complete(handle, None, &mut |_| {});
    }
}
