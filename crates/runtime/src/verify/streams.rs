//! Asks the CUDA device whether ops [keep to their streams](crate::device::cuda::stray), and agrees on the answer.

use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::Kind;

use crate::device::cuda::conduct::Conduct;
use crate::device::cuda::stray::{self, BOTH_LOOKS};
use crate::verify::accesses;
use crate::verify::rig::{AS_GIVEN, Rig};
use crate::{Error, Fault, Step};

/// The records of those of `ops` that can be examined. One that communicates cannot run alone: it waits for other ranks.
fn conducts<'a>(step: &'a Step, ops: &'a [usize]) -> impl Iterator<Item = &'a Conduct> {
    let can_run_alone = |op: &&usize| {
        let declared = &step.graph().ops()[**op];
        step.gpu.is_some() && declared.kind == Kind::Device && declared.channel.is_none() && !declared.collective
    };
    ops.iter().filter(can_run_alone).map(|&op| &step.kernels.ops[op].conduct)
}

/// Has `ops` examined in their next run.
pub(crate) fn examine(step: &Step, ops: &[usize]) {
    conducts(step, ops).for_each(|conduct| conduct.examine(1));
}

/// What is wrong with the first of `ops` that has ignored its stream on this rank, with that op.
pub(crate) fn stray(step: &Step, ops: &[usize]) -> Option<(usize, String)> {
    let op = *ops.iter().find(|&&op| step.kernels.ops[op].conduct.is_stray())?;
    Some((op, stray::complaint(&step.graph().label(op))))
}

impl Step {
    /// For a tuning on live data: has each op examined in its first runs, with a warning if it ignores its stream.
    ///
    /// A look spoils the time of its step. Most fall in the steps that warm up, but those at the pieces of loops would
    /// not. So a piece is only judged by its loop.
    pub fn watch_streams(&self) {
        let mut ops = accesses::all_ops(self);
        ops.retain(|&op| self.graph().piece(op).is_none());
        for conduct in conducts(self, &ops) {
            conduct.examine(BOTH_LOOKS);
            conduct.warns.store(true, Relaxed);
        }
    }
}

impl Rig<'_> {
    fn loaded_ops(&self) -> Vec<usize> {
        let schedule = &self.step.schedule;
        schedule.actions.iter().filter_map(|action| action.op()).filter(|_| !schedule.is_original()).collect()
    }

    /// Has the loaded schedule's ops examined in their next run.
    pub fn examine_loaded(&mut self) {
        let ops = self.loaded_ops();
        examine(self.step, &ops);
        self.examined.extend(ops);
    }

    /// Collective: gives the loaded schedule's new ops every kind of look, and returns why a step failed, if one did.
    /// These steps are extra, as ops that run alone would hide the races that a comparison is to show.
    pub fn examine_new_ops(&mut self) -> Result<Option<Fault>, Error> {
        let (schedule, mut ops) = (self.step.schedule.clone(), self.loaded_ops());
        ops.retain(|&op| self.examined.insert(op));
        if conducts(self.step, &ops).next().is_some() {
            for _ in 0..BOTH_LOOKS {
                examine(self.step, &ops);
                self.start(AS_GIVEN)?;
                if let Some(failure) = self.run(&schedule, 1)? {
                    return Ok(Some(failure));
                }
            }
        }
        Ok(None)
    }

    /// Collective: what is wrong, if an op of the loaded schedule has ignored its stream on any rank.
    pub fn stray(&self) -> Result<Option<Fault>, Error> {
        match self.step.gpu {
            Some(_) => self.agree(stray(self.step, &self.loaded_ops()).map(|(_, sentence)| sentence)),
            None => Ok(None),
        }
    }
}
