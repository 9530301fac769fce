//! The memory behind a program's buffers.

use std::any::Any;
use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use crate::cuda::Gpu;
use crate::gpu::place::Place;
use crate::gpu::resources::Memory;
use crate::memory::buffer::Area;
use crate::memory::element::ElementType;
use crate::memory::indexing::Indexing;
use crate::memory::strides::Strides;
use crate::{Buffer, Element, Error};

/// `bytes` bytes from `start`, which nothing but a step or a borrow of this reaches. If it has `strides`, they lie
/// apart, but lengths, ranges and offsets still count as if they were packed.
pub(crate) struct Storage {
    pub start: *mut u8,
    bytes: usize,
    pub strides: Option<Arc<Strides>>,
    /// Set if only the driver may touch it.
    pub gpu: Option<Gpu>,
    owner: Box<dyn Any>,
}

impl Storage {
    pub fn of<T: Element>(mut elements: Vec<T>) -> Self {
        let (bytes, start) = (size_of_val(&elements[..]), elements.as_mut_ptr().cast());
        Self { start, bytes, strides: None, gpu: None, owner: Box::new(elements) }
    }

    /// As [`Self::of`], starting on a page. A large copy can take several times as long at some
    /// distances between its buffers, and those should not be left to the allocator.
    pub fn on_a_page<T: Element>(mut elements: Vec<T>) -> Self {
        const PAGE: usize = 4096;
        let (bytes, spare) = (size_of_val(&elements[..]), PAGE.div_ceil(size_of::<T>().max(1)));
        if bytes == 0 {
            return Self::of(elements);
        }
        elements.reserve_exact(spare);
        elements.resize(elements.len() + spare, T::zeroed());
        let skip = elements.as_ptr().addr().wrapping_neg() % PAGE;
        bytemuck::cast_slice_mut::<T, u8>(&mut elements).copy_within(..bytes, skip);
        let padded = Self::of(elements);
        Self { start: padded.start.wrapping_byte_add(skip), bytes, ..padded }
    }

    pub fn from_driver<T: Element>(gpu: &Gpu, elements: &[T], pinned: bool) -> Result<Self, Error> {
        let (memory, gpu) = (Memory::with(gpu, elements, pinned)?, (!pinned).then(|| gpu.clone()));
        Ok(Self { start: memory.start, bytes: size_of_val(elements), strides: None, gpu, owner: Box::new(memory) })
    }

    /// # Safety
    /// The memory must stay valid, and be left alone while Khumbu is called.
    pub unsafe fn borrowed(start: *mut u8, bytes: usize, gpu: Option<Gpu>) -> Self {
        let start = if bytes == 0 { std::ptr::dangling_mut() } else { start };
        Self { start, bytes, strides: None, gpu, owner: Box::new(()) }
    }

    /// Whether the two share memory, their gaps included.
    pub fn overlaps(&self, other: &Self) -> bool {
        let length = |own: &Self| own.strides.as_ref().map_or(own.bytes, |strides| strides.hull(0..own.bytes).end);
        let end = |own: &Self| own.start.addr().saturating_add(length(own));
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }

    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Whether a kernel on its GPU can scan it as one block at full speed. A caller's memory may be of any kind.
    pub fn is_in_gpu_memory(&self) -> Result<bool, Error> {
        let (Some(gpu), None) = (&self.gpu, &self.strides) else { return Ok(false) };
        Ok(self.owner.is::<Memory>() || gpu.place(self.start)? == Place::Gpu)
    }

    /// Whether it can be written. A constant of a C program cannot, nor a file that is mapped for reading.
    pub fn is_writable(&self) -> bool {
        if self.gpu.is_some() || self.bytes == 0 {
            return true;
        }
        // The system is asked to store the first byte again, as it reports an error where a store of ours would crash.
        let (Ok((reader, mut writer)), Ok(first)) = (std::io::pipe(), self.read_part(0..1)) else { return false };
        // SAFETY: it has a first byte, which gets the value that it has, and no step is running.
        writer.write_all(&first).is_ok() && unsafe { libc::read(reader.as_raw_fd(), self.start.cast(), 1) == 1 }
    }

    pub fn read(&self) -> Result<Cow<'_, [u8]>, Error> {
        self.read_part(0..self.bytes)
    }

    pub fn read_part(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Error> {
        assert!(range.end <= self.bytes);
        let Some(strides) = &self.strides else { return self.fetch(range) };
        let (hull, mut packed) = (strides.hull(range.clone()), Vec::with_capacity(range.len()));
        // Each call to a GPU is slow, so the gaps come along.
        let fetched = self.gpu.is_some().then(|| self.fetch(hull.clone())).transpose()?;
        for run in strides.runs(range) {
            match &fetched {
                Some(all) => packed.extend_from_slice(&all[run.start - hull.start..run.end - hull.start]),
                None => packed.extend_from_slice(&self.fetch(run)?),
            }
        }
        Ok(packed.into())
    }

    /// The memory at these distances from its start, which must not pass its last byte.
    fn fetch(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Error> {
        match &self.gpu {
            // SAFETY: the range lies within it.
            Some(gpu) => unsafe { gpu.fetch(self.start, range) }.map(Cow::from),
            // SAFETY: it is host memory, which is borrowed.
            None => Ok(unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }.into()),
        }
    }

    /// Lets `change` work on a range of its bytes, which for that time are packed, and on the host.
    pub fn edit(
        &mut self,
        range: Range<usize>,
        change: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.gpu.is_none() && self.strides.is_none() {
            // SAFETY: it is host memory, which is borrowed exclusively.
            return change(&mut unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }[range]);
        }
        let mut bytes = self.read_part(range.clone())?.into_owned();
        change(&mut bytes).and_then(|()| self.write_part(range.start, &bytes))
    }

    pub fn fill(&mut self, value: u8) -> Result<(), Error> {
        if self.strides.is_some() {
            return self.write(&vec![value; self.bytes]);
        }
        // SAFETY: it has that length, and is borrowed exclusively.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.fill(self.start, self.bytes, value)?,
                None => self.start.write_bytes(value, self.bytes),
            }
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.bytes, "a buffer cannot change its length");
        self.write_part(0, bytes)
    }

    pub fn write_part(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let (range, mut rest) = (offset..offset + bytes.len(), bytes);
        assert!(range.end <= self.bytes);
        let Some(strides) = self.strides.clone() else { return self.store(offset, bytes) };
        let hull = strides.hull(range.clone());
        // On a GPU the gaps get back what they hold. No buffer lies in another's gaps, so no message is arriving there.
        let mut fetched = self.gpu.is_some().then(|| self.fetch(hull.clone()).map(Cow::into_owned)).transpose()?;
        for run in strides.runs(range) {
            let own = rest.split_off(..run.len()).expect("the runs make up the range");
            match &mut fetched {
                Some(all) => all[run.start - hull.start..run.end - hull.start].copy_from_slice(own),
                None => self.store(run.start, own)?,
            }
        }
        fetched.map_or(Ok(()), |all| self.store(hull.start, &all))
    }

    /// The opposite of [`Self::fetch`].
    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let start = self.start.wrapping_add(offset);
        // SAFETY: they fit there, and it is borrowed exclusively.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.copy(start, bytes.as_ptr(), bytes.len())?,
                None => start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
        }
        Ok(())
    }
}

/// The index of the buffer with that name.
pub(crate) fn find(names: &[String], name: &str) -> Result<usize, Error> {
    names.iter().position(|other| other == name).ok_or_else(|| {
        let hint = khumbu_core::did_you_mean(name, names.iter().map(String::as_str));
        Error::Input(format!("there is no buffer {name:?}{hint}"))
    })
}

/// A program's buffers, between steps.
///
/// Each method panics if a handle is from another program.
pub struct Buffers {
    pub(crate) program: u32,
    pub(crate) names: Vec<String>,
    /// Each buffer, whole.
    pub(crate) areas: Vec<Area>,
    pub(crate) types: Vec<ElementType>,
    pub(crate) indexings: Vec<Indexing>,
    pub(crate) storage: Vec<Storage>,
}

impl Buffers {
    fn index<T>(&self, buffer: Buffer<T>) -> usize {
        assert_eq!(buffer.program, self.program, "the buffer belongs to another program");
        buffer.index as usize
    }

    fn elements<T: Element>(&self, buffer: Buffer<T>) -> *mut [T] {
        let (index, advice) = (self.index(buffer), "use to_vec and copy_from");
        assert!(self.storage[index].gpu.is_none(), "buffer {:?} is on the GPU; {advice}", self.names[index]);
        std::ptr::slice_from_raw_parts_mut(self.storage[index].start.cast(), buffer.len())
    }

    /// A buffer's elements.
    ///
    /// # Panics
    /// If it is on the GPU.
    pub fn get<T: Element>(&self, buffer: Buffer<T>) -> &[T] {
        // SAFETY: a handle has its buffer's type and length, and no step is running.
        unsafe { &*self.elements(buffer) }
    }

    /// A buffer's elements, to change.
    ///
    /// # Panics
    /// If it is on the GPU.
    pub fn get_mut<T: Element>(&mut self, buffer: Buffer<T>) -> &mut [T] {
        // SAFETY: as in `get`, and the borrow is exclusive.
        unsafe { &mut *self.elements(buffer) }
    }

    /// Several buffers' elements at once, to read one while changing another.
    ///
    /// # Panics
    /// If a buffer is given twice, or is on the GPU.
    pub fn get_disjoint_mut<T: Element, const N: usize>(&mut self, buffers: [Buffer<T>; N]) -> [&mut [T]; N] {
        let indices = buffers.map(|buffer| self.index(buffer));
        for (place, index) in indices.iter().enumerate() {
            assert!(!indices[..place].contains(index), "buffer {:?} is given twice", self.names[*index]);
        }
        // SAFETY: as in `get_mut`, and different buffers share no memory.
        buffers.map(|buffer| unsafe { &mut *self.elements(buffer) })
    }

    /// A copy of a buffer's elements, wherever it is.
    ///
    /// # Errors
    /// If the driver fails.
    pub fn to_vec<T: Element>(&self, buffer: Buffer<T>) -> Result<Vec<T>, Error> {
        let mut elements = vec![T::zeroed(); buffer.len()];
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(&self.storage[self.index(buffer)].read()?);
        Ok(elements)
    }

    /// Sets a buffer's elements, wherever it is.
    ///
    /// # Errors
    /// If the driver fails.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn copy_from<T: Element>(&mut self, buffer: Buffer<T>, elements: &[T]) -> Result<(), Error> {
        let index = self.index(buffer);
        self.storage[index].write(bytemuck::cast_slice(elements))
    }

    /// Binds a buffer to other memory, and returns what it had.
    ///
    /// # Panics
    /// If the lengths differ, or the program is on a GPU.
    pub fn rebind<T: Element>(&mut self, buffer: Buffer<T>, elements: Vec<T>) -> Vec<T> {
        let index = self.index(buffer);
        let (name, storage) = (&self.names[index], &mut self.storage[index]);
        assert_eq!(elements.len(), buffer.len(), "buffer {name:?} cannot change its length");
        assert!(storage.owner.is::<Vec<T>>(), "buffer {name:?} is in the GPU driver's memory; use copy_from");
        let old = std::mem::replace(storage, Storage::of(elements));
        let mut elements: Vec<T> = *old.owner.downcast().expect("checked above");
        // The elements of a host buffer lie on a page, somewhere within a longer vector.
        if elements.len() > buffer.len() {
            let skip = old.start.addr() - elements.as_ptr().addr();
            bytemuck::cast_slice_mut::<T, u8>(&mut elements).copy_within(skip..skip + old.bytes, 0);
            elements.truncate(buffer.len());
        }
        elements
    }

    /// Exchanges the memory of two buffers, without copying.
    ///
    /// # Panics
    /// If their lengths differ, or only one is on the GPU.
    pub fn swap<T: Element>(&mut self, a: Buffer<T>, b: Buffer<T>) {
        self.exchange(self.index(a), self.index(b)).unwrap_or_else(|error| panic!("{error}"));
    }

    pub(crate) fn exchange(&mut self, a: usize, b: usize) -> Result<(), Error> {
        let kind = |index: usize| {
            let (storage, area) = (&self.storage[index], &self.areas[index]);
            (area.shape.iter().product::<usize>(), &self.types[index], &storage.strides, storage.gpu.is_some())
        };
        if kind(a) != kind(b) {
            let (a, b) = (&self.names[a], &self.names[b]);
            return Err(Error::Input(format!(
                "buffers {a:?} and {b:?} differ in length, in type or in where they are, or have other strides"
            )));
        }
        self.storage.swap(a, b);
        Ok(())
    }
}
