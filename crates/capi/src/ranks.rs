//! The coordinator, from the caller's own MPI.

use std::ffi::{c_int, c_void};

use khumbu::Error;
use khumbu_front::Coordinator;

/// All that tuning needs of the other ranks. khumbu_mpi.h fills it in for an MPI communicator.
/// Each function gets `context`, and those with a result return 0 on success.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct khumbu_ranks {
    /// What the functions get.
    pub context: *mut c_void,
    /// This rank, from 0.
    pub rank: c_int,
    /// How many there are.
    pub size: c_int,
    /// Returns once all have called it.
    pub barrier: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
    /// Gives all the root's bytes.
    pub broadcast:
        Option<unsafe extern "C" fn(context: *mut c_void, data: *mut c_void, bytes: c_int, root: c_int) -> c_int>,
    /// Replaces each rank's value by the greatest.
    pub maximum: Option<unsafe extern "C" fn(context: *mut c_void, value: *mut f64) -> c_int>,
    /// Puts each rank's bytes into rank 0's `all`, in order.
    pub gather:
        Option<unsafe extern "C" fn(context: *mut c_void, own: *const c_void, bytes: c_int, all: *mut c_void) -> c_int>,
    /// Ends all ranks.
    pub abort: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Is called last, if it is not null.
    pub release: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

pub(crate) struct Ranks(khumbu_ranks);

impl Ranks {
    pub fn new(given: khumbu_ranks) -> Result<Self, Error> {
        let (ranks, khumbu_ranks { rank, size, barrier, broadcast, maximum, gather, abort, .. }) = (Self(given), given);
        if !(0..size).contains(&rank) {
            return Err(Error::Input(format!("there is no rank {rank} among {size}")));
        }
        let whole =
            barrier.is_some() && broadcast.is_some() && maximum.is_some() && gather.is_some() && abort.is_some();
        whole.then_some(ranks).ok_or_else(|| crate::boundary::null("one of the ranks' functions"))
    }
}

fn checked(what: &str, code: Option<c_int>) -> Result<(), Error> {
    code.filter(|&code| code != 0)
        .map_or(Ok(()), |code| Err(Error::Failed(format!("the ranks' {what} returned {code}"))))
}

fn count(bytes: &[u8]) -> Result<c_int, Error> {
    bytes.len().try_into().map_err(|_| Error::Failed("a message between the ranks is too long".into()))
}

/// What to pass for a slice. Rust gives an empty one the address 1, which Open MPI takes for `MPI_IN_PLACE`.
fn address(start: *mut u8, length: usize) -> *mut c_void {
    if length == 0 { std::ptr::null_mut() } else { start.cast() }
}

impl Coordinator for Ranks {
    fn rank(&self) -> usize {
        self.0.rank as usize
    }

    fn size(&self) -> usize {
        self.0.size as usize
    }

    fn barrier(&self) -> Result<(), Error> {
        // SAFETY: the function is the caller's, for that context.
        checked("barrier", self.0.barrier.map(|call| unsafe { call(self.0.context) }))
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<(), Error> {
        let (count, data) = (count(bytes)?, address(bytes.as_mut_ptr(), bytes.len()));
        // SAFETY: as above, and the data has that length.
        checked("broadcast", self.0.broadcast.map(|call| unsafe { call(self.0.context, data, count, root as c_int) }))
    }

    fn max(&self, mut value: f64) -> Result<f64, Error> {
        // SAFETY: as above.
        checked("maximum", self.0.maximum.map(|call| unsafe { call(self.0.context, &mut value) })).map(|()| value)
    }

    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<(), Error> {
        let (count, own, all) =
            (count(own)?, address(own.as_ptr().cast_mut(), own.len()), address(all.as_mut_ptr(), all.len()));
        // SAFETY: as above, and on rank 0 `all` has room for every rank's bytes.
        checked("gather", self.0.gather.map(|call| unsafe { call(self.0.context, own, count, all) }))
    }

    /// A rank that is alone leaves nobody waiting, and so gets its error returned.
    fn abort(&self, cause: &str) {
        if let Some(abort) = self.0.abort.filter(|_| self.0.size > 1) {
            eprintln!("error: rank {}: {cause}", self.0.rank);
            // SAFETY: as above.
            unsafe { abort(self.0.context) };
        }
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        if let Some(release) = self.0.release {
            // SAFETY: the function is the caller's, and nothing uses the context after it.
            unsafe { release(self.0.context) };
        }
    }
}
