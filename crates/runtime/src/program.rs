//! Declaring a program: buffers, ops, and the code that runs each op.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use khumbu_comm::Comm;
use khumbu_core::{Access, Kind, OpSpec, Spec, Value};

use crate::buffer::{Area, DIMENSIONS};
use crate::context::{Grant, Mode};
use crate::kernels::{Body, DeviceBody, OpState};
use crate::{Buffer, Buffers, Context, Element, HostContext, Outcome, Region};

/// What the control thread does for an op.
pub(crate) enum HostBody {
    /// Nothing: a device op's body is elsewhere, and a wait has none.
    None,
    Poll,
    Code(Box<dyn for<'a> Body<HostContext<'a>>>),
}

type Reset = Box<dyn FnMut(&mut Buffers)>;
type Verify = Box<dyn FnMut(&Buffers) -> Option<String>>;

/// How tuning tells a right result from a wrong one, and returns to the start.
#[derive(Default)]
pub(crate) struct Hooks {
    /// Buffers, and whether each is rewritten whole by a step.
    pub outputs: Vec<(usize, bool)>,
    pub reset: Option<Reset>,
    pub verify: Option<Verify>,
    pub longest_batch: Option<usize>,
    pub baseline: Vec<(String, usize)>,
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
}

impl Program {
    /// An empty program for the ranks of `comm`.
    pub fn new(name: &str, comm: &Comm) -> Self {
        static PROGRAMS: AtomicU32 = AtomicU32::new(0);
        let program =
            PROGRAMS.update(Relaxed, Relaxed, |count| count.checked_add(1).expect("fewer than 2^32 programs"));
        let buffers = Buffers { program, names: Vec::new(), storage: Vec::new() };
        Self {
            comm: comm.clone(),
            spec: Spec::new(name),
            buffers,
            parameters: Vec::new(),
            ops: Vec::new(),
            hooks: Hooks::default(),
            mistake: None,
        }
    }

    /// The program's ranks.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    fn require(&mut self, holds: bool, mistake: impl FnOnce() -> String) {
        if !holds {
            self.mistake.get_or_insert_with(mistake);
        }
    }

    /// Adds a buffer that holds `elements`.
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
        let plain = name.parse::<Access>().is_ok_and(|access| access.buffer == name);
        self.require(plain, || {
            format!("{name:?} cannot name a buffer: a name is not empty, and has no \"[\" and no spaces around it")
        });
        self.require(!self.buffers.names.iter().any(|other| other == name), || {
            format!("two buffers are named {name:?}; rename one")
        });
        self.buffers.names.push(name.into());
        self.buffers.storage.push(Box::new(elements));
        let shape = std::array::from_fn(|dimension| shape.get(dimension).copied().unwrap_or(1));
        Buffer {
            program: self.buffers.program,
            index: self.buffers.names.len() as u32 - 1,
            dimensions: N as u8,
            shape,
            element: PhantomData,
        }
    }

    /// Adds a parameter. The first value is the baseline's.
    pub fn parameter<T: Clone + Into<Value> + Send + Sync + 'static>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = T>,
    ) -> Parameter<T> {
        let values: Vec<T> = values.into_iter().collect();
        self.spec.parameters.push(khumbu_core::Parameter {
            name: name.into(),
            values: values.iter().cloned().map(Into::into).collect(),
        });
        self.parameters.push((Box::new(values), AtomicUsize::new(0)));
        Parameter { program: self.buffers.program, index: self.parameters.len() - 1, value: PhantomData }
    }

    fn op<K>(&mut self, name: &str, kind: Kind) -> OpBuilder<'_, K> {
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
        choice.alternatives = self.nested(alternatives);
        Declared(self.spec.ops.push_mut(choice))
    }

    /// Adds the ops that `ops` declares, with their names and channels prefixed by `name/`.
    pub fn compound(&mut self, name: &str, ops: impl FnOnce(&mut Self)) -> Declared<'_> {
        let mut compound = OpSpec::new(name, Kind::Compound);
        compound.ops = self.nested(ops);
        Declared(self.spec.ops.push_mut(compound))
    }

    fn nested(&mut self, declare: impl FnOnce(&mut Self)) -> Vec<OpSpec> {
        let outer = std::mem::take(&mut self.spec.ops);
        declare(self);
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

    /// Sets untimed code that resets state outside the buffers. Tuning restores the buffers itself.
    pub fn on_reset(&mut self, reset: impl FnMut(&mut Buffers) + 'static) {
        self.hooks.reset = Some(Box::new(reset));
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
    /// heeds. Syncs are added, and choices take their first values.
    pub fn baseline<S: Into<String>>(&mut self, order: impl IntoIterator<Item = (S, usize)>) {
        self.hooks.baseline = order.into_iter().map(|(name, stream)| (name.into(), stream)).collect();
    }
}

/// An op that has been added.
pub struct Declared<'a>(&'a mut OpSpec);

impl Declared<'_> {
    /// Makes it start after another op of the same graph.
    pub fn after(self, op: &str) -> Self {
        self.0.after.push(op.into());
        self
    }
}

/// Marks the builder of a device op.
pub enum DeviceOp {}

/// Marks the builder of a host op or a post.
pub enum HostOp {}

/// An op being declared.
#[must_use = "an op is added by its `run`"]
pub struct OpBuilder<'a, K> {
    program: &'a mut Program,
    spec: OpSpec,
    accesses: Vec<(Area, Mode)>,
    collective: bool,
    kind: PhantomData<K>,
}

impl<'a, K> OpBuilder<'a, K> {
    fn access(mut self, area: Area, mode: Mode) -> Self {
        self.accesses.push((area, mode));
        self
    }

    /// Declares what it reads.
    pub fn reads<T: Element>(self, region: impl Into<Region<T>>) -> Self {
        self.access(region.into().area, Mode::Reads)
    }

    /// Declares what it writes, and may read too.
    pub fn writes<T: Element>(self, region: impl Into<Region<T>>) -> Self {
        self.access(region.into().area, Mode::Writes)
    }

    /// Declares what it adds to atomically. Ops that only accumulate are not ordered among themselves.
    pub fn accumulates<T: Element>(self, region: impl Into<Region<T>>) -> Self {
        self.access(region.into().area, Mode::Accumulates)
    }

    /// Declares a parameter that it reads.
    pub fn uses<T>(mut self, parameter: Parameter<T>) -> Self {
        let own = self
            .program
            .spec
            .parameters
            .get(parameter.index)
            .filter(|_| parameter.program == self.program.buffers.program);
        self.spec.parameters.extend(own.map(|own| own.name.clone()));
        self
    }

    /// Makes it start after another op of the same graph.
    pub fn after(mut self, op: &str) -> Self {
        self.spec.after.push(op.into());
        self
    }

    fn finish(self, device: Option<DeviceBody>, host: HostBody) -> Declared<'a> {
        let Self { program, mut spec, mut accesses, collective, .. } = self;
        let fits = accesses.len() <= 64 && accesses.iter().all(|access| access.0.program == program.buffers.program);
        program.require(fits, || {
            format!("op {:?} may declare at most 64 accesses, all to this program's buffers", spec.name)
        });
        accesses.retain(|_| fits);
        let grant = |&(area, mode): &(Area, Mode)| {
            let region = if area.whole { Vec::new() } else { area.spans[..area.dimensions.into()].to_vec() };
            let access = Access { buffer: program.buffers.names[area.buffer as usize].clone(), region };
            [&mut spec.reads, &mut spec.writes, &mut spec.accumulates][mode as usize].push(access);
            let rival = |(other, how): &(Area, Mode)| (mode != *how || mode == Mode::Writes) && area.may_overlap(other);
            Grant {
                area,
                mode,
                rivals: accesses.iter().enumerate().map(|(index, other)| u64::from(rival(other)) << index).sum(),
            }
        };
        let grants = accesses.iter().map(grant).collect();
        program.ops.push((OpState::new(grants, collective, device), host));
        Declared(program.spec.ops.push_mut(spec))
    }
}

struct Code<P, S, F>(Option<P>, Option<S>, F);

impl<C, S, R: Outcome, P: FnOnce() -> S, F: FnMut(&mut S, &C) -> R> Body<C> for Code<P, S, F> {
    fn prepare(&mut self) {
        if let Some(prepare) = self.0.take() {
            self.1 = Some(prepare());
        }
    }

    fn run(&mut self, context: &C) -> Option<String> {
        self.1
            .as_mut()
            .map_or_else(|| Some("its preparation failed".into()), |state| (self.2)(state, context).failure())
    }
}

impl<'a> OpBuilder<'a, DeviceOp> {
    /// Adds the op. `body` runs when its stream gets to it, on any thread.
    pub fn run<R: Outcome>(self, mut body: impl FnMut(&Context) -> R + Send + 'static) -> Declared<'a> {
        self.run_prepared(|| (), move |(), context| body(context))
    }

    /// Adds the op, with state that `prepare` builds once, untimed, and only if a schedule uses the op.
    pub fn run_prepared<S: Send + 'static, R: Outcome>(
        self,
        prepare: impl FnOnce() -> S + Send + 'static,
        body: impl FnMut(&mut S, &Context) -> R + Send + 'static,
    ) -> Declared<'a> {
        self.finish(Some(Box::new(Code(Some(prepare), None, body))), HostBody::None)
    }
}

impl<'a> OpBuilder<'a, HostOp> {
    /// Lets a host op send on `channel`, blocking. It then comes after the channel's posts, and
    /// before its waits.
    pub fn channel(mut self, channel: &str) -> Self {
        self.spec.channel = Some(channel.into());
        self
    }

    /// Lets a host op call collectives through [`HostContext::comm`].
    pub fn collective(mut self) -> Self {
        self.collective = true;
        self
    }

    /// Adds the op. `body` runs on the control thread.
    pub fn run<R: Outcome>(self, mut body: impl FnMut(&HostContext) -> R + 'static) -> Declared<'a> {
        self.run_prepared(|| (), move |(), context| body(context))
    }

    /// Adds the op, with state that `prepare` builds once, untimed, and only if a schedule uses the op.
    pub fn run_prepared<S: 'static, R: Outcome>(
        self,
        prepare: impl FnOnce() -> S + 'static,
        body: impl FnMut(&mut S, &HostContext) -> R + 'static,
    ) -> Declared<'a> {
        self.finish(None, HostBody::Code(Box::new(Code(Some(prepare), None, body))))
    }
}
