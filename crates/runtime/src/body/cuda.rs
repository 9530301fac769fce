//! What an op's CUDA body can do.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;

use crate::body::grant::Mode;
use crate::cuda::{Gpu, Kernel};
use crate::gpu::driver::CUstream;
use crate::memory::buffer::Area;
use crate::{Context, Element, Error, Parameter, Region};

/// What a CUDA body gets. The body runs when its op is issued, and only enqueues work on the stream.
///
/// An address is that of a region's first element, and is good for this step. Asking for one that the
/// op did not declare panics, and so fails the step.
pub struct CudaContext<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) gpu: &'a Gpu,
    pub(crate) stream: CUstream,
}

impl CudaContext<'_> {
    /// The same stream, with other grants.
    pub(crate) fn with<'a>(&'a self, context: Context<'a>) -> CudaContext<'a> {
        CudaContext { context, gpu: self.gpu, stream: self.stream }
    }

    #[inline]
    pub(crate) fn address(&self, area: &Area, mode: Mode) -> *mut u8 {
        self.context.require(area, mode);
        self.context.base(area.buffer as usize).wrapping_add(area.first() * area.element)
    }

    /// Where a region that the op reads is.
    #[inline]
    pub fn read<T: Element>(&self, region: impl Into<Region<T>>) -> *const T {
        self.address(&region.into().area, Mode::Reads).cast()
    }

    /// Where a region that the op writes is.
    #[inline]
    pub fn write<T: Element>(&self, region: impl Into<Region<T>>) -> *mut T {
        self.address(&region.into().area, Mode::Writes).cast()
    }

    /// Where a region that the op accumulates into is.
    #[inline]
    pub fn accumulate<T: Element>(&self, region: impl Into<Region<T>>) -> *mut T {
        self.address(&region.into().area, Mode::Accumulates).cast()
    }

    /// As [`Context::value`].
    #[inline]
    pub fn value<T: 'static>(&self, parameter: Parameter<T>) -> &T {
        self.context.value(parameter)
    }

    /// The `cudaStream_t` to enqueue on.
    #[inline]
    pub fn stream(&self) -> *mut c_void {
        self.stream.cast()
    }

    /// As [`Context::stream_index`].
    pub fn stream_index(&self) -> usize {
        self.context.stream_index()
    }

    /// Enqueues a kernel on a grid of `blocks` of `threads`. An empty grid enqueues nothing.
    ///
    /// # Errors
    /// If the driver refuses the launch.
    ///
    /// # Safety
    /// The arguments must have the types of the kernel's parameters. It may reach only what the op
    /// declared, as declared, and [arrays](crate::cuda::Array) that outlive the step.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: &Kernel,
        blocks: [u32; 3],
        threads: [u32; 3],
        arguments: [&dyn Any; N],
    ) -> Result<(), Error> {
        if blocks.contains(&0) {
            return Ok(());
        }
        let mut arguments = arguments.map(|argument| std::ptr::from_ref(argument).cast::<c_void>().cast_mut());
        let ([a, b, c], [x, y, z], arguments) = (blocks, threads, arguments.as_mut_ptr());
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            call!(self.gpu.0, cuLaunchKernel(kernel.function, a, b, c, x, y, z, 0, self.stream, arguments, null_mut()))
        }
    }

    /// Enqueues a copy of the bytes in `range`, between two declared areas without gaps that have them.
    #[inline]
    pub(crate) fn copy(&self, from: &Area, to: &Area, range: std::ops::Range<usize>) -> Result<(), Error> {
        assert!([from, to].iter().all(|area| area.flat().is_some_and(|flat| range.end <= flat.len() * area.element)));
        let (from, to) = (self.address(from, Mode::Reads), self.address(to, Mode::Writes));
        // SAFETY: the op declared both, and they hold the range.
        unsafe {
            self.gpu.enqueue_copy(
                to.wrapping_add(range.start),
                from.wrapping_add(range.start),
                range.len(),
                self.stream,
            )
        }
    }
}
