//! When each action of a trial ran, measured if the run profiled it and modelled if not.

use std::cell::OnceCell;

use khumbu_core::{Action, Interval, Profile, Run, Schedule};
use khumbu_search::Model;
use rustc_hash::FxHashMap;

/// A run's timelines. The model is fitted only if one is needed.
pub(crate) struct Timelines<'a> {
    run: &'a Run,
    model: OnceCell<Option<Model>>,
}

pub(crate) struct Timeline<'a> {
    pub schedule: &'a Schedule,
    /// One for each rank, or a single modelled one.
    pub profiles: Vec<Profile>,
    pub measured: bool,
}

impl<'a> Timelines<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, model: OnceCell::new() }
    }

    pub fn of(&self, trial: usize) -> Option<Timeline<'a>> {
        // The original step cannot be looked into. The trial after it is the same work in the declared order.
        let trial = if self.run.trials[trial].schedule.original { trial + 1 } else { trial };
        let (run, schedule) = (self.run, &self.run.trials.get(trial)?.schedule);
        if let Some(profiles) = run
            .summary
            .as_ref()
            .and_then(|summary| summary.profiles.get(&trial))
            .filter(|profiles| !profiles.is_empty())
        {
            return Some(Timeline { schedule, profiles: profiles.clone(), measured: true });
        }
        let spread = crate::scheduled(run).step_by(run.trials.len().div_ceil(150));
        let model = self.model.get_or_init(|| {
            Model::fit(
                &run.graph,
                &spread.map(|(_, schedule, seconds)| (schedule.clone(), seconds)).collect::<Vec<_>>(),
            )
        });
        Some(Timeline {
            schedule,
            profiles: vec![model.as_ref()?.timeline(schedule, run.trials[trial].seconds()?)],
            measured: false,
        })
    }
}

pub(crate) fn length(profile: &Profile) -> f64 {
    profile.host.last().map_or(0.0, |last| last.end)
}

/// A sync: the device op that it waits for, and the action that it holds back. That is the host's
/// wait itself, or the stream's next op. Both index the schedule's actions.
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

/// For each action, whether its time on the host and its time on a stream are on the critical path.
/// The path is traced back from the end, each time to whatever finished last.
pub(crate) fn critical_path(schedule: &Schedule, profile: &Profile, measured: bool) -> Vec<[bool; 2]> {
    let (syncs, mut path) = (syncs(schedule), vec![[false; 2]; schedule.actions.len()]);
    let span = |(index, device): (usize, bool)| {
        if device { profile.device[index].unwrap_or_default() } else { profile.host[index] }
    };
    let mut at = schedule.actions.len().checked_sub(1).map(|last| (last, false));
    let mut visited = path.clone();
    while let Some((index, device)) =
        at.filter(|&(index, device)| !std::mem::replace(&mut visited[index][usize::from(device)], true))
    {
        let stream = schedule.actions[index].stream();
        let awaited =
            syncs.iter().filter(|sync| sync.1 == index && device == stream.is_some()).map(|sync| (sync.0, true));
        let queued = (0..index).rfind(|&other| {
            device && schedule.actions[other].op().is_some() && schedule.actions[other].stream() == stream
        });
        let host = if device { Some(index) } else { index.checked_sub(1) };
        // On the host device, a host that waits for a message runs queued ops, and ends when they do.
        let own = profile.host[index];
        let fills = |ran: Interval| {
            ran.start >= own.start && ran.end <= own.end && own.end - ran.end < 0.03 * (ran.end - ran.start)
        };
        let helped =
            (0..index).filter(|&other| !device && profile.device[other].is_some_and(fills)).map(|other| (other, true));
        let causes = host
            .map(|host| (host, false))
            .into_iter()
            .chain(queued.map(|queued| (queued, true)))
            .chain(awaited)
            .chain(helped);
        at = causes.max_by(|&a, &b| span(a).end.total_cmp(&span(b).end));
        // An op that started long after all that it needed was waiting for a core.
        let start = span((index, device)).start;
        if measured && device && at.is_some_and(|cause| start - span(cause).end > 0.02 * length(profile)) {
            let all = (0..path.len()).flat_map(|other| [(other, false), (other, true)]);
            at = all.filter(|&other| span(other).end <= start).max_by(|&a, &b| span(a).end.total_cmp(&span(b).end));
        }
        // A host that waited for a stream was idle: the path runs through the stream instead.
        path[index][usize::from(device)] = device || at.is_none_or(|(_, device)| !device);
    }
    path
}

/// The parts of `0..end` that ascending `busy` intervals leave free.
pub(crate) fn gaps(busy: impl Iterator<Item = Interval>, end: f64) -> Vec<Interval> {
    let mut start = 0.0;
    let gap = |busy: Interval| Interval { start: std::mem::replace(&mut start, busy.end), end: busy.start };
    busy.chain([Interval { start: end, end }]).map(gap).filter(|gap| gap.end > gap.start).collect()
}
