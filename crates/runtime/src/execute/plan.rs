//! A schedule, compiled for one rank: all that can be decided before a step is decided here.

use khumbu_core::replay::{Move, Replay};
use khumbu_core::{Action, Graph, Kind, Schedule};

use crate::body::op::Communication;

/// What this rank does for one action of the schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    /// The action issues an op that this rank lacks, or that an early end leaves out.
    Nothing,
    Host {
        op: usize,
    },
    /// Runs the op if this rank has it, and then learns whether any rank ends the step. If one does, the
    /// step goes on by the plan's ending of that index.
    MayEnd {
        op: usize,
        ending: usize,
    },
    Post {
        op: usize,
    },
    Poll {
        op: usize,
    },
    Wait {
        op: usize,
    },
    Issue {
        op: usize,
        stream: usize,
    },
    Record {
        event: usize,
        stream: usize,
    },
    StreamWait {
        event: usize,
        stream: usize,
    },
    HostWait {
        event: usize,
    },
    /// Stands for all actions of a segment, at the first of them.
    Replay {
        segment: usize,
        is_due: bool,
    },
}

impl Instruction {
    /// What is left of the instruction for an op, where that op does not run.
    #[inline]
    pub fn left_out(self) -> Self {
        match self {
            Self::Replay { segment, .. } => Self::Replay { segment, is_due: false },
            _ => Self::Nothing,
        }
    }
}

/// Which step an action belongs to, in a pass of steps that run ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A sync belongs to every pass.
    Sync,
    Early,
    Late,
}

#[derive(Default)]
pub(super) struct Plan {
    /// One for each action.
    pub instructions: Vec<Instruction>,
    /// For each op that may end the step, the instructions that apply once it has.
    pub endings: Vec<Vec<Instruction>>,
    pub runs_ahead: bool,
    /// One for each action, or none if no op is late.
    pub stages: Vec<Stage>,
}

impl Plan {
    pub fn has_late_ops(&self) -> bool {
        !self.stages.is_empty()
    }

    /// `own` gives an op's communication, or `None` if this rank lacks the op. The schedule must be legal.
    pub fn compile(
        graph: &Graph,
        schedule: &Schedule,
        replay: Option<&Replay>,
        own: impl Fn(usize) -> Option<Communication>,
    ) -> Self {
        let ops = schedule.actions.iter().filter_map(|action| action.op());
        let enders: Vec<usize> = ops.filter(|&op| graph.ops()[op].may_end).collect();
        let instruction = |action: &Action| match *action {
            Action::Host { op } => {
                match (enders.iter().position(|&ender| ender == op), own(op), graph.ops()[op].kind) {
                    (Some(ending), ..) => Instruction::MayEnd { op, ending },
                    (_, None, _) => Instruction::Nothing,
                    (_, Some(Communication::Poll), _) => Instruction::Poll { op },
                    (_, _, Kind::Post) => Instruction::Post { op },
                    (_, _, Kind::Wait) => Instruction::Wait { op },
                    _ => Instruction::Host { op },
                }
            }
            Action::Device { op, stream } => {
                own(op).map_or(Instruction::Nothing, |_| Instruction::Issue { op, stream })
            }
            Action::Record { event, stream } => Instruction::Record { event, stream },
            Action::StreamWait { event, stream } => Instruction::StreamWait { event, stream },
            Action::HostWait { event } => Instruction::HostWait { event },
        };
        let replayed = |each: &Move| match *each {
            Move::Nothing => Instruction::Nothing,
            Move::Direct(action) => instruction(&action),
            Move::Launch(segment) => Instruction::Replay { segment, is_due: true },
        };
        let instructions: Vec<Instruction> = match replay {
            Some(replay) => replay.moves.iter().map(replayed).collect(),
            None => schedule.actions.iter().map(instruction).collect(),
        };

        // Syncs always stay, so the ops that still run are ordered as they were.
        let ending = |&ender: &usize| {
            let runs = survivors(graph, schedule, ender);
            let keep = |(action, &instruction): (&Action, &Instruction)| {
                if action.op().is_none_or(|op| runs[op]) { instruction } else { instruction.left_out() }
            };
            schedule.actions.iter().zip(&instructions).map(keep).collect()
        };
        let (runs_ahead, stages) = (graph.runs_ahead(schedule), stages(graph, schedule));
        Self { endings: enders.iter().map(ending).collect(), instructions, runs_ahead, stages }
    }
}

fn stages(graph: &Graph, schedule: &Schedule) -> Vec<Stage> {
    let dag = graph.dag(&schedule.choices);
    let stage = |action: &Action| match action.op() {
        Some(op) if dag.is_late(op) => Stage::Late,
        Some(_) => Stage::Early,
        None => Stage::Sync,
    };
    let stages: Vec<Stage> = schedule.actions.iter().map(stage).collect();
    if stages.contains(&Stage::Late) { stages } else { Vec::new() }
}

/// For each op, whether it runs in a step that `ender` ends. That depends on the graph alone, and not on
/// the order, so all schedules leave the same results.
fn survivors(graph: &Graph, schedule: &Schedule, ender: usize) -> Vec<bool> {
    let (dag, ops) = (graph.dag(&schedule.choices), graph.ops());
    let mut runs = vec![false; ops.len()];
    let mut is_open = vec![false; graph.channels().len()];
    for &op in dag.ops().iter().filter(|&&op| !dag.precedes(ender, op)) {
        runs[op] = true;
        if let (Kind::Post, Some(channel)) = (ops[op].kind, ops[op].channel) {
            is_open[channel] = true;
        }
    }
    // A receive that was posted needs its send, even if that comes after the end. Posts precede their waits here.
    for &op in dag.ops() {
        runs[op] |= match ops[op].kind {
            Kind::Host | Kind::Post => !ops[op].may_end && ops[op].channel.is_some_and(|channel| is_open[channel]),
            Kind::Wait => ops[op].posts.iter().any(|&post| runs[post]),
            _ => false,
        };
    }
    runs
}
