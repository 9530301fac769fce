//! A program that is being declared: its buffers, its parameters, its ops so far, and its hooks.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use khumbu_comm::Comm;
use khumbu_core::loops::Map;
use khumbu_core::{Access, Kind, Notation, OpSpec, Spec, Value};

use crate::body::bindings::Setting;
use crate::body::grant::{Grant, Mode};
use crate::body::looped::{Calls, Looped};
use crate::body::op::{Body, Communication, Group, Node, Op};
use crate::cuda::Gpu;
use crate::device::delayed::Latencies;
use crate::memory::buffer::{Area, DIMENSIONS};
use crate::memory::element::ElementType;
use crate::memory::indexing::Indexing;
use crate::memory::storage::Storage;
use crate::memory::swaps::Swaps;
use crate::{Buffer, Buffers, Coordinator, Element, Error, Number, Outcome, Parameter};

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
    /// The most launched steps that may be held back, to run together.
    pub most_held: usize,
    pub baseline: Vec<(String, usize)>,
    /// The baseline's streams of high priority.
    pub high_priority: Vec<usize>,
    /// The paths of the ops that copy to and from pinned memory, and of those that rank 0 lacks. The
    /// baseline need not list either.
    pub staging: Vec<String>,
    pub elsewhere: Vec<String>,
    /// This rank's copies that a schedule may leave out, each by its path, with the flag that tells its message.
    pub optional_copies: Vec<(String, Arc<AtomicBool>)>,
    /// The paths of Khumbu's own copies that move the same bytes in every step.
    pub plain_copies: Vec<String>,
    /// The choices and parameters whose values all give the same result.
    pub equivalent: Vec<String>,
    /// For parameters, by index: who is told each schedule's value.
    pub setters: Vec<(usize, Setter)>,
    pub swaps: Swaps,
    pub latencies: Option<Latencies>,
    /// Whether the host device must run all ops on the calling thread.
    pub stays_on_thread: bool,
}

/// How a program's messages get from and to GPU memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transfers {
    Direct,
    Staged,
    /// Each in the way that the schedule chooses.
    Chosen,
}

/// A program's loops and maps.
#[derive(Default)]
pub(crate) struct Loops {
    pub maps: Vec<Arc<Map>>,
    /// Each with the path of its op, and the calls that this op makes: one of all its iterations.
    pub declared: Vec<(String, Looped, Calls)>,
}

/// Gives a program on the host device the latencies of a GPU.
pub fn simulate_latencies(program: &mut Program, launch: Duration, wake_up: Duration) {
    program.hooks.latencies = Some(Latencies { launch, wake_up });
}

/// One rank's step, being declared.
///
/// Edges are inferred, in declaration order, from what ops read and write. Mistakes are reported
/// when the program is built or tuned.
///
/// Ranks may differ. All run one schedule, of the graph that has every rank's ops and edges, and an op
/// that a rank lacks does nothing there.
pub struct Program {
    pub(crate) comm: Comm,
    /// Without its ops, until the program is built.
    pub(crate) spec: Spec,
    pub(crate) notation: Notation,
    pub(crate) buffers: Buffers,
    pub(crate) parameters: Vec<Setting>,
    /// The ops, choices and compounds of the outermost graph.
    nodes: Vec<Node>,
    /// The choices and compounds that are being declared, the innermost last.
    pub(crate) open: Vec<Group>,
    pub(crate) loops: Loops,
    pub(crate) hooks: Hooks,
    pub(crate) mistake: Option<String>,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) transfers: Transfers,
    /// The ranks, if the program sends its own messages.
    pub(crate) foreign: Option<Rc<dyn Coordinator>>,
}

impl Program {
    /// An empty program for the ranks of `comm`, on the host device.
    pub fn new(name: &str, comm: &Comm) -> Self {
        static PROGRAMS: AtomicU32 = AtomicU32::new(0);
        let program =
            PROGRAMS.update(Relaxed, Relaxed, |count| count.checked_add(1).expect("fewer than 2^32 programs"));
        let buffers = Buffers {
            program,
            names: Vec::new(),
            areas: Vec::new(),
            types: Vec::new(),
            indexings: Vec::new(),
            storage: Vec::new(),
        };
        Self {
            comm: comm.clone(),
            spec: Spec::new(name),
            buffers,
            parameters: Vec::new(),
            notation: Notation::Rust,
            nodes: Vec::new(),
            open: Vec::new(),
            loops: Loops::default(),
            hooks: Hooks::default(),
            mistake: None,
            gpu: None,
            transfers: Transfers::Direct,
            foreign: None,
        }
    }

    /// An empty program whose device ops and buffers are on `gpu`. Unless the communicator is CUDA-aware,
    /// an op `NAME` that sends or receives GPU memory gets device ops `stage_NAME` and `unstage_NAME`,
    /// which copy it through pinned memory. See also [`Gpu::choose_transfers`].
    pub fn on_gpu(name: &str, comm: &Comm, gpu: &Gpu) -> Self {
        let transfers = match comm.is_cuda_aware() {
            false => Transfers::Staged,
            true if gpu.chooses_transfers() => Transfers::Chosen,
            true => Transfers::Direct,
        };
        Self { gpu: Some(gpu.clone()), transfers, ..Self::new(name, comm) }
    }

    /// The program's GPU, unless it is on the host device.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// The program's ranks.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// Says that each element of a buffer has `count` numbers from byte `offset` on, so that floats in a type of
    /// your own are compared within the tolerance. `f64`, `f32` and arrays of up to nine of them need no fields.
    ///
    /// Once a buffer has fields, only they are compared, and all other bytes count as padding. So list them all.
    pub fn field<T: Element>(&mut self, buffer: Buffer<T>, name: &str, offset: usize, number: Number, count: usize) {
        let added = match buffer.program == self.buffers.program {
            true => self.buffers.types[buffer.index as usize].add_field(name, offset, number, count),
            false => Err("its buffer belongs to another program".into()),
        };
        if let Err(cause) = added {
            self.require(false, || format!("field {name:?} is wrong: {cause}"));
        }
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

    /// Adds a row-major buffer of one to eight dimensions.
    ///
    /// # Panics
    /// If `elements` does not fill `shape`.
    pub fn grid<T: Element, const N: usize>(&mut self, name: &str, shape: [usize; N], elements: Vec<T>) -> Buffer<T> {
        const { assert!(0 < N && N <= DIMENSIONS, "a buffer has one to eight dimensions") };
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
        let Buffers { program, names, areas, types, indexings, storage: all } = &mut self.buffers;
        let (dimensions, shape) =
            (shape.len().max(1) as u8, std::array::from_fn(|dimension| shape.get(dimension).copied().unwrap_or(1)));
        names.push(name.into());
        indexings.push(Indexing::default());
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
        self.parameters.push(Setting { values: Box::new(values), chosen: AtomicUsize::new(0) });
        Parameter { program: self.buffers.program, index: self.parameters.len() - 1, value: PhantomData }
    }

    /// Adds a condition on the parameters that every schedule must meet, written as in C: `"x * y <= 1024"`.
    /// The first values must meet it. A mistake in it is reported when the program is built.
    pub fn constraint(&mut self, expression: &str) {
        self.spec.constraints.push(expression.into());
    }

    /// The members so far of the innermost graph that is open.
    pub(crate) fn members(&mut self) -> &mut Vec<Node> {
        self.open.last_mut().map_or(&mut self.nodes, |group| &mut group.members)
    }

    /// The path that an op of this name would have, if it were added now.
    pub(crate) fn path_of(&self, name: &str) -> String {
        let around = self.open.iter().map(|group| group.spec.name.as_str());
        around.chain([name]).collect::<Vec<_>>().join("/")
    }

    /// The grants for an op's accesses, or none if those are a mistake.
    pub(crate) fn grants(&mut self, op: &str, accesses: &[(Area, Mode)]) -> Vec<Grant> {
        let are_own = accesses.iter().all(|(area, _)| area.program == self.buffers.program);
        self.require(are_own, || format!("op {op:?} may declare accesses only to this program's buffers"));
        let grant = |&(area, mode): &(Area, Mode)| Grant::new(area, mode, &self.buffers.storage);
        accesses.iter().filter(|_| are_own).map(grant).collect()
    }

    /// Adds an op whose spec has no accesses yet, and returns that spec.
    pub(crate) fn add(
        &mut self,
        spec: OpSpec,
        accesses: &[(Area, Mode)],
        body: Body,
        communication: Communication,
    ) -> &mut OpSpec {
        let grants = self.grants(&spec.name, accesses);
        self.add_granted(spec, grants, body, communication)
    }

    /// As [`Program::add`]. The spec's accesses are written from the grants, so the graph knows all that the body can reach.
    pub(crate) fn add_granted(
        &mut self,
        mut spec: OpSpec,
        grants: Vec<Grant>,
        body: Body,
        communication: Communication,
    ) -> &mut OpSpec {
        let (runs, wanted) = match self.gpu {
            Some(_) => (matches!(body, Body::Cuda(_)), "CUDA; end it with `launch`"),
            None => (matches!(body, Body::Stream(_)), "the host device; end it with `run`"),
        };
        self.require(runs || spec.kind != Kind::Device, || format!("op {:?} has no body for {wanted}", spec.name));
        for (grant, area) in grants.iter().flat_map(|grant| grant.reached().map(move |area| (grant, area))) {
            let region = if area.whole { Vec::new() } else { area.spans[..area.dimensions.into()].to_vec() };
            let list = match grant.mode {
                Mode::Reads => &mut spec.reads,
                Mode::Writes => &mut spec.writes,
                Mode::Accumulates => &mut spec.accumulates,
            };
            list.push(Access { buffer: self.buffers.names[area.buffer as usize].clone(), region });
        }
        let op = Op { id: self.path_of(&spec.name), spec, grants, body, communication };
        self.members().push_mut(Node::Op(op)).spec_mut()
    }

    /// Opens a choice or a compound, which the ops up to the matching [`Program::end`] go into.
    pub(crate) fn begin(&mut self, spec: OpSpec) {
        self.open.push(Group { spec, members: Vec::new() });
    }

    /// Closes the latest choice or compound, if one is open, and returns its spec.
    pub(crate) fn end(&mut self) -> Option<&mut OpSpec> {
        let group = self.open.pop()?;
        Some(self.members().push_mut(Node::Group(group)).spec_mut())
    }

    /// Ends the declarations: completes the spec, and returns the ops. An error is this rank's first mistake.
    pub(crate) fn take_ops(&mut self) -> Result<Vec<Op>, Error> {
        if let Some(Group { spec, .. }) = self.open.pop() {
            self.require(false, || format!("the {} {:?} is never ended", spec.kind, spec.name));
        }
        self.check_swaps();
        self.settle_replay();
        if let Some(mistake) = self.mistake.take() {
            return Err(Error::Input(mistake));
        }
        let mut ops = Vec::new();
        self.spec.ops = self.nodes.drain(..).map(|node| node.flatten(&mut ops)).collect();
        Ok(ops)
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
    ///
    /// A loop runs whole, unless its pieces are listed, as `relax.core` and `relax.rim`. If it is too small
    /// to be split, it runs whole in the place of its rim.
    pub fn baseline<S: Into<String>>(&mut self, order: impl IntoIterator<Item = (S, usize)>) {
        self.hooks.baseline = order.into_iter().map(|(name, stream)| (name.into(), stream)).collect();
        self.hooks.high_priority.clear();
    }

    /// Gives high priority to a stream of the [baseline](Self::baseline) that has been set. Only a GPU heeds that.
    pub fn high_priority(&mut self, stream: usize) {
        self.hooks.high_priority.push(stream);
    }
}
