//! A schedule's actions in words.

use rustc_hash::FxHashMap;

use crate::{Action, Graph, Schedule};

impl Graph {
    /// For each action of a legal schedule: who acts, and what it does, in words.
    pub fn describe(&self, schedule: &Schedule) -> Vec<(String, String)> {
        let carried = if self.runs_ahead(schedule) { ", as it was last recorded" } else { "" };
        let (mut latest, mut marks) = (FxHashMap::default(), FxHashMap::default());
        let dag = self.late_choice().map(|_| self.dag(&schedule.choices));
        let label = |op: usize| match dag.as_ref().is_some_and(|dag| dag.is_late(op)) {
            true => self.label(op) + ", of the step before",
            false => self.label(op),
        };
        let describe = |action: &Action| {
            let text = match *action {
                Action::Host { op } => label(op),
                Action::Device { op, stream } => {
                    latest.insert(stream, &self.ops()[op].name);
                    label(op) + if schedule.is_urgent(stream) { ", at high priority" } else { "" }
                }
                Action::Record { event, stream } => {
                    marks
                        .insert(event, latest.get(&stream).map_or_else(String::new, |name| format!(" (after {name})")));
                    format!("record event {event}")
                }
                Action::StreamWait { event, .. } | Action::HostWait { event } => {
                    format!("wait for event {event}{}", marks.get(&event).map_or(carried, String::as_str))
                }
            };
            (action.stream().map_or_else(|| "host".into(), |stream| format!("stream {stream}")), text)
        };
        schedule.actions.iter().map(describe).collect()
    }
}
