//! The memory behind a program's buffers.

use std::any::Any;

use crate::{Buffer, Element};

/// A `Vec` of any element.
pub(crate) trait Storage: Any {
    fn bytes(&mut self) -> &mut [u8];
}

impl<T: Element> Storage for Vec<T> {
    fn bytes(&mut self) -> &mut [u8] {
        if size_of::<T>() == 0 { &mut [] } else { bytemuck::cast_slice_mut(self) }
    }
}

/// A program's buffers, between steps.
///
/// Each method panics if a handle is from another program.
pub struct Buffers {
    pub(crate) program: u32,
    pub(crate) names: Vec<String>,
    pub(crate) storage: Vec<Box<dyn Storage>>,
}

impl Buffers {
    fn index<T>(&self, buffer: Buffer<T>) -> usize {
        assert_eq!(buffer.program, self.program, "the buffer belongs to another program");
        buffer.index as usize
    }

    fn vector<T: Element>(&mut self, buffer: Buffer<T>) -> &mut Vec<T> {
        let index = self.index(buffer);
        (&mut *self.storage[index] as &mut dyn Any).downcast_mut().expect("a handle has its buffer's type")
    }

    /// A buffer's elements.
    pub fn get<T: Element>(&self, buffer: Buffer<T>) -> &[T] {
        (&*self.storage[self.index(buffer)] as &dyn Any)
            .downcast_ref::<Vec<T>>()
            .expect("a handle has its buffer's type")
    }

    /// A buffer's elements, to change.
    pub fn get_mut<T: Element>(&mut self, buffer: Buffer<T>) -> &mut [T] {
        self.vector(buffer)
    }

    /// Binds a buffer to other memory, and returns what it had.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn rebind<T: Element>(&mut self, buffer: Buffer<T>, elements: Vec<T>) -> Vec<T> {
        assert_eq!(
            elements.len(),
            buffer.len(),
            "buffer {:?} cannot change its length",
            self.names[self.index(buffer)]
        );
        std::mem::replace(self.vector(buffer), elements)
    }

    /// Exchanges the memory of two buffers, without copying.
    ///
    /// # Panics
    /// If their lengths differ.
    pub fn swap<T: Element>(&mut self, a: Buffer<T>, b: Buffer<T>) {
        let indices = (self.index(a), self.index(b));
        assert_eq!(
            a.len(),
            b.len(),
            "buffers {:?} and {:?} differ in length",
            self.names[indices.0],
            self.names[indices.1]
        );
        self.storage.swap(indices.0, indices.1);
    }
}
