//! Programs in other languages. Their buffers are the caller's memory, their ops are callbacks that
//! reach it directly, and they send their own messages.

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;

use khumbu_core::{Kind, Notation, OpSpec, Span, Value};

use crate::body::grant::Mode;
use crate::body::op::{Body, Communication};
use crate::body::running;
use crate::cuda::Gpu;
use crate::execute::agreement::agree_on_device;
use crate::memory::buffer::{Area, DIMENSIONS};
use crate::memory::element::ElementType;
use crate::memory::storage::{self, Storage};
use crate::memory::strides::Strides;
use crate::{Buffers, Context, Coordinator, Error, Number, Program, Step};

pub use crate::body::addresses::{address, step_number};
pub use crate::body::messages::Completion;
pub use crate::body::running::{end_step, hand_over, hand_over_raw};
pub use crate::body::stream::index as stream_index;
pub use crate::declare::loops::LoopCallback;
pub use crate::device::threads::threads;
pub use crate::memory::indexing::Indexing;

/// An op's code. It gets the CUDA stream or null, and its channel's tag or -1.
pub type Callback = Arc<dyn Fn(*mut c_void, i32) -> Result<(), String> + Send + Sync>;

/// How a buffer's memory is laid out.
pub struct Layout {
    /// What an element is made of.
    pub number: Number,
    /// How many of those are in an element: 2 in a complex number.
    pub count: usize,
    /// Up to eight dimensions, the slowest first.
    pub shape: Vec<usize>,
    /// The bytes from an element to the next in each of them. If it is empty, the elements are packed.
    pub strides: Vec<usize>,
    /// How the program indexes it.
    pub indexing: Indexing,
}

/// A program being declared by calls, in place of closures.
pub struct Foreign {
    program: Program,
}

impl Foreign {
    /// Collective: an empty program, on the host device or on the caller's GPU.
    pub fn new(name: &str, ranks: Rc<dyn Coordinator>, cuda: bool) -> Result<Self, Error> {
        let mut program = Program::new(name, &khumbu_comm::Comm::alone());
        agree_on_device(&*ranks, cuda)?;
        program.gpu = cuda.then(|| Gpu::among(&*ranks)).transpose()?;
        program.foreign = Some(ranks);
        program.notation = Notation::Clauses;
        program.hooks.stays_on_thread = !cuda;
        Ok(Self { program })
    }

    /// Says that the program is in Python, whose posts hand over all their requests.
    pub fn in_python(&mut self) {
        self.program.notation = Notation::Python;
    }

    /// Lets the host device run device ops on threads of its own, as it always may in Rust.
    pub fn allow_threads(&mut self) {
        self.program.hooks.stays_on_thread = false;
    }

    /// The program so far.
    pub fn program(&mut self) -> &mut Program {
        &mut self.program
    }

    /// The buffers.
    pub fn buffers(&mut self) -> &mut Buffers {
        &mut self.program.buffers
    }

    /// Makes building fail on every rank, so that a caller who ignores an error is still stopped.
    pub fn spoil(&mut self, error: &Error) {
        self.program.require(false, || error.to_string());
    }

    /// Adds a buffer.
    ///
    /// # Safety
    /// The memory must have that layout, stay valid while it is bound, and be left alone by all but
    /// the ops while Khumbu is called. Under CUDA it may be of any kind, but not another GPU's.
    pub unsafe fn buffer(&mut self, name: &str, start: *mut c_void, layout: &Layout) -> Result<(), Error> {
        let (element, shape) = (ElementType::plain(layout.number, layout.count), &layout.shape);
        let refuse = |cause: &str| Err(Error::Input(format!("buffer {name:?} {cause}")));
        let bytes = shape
            .iter()
            .try_fold(element.size, |bytes, &size| bytes.checked_mul(size))
            .filter(|&bytes| isize::try_from(bytes).is_ok());
        let Some(bytes) = bytes.filter(|_| shape.len() <= DIMENSIONS && element.size > 0) else {
            return refuse("has too many elements, or more than eight dimensions");
        };
        let strides = match Strides::of(element.size, shape, &layout.strides) {
            Ok(_) if start.is_null() && bytes > 0 => return refuse("is a null pointer"),
            Ok(strides) => strides,
            Err(cause) => return refuse(cause),
        };
        let buffers = &self.program.buffers;
        // SAFETY: the caller's promise.
        let mut storage = unsafe { borrow(name, buffers.names.len(), start, bytes, self.program.gpu.clone()) }?;
        storage.strides = strides.map(Arc::new);
        if let Some(other) = buffers.storage.iter().position(|other| other.overlaps(&storage)) {
            return refuse(&format!(
                "shares memory with {:?}; declare it once, and name regions of it",
                buffers.names[other]
            ));
        }
        let area = self.program.add_buffer(name, shape, element, storage);
        self.program.buffers.indexings[area.buffer as usize] = layout.indexing.clone();
        self.program.mistake.clone().map_or(Ok(()), |mistake| Err(Error::Input(mistake)))
    }

    /// Describes a field of a buffer's elements, as [`Program::field`] does.
    pub fn field(
        &mut self,
        buffer: &str,
        name: &str,
        offset: usize,
        number: Number,
        count: usize,
    ) -> Result<(), Error> {
        let index = find(&self.program.buffers, buffer)?;
        let added = self.program.buffers.types[index].add_field(name, offset, number, count);
        added.map_err(|cause| Error::Input(format!("field {name:?} of buffer {buffer:?} is wrong: {cause}")))
    }

    /// Marks an output, as [`Program::output`] and [`Program::rewritten_output`] do.
    pub fn output(&mut self, name: &str, rewritten: bool) -> Result<(), Error> {
        self.program.hooks.outputs.push((find(&self.program.buffers, name)?, rewritten));
        Ok(())
    }

    /// As [`Program::swap_each_step`].
    pub fn swap_each_step(&mut self, a: &str, b: &str) -> Result<(), Error> {
        self.program.add_swap([find(&self.program.buffers, a)?, find(&self.program.buffers, b)?]);
        Ok(())
    }

    /// Adds a parameter. `set` gets the index of the value whenever a schedule is loaded.
    pub fn parameter(&mut self, name: &str, values: Vec<Value>, set: impl FnMut(usize) + 'static) {
        let index = self.program.parameter(name, values).index;
        self.program.hooks.setters.push((index, Box::new(set)));
    }

    /// Adds an op. The spans of its accesses must lie within their buffers. Only a wait, or a host op that
    /// `polls`, can do without a callback.
    pub fn op(&mut self, mut spec: OpSpec, polls: bool, callback: Option<Callback>) -> Result<(), Error> {
        let mut accesses = Vec::new();
        for (list, mode) in [
            (&mut spec.reads, Mode::Reads),
            (&mut spec.writes, Mode::Writes),
            (&mut spec.accumulates, Mode::Accumulates),
        ] {
            for access in list.drain(..) {
                let mut area: Area = self.program.buffers.areas[find(&self.program.buffers, &access.buffer)?];
                area.spans.iter_mut().zip(&access.region).for_each(|(span, given): (&mut Span, _)| *span = *given);
                area.whole = access.region.is_empty();
                accesses.push((area, mode));
            }
        }
        let communication = match Communication::of(&spec) {
            _ if polls => Communication::Poll,
            // Elsewhere than in Python, a wait's callback may be what completes the messages.
            _ if spec.kind == Kind::Wait && self.program.notation == Notation::Clauses => Communication::Certain,
            Communication::None if spec.kind != Kind::Device => Communication::Possible,
            declared => declared,
        };
        let tag = |op: &Context| op.channel.map_or(-1, |channel| channel as i32);
        let body = match (callback, spec.kind) {
            (None, kind) if polls || kind == Kind::Wait => Body::None,
            (None, _) => return Err(Error::Input(format!("op {:?} has no callback", spec.name))),
            (Some(call), Kind::Device) if self.program.gpu.is_some() => {
                Body::cuda(move |op| op.context.call(|| call(op.stream(), tag(&op.context))))
            }
            (Some(call), Kind::Device) => Body::stream(move |op| op.call(|| call(std::ptr::null_mut(), tag(op)))),
            (Some(call), _) => Body::host(move |op| running::as_op(op, || call(std::ptr::null_mut(), tag(op)))),
        };
        self.program.add(spec, &accesses, body, communication);
        Ok(())
    }

    /// Opens a choice or a compound, which the ops up to the matching [`Foreign::end`] go into.
    pub fn begin(&mut self, spec: OpSpec) {
        self.program.begin(spec);
    }

    /// Closes the latest choice or compound.
    pub fn end(&mut self) -> Result<(), Error> {
        self.program.end().map(drop).ok_or_else(|| Error::Input("there is no choice or compound to end".into()))
    }

    /// The program, to build.
    pub fn finish(self) -> Program {
        self.program
    }
}

fn find(buffers: &Buffers, name: &str) -> Result<usize, Error> {
    storage::find(&buffers.names, name)
}

/// Where a buffer is, between steps.
pub fn address_in(buffers: &Buffers, name: &str) -> Result<*mut c_void, Error> {
    Ok(buffers.storage[find(buffers, name)?].start.cast())
}

/// Exchanges the memory of two buffers.
pub fn swap(buffers: &mut Buffers, a: &str, b: &str) -> Result<(), Error> {
    buffers.exchange(find(buffers, a)?, find(buffers, b)?)
}

/// Binds a buffer to other memory.
///
/// # Safety
/// As for [`Foreign::buffer`], with the same layout.
pub unsafe fn rebind(buffers: &mut Buffers, name: &str, start: *mut c_void) -> Result<(), Error> {
    let index = find(buffers, name)?;
    let old = &mut buffers.storage[index];
    if start.is_null() && old.len() > 0 {
        return Err(Error::Input(format!("buffer {name:?} cannot be bound to a null pointer")));
    }
    // SAFETY: the caller's promise.
    let mut new = unsafe { borrow(name, index, start, old.len(), old.gpu.clone()) }?;
    new.strides = old.strides.take();
    *old = new;
    Ok(())
}

/// Follows a [`rebind`] in a program that is built.
pub fn note_rebind(step: &mut Step, name: &str) -> Result<(), Error> {
    find(&step.buffers, name).map(|buffer| step.device.rebound(buffer))
}

/// The caller's memory for the buffer with this name and index.
///
/// # Safety
/// As for [`Storage::borrowed`].
unsafe fn borrow(
    name: &str,
    index: usize,
    start: *mut c_void,
    bytes: usize,
    gpu: Option<Gpu>,
) -> Result<Storage, Error> {
    /// No element needs more.
    const ALIGNMENT: usize = 64;
    // SAFETY: the caller's promise.
    let mut storage = unsafe { Storage::borrowed(start.cast(), bytes, gpu) };
    if bytes == 0 {
        // Addresses tell which memory a swap has given to a buffer, so even an empty one needs its own.
        storage.start = std::ptr::without_provenance_mut((index + 1) * ALIGNMENT);
    } else if let Some(gpu) = &storage.gpu {
        gpu.check_buffer(name, storage.start)?;
    }
    Ok(storage)
}

/// Checks that a buffer shares no memory with another, which would hide dependencies from the graph.
pub fn check_apart(buffers: &Buffers, name: &str) -> Result<(), Error> {
    let index = find(buffers, name)?;
    for (other, storage) in buffers.storage.iter().enumerate() {
        if other != index && storage.overlaps(&buffers.storage[index]) {
            return Err(Error::Input(format!(
                "since it was rebound, buffer {name:?} shares memory with {:?}; bind each to memory of its own",
                buffers.names[other]
            )));
        }
    }
    Ok(())
}
