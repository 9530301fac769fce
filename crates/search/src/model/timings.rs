//! What the profiles of one step say about each op.

use khumbu_core::{Action, Graph, Interval, Kind, Profile, Schedule};

/// No time is taken to be shorter than this, in seconds, so that each has a logarithm.
const CLOCK_TICK: f64 = 1e-8;

/// Seconds on the slowest rank, by op. `None` where the profiles show nothing.
#[derive(Clone, Debug)]
pub(crate) struct Timings {
    /// An op's own work. A wait shows none, as it may have been idle.
    pub work: Vec<Option<f64>>,
    /// The host's time to queue a device op.
    pub issue: Vec<Option<f64>>,
    /// For a wait, from the last post or send on its channel until the wait ended.
    /// The message took at most that long.
    pub transfer: Vec<Option<f64>>,
    /// The host's time to record an event.
    pub record: Option<f64>,
    /// The host's time to make a stream wait.
    pub stream_wait: Option<f64>,
}

fn raise(known: &mut Option<f64>, seconds: f64) {
    *known = Some(seconds.max(known.unwrap_or(CLOCK_TICK)));
}

fn length(interval: &Interval) -> f64 {
    interval.end - interval.start
}

impl Timings {
    /// Timings that show nothing.
    pub fn new(graph: &Graph) -> Self {
        let unknown = vec![None; graph.ops().len()];
        Self { work: unknown.clone(), issue: unknown.clone(), transfer: unknown, record: None, stream_wait: None }
    }

    /// Reads each rank's profile of `schedule`.
    pub fn read(graph: &Graph, schedule: &Schedule, profiles: &[Profile]) -> Self {
        let mut timings = Self::new(graph);
        for profile in profiles {
            timings.add(graph, schedule, profile);
        }
        timings.extend_to_alternatives(graph);
        timings
    }

    fn add(&mut self, graph: &Graph, schedule: &Schedule, profile: &Profile) {
        let mut sent = vec![0.0; graph.channels().len()];
        for ((&action, host), device) in schedule.actions.iter().zip(&profile.host).zip(&profile.device) {
            match action {
                Action::Record { .. } => raise(&mut self.record, length(host)),
                Action::StreamWait { .. } => raise(&mut self.stream_wait, length(host)),
                Action::HostWait { .. } => {}
                Action::Device { op, .. } => {
                    raise(&mut self.issue[op], length(host));
                    raise(&mut self.work[op], length(device.as_ref().unwrap_or(host)));
                }
                Action::Host { op } if graph.ops()[op].kind == Kind::Wait => {
                    let sent = graph.ops()[op].channel.map_or(host.start, |channel| sent[channel]);
                    raise(&mut self.transfer[op], host.end - sent);
                }
                Action::Host { op } => {
                    raise(&mut self.work[op], length(host));
                    if let Some(channel) = graph.ops()[op].channel {
                        sent[channel] = host.end;
                    }
                }
            }
        }
    }

    /// Until an alternative is tried, it is taken to do the work of the one that was profiled, in equal parts.
    fn extend_to_alternatives(&mut self, graph: &Graph) {
        let ops = graph.ops();
        let mut members = vec![Vec::new(); graph.choices().len()];
        for (index, op) in ops.iter().enumerate().filter(|(_, op)| op.kind != Kind::Wait) {
            if let Some((choice, _)) = op.alternative {
                members[choice].push(index);
            }
        }
        for members in &members {
            let Some(whole) = members.iter().filter_map(|&op| self.work[op]).reduce(|a, b| a + b) else { continue };
            let issue = members.iter().find_map(|&op| self.issue[op]);
            for &op in members {
                let parts = members.iter().filter(|&&other| ops[other].alternative == ops[op].alternative).count();
                self.work[op].get_or_insert(whole / parts as f64);
                if ops[op].kind == Kind::Device {
                    self.issue[op] = self.issue[op].or(issue);
                }
            }
        }
    }
}
