//! Declaring a program: buffers, ops, and the code that runs each op.

use std::any::Any;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use khumbu_comm::Comm;
use khumbu_core::{Access, Kind, OpSpec, Spec, Value};

use crate::cuda::Gpu;
use crate::declare::op::HostBody;
use crate::execute::kernels::OpState;
use crate::memory::buffer::{Area, DIMENSIONS};
use crate::memory::element::ElementType;
use crate::memory::storage::Storage;
use crate::{Buffer, Buffers, Coordinator, Declared, DeviceOp, Element, HostOp, OpBuilder, Outcome, Region};

type Setter = Box<dyn FnMut(usize)>;
/// The user's code on all buffers. It returns the cause if it fails.
type Whole = Box<dyn FnMut(&mut Buffers) -> Option<String>>;
type Verify = Box<dyn FnMut(&Buffers) -> Option<String>>;

/// How tuning tells a right result from a wrong one, and returns to the start.
#[derive(Default)]
pub(crate) struct Hooks {
    /// Buffers, and whether each is rewritten whole by a step.
    pub outputs: Vec<(usize, bool)>,
    pub reset: Option<Whole>,
    pub original: Option<Whole>,
    pub verify: Option<Verify>,
    pub longest_batch: Option<usize>,
    pub baseline: Vec<(String, usize)>,
    /// The ops that copy to and from pinned memory.
    pub staging: Vec<usize>,
    /// The choices and parameters whose values all give the same result.
    pub equivalent: Vec<String>,
    /// For parameters, by index: who is told each schedule's value.
    pub setters: Vec<(usize, Setter)>,
}

/// A handle to a list of values, of which a schedule picks one.
#[derive(Debug)]
pub struct Parameter<T> {
    pub(crate) program: u32,
    pub(crate) index: usize,
    value: PhantomData<fn() -> T>,
}

impl<T> Clone for Parameter<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Parameter<T> {}

/// One rank's step, being declared. Every rank must declare the same ops with the same edges.
///
/// Edges are inferred, in declaration order, from what ops read and write. Mistakes are reported
/// when the program is built or tuned.
pub struct Program {
    pub(crate) comm: Comm,
    pub(crate) spec: Spec,
    pub(crate) buffers: Buffers,
    pub(crate) parameters: Vec<(Box<dyn Any + Send + Sync>, AtomicUsize)>,
    /// In declaration order, which is the order of the graph's ops.
    pub(crate) ops: Vec<(OpState, HostBody)>,
    pub(crate) hooks: Hooks,
    pub(crate) mistake: Option<String>,
    pub(crate) gpu: Option<Gpu>,
    /// Whether messages cannot reach GPU memory.
    pub(crate) stages: bool,
    /// Whether the next op is an alternative.
    pub(crate) in_choice: bool,
    /// The ranks, if the program sends its own messages.
    pub(crate) foreign: Option<Rc<dyn Coordinator>>,
}

impl Program {
    /// An empty program for the ranks of `comm`, on the host device.
    pub fn new(name: &str, comm: &Comm) -> Self {
        static PROGRAMS: AtomicU32 = AtomicU32::new(0);
        let program =
            PROGRAMS.update(Relaxed, Relaxed, |count| count.checked_add(1).expect("fewer than 2^32 programs"));
        let buffers = Buffers { program, names: Vec::new(), areas: Vec::new(), types: Vec::new(), storage: Vec::new() };
        Self {
            comm: comm.clone(),
            spec: Spec::new(name),
            buffers,
            parameters: Vec::new(),
            ops: Vec::new(),
            hooks: Hooks::default(),
            mistake: None,
            gpu: None,
            stages: false,
            in_choice: false,
            foreign: None,
        }
    }

    /// An empty program whose device ops and buffers are on `gpu`. Unless the communicator is CUDA-aware,
    /// an op `NAME` that sends or receives GPU memory gets device ops `stage_NAME` and `unstage_NAME`,
    /// which copy it through pinned memory.
    pub fn on_gpu(name: &str, comm: &Comm, gpu: &Gpu) -> Self {
        Self { gpu: Some(gpu.clone()), stages: !comm.is_cuda_aware(), ..Self::new(name, comm) }
    }

    /// The program's GPU, unless it is on the host device.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// The program's ranks.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub(crate) fn require(&mut self, holds: bool, mistake: impl FnOnce() -> String) {
        if !holds {
            self.mistake.get_or_insert_with(mistake);
        }
    }

    /// Adds a buffer that holds `elements`, in the memory of the program's device.
    pub fn buffer<T: Element>(&mut self, name: &str, elements: Vec<T>) -> Buffer<T> {
        self.grid(name, [elements.len()], elements)
    }

    /// Adds a row-major buffer of one to four dimensions.
    ///
    /// # Panics
    /// If `elements` does not fill `shape`.
    pub fn grid<T: Element, const N: usize>(&mut self, name: &str, shape: [usize; N], elements: Vec<T>) -> Buffer<T> {
        const { assert!(0 < N && N <= DIMENSIONS, "a buffer has one to four dimensions") };
        let length = shape.iter().try_fold(1usize, |length, &size| length.checked_mul(size));
        assert_eq!(length, Some(elements.len()), "the elements of buffer {name:?} do not fill the shape {shape:?}");
        self.allocate(name, &shape, elements, false)
    }

    /// Adds a buffer that host ops can reach. For a program on a GPU it is pinned, and otherwise it starts on a page.
    pub fn host_buffer<T: Element>(&mut self, name: &str, elements: Vec<T>) -> Buffer<T> {
        self.allocate(name, &[elements.len()], elements, true)
    }

    fn allocate<T: Element>(&mut self, name: &str, shape: &[usize], elements: Vec<T>, pinned: bool) -> Buffer<T> {
        let storage = self.gpu.as_ref().map(|gpu| Storage::from_driver(gpu, &elements, pinned)).transpose();
        let storage =
            storage.map_err(|cause| self.require(false, || format!("buffer {name:?}: {cause}"))).ok().flatten();
        let on_host = if pinned { Storage::on_a_page } else { Storage::of };
        let area = self.add_buffer(name, shape, ElementType::of::<T>(), storage.unwrap_or_else(|| on_host(elements)));
        Buffer {
            program: area.program,
            index: area.buffer,
            dimensions: area.dimensions,
            shape: area.shape,
            element: PhantomData,
        }
    }

    pub(crate) fn add_buffer(&mut self, name: &str, shape: &[usize], element: ElementType, storage: Storage) -> Area {
        let plain = name.parse::<Access>().is_ok_and(|access| access.buffer == name);
        self.require(plain, || {
            format!("{name:?} cannot name a buffer: a name is not empty, and has no \"[\" and no spaces around it")
        });
        self.require(!self.buffers.names.iter().any(|other| other == name), || {
            format!("two buffers are named {name:?}; rename one")
        });
        let Buffers { program, names, areas, types, storage: all } = &mut self.buffers;
        let (dimensions, shape) =
            (shape.len().max(1) as u8, std::array::from_fn(|dimension| shape.get(dimension).copied().unwrap_or(1)));
        names.push(name.into());
        all.push(storage);
        let size = types.push_mut(element).size;
        *areas.push_mut(Area::whole(*program, names.len() as u32 - 1, dimensions, shape, size))
    }

    /// Adds a parameter. The first value is the baseline's.
    pub fn parameter<T: Clone + Into<Value> + Send + Sync + 'static>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = T>,
    ) -> Parameter<T> {
        let values: Vec<T> = values.into_iter().collect();
        self.spec.parameters.push(khumbu_core::Parameter::new(name, values.iter().cloned().map(Into::into).collect()));
        self.parameters.push((Box::new(values), AtomicUsize::new(0)));
        Parameter { program: self.buffers.program, index: self.parameters.len() - 1, value: PhantomData }
    }

    pub(crate) fn op<K>(&mut self, name: &str, kind: Kind) -> OpBuilder<'_, K> {
        OpBuilder {
            program: self,
            spec: OpSpec::new(name, kind),
            accesses: Vec::new(),
            collective: false,
            kind: PhantomData,
        }
    }

    /// Begins an op that is queued on a stream.
    pub fn device(&mut self, name: &str) -> OpBuilder<'_, DeviceOp> {
        self.op(name, Kind::Device)
    }

    /// Adds a device op that copies one region to another of the same length, both without gaps.
    pub fn copy<T: Element>(
        &mut self,
        name: &str,
        from: impl Into<Region<T>>,
        to: impl Into<Region<T>>,
    ) -> Declared<'_> {
        let (from, to) = (from.into(), to.into());
        self.require(from.len() == to.len() && from.area.flat().and(to.area.flat()).is_some(), || {
            format!("op {name:?} copies between regions that have gaps, or differ in length")
        });
        self.device(name).reads(from).writes(to).run_or_launch(
            move |op| op.write(to).copy_from_slice(op.read(from)),
            move |op| op.copy(&from.area, &to.area, 0..from.len() * size_of::<T>()),
        )
    }

    /// Begins an op that runs on the control thread.
    pub fn host(&mut self, name: &str) -> OpBuilder<'_, HostOp> {
        self.op(name, Kind::Host)
    }

    /// Begins an op that starts sends or receives on `channel`. It holds its buffers until its wait.
    pub fn post(&mut self, name: &str, channel: &str) -> OpBuilder<'_, HostOp> {
        self.op(name, Kind::Post).channel(channel)
    }

    /// Adds the op that completes `post`.
    pub fn wait(&mut self, name: &str, post: &str) -> Declared<'_> {
        let mut op = self.op::<HostOp>(name, Kind::Wait);
        op.spec.completes = Some(post.into());
        op.finish(None, HostBody::None)
    }

    /// Adds a host op that lets transfers in flight make progress, for the search to place.
    /// Many MPI libraries move no data between calls.
    pub fn poll(&mut self, name: &str) -> Declared<'_> {
        self.host(name).finish(None, HostBody::Poll)
    }

    /// Adds a choice. Each op or compound that `alternatives` declares is one; the first is the baseline's.
    pub fn choice(&mut self, name: &str, alternatives: impl FnOnce(&mut Self)) -> Declared<'_> {
        let mut choice = OpSpec::new(name, Kind::Choice);
        choice.alternatives = self.nested(true, alternatives);
        Declared(self.spec.ops.push_mut(choice))
    }

    /// Adds the ops that `ops` declares, with their names and channels prefixed by `name/`.
    pub fn compound(&mut self, name: &str, ops: impl FnOnce(&mut Self)) -> Declared<'_> {
        let mut compound = OpSpec::new(name, Kind::Compound);
        compound.ops = self.nested(false, ops);
        Declared(self.spec.ops.push_mut(compound))
    }

    fn nested(&mut self, choice: bool, declare: impl FnOnce(&mut Self)) -> Vec<OpSpec> {
        let (outer, in_choice) = (std::mem::take(&mut self.spec.ops), std::mem::replace(&mut self.in_choice, choice));
        declare(self);
        self.in_choice = in_choice;
        std::mem::replace(&mut self.spec.ops, outer)
    }

    /// Marks a buffer whose contents after a step must match the baseline's. If none is marked,
    /// all that an op writes must.
    pub fn output<T: Element>(&mut self, buffer: Buffer<T>) {
        self.mark(buffer, false);
    }

    /// Marks an output that every step rewrites whole. It is filled with poison before each check,
    /// so that a schedule cannot pass on what an earlier one left.
    pub fn rewritten_output<T: Element>(&mut self, buffer: Buffer<T>) {
        self.mark(buffer, true);
    }

    fn mark<T>(&mut self, buffer: Buffer<T>, rewritten: bool) {
        self.require(buffer.program == self.buffers.program, || "an output is a buffer of another program".into());
        self.hooks.outputs.push((buffer.index as usize, rewritten));
    }

    /// Registers the step as your code has it today: `step` does one whole step on the program's buffers.
    ///
    /// It gives the result that schedules must match and the time that they must beat, and
    /// [`Step::run`](crate::Step::run) calls it for as long as no schedule has been shown to be faster. It must
    /// leave to the caller whatever the ops do, such as swapping buffers between steps. To communicate, it can keep
    /// a clone of the program's [`comm`](Self::comm).
    pub fn original<R: Outcome>(&mut self, mut step: impl FnMut(&mut Buffers) -> R + 'static) {
        self.hooks.original = Some(Box::new(move |buffers| step(buffers).failure()));
    }

    /// Sets untimed code that resets state outside the buffers. Tuning restores the buffers itself.
    pub fn on_reset<R: Outcome>(&mut self, mut reset: impl FnMut(&mut Buffers) -> R + 'static) {
        self.hooks.reset = Some(Box::new(move |buffers| reset(buffers).failure()));
    }

    /// Declares that all values of a choice or a parameter, by its full name, give the same result.
    /// Tuning inside a time loop cannot compare results, and varies only what is declared or was verified.
    pub fn equivalent(&mut self, choice: &str) {
        self.hooks.equivalent.push(choice.into());
    }

    /// Sets an untimed check of the buffers after one step from the reset state.
    pub fn verify<R: Outcome>(&mut self, mut verify: impl FnMut(&Buffers) -> R + 'static) {
        self.hooks.verify = Some(Box::new(move |buffers| verify(buffers).failure()));
    }

    /// Makes tuning reset the program after at most this many steps.
    pub fn longest_batch(&mut self, steps: usize) {
        self.hooks.longest_batch = Some(steps.max(1));
    }

    /// Sets the schedule to beat: each op's name, in order, with its stream, which only a device op
    /// heeds. Syncs are added, as are staging ops, and choices take their first values.
    pub fn baseline<S: Into<String>>(&mut self, order: impl IntoIterator<Item = (S, usize)>) {
        self.hooks.baseline = order.into_iter().map(|(name, stream)| (name.into(), stream)).collect();
    }
}
