//! Which choices a time loop may make, where no result can be compared.

use std::collections::BTreeSet;

use khumbu_core::{Graph, Run, Schedule, Space};

/// The most that schedules may differ in. A profile shows what another order could gain, but not what the others could.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Freedom {
    Order,
    /// Loops may be split and fused.
    Cuts,
    /// The user's own choices and parameters may vary.
    Values,
}

/// The combinations that are known to be right. Values that each passed may still be wrong together.
pub(crate) struct Verified {
    /// For each choice, whether its values are declared equivalent.
    equivalent: Vec<bool>,
    /// The fastest first, with 0 for the choices that are equivalent or not made.
    passed: Vec<Vec<usize>>,
    /// The freedom that the equivalent choices give.
    declared: Freedom,
}

impl Verified {
    pub fn new(graph: &Graph, equivalent: Vec<bool>, baseline: &Schedule, stored: Option<&Run>) -> Self {
        let checked = |run: &Run, trial: usize| run.trials[trial].outcome.as_ref().is_ok_and(|time| !time.unchecked);
        let mut passed =
            Vec::from_iter(stored.iter().flat_map(|run| run.timed().filter(|timed| checked(run, timed.0))));
        passed.sort_by(|a, b| a.2.total_cmp(&b.2));
        let free =
            (0..equivalent.len()).filter(|&choice| equivalent[choice] && graph.choices()[choice].values.len() > 1);
        let freedom = |choice| if graph.is_cut(choice) { Freedom::Cuts } else { Freedom::Values };
        let declared = free.map(freedom).max().unwrap_or(Freedom::Order);
        let (mut verified, mut seen) = (Self { equivalent, passed: Vec::new(), declared }, BTreeSet::new());
        let keys = passed.iter().map(|timed| timed.1).chain([baseline]).map(|schedule| verified.key(schedule));
        verified.passed = keys.filter(|key| seen.insert(key.clone())).collect();
        verified
    }

    fn key(&self, schedule: &Schedule) -> Vec<usize> {
        // A run that was stored before any op was replayable lacks that choice, which is the last.
        let made = schedule.choices.iter().chain([&None]).zip(&self.equivalent);
        made.map(|(value, &equivalent)| value.filter(|_| !equivalent).unwrap_or(0)).collect()
    }

    pub fn allows(&self, schedule: &Schedule) -> bool {
        self.passed.contains(&self.key(schedule))
    }

    pub fn freedom(&self) -> Freedom {
        if self.passed.len() > 1 { Freedom::Values } else { self.declared }
    }

    /// A part of `space` around the fastest combination, in which all are allowed.
    pub fn restrict(&self, space: Space) -> Space {
        let mut values = vec![BTreeSet::new(); self.equivalent.len()];
        for key in &self.passed {
            let mut wider = values.clone();
            wider.iter_mut().zip(key).for_each(|(values, &value)| _ = values.insert(value));
            let within = |key: &&Vec<usize>| key.iter().zip(&wider).all(|(value, values)| values.contains(value));
            let size = wider.iter().map(BTreeSet::len).fold(1, usize::saturating_mul);
            if size <= self.passed.len() && self.passed.iter().filter(within).count() == size {
                values = wider;
            }
        }
        space.restricted(|choice, value| self.equivalent[choice] || values[choice].contains(&value))
    }
}
