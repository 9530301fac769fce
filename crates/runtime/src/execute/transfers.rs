//! How the loaded schedule's messages get from and to GPU memory.

use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::Schedule;

use crate::Step;

impl Step {
    /// Tells each message whether `schedule` has its copy.
    pub(crate) fn choose_transfers(&self, schedule: &Schedule) {
        let ops = || schedule.actions.iter().filter_map(|action| action.op());
        for (path, is_chosen) in &self.hooks.optional_copies {
            is_chosen.store(ops().any(|op| self.graph().ops()[op].path == *path), Relaxed);
        }
    }
}
