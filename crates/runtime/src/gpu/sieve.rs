//! The kernel that compares memory on the GPU, so that only what may differ has to come to the host.
//!
//! It gives no verdict. It passes the chunks in which every number is surely close enough, and the host judges the
//! others as it judges any buffer. So both devices come to the same conclusions, in the same words.

use std::ops::Range;
use std::rc::{Rc, Weak};

use super::Gpu;
use super::compile::Kernel;
use super::resources::Memory;
use crate::{Error, Number};

const SOURCE: &str = include_str!("sieve.cu");
/// The same, as any driver can compile it. Programs in C and Python often have no NVRTC.
const PTX: &str = include_str!("sieve.ptx");

/// A chunk is the work of one block. This many fill a GPU, and their flags are still cheap to fetch.
const MOST_CHUNKS: usize = 1024;
const SMALLEST_CHUNK_BYTES: usize = 4096;
const THREADS: u32 = 256;
/// The GPU may round the bound on a difference otherwise than the host, so it gets one that is a little tighter.
const CAUTION: f64 = 1.0 - 1e-12;

/// Which numbers of each element are compared, and how closely.
#[derive(Clone, Copy)]
pub(crate) struct Test {
    /// The bytes in an element.
    pub stride: usize,
    /// The numbers are `count` side by side, from byte `offset` of the element on.
    pub offset: usize,
    pub count: usize,
    pub number: Number,
    /// A float may differ by `tolerance` times its wanted magnitude, plus `margin`.
    pub tolerance: f64,
    pub margin: f64,
    /// Whether anything will do where the wanted float is not finite.
    pub ignores_undefined: bool,
}

impl Test {
    /// Every byte of elements of this size must be the same.
    pub fn exact(stride: usize) -> Self {
        let number = Number::Bytes(stride);
        Self { stride, offset: 0, count: 1, number, tolerance: 0.0, margin: 0.0, ignores_undefined: false }
    }

    /// The kernel's `count`, `size` and `format`. It takes numbers that it does not know as words that must be equal.
    fn numbers(&self) -> [usize; 3] {
        let floats = [Number::F16, Number::BF16, Number::F32, Number::F64];
        if let Some(index) = floats.iter().position(|&float| float == self.number) {
            return [self.count, self.number.size(), index + 1];
        }
        let bytes = self.count * self.number.size();
        let word = [8, 4, 2].into_iter().find(|&word| bytes.is_multiple_of(word)).unwrap_or(1);
        [bytes / word, word, 0]
    }
}

pub(crate) struct Sieve {
    pub gpu: Gpu,
    kernel: Kernel,
    flags: Memory,
}

impl Sieve {
    /// It is `None` if neither the driver nor NVRTC can compile the kernel, or the GPU is full.
    pub fn of(gpu: &Gpu) -> Result<Option<Rc<Self>>, Error> {
        let loaded = gpu.0.sieve.borrow().as_ref().and_then(Weak::upgrade).and_then(|own| own.downcast().ok());
        if loaded.is_some() || gpu.0.lacks_sieve.get() {
            return Ok(loaded);
        }
        // A container may lack the driver's compiler of PTX.
        let Some(module) = gpu.module_from_ptx(PTX).or_else(|| gpu.module(SOURCE).ok()) else {
            gpu.0.lacks_sieve.set(true);
            return Ok(None);
        };
        let Some(flags) = Memory::if_spare(gpu, MOST_CHUNKS)? else { return Ok(None) };
        let sieve = Rc::new(Self { gpu: gpu.clone(), kernel: module.kernel("sieve")?, flags });
        gpu.0.sieve.replace(Some(Rc::<Self>::downgrade(&sieve)));
        Ok(Some(sieve))
    }

    /// The ranges of bytes, ascending and of whole elements, in which `now` may fail the test against `wanted`.
    /// If the test is exact, it fails in each of them.
    ///
    /// # Safety
    /// Both must be `bytes` bytes of this GPU's memory.
    pub unsafe fn suspects(
        &self,
        [now, wanted]: [*const u8; 2],
        bytes: usize,
        test: &Test,
    ) -> Result<Vec<Range<usize>>, Error> {
        let elements = bytes / test.stride;
        let per_chunk = elements.div_ceil(MOST_CHUNKS).max(SMALLEST_CHUNK_BYTES.div_ceil(test.stride));
        let mut flags = vec![0u8; elements.div_ceil(per_chunk)];
        let [count, size, format] = test.numbers();
        // Each of the kernel's parameters has 64 bits.
        let pointers = [now, wanted, self.flags.start].map(|pointer| pointer.expose_provenance() as u64);
        let layout = [elements, per_chunk, test.stride, test.offset, count, size, format].map(|value| value as u64);
        let bounds = [test.tolerance, test.margin].map(|bound| (bound * CAUTION).to_bits());
        let words = [&pointers[..], &layout, &bounds, &[test.ignores_undefined.into()]].concat();
        let mut arguments = Vec::from_iter(words.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()));

        let (gpu, blocks, none) = (&self.gpu, flags.len() as u32, std::ptr::null_mut());
        let (function, stream, arguments) = (self.kernel.function, gpu.0.service, arguments.as_mut_ptr());
        // SAFETY: the caller's promise. There are no more blocks than flags, and the last copy waits for the kernel.
        unsafe {
            gpu.copy(self.flags.start, flags.as_ptr(), flags.len())?;
            call!(gpu.0, cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, none))?;
            gpu.copy(flags.as_mut_ptr(), self.flags.start, flags.len())?;
        }
        let chunk_bytes = per_chunk * test.stride;
        let flagged = (0..flags.len()).filter(|&chunk| flags[chunk] != 0);
        Ok(flagged.map(|chunk| chunk * chunk_bytes..bytes.min((chunk + 1) * chunk_bytes)).collect())
    }
}
