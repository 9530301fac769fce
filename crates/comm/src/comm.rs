//! The communicator.

use std::ffi::CStr;
use std::rc::Rc;

use crate::transport::{Direct, Transport};
use crate::{Result, require};

/// One rank's handle to a group of ranks. It stays on the rank's own thread.
///
/// All ranks must call its collectives in the same order. A clone is the same communicator; see
/// [`Comm::duplicate`] for one with messages of its own.
#[derive(Clone)]
pub struct Comm {
    rank: usize,
    size: usize,
    pub(crate) transport: Rc<dyn Transport>,
    pub(crate) direct: Option<Direct>,
    pub(crate) label: u64,
}

impl std::fmt::Debug for Comm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}

impl Comm {
    pub(crate) fn new(rank: usize, size: usize, transport: Box<dyn Transport>) -> Self {
        Self { rank, size, direct: transport.direct(), transport: transport.into(), label: 0 }
    }

    /// This rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's share of its node's cores, at least 1.
    pub fn cores(&self) -> usize {
        self.transport.cores().max(1)
    }

    /// Collective: a communicator for each `color`, with ranks ordered by `key`, then as here.
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        let wishes = self.allgather(&[[color, key]])?;
        let mut members: Vec<usize> = (0..self.size).filter(|&rank| wishes[rank][0] == color).collect();
        members.sort_by_key(|&rank| wishes[rank][1]);
        let rank = members.iter().position(|&rank| rank == self.rank).expect("a rank has its own color");
        let first = |own: usize| Ok(self.allgather(&[own])?[members[0]]);
        Ok(Self::new(rank, members.len(), self.transport.subset(&members, &first)?))
    }

    /// Collective: the same ranks, with messages that cannot be confused with this one's.
    pub fn duplicate(&self) -> Result<Self> {
        self.split(0, 0)
    }

    /// Collective: a duplicate that is made while one of the MPI library's integer control variables
    /// has `value`. `None` if it cannot be set on every rank.
    pub fn duplicate_with(&self, variable: &str, value: i32) -> Result<Option<Self>> {
        let before = self.control(variable, Some(value));
        let duplicate = self.duplicate();
        if before.is_some() {
            self.control(variable, before);
        }
        self.all(before.is_some())?.then_some(duplicate).transpose()
    }

    /// Collective: a duplicate that is made with one of MPI's info hints.
    pub fn duplicate_with_hint(&self, key: &CStr, value: &CStr) -> Result<Self> {
        match self.transport.duplicate_with_hint(key, value)? {
            Some(transport) => Ok(Self::new(self.rank, self.size, transport)),
            None => self.duplicate(),
        }
    }

    /// Reads one of the MPI library's integer control variables, and then sets it if `new` is given.
    /// `None` if there is no such variable, or it cannot be set.
    pub fn control(&self, variable: &str, new: Option<i32>) -> Option<i32> {
        self.transport.control(variable, new)
    }

    /// What carries its messages: the MPI library's name and version, or `thread ranks`.
    pub fn library(&self) -> String {
        self.transport.library()
    }

    /// Whether the MPI library takes messages in GPU memory. It is asked by `MPIX_Query_cuda_support`, and Cray's
    /// does with `MPICH_GPU_SUPPORT_ENABLED=1`. Setting `KHUMBU_CUDA_AWARE` to 0 or 1 overrides both. Thread ranks never do.
    pub fn is_cuda_aware(&self) -> bool {
        self.transport.is_cuda_aware()
    }

    /// Ends the whole launch. Under MPI it prints `cause` and does not return. On thread ranks,
    /// every rank's communication fails with `cause` from now on.
    pub fn abort(&self, cause: &str) {
        self.transport.abort(cause);
    }

    /// Labels the messages that this handle starts from now on. A receive fails if its message has
    /// another label, which is how the algorithms of `khumbu-collectives` notice, at no cost in
    /// messages, that ranks disagree about a call.
    #[inline]
    pub fn label_messages(&mut self, label: u64) {
        self.label = label;
    }

    #[inline]
    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        require!(rank < self.size, "there is no rank {rank}: the communicator has {}", self.size);
        Ok(())
    }
}
