//! The executor: runs a program's ops as a checked schedule says.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_comm::Comm;
use khumbu_core::{Action, Graph, Issue, Kind, Schedule, did_you_mean};
use khumbu_teams::Pool;

use crate::context::Traffic;
use crate::device::Device;
use crate::kernels::{Kernels, guarded};
use crate::program::{Hooks, HostBody};
use crate::streams::HostDevice;
use crate::{Buffers, Error, HostContext, Program, first_complaint, lock};

/// A built program with a schedule loaded: at first, its baseline.
pub struct Step {
    device: Box<dyn Device>,
    pub(crate) traffic: Traffic,
    pub(crate) kernels: Arc<Kernels>,
    bodies: Vec<HostBody>,
    pub(crate) buffers: Buffers,
    pub(crate) hooks: Hooks,
    pub(crate) schedule: Schedule,
    one_thread: Pool,
    /// Set once communication has failed, after which ranks are no longer in step.
    broken: Option<Error>,
}

impl Program {
    /// Collective: checks the program, and loads its baseline.
    ///
    /// # Errors
    /// On every rank, if the graph is wrong on any, or ranks declared different graphs.
    pub fn build(self) -> Result<Step, Error> {
        let Self { comm, spec, buffers, parameters, ops, hooks, mistake } = self;
        let graph = mistake.map_or_else(|| Graph::new(spec).map_err(|fault| fault.to_string()), Err);
        let outline = graph.as_ref().map(|graph| graph.outline().join("\n")).unwrap_or_default();
        let first = String::from_utf8_lossy(&comm.broadcastv(outline.as_bytes(), 0)?).into_owned();
        let [own, first] = [&outline, &first].map(|outline| outline.lines().chain(["nothing more"]));
        let difference = own.zip(first).find(|(own, first)| own != first);
        let difference = difference
            .map(|(own, first)| format!("the graph differs from rank 0's: it has {own}, where rank 0 has {first}"));
        if let Some(complaint) = first_complaint(&comm, graph.as_ref().err().cloned().or(difference))? {
            return Err(Error::Input(complaint));
        }
        let graph = graph.map_err(Error::Input)?;

        let (states, bodies): (Vec<_>, Vec<_>) = ops.into_iter().unzip();
        let traffic = Traffic {
            own: comm.duplicate()?,
            users: comm.duplicate()?,
            pending: RefCell::new(bodies.iter().map(|_| Vec::new()).collect()),
            peers: RefCell::new(vec![Default::default(); graph.channels().len()]),
            filling: RefCell::default(),
        };
        let (profiling, failed, failure) = Default::default();
        let (program, names, addresses) =
            (buffers.program, buffers.names.clone(), buffers.names.iter().map(|_| Default::default()).collect());
        let kernels =
            Arc::new(Kernels { graph, program, names, addresses, parameters, ops: states, profiling, failed, failure });
        let device = Box::new(HostDevice::new(Arc::clone(&kernels), comm.cores()));
        let one_thread = Pool::new(1).expect("a pool of one starts no thread");
        let mut step = Step {
            device,
            traffic,
            kernels,
            bodies,
            buffers,
            hooks,
            schedule: Schedule::default(),
            one_thread,
            broken: None,
        };
        step.load(&step.baseline(khumbu_core::MAX_STREAMS)?)?;
        Ok(step)
    }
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

    /// The schedule that is loaded.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The buffers.
    pub fn buffers(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    /// The program's own baseline folded onto `streams`, or else declaration order on one stream.
    pub(crate) fn baseline(&self, streams: usize) -> Result<Schedule, Error> {
        let graph = self.graph();
        if self.hooks.baseline.is_empty() {
            return Ok(graph.default_schedule());
        }
        let choices = graph.choose(|_| 0);
        let (dag, mut order) = (graph.dag(&choices), Vec::new());
        let name = |op: &usize| graph.ops()[*op].name.as_str();
        for (wanted, stream) in &self.hooks.baseline {
            let unknown = || {
                Error::Input(format!(
                    "the baseline names op {wanted:?}, which does not exist{}",
                    did_you_mean(wanted, dag.ops().iter().map(name))
                ))
            };
            let &op = dag.ops().iter().find(|op| name(op) == wanted).ok_or_else(unknown)?;
            if let Some(early) =
                dag.predecessors(op).iter().find(|&&early| order.iter().all(|issue: &Issue| issue.op != early))
            {
                return Err(Error::Input(format!("the baseline must list {:?} before {wanted:?}", name(early))));
            }
            order.push(Issue { op, stream: (graph.ops()[op].kind == Kind::Device).then_some(stream % streams) });
        }
        if let Some(missing) = dag.ops().iter().find(|&&op| order.iter().all(|issue| issue.op != op)) {
            return Err(Error::Input(format!("the baseline leaves out op {:?}", name(missing))));
        }
        Ok(graph.place(choices, &order))
    }

    /// Checks and compiles a schedule, and prepares its ops. Every rank must load the same one.
    ///
    /// # Errors
    /// If it is not legal for the graph. Then the loaded schedule stays.
    pub fn load(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.graph().check(schedule)?;
        let schedule = schedule.canonical();
        self.device.reserve(schedule.streams(), schedule.actions.len())?;
        for ((_, chosen), value) in self.kernels.parameters.iter().zip(&schedule.choices) {
            chosen.store(value.unwrap_or(0), Relaxed);
        }
        for op in schedule.actions.iter().filter_map(|action| action.op()) {
            // An op whose preparation fails says so when it runs, as any failing op does.
            let failure = guarded(|| {
                self.kernels.ops[op].device.iter().for_each(|body| lock(body).prepare());
                if let HostBody::Code(body) = &mut self.bodies[op] {
                    body.prepare();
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
        self.execute(|| ())?;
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
    pub(crate) fn execute(&mut self, mut after: impl FnMut()) -> Result<(), Error> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        assert_eq!(self.buffers.program, self.kernels.program, "the step has another program's buffers");
        for (address, storage) in self.kernels.addresses.iter().zip(&mut self.buffers.storage) {
            address.store(storage.bytes().as_mut_ptr(), Relaxed);
        }
        self.traffic.peers.get_mut().iter_mut().flatten().for_each(Vec::clear);
        let result = (0..self.schedule.actions.len()).try_for_each(|index| {
            match self.schedule.actions[index] {
                Action::Host { op } => self.host_op(op),
                Action::Device { op, stream } => self.device.issue(op, stream),
                Action::Record { event, stream } => self.device.record(event, stream),
                Action::StreamWait { event, stream } => self.device.stream_wait(event, stream),
                Action::HostWait { event } => self.device.host_wait(event),
            }
            .inspect(|()| after())
        });
        if let Err(error) = &result {
            self.kernels.fail(error.to_string());
            self.broken = Some(error.clone());
            self.traffic.own.abort(&error.to_string());
            self.traffic.pending.get_mut().iter_mut().for_each(Vec::clear);
        }
        self.device.drain();
        result
    }

    #[inline]
    fn host_op(&mut self, op: usize) -> Result<(), Error> {
        let Self { device, traffic, kernels, bodies, one_thread, .. } = self;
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
        };
        let declared = &kernels.graph.ops()[op];
        let communicates = declared.channel.is_some() || kernels.ops[op].collective;
        if !communicates && kernels.failed.load(Relaxed) {
            return Ok(());
        }
        if declared.kind == Kind::Host {
            device.host_busy(op);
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
