//! The legality check for steps that run ahead. Like the check of one step, it shares no logic with the generator.
//!
//! It walks the actions pass after pass, and keeps for the host, each stream and each event the set of the first
//! step's ops that are surely done by then. All steps are issued alike, so what holds of the first holds of each.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::tables::Tie;
use crate::{Action, Graph, Illegal, Schedule};

impl Graph {
    /// Checks that each op comes after all that it depends on, in its own step and in earlier ones. The schedule must
    /// have passed the check of one pass.
    pub(crate) fn check_cycle(&self, schedule: &Schedule) -> Result<(), Illegal> {
        let cycle = self.cycle(&schedule.choices);
        let mut ties_to = vec![Vec::new(); self.ops().len()];
        cycle.ties.iter().for_each(|tie| ties_to[tie.to].push(tie));
        let last_step = cycle.ties.iter().map(|tie| tie.steps).max().unwrap_or(0);

        let none = FixedBitSet::with_capacity(self.ops().len());
        let mut host = none.clone();
        let mut streams: FxHashMap<usize, FixedBitSet> = FxHashMap::default();
        let mut events: FxHashMap<usize, FixedBitSet> = FxHashMap::default();
        for pass in 0..=last_step + 1 {
            for &action in &schedule.actions {
                let done = match action.stream() {
                    None => &mut host,
                    Some(stream) => {
                        let done = streams.entry(stream).or_insert_with(|| none.clone());
                        done.union_with(&host);
                        done
                    }
                };
                match action {
                    Action::Record { event, .. } => drop(events.insert(event, done.clone())),
                    Action::StreamWait { event, .. } | Action::HostWait { event } => {
                        done.union_with(events.get(&event).unwrap_or(&none));
                    }
                    Action::Host { op } | Action::Device { op, .. } => {
                        // A late op belongs to the step before, and the first pass has none of those.
                        let Some(step) = pass.checked_sub(cycle.late[op].into()) else { continue };
                        if let Some(tie) = ties_to[op].iter().find(|tie| tie.steps == step && !done[tie.from]) {
                            return Err(self.not_covered(tie));
                        }
                        if step == 0 {
                            done.insert(op);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn not_covered(&self, tie: &Tie) -> Illegal {
        let (before, after) = (&self.ops()[tie.from].name, &self.ops()[tie.to].name);
        let step = match tie.steps {
            0 => "the same step".into(),
            1 => "the next step".into(),
            steps => format!("{steps} steps later"),
        };
        Illegal(format!(
            "the edge {before:?} -> {after:?} of {step} ({}) is not covered: no sync waits for {before:?}",
            tie.cause
        ))
    }
}
