//! Where the time of a step went.

use khumbu_core::Interval;

use super::step::{Role, Timeline};

/// A step's seconds on one rank, divided so that each moment counts once: for the first of these that was under way.
/// On every rank they add up to the step's length on the slowest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shares {
    pub device_ops: f64,
    /// Host ops and posts.
    pub host_ops: f64,
    /// Waits for messages.
    pub messages: f64,
    /// What host ops took beyond their time on the quickest rank, and the time from this rank's end to the last one's.
    /// The bound leaves out the same, since a host op may have been waiting for another rank.
    pub imbalance: f64,
    /// Launches, syncs, and the gaps between ops.
    pub overhead: f64,
    /// The op with the greatest part of `messages`.
    pub longest_wait: Option<usize>,
}

impl Timeline<'_> {
    /// The rank that spends the longest in ops.
    pub fn busiest_rank(&self) -> usize {
        let work = (0..self.profiles.len()).map(|rank| self.shares(rank)).map(|own| own.device_ops + own.host_ops);
        work.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |busiest| busiest.0)
    }

    /// A modelled timeline has the same shares for all ranks.
    pub fn shares(&self, rank: usize) -> Shares {
        let profile = self.profile(rank);
        let busy = union(profile.device.iter().flatten().copied().collect());
        let mut shares =
            Shares { device_ops: busy.iter().map(|span| span.end - span.start).sum(), ..Shares::default() };
        let mut longest_wait = 0.0;
        for (index, own) in profile.host.iter().enumerate() {
            let overlap = |span: &Interval| (span.end.min(own.end) - span.start.max(own.start)).max(0.0);
            let exposed = (own.end - own.start - busy.iter().map(overlap).sum::<f64>()).max(0.0);
            match self.host_role(index) {
                Role::Post => shares.host_ops += exposed,
                Role::Host => {
                    let work = self.profiles.iter().map(|rank| self.own_seconds(rank, index)).fold(exposed, f64::min);
                    shares.host_ops += work;
                    shares.imbalance += exposed - work;
                }
                Role::MessageWait => {
                    shares.messages += exposed;
                    if exposed > longest_wait {
                        (longest_wait, shares.longest_wait) = (exposed, self.schedule.actions[index].op());
                    }
                }
                _ => {}
            }
        }
        shares.imbalance += self.seconds() - profile.seconds();
        let counted = shares.device_ops + shares.host_ops + shares.messages + shares.imbalance;
        shares.overhead = (self.seconds() - counted).max(0.0);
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
