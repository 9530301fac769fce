//! A rank's GPU, as its users hold it.

use std::ffi::c_void;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard};

use khumbu_comm::Comm;

use super::default_stream::default_query_is_enough;
use super::driver::{CUstream, Driver};
use super::shared::Shared;
use crate::{Coordinator, Error};

/// A fill uploads this many bytes, and copies the rest from those.
const SEED_OF_A_FILL: usize = 1024;

/// A GPU whose context is current on this thread, and must stay so. Clones are cheap.
#[derive(Clone)]
pub struct Gpu(pub(crate) Rc<Shared>);

impl Gpu {
    /// Collective: the GPU of the calling thread's context if it has one, as it does after an earlier
    /// handle. Otherwise the ranks of a node take its GPUs in turn.
    ///
    /// # Errors
    /// On every rank, if any has no driver or no GPU.
    pub fn open(comm: &Comm) -> Result<Self, Error> {
        Self::among(comm)
    }

    pub(crate) fn among(ranks: &(dyn Coordinator + 'static)) -> Result<Self, Error> {
        let (local_rank, _) = ranks.on_node()?;
        let open = || {
            let mut shared = Shared::new(Driver::get()?);
            shared.open(local_rank)?;
            shared.default_query_is_enough = default_query_is_enough(&shared)?;
            Ok(Self(Rc::new(shared)))
        };
        ranks.agree(open())
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its number among the GPUs that the process sees.
    pub fn ordinal(&self) -> i32 {
        self.0.retained.unwrap_or(0)
    }

    /// For a run's provenance: the CUDA versions of the driver, and of the NVRTC that has compiled kernels, if any has.
    pub fn versions(&self) -> impl Iterator<Item = (String, String)> {
        let versions = [("CUDA driver", self.0.driver_version), ("NVRTC", self.0.nvrtc_version.get())];
        versions.into_iter().filter_map(|(name, version)| Some((name.into(), version?.to_string())))
    }

    /// Makes each step come after the work on these `cudaStream_t`s, as it does for the default stream.
    ///
    /// # Safety
    /// They must be alive whenever a step begins, until this is called again.
    pub unsafe fn follow_streams(&self, streams: &[*mut c_void]) {
        self.0.followed.replace(streams.iter().map(|stream| stream.cast()).collect());
    }

    /// Waits for the work on a `cudaStream_t`.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn wait_for_stream(&self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.0, cuStreamSynchronize(stream.cast())) }
    }

    /// Lets the search choose how each message of a later program on this GPU travels, if MPI is CUDA-aware: straight
    /// from and to GPU memory, or through pinned memory. All ranks must call it.
    ///
    /// An op `NAME` that sends gets the choice `stage_NAME`, and one that receives `unstage_NAME`. Each is `direct`, as
    /// in the baseline, or `staged`.
    pub fn choose_transfers(&self) {
        self.0.chooses_transfers.set(true);
    }

    pub(crate) fn chooses_transfers(&self) -> bool {
        self.0.chooses_transfers.get()
    }

    /// Makes programs on this GPU use a `cudaStream_t` of the caller's, before they make their own.
    /// It stands for a stream of high priority if it has more than the lowest.
    ///
    /// # Errors
    /// If the driver does not know the stream, or it is of another GPU.
    ///
    /// # Safety
    /// The stream must outlive those programs.
    pub unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<(), Error> {
        let (stream, mut priority, mut context) = (stream.cast(), 0, self.0.context);
        // SAFETY: the caller's promise, and it writes a handle to a local.
        unsafe { call_if_present!(self.0, cuStreamGetCtx(stream, &mut context)) }.transpose()?;
        if context != self.0.context {
            let own = self.ordinal();
            return Err(Error::Input(format!(
                "the stream is of another GPU or context than the program, on GPU {own}"
            )));
        }
        // SAFETY: the caller's promise.
        unsafe { call!(self.0, cuStreamGetPriority(stream, &mut priority)) }?;
        let mut adopted = self.0.adopted.borrow_mut();
        adopted.retain(|other| other.0 != stream);
        adopted.push((stream, priority < self.0.priorities[0]));
        Ok(())
    }

    /// A wait for the whole context fails while any thread captures a graph in it, and spoils that capture. So ranks that
    /// are threads on one GPU take turns with the two.
    pub(crate) fn take_turn(&self) -> MutexGuard<'static, ()> {
        /// One for each GPU of the largest nodes.
        static TURNS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
        crate::lock(&TURNS[self.ordinal() as usize % TURNS.len()])
    }

    /// Waits for all work in the context.
    pub(crate) fn synchronize(&self) -> Result<(), Error> {
        let _turn = self.take_turn();
        // SAFETY: it has no arguments.
        unsafe { call!(self.0, cuCtxSynchronize()) }
    }

    /// Copies between any two kinds of memory, and returns when that is done. The driver's own
    /// blocking copy may return sooner, and non-blocking streams would not wait for it.
    ///
    /// # Safety
    /// Both must have `bytes` bytes.
    pub(crate) unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise, and the copy ends within the call.
        unsafe {
            self.enqueue_copy(to, from, bytes, self.0.service)?;
            call!(self.0, cuStreamSynchronize(self.0.service))
        }
    }

    /// The bytes in `range` from `start` on, wherever they are.
    ///
    /// # Safety
    /// They must exist.
    pub(crate) unsafe fn fetch(&self, start: *const u8, range: Range<usize>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.len()];
        // SAFETY: the caller's promise, and the vector has that length.
        unsafe { self.copy(bytes.as_mut_ptr(), start.wrapping_add(range.start), range.len()) }.map(|()| bytes)
    }

    /// Sets `bytes` bytes to `value`. Each copy doubles what is set, which unlike a memset works on any kind of memory.
    ///
    /// # Safety
    /// They must exist.
    pub(crate) unsafe fn fill(&self, start: *mut u8, bytes: usize, value: u8) -> Result<(), Error> {
        let mut done = bytes.min(SEED_OF_A_FILL);
        // SAFETY: the caller's promise.
        unsafe { self.copy(start, [value; SEED_OF_A_FILL].as_ptr(), done) }?;
        while done < bytes {
            let more = done.min(bytes - done);
            // SAFETY: both parts lie within the bytes, and do not overlap.
            unsafe { self.copy(start.wrapping_add(done), start, more) }?;
            done += more;
        }
        Ok(())
    }

    /// # Safety
    /// Both must have `bytes` bytes until the stream has done the copy.
    #[inline]
    pub(crate) unsafe fn enqueue_copy(
        &self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        stream: CUstream,
    ) -> Result<(), Error> {
        let [to, from] = [to.cast_const(), from].map(|pointer| pointer.expose_provenance() as u64);
        // SAFETY: the caller's promise.
        if bytes == 0 { Ok(()) } else { unsafe { call!(self.0, cuMemcpyAsync(to, from, bytes, stream)) } }
    }
}
