//! Declaring ops in Rust: what each reaches, and the code that runs it.

use std::marker::PhantomData;

use khumbu_core::{Kind, OpSpec};

use crate::body::code::Closure;
use crate::body::grant::Mode;
use crate::body::op::{Body, Communication};
use crate::cuda::CudaContext;
use crate::memory::buffer::Area;
use crate::{Context, Element, Error, HostContext, Outcome, Parameter, Program, Region};

/// An op that has been added.
pub struct Declared<'a>(pub(crate) &'a mut OpSpec);

impl Declared<'_> {
    /// Makes it start after another op of the same graph.
    pub fn after(self, op: &str) -> Self {
        self.0.after.push(op.into());
        self
    }
}

/// Marks the builder of a device op.
pub enum DeviceOp {}

/// Marks the builder of a host op, a post or a wait.
pub enum HostOp {}

/// An op being declared.
#[must_use = "an op is added by its `run`"]
pub struct OpBuilder<'a, K> {
    program: &'a mut Program,
    spec: OpSpec,
    accesses: Vec<(Area, Mode)>,
    kind: PhantomData<K>,
}

impl Program {
    fn op<K>(&mut self, name: &str, kind: Kind) -> OpBuilder<'_, K> {
        OpBuilder { program: self, spec: OpSpec::new(name, kind), accesses: Vec::new(), kind: PhantomData }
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
        self.hooks.plain_copies.push(self.path_of(name));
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

    /// Begins a post that starts a nonblocking collective, and [hands it over](HostContext::hand_over).
    pub fn post_collective(&mut self, name: &str) -> OpBuilder<'_, HostOp> {
        self.op(name, Kind::Post).collective()
    }

    /// Adds the op that completes a post, or several that are written as `"left, right"`.
    pub fn wait(&mut self, name: &str, post: &str) -> Declared<'_> {
        self.wait_then(name, post).finish(Body::None)
    }

    /// Begins a [wait](Self::wait) with a body, which runs once the messages are there, as to unpack them.
    pub fn wait_then(&mut self, name: &str, posts: &str) -> OpBuilder<'_, HostOp> {
        let mut op = self.op(name, Kind::Wait);
        op.spec.completes = Some(posts.into());
        op
    }

    /// Adds a host op that lets transfers in flight make progress, for the search to place.
    /// Many MPI libraries move no data between calls.
    pub fn poll(&mut self, name: &str) -> Declared<'_> {
        Declared(self.add(OpSpec::new(name, Kind::Host), &[], Body::None, Communication::Poll))
    }

    /// Adds a choice. Each op or compound that `alternatives` declares is one; the first is the baseline's.
    pub fn choice(&mut self, name: &str, alternatives: impl FnOnce(&mut Self)) -> Declared<'_> {
        self.group(OpSpec::new(name, Kind::Choice), alternatives)
    }

    /// Adds the ops that `ops` declares, with their names and channels prefixed by `name/`.
    pub fn compound(&mut self, name: &str, ops: impl FnOnce(&mut Self)) -> Declared<'_> {
        self.group(OpSpec::new(name, Kind::Compound), ops)
    }

    /// If `declare` panics, the group stays open, and the program cannot be built.
    fn group(&mut self, spec: OpSpec, declare: impl FnOnce(&mut Self)) -> Declared<'_> {
        self.begin(spec.clone());
        declare(self);
        if self.open.is_empty() {
            self.require(false, || format!("the program was replaced while {:?} was declared", spec.name));
            self.begin(spec);
        }
        Declared(self.end().expect("a group is open"))
    }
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

    fn finish(self, body: Body) -> Declared<'a> {
        let communication = Communication::of(&self.spec);
        Declared(self.program.add_staged(self.spec, &self.accesses, body, communication))
    }
}

impl<'a> OpBuilder<'a, DeviceOp> {
    /// Adds the op to a program on the host device. `body` runs when its stream gets to it, on any thread.
    pub fn run<R: Outcome>(self, mut body: impl FnMut(&Context) -> R + Send + 'static) -> Declared<'a> {
        self.run_prepared(|| (), move |(), context| body(context))
    }

    /// Adds the op, with state that `prepare` builds once, untimed, and only if a schedule uses the op.
    pub fn run_prepared<S: Send + 'static, R: Outcome>(
        self,
        prepare: impl FnOnce() -> S + Send + 'static,
        body: impl FnMut(&mut S, &Context) -> R + Send + 'static,
    ) -> Declared<'a> {
        self.finish(Body::Stream(Box::new(Closure::with_state(prepare, body))))
    }

    /// Adds the op to a program on a GPU. `body` runs when the op is issued, and only enqueues.
    pub fn launch<R: Outcome>(self, body: impl FnMut(&CudaContext) -> R + 'static) -> Declared<'a> {
        self.finish(Body::cuda(body))
    }

    /// As [`launch`](Self::launch), with state that `prepare` builds as for [`run_prepared`](Self::run_prepared).
    /// If that fails, so do the schedules that use the op.
    pub fn launch_prepared<S: 'static, R: Outcome>(
        self,
        prepare: impl FnOnce() -> Result<S, Error> + 'static,
        mut body: impl FnMut(&mut S, &CudaContext) -> R + 'static,
    ) -> Declared<'a> {
        let body = move |state: &mut Result<S, Error>, context: &CudaContext| match state {
            Ok(state) => body(state, context).failure().map_or(Ok(()), Err),
            Err(error) => Err(error.to_string()),
        };
        self.finish(Body::Cuda(Box::new(Closure::with_state(prepare, body))))
    }

    /// Adds the op with a body for each device.
    pub fn run_or_launch<R: Outcome, Q: Outcome>(
        self,
        host: impl FnMut(&Context) -> R + Send + 'static,
        cuda: impl FnMut(&CudaContext) -> Q + 'static,
    ) -> Declared<'a> {
        if self.program.gpu.is_some() { self.launch(cuda) } else { self.run(host) }
    }

    /// Says that it communicates, as a call to NCCL does. It then overlaps no other communication.
    ///
    /// The search may change the order of such ops, alike on all ranks. If the messages of one end in another,
    /// order them with [`after`](Self::after).
    pub fn communicates(mut self, channel: &str) -> Self {
        self.spec.channel = Some(channel.into());
        self
    }
}

impl<'a> OpBuilder<'a, HostOp> {
    /// Lets a host op send on `channel`, blocking. It then comes after the channel's posts, and
    /// before its waits.
    pub fn channel(mut self, channel: &str) -> Self {
        self.spec.channel = Some(channel.into());
        self
    }

    /// Lets a host op or a post call collectives through [`HostContext::comm`].
    pub fn collective(mut self) -> Self {
        self.spec.collective = true;
        self
    }

    /// Says that a post is done with its buffers when it returns, because its [`Request`](crate::Request) has
    /// copies. Other ops may then change them before its wait.
    pub fn buffered(mut self) -> Self {
        self.spec.buffered = true;
        self
    }

    /// Lets a host op [end the step](HostContext::end_step) early, as a solver does on breakdown.
    ///
    /// Whatever the schedule, the ops declared before it then still run, and those declared after it do
    /// not, except to finish the messages of a channel that an earlier post has opened. In every step,
    /// the ranks agree after the op on whether any has asked to end, which costs one small reduction.
    pub fn may_end(mut self) -> Self {
        self.spec.may_end = true;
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
        self.finish(Body::Host(Box::new(Closure::with_state(prepare, body))))
    }
}
