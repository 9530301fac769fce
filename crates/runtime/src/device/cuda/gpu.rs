//! A rank's GPU: finding it, its context, and checking what the driver returns.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute, CUstream};
use khumbu_comm::Comm;

use super::driver::{Driver, SUCCESS};
use crate::{Coordinator, Error};

thread_local! {
    /// The context that was last made current here.
    static BOUND: Cell<sys::CUcontext> = const { Cell::new(null_mut()) };
}

/// A GPU whose context is current on this thread, and must stay so. Clones are cheap.
#[derive(Clone)]
pub struct Gpu(pub(super) Rc<Shared>);

pub(super) struct Shared {
    pub driver: &'static Driver,
    /// The device whose primary context is retained.
    retained: Option<CUdevice>,
    name: String,
    pub architecture: u32,
    /// The driver's numbers for normal and high priority.
    pub priorities: [c_int; 2],
    /// For copies between steps.
    pub service: CUstream,
    /// The caller's streams, and whether each has high priority.
    pub adopted: RefCell<Vec<(CUstream, bool)>>,
    failed: Cell<bool>,
}

impl Shared {
    fn new(driver: &'static Driver) -> Self {
        Self {
            driver,
            retained: None,
            name: String::new(),
            architecture: 0,
            priorities: [0; 2],
            service: null_mut(),
            adopted: RefCell::default(),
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
        // SAFETY: the driver is present, and gets a pointer to an integer.
        let found = unsafe { call!(self, cuInit(0)).and_then(|()| call!(self, cuDeviceGetCount(&mut count))) };
        if found.is_err() || count == 0 {
            let cause = found.err().map_or("the driver lists none".into(), |error| error.to_string());
            return Err(Error::Input(format!("no GPU can be used: {cause}")));
        }
        // SAFETY: it writes a handle to a local.
        unsafe { call!(self, cuCtxGetCurrent(&mut context)) }?;
        // A context that an earlier handle left current may have been released since.
        let theirs = !context.is_null() && context != BOUND.get();
        // SAFETY: each writes an integer to a local.
        unsafe {
            match theirs {
                true => call!(self, cuCtxGetDevice(&mut device)),
                false => call!(self, cuDeviceGet(&mut device, (local_rank % count as usize) as c_int)),
            }
        }?;
        let mut primary = null_mut();
        // SAFETY: the device is one that the driver named.
        unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut primary, device)) }?;
        self.retained = Some(device);
        if !theirs {
            BOUND.set(primary);
            // SAFETY: the context is retained.
            unsafe { call!(self, cuCtxSetCurrent(primary)) }?;
        }
        self.describe(device)
    }

    fn describe(&mut self, device: CUdevice) -> Result<(), Error> {
        use CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
        };
        let (mut name, [mut major, mut minor, mut normal, mut high]) = ([0u8; 256], [0; 4]);
        // SAFETY: each call writes through pointers to locals, the name within its length.
        unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(self, cuDeviceGetAttribute(&mut major, MAJOR, device))?;
            call!(self, cuDeviceGetAttribute(&mut minor, MINOR, device))?;
            call!(self, cuCtxGetStreamPriorityRange(&mut normal, &mut high))?;
        }
        self.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        (self.architecture, self.priorities) = ((10 * major + minor) as u32, [normal, high]);
        self.service = self.new_stream(false)?;
        Ok(())
    }

    pub fn new_stream(&self, high: bool) -> Result<CUstream, Error> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it writes a handle to a local.
        unsafe { call!(self, cuStreamCreateWithPriority(&mut stream, flags, self.priorities[usize::from(high)])) }?;
        Ok(stream)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.service.is_null() {
            // SAFETY: the stream is ours.
            self.release(|| unsafe { call!(self, cuStreamDestroy_v2(self.service)) });
        }
        if let Some(device) = self.retained {
            // SAFETY: all that was made in the context held a `Gpu`, and so is gone.
            self.release(|| unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(device)) });
        }
    }
}

impl Gpu {
    /// Collective: the GPU of the calling thread's context if it has one. Otherwise the ranks of a
    /// node take its GPUs in turn.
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

    /// Makes programs on this GPU use a `cudaStream_t` of the caller's, before they make their own.
    /// It stands for a stream of high priority if it has more than the lowest.
    ///
    /// # Errors
    /// If the driver does not know the stream.
    ///
    /// # Safety
    /// The stream must outlive those programs.
    pub unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<(), Error> {
        let (stream, mut priority) = (stream.cast(), 0);
        // SAFETY: the caller's promise.
        unsafe { call!(self.0, cuStreamGetPriority(stream, &mut priority)) }?;
        let mut adopted = self.0.adopted.borrow_mut();
        adopted.retain(|other| other.0 != stream);
        adopted.push((stream, priority < self.0.priorities[0]));
        Ok(())
    }

    /// Waits for all work in the context.
    pub(crate) fn synchronize(&self) -> Result<(), Error> {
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
