//! From a program's declarations to a step, and to its baseline.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use khumbu_core::{Graph, Issue, Kind, Schedule, did_you_mean};
use khumbu_teams::Pool;

use crate::cuda::CudaDevice;
use crate::device::Device;
use crate::device::host::HostDevice;
use crate::execute::context::Traffic;
use crate::execute::kernels::Kernels;
use crate::{Coordinator, Error, Program, Step};

const NO_ORIGINAL: &str = "no original step is registered, though other ranks have one; register it on all";
const STACK: usize = 8 << 20;
/// Fortran keeps whole arrays there. Only what is used takes memory.
const FOREIGN_STACK: usize = 256 << 20;

/// The cores of a rank that shares its node with `neighbours`, itself included.
fn cores(neighbours: usize) -> usize {
    // A launcher that binds ranks has already divided the cores; one that does not has left all to each.
    // SAFETY: the call has no preconditions.
    let online = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1);
    std::thread::available_parallelism().map_or(1, usize::from).min(online / neighbours).max(1)
}

impl Program {
    /// Collective: checks the program, and loads its original step, or else its baseline.
    ///
    /// # Errors
    /// On every rank, if the graph is wrong on any, or ranks declared different graphs.
    pub fn build(self) -> Result<Step, Error> {
        let Self { comm, spec, buffers, parameters, ops, hooks, mistake, gpu, foreign, .. } = self;
        let (own, is_foreign) = (comm.duplicate()?, foreign.is_some());
        let ranks: Rc<dyn Coordinator> = foreign.unwrap_or_else(|| Rc::new(own.clone()));
        let graph = mistake.map_or_else(|| Graph::new(spec).map_err(|fault| fault.to_string()), Err);
        let graph = graph.and_then(|graph| {
            let known = || graph.choices().iter().map(|choice| choice.name.as_str());
            let Some(name) = hooks.equivalent.iter().find(|name| known().all(|other| other != *name)) else {
                return Ok(graph);
            };
            Err(format!(
                "{name:?} is declared equivalent, but is no choice or parameter{}",
                did_you_mean(name, known())
            ))
        });
        let outline = graph.as_ref().map(|graph| graph.outline().join("\n")).unwrap_or_default();
        let first = ranks.share(&outline, 0)?;
        let [lines, first] = [&outline, &first].map(|outline| outline.lines().chain(["nothing more"]));
        let difference = lines.zip(first).find(|(own, first)| own != first);
        let difference = difference
            .map(|(own, first)| format!("the graph differs from rank 0's: it has {own}, where rank 0 has {first}"));
        if let Some(complaint) = ranks.first_complaint(graph.as_ref().err().cloned().or(difference))? {
            return Err(Error::Input(complaint));
        }
        let graph = graph.map_err(Error::Input)?;
        let any_original = ranks.max(u8::from(hooks.original.is_some()).into())? > 0.0;
        let lacking = any_original && hooks.original.is_none();
        if let Some(complaint) = ranks.first_complaint(lacking.then(|| NO_ORIGINAL.into()))? {
            return Err(Error::Input(complaint));
        }

        let (states, bodies): (Vec<_>, Vec<_>) = ops.into_iter().unzip();
        let traffic = Traffic {
            own,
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
        let device: Box<dyn Device> = match &gpu {
            Some(gpu) => Box::new(CudaDevice::new(gpu.clone(), Arc::clone(&kernels))),
            None if is_foreign => {
                Box::new(HostDevice::new(Arc::clone(&kernels), cores(ranks.on_node()?.1), 1, FOREIGN_STACK))
            }
            None => Box::new(HostDevice::new(Arc::clone(&kernels), comm.cores(), comm.cores(), STACK)),
        };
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
            ranks,
            gpu,
            is_foreign,
        };
        let loaded = baseline(&step, khumbu_core::MAX_STREAMS).and_then(|own| {
            let mut first = own.unwrap_or_else(|| step.graph().default_schedule());
            first.original = step.has_original();
            step.load(&first)
        });
        step.ranks.agree(loaded)?;
        Ok(step)
    }
}

/// The program's own baseline folded onto `streams`, if it has one.
pub fn baseline(step: &Step, streams: usize) -> Result<Option<Schedule>, Error> {
    let (graph, hooks) = (step.graph(), &step.hooks);
    if hooks.baseline.is_empty() {
        return Ok(None);
    }
    let choices = graph.choose(|_| 0);
    let (dag, mut order) = (graph.dag(&choices), Vec::<Issue>::new());
    let name = |op: &usize| graph.ops()[*op].name.as_str();
    let listed = |op: &usize| hooks.baseline.iter().find(|listed| listed.0 == name(op));
    let lacking = |op: usize, order: &[Issue]| {
        dag.predecessors(op).iter().find(|&&early| order.iter().all(|issue| issue.op != early))
    };
    // A staging copy goes as early as it can, on the stream of a neighbour in the graph.
    let mut staging: Vec<usize> =
        dag.ops().iter().copied().filter(|op| hooks.staging.contains(op) && listed(op).is_none()).collect();
    let mut stage = |order: &mut Vec<Issue>| {
        while let Some(place) = staging.iter().position(|&op| lacking(op, order).is_none()) {
            let op = staging.remove(place);
            let mut near = dag
                .predecessors(op)
                .iter()
                .chain(dag.successors(op))
                .filter(|&&op| graph.ops()[op].kind == Kind::Device);
            order.push(Issue { op, stream: Some(near.find_map(listed).map_or(0, |listed| listed.1 % streams)) });
        }
    };
    for (wanted, stream) in &hooks.baseline {
        stage(&mut order);
        let hint = || did_you_mean(wanted, dag.ops().iter().map(name));
        let unknown = || Error::Input(format!("the baseline names op {wanted:?}, which does not exist{}", hint()));
        let &op = dag.ops().iter().find(|op| name(op) == wanted).ok_or_else(unknown)?;
        if let Some(early) = lacking(op, &order) {
            return Err(Error::Input(format!("the baseline must list {:?} before {wanted:?}", name(early))));
        } else if order.iter().any(|issue| issue.op == op) {
            return Err(Error::Input(format!("the baseline lists op {wanted:?} twice")));
        }
        order.push(Issue { op, stream: (graph.ops()[op].kind == Kind::Device).then_some(stream % streams) });
    }
    stage(&mut order);
    if let Some(missing) = dag.ops().iter().find(|&&op| order.iter().all(|issue| issue.op != op)) {
        return Err(Error::Input(format!("the baseline leaves out op {:?}", name(missing))));
    }
    Ok(Some(graph.place(choices, &order)))
}

/// Whether the program declared all values of a choice equivalent.
pub fn equivalent(step: &Step, choice: usize) -> bool {
    step.hooks.equivalent.contains(&step.graph().choices()[choice].name)
}
