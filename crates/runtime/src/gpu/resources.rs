//! Memory and events that are released when dropped.

use std::ffi::c_uint;
use std::marker::PhantomData;
use std::ptr::null_mut;

use super::Gpu;
use super::driver::{CUevent, CUstream, OUT_OF_MEMORY};
use crate::{Element, Error};

const EVENT_DISABLE_TIMING: c_uint = 2;
/// Khumbu's own copies leave this share of the GPU's memory free, for what the ops allocate.
const SHARE_LEFT_FREE: f64 = 0.25;

/// GPU memory, or pinned host memory.
pub(crate) struct Memory {
    gpu: Gpu,
    pub start: *mut u8,
    pinned: bool,
}

impl Memory {
    pub fn with<T: Element>(gpu: &Gpu, elements: &[T], pinned: bool) -> Result<Self, Error> {
        const { assert!(align_of::<T>() <= 256, "the driver aligns to 256 bytes") };
        let (bytes, mut host, mut device) = (size_of_val(elements), null_mut(), 0);
        // SAFETY: each writes an address to a local.
        let made = unsafe {
            match pinned {
                true => call!(gpu.0, cuMemHostAlloc(&mut host, bytes.max(1), 0)),
                false => call!(gpu.0, cuMemAlloc_v2(&mut device, bytes.max(1))),
            }
        };
        let place = if pinned { "pinned host memory" } else { gpu.name() };
        made.map_err(|cause| Error::Failed(format!("cannot allocate {bytes} bytes in {place}: {cause}")))?;
        let start = if pinned { host.cast() } else { std::ptr::with_exposed_provenance_mut(device as usize) };
        let memory = Self { gpu: gpu.clone(), start, pinned };
        // SAFETY: it was allocated with that size.
        unsafe { gpu.copy(start, elements.as_ptr().cast(), bytes) }.map(|()| memory)
    }

    /// GPU memory that holds anything, if the GPU can spare it.
    pub fn if_spare(gpu: &Gpu, bytes: usize) -> Result<Option<Self>, Error> {
        if !gpu.can_spare(bytes)? {
            return Ok(None);
        }
        let mut device = 0;
        // SAFETY: it writes an address to a local.
        match unsafe { (gpu.0.driver.cuMemAlloc_v2)(&mut device, bytes.max(1)) } {
            OUT_OF_MEMORY => return Ok(None),
            code => gpu.0.check("cuMemAlloc_v2", code)?,
        }
        Ok(Some(Self {
            gpu: gpu.clone(),
            start: std::ptr::with_exposed_provenance_mut(device as usize),
            pinned: false,
        }))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let gpu = &self.gpu.0;
        // SAFETY: the memory is ours, and no step leaves work queued.
        gpu.release(|| unsafe {
            match self.pinned {
                true => call!(gpu, cuMemFreeHost(self.start.cast())),
                false => call!(gpu, cuMemFree_v2(self.start.addr() as u64)),
            }
        });
    }
}

/// Data in GPU memory that kernels only read, such as a matrix. Ops need not declare it.
pub struct Array<T>(Memory, PhantomData<T>);

impl<T> Array<T> {
    /// Its address on the GPU.
    pub fn pointer(&self) -> *const T {
        self.0.start.cast()
    }
}

impl Gpu {
    /// Whether Khumbu may take `bytes` for a copy of its own, as far as the driver says.
    pub(crate) fn can_spare(&self, bytes: usize) -> Result<bool, Error> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes to locals.
        let answer = unsafe { call_if_present!(self.0, cuMemGetInfo_v2(&mut free, &mut total)) }.transpose()?;
        Ok(answer.is_none() || free as f64 >= bytes as f64 + SHARE_LEFT_FREE * total as f64)
    }

    /// A copy of `elements` on the GPU.
    ///
    /// # Errors
    /// If there is too little memory.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<Array<T>, Error> {
        Ok(Array(Memory::with(self, elements, false)?, PhantomData))
    }
}

pub(crate) struct Event(Gpu, CUevent);

impl Event {
    pub fn new(gpu: &Gpu, timed: bool) -> Result<Self, Error> {
        let flags = if timed { 0 } else { EVENT_DISABLE_TIMING };
        let mut event = null_mut();
        // SAFETY: it writes a handle to a local.
        unsafe { call!(gpu.0, cuEventCreate(&mut event, flags)) }.map(|()| Self(gpu.clone(), event))
    }

    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub unsafe fn record(&self, stream: CUstream) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.0.0, cuEventRecord(self.1, stream)) }
    }

    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub unsafe fn hold(&self, stream: CUstream) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.0.0, cuStreamWaitEvent(stream, self.1, 0)) }
    }

    #[inline]
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is ours.
        unsafe { call!(self.0.0, cuEventSynchronize(self.1)) }
    }

    pub fn seconds_since(&self, earlier: &Self) -> Result<f64, Error> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are ours.
        unsafe { call!(self.0.0, cuEventElapsedTime(&mut milliseconds, earlier.1, self.1)) }?;
        Ok(f64::from(milliseconds) * 1e-3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.0.0.release(|| unsafe { call!(self.0.0, cuEventDestroy_v2(self.1)) });
    }
}
