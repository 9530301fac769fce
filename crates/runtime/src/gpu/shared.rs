//! What the handles of a GPU share: finding it, its context, and checking what the driver returns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};
use std::rc::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::driver::{CUcontext, CUdevice, CUstream, Driver, NOT_READY, STUB_LIBRARY, SUCCESS, Version};
use crate::Error;

const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const PAGEABLE_MEMORY_ACCESS: c_int = 88;

/// How many handles there are in the process.
static HANDLES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many of those are this thread's.
    static OWN_HANDLES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Shared {
    pub driver: &'static Driver,
    /// The device whose primary context is retained.
    pub retained: Option<CUdevice>,
    pub context: CUcontext,
    /// No other context of the process has had it, not even this one before a reset. Old drivers give none.
    pub context_id: Option<u64>,
    /// Whether kernels can use any memory of the host's, as on Grace Hopper.
    pub reaches_pageable_memory: bool,
    /// Whether a query of the default stream also tells of the work on blocking streams.
    pub default_query_is_enough: bool,
    pub name: String,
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
    /// Its [sieve](super::sieve), for as long as some snapshot needs that, and whether none can be had.
    pub sieve: RefCell<Option<Weak<dyn Any>>>,
    pub lacks_sieve: Cell<bool>,
    pub chooses_transfers: Cell<bool>,
    failed: Cell<bool>,
}

impl Shared {
    pub fn new(driver: &'static Driver) -> Self {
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
            sieve: RefCell::default(),
            lacks_sieve: Cell::new(false),
            chooses_transfers: Cell::new(false),
            failed: Cell::new(false),
        }
    }

    /// Whether no other thread has a handle.
    pub fn is_only_thread(&self) -> bool {
        HANDLES.load(Relaxed) == OWN_HANDLES.get()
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
    pub fn open(&mut self, local_rank: usize) -> Result<(), Error> {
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
