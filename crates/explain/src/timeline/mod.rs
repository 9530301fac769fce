//! When each action of a trial ran, measured if the run profiled it and modelled if not.

mod bars;
mod critical;
mod shares;
mod step;

use std::cell::OnceCell;

use khumbu_core::Run;
use khumbu_search::Model;

pub(crate) use bars::Bar;
pub(crate) use shares::Shares;
pub(crate) use step::{Role, Timeline, on_cpu, syncs};

use crate::outcome;

/// The total times of fewer trials say nothing of single ops.
const FEWEST_TO_MODEL: usize = 8;

/// A run's timelines. The model is fitted only if one is needed.
pub(crate) struct Timelines<'a> {
    run: &'a Run,
    model: OnceCell<Option<Model>>,
}

impl<'a> Timelines<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, model: OnceCell::new() }
    }

    pub fn of(&self, trial: usize) -> Option<Timeline<'a>> {
        let trial = outcome::stand_in(self.run, trial)?;
        Timeline::measured(self.run, trial).or_else(|| self.modelled(trial))
    }

    /// As [`Self::of`], but with no model that would mislead a reader. The model's streams run beside the host, as a
    /// GPU's do, so it is far from what happens on the CPU.
    pub fn credible(&self, trial: usize) -> Option<Timeline<'a>> {
        if on_cpu(self.run) || outcome::scheduled(self.run).count() < FEWEST_TO_MODEL {
            return Timeline::measured(self.run, outcome::stand_in(self.run, trial)?);
        }
        self.of(trial)
    }

    fn modelled(&self, trial: usize) -> Option<Timeline<'a>> {
        let (run, schedule) = (self.run, &self.run.trials.get(trial)?.schedule);
        let spread = outcome::scheduled(run).step_by(run.trials.len().div_ceil(150));
        let model = self.model.get_or_init(|| {
            Model::fit(
                &run.graph,
                &spread.map(|(_, schedule, seconds)| (schedule.clone(), seconds)).collect::<Vec<_>>(),
            )
        });
        let profiles = vec![model.as_ref()?.timeline(schedule, run.trials[trial].seconds()?)];
        Some(Timeline { graph: &run.graph, trial, schedule, profiles, measured: false, on_cpu: on_cpu(run) })
    }
}
