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

    /// Whether one of the graph's choices is between a direct and a staged transfer.
    pub(crate) fn is_transfer(&self, choice: usize) -> bool {
        let graph = self.graph();
        let mut alternatives = graph.ops().iter().filter(|op| op.alternative == Some((choice, 1)));
        // A copy in a compound of the user's has another name than the choice.
        alternatives.any(|op| op.name == graph.choices()[choice].name && self.hooks.staging.contains(&op.path))
    }
}
