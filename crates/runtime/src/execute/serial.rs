//! Running a step one op at a time, so that the caller can look at the buffers, and change them, in between.

use khumbu_core::loops::{Call, Tile};
use khumbu_core::{Action, Graph, Kind, Schedule};

use crate::body::looped::LoopBody;
use crate::execute::plan::Instruction;
use crate::{Error, Step, lock};

/// The schedule in which each op of `order` is done before the next begins. None is late, and none is replayed.
pub(crate) fn schedule(graph: &Graph, choices: &[Option<usize>], order: &[usize]) -> Schedule {
    let actions = |(event, &op): (usize, &usize)| match graph.ops()[op].kind {
        Kind::Device => {
            vec![Action::Device { op, stream: 0 }, Action::Record { event, stream: 0 }, Action::HostWait { event }]
        }
        _ => vec![Action::Host { op }],
    };
    Schedule::new(plain(graph, choices), order.iter().enumerate().flat_map(actions).collect())
}

/// The same choices, with no op late, and none replayed.
pub(crate) fn plain(graph: &Graph, choices: &[Option<usize>]) -> Vec<Option<usize>> {
    let mut choices = graph.without_late_ops(choices);
    graph.replay_choice().into_iter().for_each(|replay| choices[replay] = Some(0));
    choices
}

/// A step that is under way, by the loaded [`schedule`].
pub(crate) struct Serial {
    /// The plan's ending that applies, once an op has ended the step.
    ending: Option<usize>,
}

impl Serial {
    pub fn begin(step: &mut Step) -> Result<Self, Error> {
        step.check_unbroken()?;
        step.bind(0);
        step.kernels.early_slot.store(0, std::sync::atomic::Ordering::Relaxed);
        step.ended_early = false;
        step.traffic.begin_step();
        step.fatally(|step| step.device.begin_step().and_then(|()| step.device.admit_host()))?;
        Ok(Self { ending: None })
    }

    fn instruction(&self, step: &Step, op: usize) -> Instruction {
        let place = step.schedule.actions.iter().position(|action| action.op() == Some(op));
        self.ending.map_or(&step.plan.instructions, |ending| &step.plan.endings[ending])
            [place.expect("it is scheduled")]
    }

    /// Whether this rank has the op, and no early end has left it out.
    pub fn is_due(&self, step: &Step, op: usize) -> bool {
        self.instruction(step, op) != Instruction::Nothing
    }

    /// Runs an op to its end. Only a fatal failure is returned.
    pub fn run(&mut self, step: &mut Step, op: usize) -> Result<(), Error> {
        let instructions = match self.instruction(step, op) {
            issue @ Instruction::Issue { .. } => &issue_and_wait(issue)[..],
            other => &[other],
        };
        self.ending = step.begin_launch(false).carry_out_all(instructions)?.or(self.ending);
        step.ended_early = self.ending.is_some();
        Ok(())
    }
}

fn issue_and_wait(issue: Instruction) -> [Instruction; 3] {
    [issue, Instruction::Record { event: 0, stream: 0 }, Instruction::HostWait { event: 0 }]
}

impl Step {
    /// During a [`Serial`] step: runs some iterations of one of this rank's loops. On the host, that needs no other thread.
    pub(crate) fn run_tile(&mut self, op: usize, tile: Tile) -> Result<(), Error> {
        let (looped, calls) = self.cuts.loops[&op].clone();
        if let LoopBody::Stream(_) = looped.body {
            let call = || looped.call(&self.kernels.context(op, &self.one_thread), &tile, &mut Vec::new());
            if let Some(cause) = (!self.kernels.has_failed()).then(|| self.kernels.observe(op, call)).flatten() {
                self.kernels.fail(cause);
            }
            return Ok(());
        }
        let whole = std::mem::replace(&mut *lock(&calls), vec![Call { op: 0, tile }]);
        let ran = self.begin_launch(false).carry_out_all(&issue_and_wait(Instruction::Issue { op, stream: 0 }));
        *lock(&calls) = whole;
        ran.map(drop)
    }
}
