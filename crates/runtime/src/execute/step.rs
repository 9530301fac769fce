//! The executor: runs a program's ops as a checked schedule says.

use std::cell::Cell;
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_comm::Comm;
use khumbu_core::{Action, Graph, Kind, Schedule};
use khumbu_teams::Pool;

use crate::cuda::Gpu;
use crate::declare::op::HostBody;
use crate::declare::program::Hooks;
use crate::device::Device;
use crate::execute::context::Traffic;
use crate::execute::kernels::{Kernels, guarded};
use crate::{Buffers, Coordinator, Error, HostContext, lock};

/// A built program with a schedule loaded: at first its original step, or else its baseline.
pub struct Step {
    pub(crate) device: Box<dyn Device>,
    pub(crate) traffic: Traffic,
    pub(crate) kernels: Arc<Kernels>,
    pub(crate) bodies: Vec<HostBody>,
    pub(crate) buffers: Buffers,
    pub(crate) hooks: Hooks,
    pub(crate) schedule: Schedule,
    pub(crate) one_thread: Pool,
    pub(crate) ranks: Rc<dyn Coordinator>,
    pub(crate) gpu: Option<Gpu>,
    /// Its host ops may communicate without saying so, and so are never skipped.
    pub(crate) is_foreign: bool,
    /// Set once communication or the device has failed, after which ranks are no longer in step.
    pub(crate) broken: Option<Error>,
}

impl Step {
    /// The program's graph.
    pub fn graph(&self) -> &Graph {
        &self.kernels.graph
    }

    /// The program's ranks.
    pub fn comm(&self) -> &Comm {
        &self.traffic.users
    }

    /// The program's GPU, unless it is on the host device.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// Makes the next step start after the work that is now on a `cudaStream_t`. The host waits for
    /// it only if the step has a host op. On the host device it does nothing.
    ///
    /// # Errors
    /// If the driver fails.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn start_after(&mut self, stream: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.device.start_after(stream) }
    }

    /// The schedule that is loaded.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Whether the program registered its [original step](crate::Program::original).
    pub fn has_original(&self) -> bool {
        self.hooks.original.is_some()
    }

    /// The buffers.
    pub fn buffers(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    /// Checks and compiles a schedule, and prepares its ops. Every rank must load the same one.
    ///
    /// # Errors
    /// If it is not legal for the graph. Then the loaded schedule stays.
    pub fn load(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.graph().check(schedule)?;
        let mut schedule = schedule.canonical();
        schedule.original &= self.has_original();
        self.await_original()?;
        self.fatally(|step| step.device.reserve(&schedule))?;
        self.hooks.setters.iter_mut().for_each(|(parameter, set)| set(schedule.choices[*parameter].unwrap_or(0)));
        for ((_, chosen), value) in self.kernels.parameters.iter().zip(&schedule.choices) {
            chosen.store(value.unwrap_or(0), Relaxed);
        }
        for op in schedule.actions.iter().filter_map(|action| action.op()) {
            // An op whose preparation fails says so when it runs, as any failing op does.
            let failure = guarded(|| {
                self.kernels.ops[op].device.iter().for_each(|body| lock(body).prepare());
                match &mut self.bodies[op] {
                    HostBody::Code(body) => body.prepare(),
                    HostBody::Cuda(body) => body.prepare(),
                    HostBody::None | HostBody::Poll => {}
                }
                None
            });
            failure
                .into_iter()
                .for_each(|cause| self.kernels.fail(format!("preparing op {:?} {cause}", self.graph().label(op))));
        }
        self.schedule = schedule;
        Ok(())
    }

    /// Collective: runs one step. After the first few, it allocates nothing.
    ///
    /// # Errors
    /// If an op fails on this rank. The step's messages are still exchanged, so that the other
    /// ranks go on. If an op that communicates fails, that is not possible, and all ranks are aborted.
    #[inline]
    pub fn run(&mut self) -> Result<(), Error> {
        self.execute(|_| ())?;
        self.take_failure().map_or(Ok(()), |cause| Err(Error::Failed(cause)))
    }

    #[inline]
    pub(crate) fn take_failure(&mut self) -> Option<String> {
        self.kernels.failed.load(Relaxed).then(|| {
            self.kernels.failed.store(false, Relaxed);
            lock(&self.kernels.failure).take()
        })?
    }

    /// Runs a step, and calls `after` as each action ends. Only fatal failures are returned.
    #[inline]
    pub(crate) fn execute(&mut self, mut after: impl FnMut(&Buffers)) -> Result<(), Error> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        assert_eq!(self.buffers.program, self.kernels.program, "the step has another program's buffers");
        for (address, storage) in self.kernels.addresses.iter().zip(&self.buffers.storage) {
            address.store(storage.start, Relaxed);
        }
        if self.schedule.original {
            return self.run_original();
        }
        self.traffic.peers.get_mut().iter_mut().flatten().for_each(Vec::clear);
        let result = (0..self.schedule.actions.len()).try_for_each(|index| {
            match self.schedule.actions[index] {
                Action::Host { op } => self.host_op(op),
                Action::Device { op, stream } => self.device.issue(op, stream, &mut self.bodies[op]),
                Action::Record { event, stream } => self.device.record(event, stream),
                Action::StreamWait { event, stream } => self.device.stream_wait(event, stream),
                Action::HostWait { event } => self.device.host_wait(event),
            }
            .inspect(|()| after(&self.buffers))
        });
        if let Err(error) = &result {
            self.kernels.fail(error.to_string());
            self.break_off(error);
        }
        self.device.drain(result.is_err());
        result
    }

    fn run_original(&mut self) -> Result<(), Error> {
        self.fatally(|step| step.device.admit_host())?;
        let Self { hooks, buffers, .. } = self;
        let Some(cause) = guarded(|| hooks.original.as_mut()?(buffers)) else { return Ok(()) };
        let cause = format!("the original step failed: {cause}");
        if self.ranks.size() > 1 {
            // It may have left out messages that other ranks now wait for.
            return self.fatally(|_| Err(Error::Failed(cause)));
        }
        self.kernels.fail(cause);
        Ok(())
    }

    /// Waits for the work that the original step may have left on the GPU. Steps do not, because the
    /// user's own loop may gain from running ahead.
    pub(crate) fn await_original(&mut self) -> Result<(), Error> {
        self.fatally(|step| match &step.gpu {
            Some(gpu) if step.schedule.original => gpu.synchronize(),
            _ => Ok(()),
        })
    }

    /// Runs work whose failure leaves the ranks out of step, and so ends them all.
    pub(crate) fn fatally<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        work(self).inspect_err(|error| self.break_off(error))
    }

    #[cold]
    fn break_off(&mut self, error: &Error) {
        if self.broken.is_none() {
            self.broken = Some(error.clone());
            self.ranks.abort(&error.to_string());
        }
        self.traffic.pending.get_mut().iter_mut().for_each(Vec::clear);
    }

    #[inline]
    fn host_op(&mut self, op: usize) -> Result<(), Error> {
        let Self { device, traffic, kernels, bodies, one_thread, is_foreign, .. } = self;
        let body = match &mut bodies[op] {
            HostBody::None if traffic.pending.get_mut()[op].is_empty() => return Ok(()),
            HostBody::None => return self.wait(op),
            HostBody::Poll => {
                return Ok(traffic
                    .pending
                    .get_mut()
                    .iter_mut()
                    .flatten()
                    .try_for_each(|pending| pending.0.test().map(drop))?);
            }
            HostBody::Code(body) => body,
            HostBody::Cuda(_) => unreachable!("a legal schedule gives a device op a stream"),
        };
        let declared = &kernels.graph.ops()[op];
        let communicates = declared.channel.is_some() || kernels.ops[op].collective;
        if !communicates && !*is_foreign && kernels.failed.load(Relaxed) {
            return Ok(());
        }
        device.admit_host()?;
        match declared.kind {
            Kind::Post => kernels.ops[op]
                .grants
                .iter()
                .flat_map(|grant| &grant.twin)
                .for_each(|twin| lock(&twin.received).clear()),
            _ => device.host_busy(op),
        }
        traffic.filling.get_mut().clear();
        let context = HostContext { context: kernels.context(op, one_thread), traffic, receiving: Cell::new(0) };
        match kernels.observe(op, || body.run(&context)) {
            Some(cause) if communicates => return Err(Error::Failed(cause)),
            Some(cause) => kernels.fail(cause),
            None => {}
        }
        Ok(())
    }

    fn wait(&mut self, op: usize) -> Result<(), Error> {
        let (graph, pending) = (&self.kernels.graph, &mut self.traffic.pending.get_mut()[op]);
        let fault = |cause: &dyn std::fmt::Display| {
            let channel = graph.ops()[op].channel.map_or("", |channel| &graph.channels()[channel]);
            Error::Failed(format!("op {:?} failed on channel {channel:?}: {cause}", graph.label(op)))
        };
        self.kernels.ops[op].running.store(true, Relaxed);
        while let Some((transfer, _)) = pending.last_mut() {
            if !transfer.test().map_err(|cause| fault(&cause))? && self.device.host_idle() {
                continue;
            }
            let Some((transfer, wanted)) = pending.pop() else { break };
            let came = transfer.wait().map_err(|cause| fault(&cause))?;
            if let Some(wanted) = wanted.filter(|&wanted| wanted != came) {
                return Err(fault(&format_args!("a message of {came} bytes came for a receive of {wanted}")));
            }
        }
        self.kernels.ops[op].running.store(false, Relaxed);
        Ok(())
    }
}

/// The ranks that `step` runs on.
pub fn ranks(step: &Step) -> Rc<dyn Coordinator> {
    Rc::clone(&step.ranks)
}
