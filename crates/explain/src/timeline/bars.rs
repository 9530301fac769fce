//! What each lane of a timeline was doing.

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
}
