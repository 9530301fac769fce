//! What each lane of a timeline was doing, and what that adds up to.

use khumbu_core::{Interval, Profile};

use super::step::{Role, Timeline};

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
