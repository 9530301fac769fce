//! When each action of a trial ran, measured if the run profiled it and modelled if not.

mod bars;
mod critical;

use std::cell::OnceCell;

use khumbu_core::{Action, Graph, Profile, Run, Schedule, Source};
use khumbu_search::Model;
use rustc_hash::FxHashMap;

pub(crate) use bars::{Bar, Role, Shares};

/// A run's timelines. The model is fitted only if one is needed.
pub(crate) struct Timelines<'a> {
    run: &'a Run,
    model: OnceCell<Option<Model>>,
}

pub(crate) struct Timeline<'a> {
    pub graph: &'a Graph,
    /// The trial that it shows, and that trial's schedule.
    pub trial: usize,
    pub schedule: &'a Schedule,
    /// One for each rank, or a single modelled one.
    pub profiles: Vec<Profile>,
    pub measured: bool,
    /// Whether the streams are threads on the CPU.
    pub on_cpu: bool,
}

impl<'a> Timelines<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, model: OnceCell::new() }
    }

    pub fn of(&self, trial: usize) -> Option<Timeline<'a>> {
        // The original step cannot be looked into. The trial after it is the same work in the declared order.
        let trial = if self.run.trials[trial].schedule.original { trial + 1 } else { trial };
        let (run, schedule) = (self.run, &self.run.trials.get(trial)?.schedule);
        let timeline = |profiles, measured| Timeline {
            graph: &run.graph,
            trial,
            schedule,
            profiles,
            measured,
            on_cpu: on_cpu(run),
        };
        if let Some(profiles) = run
            .summary
            .as_ref()
            .and_then(|summary| summary.profiles.get(&trial))
            .filter(|profiles| !profiles.is_empty())
        {
            return Some(timeline(profiles.clone(), true));
        }
        let spread = crate::scheduled(run).step_by(run.trials.len().div_ceil(150));
        let model = self.model.get_or_init(|| {
            Model::fit(
                &run.graph,
                &spread.map(|(_, schedule, seconds)| (schedule.clone(), seconds)).collect::<Vec<_>>(),
            )
        });
        Some(timeline(vec![model.as_ref()?.timeline(schedule, run.trials[trial].seconds()?)], false))
    }
}

/// Whether a run's device ops ran on the CPU. Of a recording or a timed command, that is not known.
pub(crate) fn on_cpu(run: &Run) -> bool {
    let about = &run.provenance;
    let has_gpu = about.hardware.contains_key("gpu") || about.subject.get("device").is_some_and(|name| name == "cuda");
    about.source == Source::Measured && about.subject.contains_key("ranks") && !has_gpu
}

/// A sync: the device op that it waits for, and the action that it holds back. That is the host's
/// wait itself, or the stream's next op. Both index the schedule's actions. A wait for the step before is left out.
pub(crate) fn syncs(schedule: &Schedule) -> Vec<(usize, usize)> {
    let (mut latest, mut events, mut held, mut syncs) =
        (FxHashMap::default(), FxHashMap::default(), Vec::new(), Vec::new());
    for (index, &action) in schedule.actions.iter().enumerate() {
        match action {
            Action::Device { stream, .. } => {
                latest.insert(stream, index);
                syncs.extend(held.extract_if(.., |&mut (_, on)| on == stream).map(|(source, _)| (source, index)));
            }
            Action::Record { event, stream } => events.extend(latest.get(&stream).map(|&op| (event, op))),
            Action::StreamWait { event, stream } => held.extend(events.get(&event).map(|&source| (source, stream))),
            Action::HostWait { event } => syncs.extend(events.get(&event).map(|&source| (source, index))),
            Action::Host { .. } => {}
        }
    }
    syncs
}
