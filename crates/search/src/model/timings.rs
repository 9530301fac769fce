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
    /// Whether a wait lasted for most of that time, so that the message took about that long.
    pub idled: Vec<bool>,
    /// Whether an op spends most of its time off the CPU, and so needs no core.
    pub sleeps: Vec<bool>,
    /// The fewest cores that a rank's streams share with its host. `None` on a GPU.
    pub cores: Option<usize>,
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
        let never = vec![false; graph.ops().len()];
        Self {
            work: unknown.clone(),
            issue: unknown.clone(),
            transfer: unknown,
            idled: never.clone(),
            sleeps: never,
            cores: None,
            record: None,
            stream_wait: None,
        }
    }

    /// Reads each rank's profile of `schedule`.
    pub fn read(graph: &Graph, schedule: &Schedule, profiles: &[Profile]) -> Self {
        let mut timings = Self::new(graph);
        for profile in profiles {
            timings.add(graph, schedule, profile);
        }
        timings.cores = profiles.iter().filter_map(|profile| profile.cores).min();
        timings.extend_to_pieces(graph);
        timings.extend_to_alternatives(graph);
        timings
    }

    /// Whether any op was timed.
    pub fn is_known(&self) -> bool {
        self.work.iter().any(Option::is_some)
    }

    fn add(&mut self, graph: &Graph, schedule: &Schedule, profile: &Profile) {
        for op in profile.sleeping.iter().filter_map(|&action| schedule.actions.get(action)?.op()) {
            self.sleeps[op] = true;
        }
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
                    let channels = graph.ops()[op].posts.iter().filter_map(|&post| graph.ops()[post].channel);
                    let sent = channels.map(|channel| sent[channel]).reduce(f64::max).unwrap_or(host.start);
                    raise(&mut self.transfer[op], host.end - sent);
                    self.idled[op] |= 2.0 * length(host) > host.end - sent;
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

    /// Until a piece of some loops is tried, it is taken to do its share of their work.
    fn extend_to_pieces(&mut self, graph: &Graph) {
        for (op, piece) in (0..graph.ops().len()).filter_map(|op| Some((op, graph.piece(op)?))) {
            let shares = piece.loops.iter().zip(&piece.shares).map(|(&whole, share)| Some(self.work[whole]? * share));
            let work = shares.sum::<Option<f64>>().map(|work| work.max(CLOCK_TICK));
            self.work[op] = self.work[op].or(work);
            self.issue[op] = self.issue[op].or(self.issue[piece.loops[0]]);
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
            let profiled = members.iter().filter(|&&op| graph.piece(op).is_none());
            let Some(whole) = profiled.filter_map(|&op| self.work[op]).reduce(|a, b| a + b) else { continue };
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
