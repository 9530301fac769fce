//! One step of a trial: when each action ran on each rank, and what the host was doing meanwhile.

use khumbu_core::{Action, Graph, Interval, Kind, Profile, Run, Schedule, Source};
use rustc_hash::FxHashMap;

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

/// What a lane does during a bar. The page's script knows these by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A stream runs a device op.
    Device,
    /// The host runs a queued device op itself, in the middle of one of its own actions.
    Helping,
    /// The host runs a host op.
    Host,
    /// The host posts messages.
    Post,
    /// The host waits for messages.
    MessageWait,
    /// The host queues a device op or a sync.
    Launch,
    /// The host waits for a stream.
    StreamWait,
}

impl<'a> Timeline<'a> {
    /// `None` unless the trial was profiled.
    pub fn measured(run: &'a Run, trial: usize) -> Option<Self> {
        let profiles = run.summary.as_ref()?.profiles.get(&trial).filter(|profiles| !profiles.is_empty())?.clone();
        let schedule = &run.trials.get(trial)?.schedule;
        Some(Self { graph: &run.graph, trial, schedule, profiles, measured: true, on_cpu: on_cpu(run) })
    }

    /// A modelled timeline has one profile for all ranks.
    pub fn profile(&self, rank: usize) -> &Profile {
        self.profiles.get(rank).unwrap_or(&self.profiles[0])
    }

    /// The step's length on its slowest rank.
    pub fn seconds(&self) -> f64 {
        self.profiles.iter().map(Profile::seconds).fold(0.0, f64::max)
    }

    /// Whether the profiled step ran as the schedule's others do. It runs alone, and launches no CUDA graph.
    pub fn is_like_other_steps(&self) -> bool {
        !self.graph.runs_ahead(self.schedule) && !self.graph.replays(self.schedule)
    }

    /// The seconds that the host spent on an action itself, without the device ops that it ran meanwhile.
    pub(super) fn own_seconds(&self, profile: &Profile, index: usize) -> f64 {
        let helping: f64 = self.helped(profile, index).iter().map(|(_, ran)| ran.end - ran.start).sum();
        profile.host[index].end - profile.host[index].start - helping
    }

    pub(super) fn host_role(&self, index: usize) -> Role {
        match self.schedule.actions[index] {
            Action::Host { op } => match self.graph.ops()[op].kind {
                Kind::Post => Role::Post,
                Kind::Wait => Role::MessageWait,
                _ => Role::Host,
            },
            Action::HostWait { .. } => Role::StreamWait,
            _ => Role::Launch,
        }
    }

    /// The device ops that the host ran itself during its action `index`, in order of time.
    ///
    /// A profile does not say which thread ran an op, but the host device's habits do. It wakes a stream's thread for
    /// an op that sleeps, beside a host op that sleeps, and where a spare core can run two things side by side.
    /// Any other op is left for the host, so one that lies within a host's action was run by it. So was one that lies
    /// within its own launch, as on a device with no threads.
    pub(super) fn helped(&self, profile: &Profile, index: usize) -> Vec<(usize, Interval)> {
        let has_spare_core = profile.cores.is_some_and(|cores| cores > 1);
        let can_help = match self.host_role(index) {
            Role::MessageWait | Role::StreamWait => !has_spare_core || self.schedule.streams() == 1,
            Role::Host => !has_spare_core && !profile.sleeping.contains(&index),
            _ => false,
        };
        if !(self.measured && self.on_cpu) {
            return Vec::new();
        }
        let own = profile.host[index];
        let mut within: Vec<_> = (0..=index)
            .filter(|other| *other == index || can_help && !profile.sleeping.contains(other))
            .filter_map(|other| Some((other, profile.device[other]?)))
            .filter(|(_, ran)| own.start <= ran.start && ran.end <= own.end)
            .collect();
        within.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
        // One thread cannot have run two ops at once.
        within.dedup_by(|later, earlier| later.1.start < earlier.1.end);
        within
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
