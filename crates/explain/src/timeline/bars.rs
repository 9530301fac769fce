//! What each lane of a timeline was doing, and what that adds up to.

use khumbu_core::{Action, Interval, Kind, Profile};

use super::Timeline;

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

/// A stretch of time on one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bar {
    /// The index of the action. For [`Role::Helping`], that of the device op.
    pub action: usize,
    /// 0 for the host, and from 1 for the streams.
    pub lane: usize,
    pub role: Role,
    pub span: Interval,
    pub is_critical: bool,
}

/// A step's seconds, divided so that each moment counts once: for the first of these that was under way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shares {
    pub device_ops: f64,
    pub host_ops: f64,
    pub messages: f64,
    /// Launches, syncs, and the gaps between ops.
    pub overhead: f64,
}

impl Timeline<'_> {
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
    /// Any other op is left for the host, so one that lies within a host's action was run by it.
    pub(super) fn helped(&self, profile: &Profile, index: usize) -> Vec<(usize, Interval)> {
        let has_spare_core = profile.cores.is_some_and(|cores| cores > 1);
        let can_help = match self.host_role(index) {
            Role::MessageWait | Role::StreamWait => !has_spare_core || self.schedule.streams() == 1,
            Role::Host => !has_spare_core && !profile.sleeping.contains(&index),
            _ => false,
        };
        if !(self.measured && self.on_cpu && can_help) {
            return Vec::new();
        }
        let own = profile.host[index];
        let mut within: Vec<_> = (0..=index)
            .filter_map(|other| Some((other, profile.device[other]?)))
            .filter(|(other, ran)| own.start <= ran.start && ran.end <= own.end && !profile.sleeping.contains(other))
            .collect();
        within.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
        // One thread cannot have run two ops at once.
        within.dedup_by(|later, earlier| later.1.start < earlier.1.end);
        within
    }

    /// The bars of one of the profiles. Those of each lane are in order of time, and do not overlap.
    pub fn bars(&self, profile: &Profile) -> Vec<Bar> {
        let critical = self.critical_path(profile);
        let mut bars = Vec::new();
        for (index, action) in self.schedule.actions.iter().enumerate() {
            let own = |start, end| Bar {
                action: index,
                lane: 0,
                role: self.host_role(index),
                span: Interval { start, end },
                is_critical: critical[index].on_host,
            };
            let mut start = profile.host[index].start;
            for (op, span) in self.helped(profile, index) {
                bars.push(own(start, span.start));
                bars.push(Bar { action: op, lane: 0, role: Role::Helping, span, is_critical: false });
                start = span.end;
            }
            bars.push(own(start, profile.host[index].end));
            if let (Some(stream), Some(span)) = (action.stream(), profile.device[index]) {
                let is_critical = critical[index].on_stream;
                bars.push(Bar { action: index, lane: stream + 1, role: Role::Device, span, is_critical });
            }
        }
        bars
    }

    /// Where the time of one of the profiles went.
    pub fn shares(&self, profile: &Profile) -> Shares {
        let busy = union(profile.device.iter().flatten().copied().collect());
        let mut shares =
            Shares { device_ops: busy.iter().map(|span| span.end - span.start).sum(), ..Shares::default() };
        for (index, own) in profile.host.iter().enumerate() {
            let overlap = |span: &Interval| (span.end.min(own.end) - span.start.max(own.start)).max(0.0);
            let exposed = (own.end - own.start - busy.iter().map(overlap).sum::<f64>()).max(0.0);
            match self.host_role(index) {
                Role::Host => shares.host_ops += exposed,
                Role::Post | Role::MessageWait => shares.messages += exposed,
                _ => {}
            }
        }
        shares.overhead = (profile.seconds() - shares.device_ops - shares.host_ops - shares.messages).max(0.0);
        shares
    }
}

/// The times that any of `spans` covers, as intervals that do not overlap.
fn union(mut spans: Vec<Interval>) -> Vec<Interval> {
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut merged: Vec<Interval> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => merged.push(span),
        }
    }
    merged
}
