//! A simulated rank that has one core, behind a slow link.
//!
//! Device ops stay queued until the host runs them itself: before it waits for a message or makes a
//! blocking call, or when it waits for their event. A message arrives a fixed time after the last
//! post or send on its channel.

use khumbu_core::{Action, Graph, Interval, Kind, Op, Profile, Schedule};

/// The seconds that the host takes over any action, besides its work.
const OVERHEAD: f64 = 1e-7;

/// A simulated rank for one graph.
#[derive(Clone, Debug)]
pub struct OneCore {
    graph: Graph,
    work: Vec<f64>,
    transfer: f64,
}

/// One step in progress.
struct Step<'a> {
    work: &'a [f64],
    actions: &'a [Action],
    now: f64,
    /// For each stream, the first action that it has yet to look at.
    next: Vec<usize>,
    ran: Vec<Option<Interval>>,
}

impl Step<'_> {
    /// Runs what was queued on `stream` before the action at `end`.
    fn run(&mut self, stream: usize, end: usize) {
        while self.next[stream] < end {
            let at = self.next[stream];
            self.next[stream] += 1;
            match self.actions[at] {
                Action::Device { op, stream: own } if own == stream => {
                    self.ran[at] = Some(Interval { start: self.now, end: self.now + self.work[op] });
                    self.now += self.work[op];
                }
                Action::StreamWait { event, stream: own } if own == stream => self.reach(event),
                _ => {}
            }
        }
    }

    /// Runs all that `event` stands for.
    fn reach(&mut self, event: usize) {
        for (at, &action) in self.actions.iter().enumerate() {
            if let Action::Record { event: recorded, stream } = action
                && recorded == event
            {
                self.run(stream, at);
            }
        }
    }
}

impl OneCore {
    /// A rank with these microseconds of work for each op, and for each message.
    pub fn new(graph: &Graph, work: impl Fn(&Op) -> f64, transfer: f64) -> Self {
        let work = graph.ops().iter().map(|op| work(op) * 1e-6).collect();
        Self { graph: graph.clone(), work, transfer: transfer * 1e-6 }
    }

    /// When each action of a legal schedule runs.
    pub fn profile(&self, schedule: &Schedule) -> Profile {
        let (actions, streams) = (&schedule.actions, schedule.streams());
        let ran = vec![None; actions.len()];
        let mut step = Step { work: &self.work, actions, now: 0.0, next: vec![0; streams], ran };
        let mut arrivals = vec![0.0; self.graph.channels().len()];
        let mut profile = Profile::default();
        for (at, &action) in actions.iter().enumerate() {
            let start = step.now;
            step.now += OVERHEAD;
            match action {
                Action::HostWait { event } => step.reach(event),
                Action::Host { op } => {
                    let (kind, channel) = (self.graph.ops()[op].kind, self.graph.ops()[op].channel);
                    if channel.is_some() && kind != Kind::Post {
                        (0..streams).for_each(|stream| step.run(stream, at));
                    }
                    step.now += self.work[op];
                    match channel {
                        Some(channel) if kind == Kind::Wait => step.now = step.now.max(arrivals[channel]),
                        Some(channel) => arrivals[channel] = step.now + self.transfer,
                        None => {}
                    }
                }
                _ => {}
            }
            profile.host.push(Interval { start, end: step.now });
        }
        (profile.device, profile.cores) = (step.ran, Some(1));
        profile
    }
}
