//! From a program's declarations to a step.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use khumbu_bell::cpus::cores_among;
use khumbu_core::{Candidate, Graph, MAX_STREAMS, Notation, Schedule, Spec};
use khumbu_teams::Pool;

use crate::body::bindings::{Bindings, Frame};
use crate::body::messages::Traffic;
use crate::body::op::{Body, CudaCode, Op, StreamCode};
use crate::declare::ranks::{unite_edges, unite_ops};
use crate::device::Device;
use crate::device::SLOTS;
use crate::device::cuda::CudaDevice;
use crate::device::delayed::Delayed;
use crate::device::host::{HostDevice, Resources};
use crate::device::kernels::{Kernels, OpState};
use crate::execute::agreement::{agree_on_device, agree_on_hooks};
use crate::execute::ahead::reaches_swapped_memory;
use crate::execute::baseline::share_baseline;
use crate::execute::caches;
use crate::execute::cuts::{Cuts, Tiling};
use crate::execute::executor::Control;
use crate::execute::plan::Plan;
use crate::execute::stretch::Stretch;
use crate::execute::trust::Trust;
use crate::{Coordinator, DefaultFloats, Error, Program, Step};

const STACK: usize = 8 << 20;
/// Fortran keeps whole arrays there. Only what is used takes memory.
const FOREIGN_STACK: usize = 256 << 20;

impl Program {
    /// Collective: checks the program, and loads its original step, or else its baseline.
    ///
    /// # Errors
    /// On every rank, if the graph is wrong on any, or the ranks' graphs contradict each other.
    pub fn build(mut self) -> Result<Step, Error> {
        let _floats = DefaultFloats::enter();
        super::allocator::settle();
        let own = self.comm.duplicate()?;
        let ranks: Rc<dyn Coordinator> = self.foreign.clone().unwrap_or_else(|| Rc::new(own.clone()));
        let mut ops = ranks.agree(self.take_ops())?;
        agree_on_device(&*ranks, self.gpu.is_some())?;
        let must_ask =
            self.notation == Notation::Clauses && reaches_swapped_memory(&ops, &self.buffers, &self.hooks.swaps);
        let united = unite_ops(&*ranks, &self.spec, self.notation)?;
        let mut graph = unite_edges(&*ranks, united, &self.spec, self.notation)?;
        let loops = std::mem::take(&mut self.loops);
        // Steps that run together are tested and timed together, so they must be able to run in a row.
        let most_steps = self.hooks.most_held.min(self.hooks.longest_batch.unwrap_or(usize::MAX));
        let most_steps = if self.spec.run_ahead { -ranks.max(-(most_steps as f64))? as usize } else { 1 };
        let tiling = self.gpu.is_none().then(|| Tiling { caches: caches::of_this_machine(&self.buffers), most_steps });
        let cuts = Cuts::add(&*ranks, &mut graph, &self.spec, loops, &mut ops, tiling)?;

        let parameters = find_parameters(&graph, &self.spec);
        agree_on_hooks(&*ranks, &graph, &ops, &parameters, &mut self.hooks)?;
        share_baseline(&*ranks, &graph, &ops, &mut self.hooks)?;

        let are_reaches_enforced = self.are_reaches_enforced();
        let Self { comm, spec, buffers, parameters: settings, hooks, gpu, foreign, .. } = self;
        let Parts { states, controls, on_streams, on_gpu } = Parts::of(&graph, ops, &parameters);
        let traffic = Traffic::new(&graph, own, comm.duplicate()?);
        let slots = if spec.run_ahead { SLOTS } else { 1 };
        let bindings = Bindings {
            program: buffers.program,
            names: buffers.names.clone(),
            slots: (0..slots).map(|_| Frame::new(buffers.names.len())).collect(),
            was_asked: false.into(),
            parameters: settings,
        };
        let may_end = graph.ops().iter().any(|op| op.may_end);
        let uses_threads = !hooks.stays_on_thread;
        let kernels = Arc::new(Kernels::new(graph, bindings, states, uses_threads));
        let device: Box<dyn Device> = if let Some(gpu) = &gpu {
            Box::new(CudaDevice::new(gpu.clone(), Arc::clone(&kernels), on_gpu, ranks.size() > 1))
        } else {
            let resources = match foreign {
                Some(_) => Resources {
                    cores: cores_among(ranks.on_node()?.1).max(1),
                    pooled: 1,
                    stack: uses_threads.then_some(FOREIGN_STACK),
                },
                None => Resources { cores: comm.cores(), pooled: comm.cores(), stack: Some(STACK) },
            };
            let host = HostDevice::new(Arc::clone(&kernels), on_streams, resources);
            match hooks.latencies {
                Some(latencies) => Box::new(Delayed { host, latencies }),
                None => Box::new(host),
            }
        };
        let mut step = Step {
            device,
            traffic,
            kernels,
            controls,
            buffers,
            hooks,
            cuts,
            trust: Trust { are_reaches_enforced, ..Trust::default() },
            parameters,
            schedule: Schedule::default().into(),
            plan: Plan::default(),
            one_thread: Pool::new(1).expect("a pool of one starts no thread"),
            ranks,
            gpu,
            stretch: Stretch::new(must_ask),
            may_end,
            ended_early: false,
            tests: None,
            broken: None,
        };
        let loaded = step.baseline(MAX_STREAMS).and_then(|own| {
            let first = own.unwrap_or_else(|| step.graph().default_schedule());
            step.load(&Candidate::new(first, step.has_original()))
        });
        step.ranks.agree(loaded)?;
        Ok(step)
    }
}

/// For each parameter of this rank's spec, its index among the graph's choices.
fn find_parameters(graph: &Graph, own: &Spec) -> Vec<usize> {
    let find = |name: &str| graph.choices().iter().position(|choice| choice.is_parameter && choice.name == name);
    own.parameters.iter().map(|own| find(&own.name).expect("the graph has every rank's parameters")).collect()
}

/// This rank's ops, taken apart for those who run them. Each list has an entry for each op of the graph.
#[derive(Default)]
struct Parts {
    states: Vec<OpState>,
    controls: Vec<Option<Control>>,
    on_streams: Vec<Option<StreamCode>>,
    on_gpu: Vec<Option<CudaCode>>,
}

impl Parts {
    fn of(graph: &Graph, ops: Vec<Op>, parameters: &[usize]) -> Self {
        let mut own: HashMap<String, Op> = ops.into_iter().map(|op| (op.id.clone(), op)).collect();
        let mut parts = Self::default();
        for declared in graph.ops() {
            let state = parts.states.push_mut(OpState::default());
            let control = parts.controls.push_mut(None);
            let (on_stream, on_gpu) = (parts.on_streams.push_mut(None), parts.on_gpu.push_mut(None));
            let Some(Op { grants, body, communication, .. }) = own.remove(&declared.path) else { continue };
            let used = (0..parameters.len()).filter(|&own| declared.parameters.contains(&parameters[own]));
            *state = OpState::new(grants, used.collect());
            let control = control.insert(Control { body: None, communication });
            match body {
                Body::None => {}
                Body::Host(code) => control.body = Some(code),
                Body::Stream(code) => *on_stream = Some(code),
                Body::Cuda(code) => *on_gpu = Some(code),
            }
        }
        assert!(own.is_empty(), "the graph has every rank's ops");
        parts
    }
}
