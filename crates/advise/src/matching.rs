//! Brings together the sides of each message and collective, and finds whom each call waited for.

use crate::format::{Part, Role};
use crate::trace::{Call, Trace};

/// One recorded part, by indices.
#[derive(Clone, Copy)]
pub struct Side {
    id: u64,
    pub rank: u32,
    part: u32,
    /// `None` if the call is another thread's.
    call: Option<u32>,
}

impl Side {
    pub fn part<'a>(&self, trace: &'a Trace) -> &'a Part {
        &trace.ranks[self.rank as usize].parts[self.part as usize]
    }

    /// The call that completes it, if this is that one.
    pub fn ending_call<'a>(&self, trace: &'a Trace) -> Option<&'a Call> {
        Some(&trace.ranks[self.rank as usize].calls[self.call.filter(|_| self.part(trace).ends)? as usize])
    }
}

#[derive(Default, serde::Serialize)]
pub struct Messages {
    pub matched: u64,
    pub unmatched: u64,
}

/// All parts of a trace, sorted by id.
pub struct Sides(Vec<Side>);

impl Sides {
    pub fn new(trace: &Trace) -> Self {
        let mut sides = Vec::with_capacity(trace.ranks.iter().map(|rank| rank.parts.len()).sum());
        for (index, rank) in (0..).zip(&trace.ranks) {
            let first = sides.len();
            sides.extend((0..).zip(&rank.parts).map(|(at, part)| Side {
                id: part.id,
                rank: index,
                part: at,
                call: None,
            }));
            for (at, call) in (0..).zip(&rank.calls) {
                call.parts.clone().for_each(|part| sides[first + part as usize].call = Some(at));
            }
        }
        sides.sort_unstable_by_key(|side| (side.id, side.rank));
        Self(sides)
    }

    /// The sides of each message or collective, by rank.
    pub fn groups(&self) -> impl Iterator<Item = &[Side]> {
        self.0.chunk_by(|one, other| one.id == other.id)
    }

    /// How many messages have both sides in the trace, and how many have only one.
    pub fn count_messages(&self, trace: &Trace) -> Messages {
        let mut messages = Messages::default();
        for group in self.groups() {
            let has = |role| group.iter().any(|side| side.part(trace).role == role);
            messages.matched += u64::from(has(Role::Sends) && has(Role::Receives));
            messages.unmatched += u64::from(has(Role::Sends) != has(Role::Receives));
        }
        messages
    }

    /// Sets each call's `awaits`, and gives each receive the size of its message.
    ///
    /// A call may have waited for anything that another side did before it ended. That is the post, and also the
    /// return from working to MPI, since many transports move data only while both sides are in it.
    pub fn find_waits(self, trace: &mut Trace) {
        let returns: Vec<Vec<i64>> = (trace.ranks.iter())
            .map(|rank| {
                let latest = |time: &mut i64, call: &Call| {
                    *time = if call.follows_work { call.start } else { *time };
                    Some(*time)
                };
                rank.calls.iter().scan(i64::MIN, latest).collect()
            })
            .collect();
        let mut arrivals = Vec::new();
        for group in self.groups() {
            arrivals.clear();
            for side in group {
                let returned = side.call.map(|call| returns[side.rank as usize][call as usize]);
                let posted = side.part(trace).posted;
                arrivals.push((posted, side.rank));
                arrivals.extend(returned.filter(|&time| time > posted).map(|time| (time, side.rank)));
            }
            arrivals.sort_unstable();
            let sent = group.iter().map(|side| *side.part(trace)).find(|part| part.role == Role::Sends);
            for side in group {
                let rank = &mut trace.ranks[side.rank as usize];
                let part = &mut rank.parts[side.part as usize];
                part.bytes = sent.map_or(part.bytes, |sent| sent.bytes);
                let Some(call) = side.call.filter(|_| part.ends) else { continue };
                let call = &mut rank.calls[call as usize];
                let before = &arrivals[..arrivals.partition_point(|&(time, _)| time < call.end)];
                if let Some(&(time, other)) = before.iter().rfind(|&&(_, other)| other != side.rank)
                    && call.awaits.is_none_or(|(_, latest)| latest < time)
                {
                    call.awaits = Some((other, time));
                }
            }
        }
    }
}
