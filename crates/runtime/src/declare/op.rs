//! Declaring one op: what it reaches, and the code that runs it.

use std::marker::PhantomData;

use khumbu_core::{Access, Kind, OpSpec};

use crate::cuda::CudaContext;
use crate::declare::staging::Twin;
use crate::execute::context::{Grant, Mode};
use crate::execute::kernels::{Body, DeviceBody, OpState};
use crate::memory::buffer::Area;
use crate::{Context, Element, Error, HostContext, Outcome, Parameter, Program, Region};

/// What the control thread does for an op.
pub(crate) enum HostBody {
    /// Nothing: a wait has no body, and a stream's thread runs that of an op on the host device.
    None,
    Poll,
    Code(Box<dyn for<'a> Body<HostContext<'a>>>),
    Cuda(Box<dyn for<'a> Body<CudaContext<'a>>>),
}

impl HostBody {
    pub fn cuda<R: Outcome>(mut body: impl FnMut(&CudaContext) -> R + 'static) -> Self {
        Self::Cuda(Box::new(Code::plain(move |(): &mut (), context: &CudaContext| body(context))))
    }
}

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

/// Marks the builder of a host op or a post.
pub enum HostOp {}

/// An op being declared.
#[must_use = "an op is added by its `run`"]
pub struct OpBuilder<'a, K> {
    pub(crate) program: &'a mut Program,
    pub(crate) spec: OpSpec,
    pub(crate) accesses: Vec<(Area, Mode)>,
    pub(crate) collective: bool,
    pub(crate) kind: PhantomData<K>,
}

impl<'a, K> OpBuilder<'a, K> {
    pub(crate) fn access(mut self, area: Area, mode: Mode) -> Self {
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

    pub(crate) fn finish(self, device: Option<DeviceBody>, host: HostBody) -> Declared<'a> {
        let Self { program, mut spec, mut accesses, collective, .. } = self;
        let fits = accesses.len() <= 64 && accesses.iter().all(|access| access.0.program == program.buffers.program);
        program.require(fits, || {
            format!("op {:?} may declare at most 64 accesses, all to this program's buffers", spec.name)
        });
        accesses.retain(|_| fits);
        let (runs, wanted) = match program.gpu {
            Some(_) => (matches!(host, HostBody::Cuda(_)), "CUDA; end it with `launch`"),
            None => (device.is_some(), "the host device; end it with `run`"),
        };
        program.require(runs || spec.kind != Kind::Device, || format!("op {:?} has no body for {wanted}", spec.name));
        let (twins, name) = (program.twins(&spec, &accesses), spec.name.clone());
        program.stage(&name, &accesses, &twins, Mode::Reads);
        let grant = |(&(area, mode), twin): (&(Area, Mode), &Option<Twin>)| {
            let reached = twin.as_ref().map_or(area, |twin| twin.area);
            let region = if reached.whole { Vec::new() } else { reached.spans[..reached.dimensions.into()].to_vec() };
            let access = Access { buffer: program.buffers.names[reached.buffer as usize].clone(), region };
            [&mut spec.reads, &mut spec.writes, &mut spec.accumulates][mode as usize].push(access);
            let rival = |(other, how): &(Area, Mode)| (mode != *how || mode == Mode::Writes) && area.may_overlap(other);
            Grant {
                area,
                mode,
                twin: twin.clone(),
                on_gpu: program.buffers.storage[area.buffer as usize].gpu.is_some(),
                rivals: accesses.iter().enumerate().map(|(index, other)| u64::from(rival(other)) << index).sum(),
            }
        };
        let grants = accesses.iter().zip(&twins).map(grant).collect();
        program.ops.push((OpState::new(grants, collective, device), host));
        let place = program.spec.ops.len();
        program.spec.ops.push(spec);
        program.stage(&name, &accesses, &twins, Mode::Writes);
        Declared(&mut program.spec.ops[place])
    }
}

pub(crate) struct Code<P, S, F>(Option<P>, Option<S>, F);

impl<F> Code<fn(), (), F> {
    pub fn plain(body: F) -> Self {
        Self(None, Some(()), body)
    }
}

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
        self.finish(Some(Box::new(Code(Some(prepare), None, body))), HostBody::None)
    }

    /// Adds the op to a program on a GPU. `body` runs when the op is issued, and only enqueues.
    pub fn launch<R: Outcome>(self, body: impl FnMut(&CudaContext) -> R + 'static) -> Declared<'a> {
        self.finish(None, HostBody::cuda(body))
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
        self.finish(None, HostBody::Cuda(Box::new(Code(Some(prepare), None, body))))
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
