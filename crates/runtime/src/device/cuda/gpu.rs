//! A rank's GPU: finding it, its context, and checking what the driver returns.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use khumbu_comm::Comm;

use super::driver::{CUcontext, CUdevice, CUstream, Driver, NOT_READY, STUB_LIBRARY, SUCCESS, Version};
use crate::{Coordinator, Error};

const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const PAGEABLE_MEMORY_ACCESS: c_int = 88;
/// A fill uploads this many bytes, and copies the rest from those.
const SEED_OF_A_FILL: usize = 1024;

/// How many handles there are in the process.
static HANDLES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many of those are this thread's.
    static OWN_HANDLES: Cell<usize> = const { Cell::new(0) };
}

/// A GPU whose context is current on this thread, and must stay so. Clones are cheap.
#[derive(Clone)]
pub struct Gpu(pub(super) Rc<Shared>);

pub(super) struct Shared {
    pub driver: &'static Driver,
    /// The device whose primary context is retained.
    pub retained: Option<CUdevice>,
    context: CUcontext,
    /// No other context of the process has had it, not even this one before a reset. Old drivers give none.
    pub context_id: Option<u64>,
    /// Whether kernels can use any memory of the host's, as on Grace Hopper.
    pub reaches_pageable_memory: bool,
    /// Whether a query of the default stream also tells of the work on blocking streams.
    pub default_query_is_enough: bool,
    name: String,
    pub architecture: u32,
    /// The newest CUDA that the driver supports.
    pub driver_version: Option<Version>,
    /// That of the NVRTC that has compiled kernels for this handle.
    pub nvrtc_version: Cell<Option<Version>>,
    /// The driver's numbers for normal and high priority.
    pub priorities: [c_int; 2],
    /// For copies between steps.
    pub service: CUstream,
    /// The caller's streams, and whether each has high priority.
    pub adopted: RefCell<Vec<(CUstream, bool)>>,
    /// The caller's streams that each step comes after, besides the default stream.
    pub followed: RefCell<Vec<CUstream>>,
    pub sieve: super::sieve::Slot,
    chooses_transfers: Cell<bool>,
    failed: Cell<bool>,
}

impl Shared {
    fn new(driver: &'static Driver) -> Self {
        HANDLES.fetch_add(1, Relaxed);
        OWN_HANDLES.set(OWN_HANDLES.get() + 1);
        Self {
            driver,
            retained: None,
            context: null_mut(),
            context_id: None,
            reaches_pageable_memory: false,
            default_query_is_enough: false,
            name: String::new(),
            architecture: 0,
            driver_version: None,
            nvrtc_version: Cell::new(None),
            priorities: [0; 2],
            service: null_mut(),
            adopted: RefCell::default(),
            followed: RefCell::default(),
            sieve: Default::default(),
            chooses_transfers: Cell::new(false),
            failed: Cell::new(false),
        }
    }

    #[inline]
    pub fn check(&self, function: &str, code: c_int) -> Result<(), Error> {
        if code == SUCCESS { Ok(()) } else { Err(self.explain(function, code)) }
    }

    #[cold]
    fn explain(&self, function: &str, code: c_int) -> Error {
        self.failed.set(true);
        let mut text = null();
        // SAFETY: the driver writes null, or a pointer to a string that it keeps.
        let text = unsafe {
            (self.driver.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        Error::Failed(format!("{function} failed: {} (CUDA error {code})", text.to_string_lossy()))
    }

    /// Runs a release, which has nobody to return to. After one error the rest only repeat it.
    pub fn release(&self, release: impl FnOnce() -> Result<(), Error>) {
        let first = !self.failed.get();
        if let Some(error) = release().err().filter(|_| first) {
            eprintln!("warning: {error}");
        }
    }

    /// Takes the thread's context if it has one, and else that of the GPU for `local_rank`.
    fn open(&mut self, local_rank: usize) -> Result<(), Error> {
        let (mut count, mut device, mut context) = (0, 0, null_mut());
        // SAFETY: the driver is present.
        let started = unsafe { (self.driver.cuInit)(0) };
        if started == STUB_LIBRARY {
            let advice = "take the toolkit's `stubs` folder out of LD_LIBRARY_PATH";
            return Err(Error::Input(format!("the libcuda.so.1 that was found is a stub, and no driver; {advice}")));
        }
        // SAFETY: it writes an integer to a local.
        let found = self.check("cuInit", started).and_then(|()| unsafe { call!(self, cuDeviceGetCount(&mut count)) });
        if found.is_err() || count == 0 {
            let cause = found.err().map_or("the driver lists none".into(), |error| error.to_string());
            return Err(Error::Input(format!("no GPU can be used: {cause}")));
        }
        // SAFETY: it writes a handle to a local.
        unsafe { call!(self, cuCtxGetCurrent(&mut context)) }?;
        if context.is_null() {
            // SAFETY: it writes an integer to a local.
            unsafe { call!(self, cuDeviceGet(&mut device, (local_rank % count as usize) as c_int)) }?;
        } else {
            // SAFETY: likewise.
            unsafe { call!(self, cuCtxGetDevice(&mut device)) }?;
        }
        // It is never released. The last release destroys it, and a CUDA-aware MPI needs it until `MPI_Finalize`.
        let mut primary = null_mut();
        // SAFETY: the device is one that the driver named.
        unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut primary, device)) }?;
        if context.is_null() {
            context = primary;
            // SAFETY: the context is retained.
            unsafe { call!(self, cuCtxSetCurrent(context)) }?;
        }
        let mut id = 0;
        // SAFETY: the context is current, and it writes an integer to a local.
        self.context_id = unsafe { call_if_present!(self, cuCtxGetId(context, &mut id)) }.transpose()?.map(|()| id);
        (self.retained, self.context) = (Some(device), context);
        self.describe(device)?;
        self.service = self.take_stream(false)?;
        self.default_query_is_enough = super::gate::default_query_is_enough(self)?;
        Ok(())
    }

    fn describe(&mut self, device: CUdevice) -> Result<(), Error> {
        let (mut name, [mut major, mut minor, mut pageable, mut normal, mut high]) = ([0u8; 256], [0; 5]);
        // SAFETY: each call writes through pointers to locals, the name within its length.
        unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(self, cuDeviceGetAttribute(&mut major, COMPUTE_CAPABILITY_MAJOR, device))?;
            call!(self, cuDeviceGetAttribute(&mut minor, COMPUTE_CAPABILITY_MINOR, device))?;
            call!(self, cuDeviceGetAttribute(&mut pageable, PAGEABLE_MEMORY_ACCESS, device))?;
            call!(self, cuCtxGetStreamPriorityRange(&mut normal, &mut high))?;
        }
        self.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        (self.architecture, self.priorities) = ((10 * major + minor) as u32, [normal, high]);
        self.reaches_pageable_memory = pageable != 0;
        let mut version = 0;
        // SAFETY: it writes an integer to a local.
        let answer = unsafe { call_if_present!(self, cuDriverGetVersion(&mut version)) }.transpose()?;
        // CUDA 12.4 is written 12040.
        self.driver_version = answer.map(|()| Version { major: version / 1000, minor: version % 1000 / 10 });
        Ok(())
    }

    /// Whether a stream has unfinished work, if the driver can say.
    ///
    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub unsafe fn is_busy(&self, stream: CUstream) -> Result<Option<bool>, Error> {
        let Some(query) = self.driver.cuStreamQuery else { return Ok(None) };
        // SAFETY: the caller's promise.
        match unsafe { query(stream) } {
            NOT_READY => Ok(Some(true)),
            code => self.check("cuStreamQuery", code).map(|()| Some(false)),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        HANDLES.fetch_sub(1, Relaxed);
        OWN_HANDLES.set(OWN_HANDLES.get() - 1);
        if !self.service.is_null() {
            self.return_stream(self.service, false);
        }
    }
}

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
            shared.open(local_rank).map(|()| Self(Rc::new(shared)))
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

    /// Whether no other thread has a handle.
    pub(super) fn is_only_thread(&self) -> bool {
        HANDLES.load(Relaxed) == OWN_HANDLES.get()
    }

    /// A wait for the whole context fails while any thread captures a graph in it, and spoils that capture. So ranks that
    /// are threads on one GPU take turns with the two.
    pub(super) fn take_turn(&self) -> MutexGuard<'static, ()> {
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
    pub(super) unsafe fn enqueue_copy(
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
