//! The timeline model: a clock for the host and for each stream, driven by unknown positive costs.
//!
//! The host pays to issue each op and each kind of sync. A device op starts a launch latency after
//! it is issued, or when its stream is free, and lasts its duration. A wait ends a wake-up latency
//! after its event. A channel's messages arrive a transfer time after its last post, and its first
//! wait also pays for progress. A parameter's value adds its own cost to each op that reads it.

use khumbu_core::{Action, Graph, Interval, Kind, Profile, Schedule};

const RECORD: usize = 0;
const STREAM_WAIT: usize = 1;
const HOST_WAIT: usize = 2;
const LAUNCH: usize = 3;
const STREAM_WAKE: usize = 4;
const HOST_WAKE: usize = 5;
const STEP: usize = 6;
/// Typical sizes of the costs above, relative to issuing a kernel.
const COMMON: [f64; 7] = [0.4, 0.4, 0.4, 1.0, 0.7, 1.0, 1.0];

/// How times are added and compared: plainly, or on a tape that can be differentiated.
pub(super) trait Arithmetic {
    type Time: Copy + Default;
    fn after(&mut self, time: Self::Time, cost: usize) -> Self::Time;
    fn later(&mut self, a: Self::Time, b: Self::Time) -> Self::Time;
    fn note(&mut self, _host: [Self::Time; 2], _device: Option<[Self::Time; 2]>) {}
}

/// A maximum with its corner rounded over `width`, and its derivative in `a`.
#[inline]
fn soft_max(a: f64, b: f64, width: f64) -> (f64, f64) {
    let closeness = (1.0 - (a - b).abs() / width).max(0.0);
    (a.max(b) + 0.25 * width * closeness * closeness, if a > b { 1.0 - 0.5 * closeness } else { 0.5 * closeness })
}

pub(super) struct Plain<'a> {
    pub costs: &'a [f64],
    pub width: f64,
}

impl Arithmetic for Plain<'_> {
    type Time = f64;

    #[inline]
    fn after(&mut self, time: f64, cost: usize) -> f64 {
        time + self.costs[cost]
    }

    #[inline]
    fn later(&mut self, a: f64, b: f64) -> f64 {
        soft_max(a, b, self.width).0
    }
}

/// Records when each action ran.
pub(super) struct Noting<'a>(pub &'a [f64], pub Profile);

impl Arithmetic for Noting<'_> {
    type Time = f64;

    fn after(&mut self, time: f64, cost: usize) -> f64 {
        time + self.0[cost]
    }

    fn later(&mut self, a: f64, b: f64) -> f64 {
        a.max(b)
    }

    fn note(&mut self, host: [f64; 2], device: Option<[f64; 2]>) {
        let interval = |[start, end]: [f64; 2]| Interval { start, end };
        self.1.host.push(interval(host));
        self.1.device.push(device.map(interval));
    }
}

enum Entry {
    After(usize, usize),
    Later(usize, usize, f64),
}

/// Reverse-mode differentiation. A time is its value and its entry, counted from 1.
pub(super) struct Tape<'a> {
    plain: Plain<'a>,
    entries: Vec<Entry>,
}

impl<'a> Tape<'a> {
    pub fn new(plain: Plain<'a>) -> Self {
        Self { plain, entries: Vec::new() }
    }

    /// Reports parts of the derivative of the time at `entry` by each cost, and clears the tape.
    pub fn unwind(&mut self, entry: usize, mut add: impl FnMut(usize, f64)) {
        let mut weights = vec![0.0; self.entries.len() + 1];
        weights[entry] = 1.0;
        while let Some(last) = self.entries.pop() {
            let weight = weights[self.entries.len() + 1];
            match last {
                _ if weight == 0.0 => {}
                Entry::After(time, cost) => {
                    weights[time] += weight;
                    add(cost, weight);
                }
                Entry::Later(a, b, share) => {
                    weights[a] += weight * share;
                    weights[b] += weight * (1.0 - share);
                }
            }
        }
    }
}

impl Arithmetic for Tape<'_> {
    type Time = (f64, usize);

    fn after(&mut self, time: (f64, usize), cost: usize) -> (f64, usize) {
        self.entries.push(Entry::After(time.1, cost));
        (self.plain.after(time.0, cost), self.entries.len())
    }

    fn later(&mut self, a: (f64, usize), b: (f64, usize)) -> (f64, usize) {
        let (value, share) = soft_max(a.0, b.0, self.plain.width);
        self.entries.push(Entry::Later(a.1, b.1, share));
        (value, self.entries.len())
    }
}

/// The clocks of one simulation. Reuse them to avoid allocating.
#[derive(Default)]
pub(crate) struct Clocks<T> {
    streams: Vec<T>,
    events: Vec<T>,
    /// For each channel, its last post until its first wait.
    posted: Vec<Option<T>>,
}

#[derive(Clone, Debug)]
struct OpCosts {
    kind: Kind,
    channel: Option<usize>,
    issue: usize,
    /// The cost that a profile times and that parameters add to.
    work: usize,
    /// For each parameter read: the choice, and the cost of its first value.
    extras: Vec<(usize, usize)>,
}

/// Which cost stands for what, in one graph.
#[derive(Clone, Debug)]
pub(super) struct Timeline {
    ops: Vec<OpCosts>,
    channels: usize,
    /// A guess at each cost, up to a common factor.
    pub typical: Vec<f64>,
}

impl Timeline {
    pub fn new(graph: &Graph) -> Self {
        let mut typical = COMMON.to_vec();
        typical.extend(graph.channels().iter().flat_map(|_| [5.0, 1.0]));
        let mut add = |size: f64, count: usize| {
            typical.extend(std::iter::repeat_n(size, count));
            typical.len() - count
        };
        let costs = |op: &khumbu_core::Op| {
            let issue = add(
                match op.kind {
                    Kind::Host => 4.0,
                    Kind::Wait => 0.2,
                    _ => 1.0,
                },
                1,
            );
            let work = if op.kind == Kind::Device { add(5.0, 1) } else { issue };
            let extras = op.parameters.iter().map(|&choice| (choice, add(2.0, graph.choices()[choice].values.len())));
            OpCosts { kind: op.kind, channel: op.channel, issue, work, extras: extras.collect() }
        };
        Self { ops: graph.ops().iter().map(costs).collect(), channels: graph.channels().len(), typical }
    }

    /// The time of a step. Events must be numbered from 0 without gaps.
    pub fn run<A: Arithmetic>(&self, math: &mut A, schedule: &Schedule, clocks: &mut Clocks<A::Time>) -> A::Time {
        let Clocks { streams, events, posted } = clocks;
        let mut host = A::Time::default();
        streams.clear();
        events.resize(schedule.actions.len(), host);
        posted.clear();
        posted.resize(self.channels, None);
        let extras = |math: &mut A, time, op: &OpCosts| {
            op.extras
                .iter()
                .fold(time, |time, &(choice, first)| math.after(time, first + schedule.choices[choice].unwrap_or(0)))
        };
        for &action in &schedule.actions {
            let (before, mut ran) = (host, None);
            if let Some(stream) = action.stream().filter(|&stream| stream >= streams.len()) {
                streams.resize(stream + 1, A::Time::default());
            }
            match action {
                Action::Host { op } => {
                    let op = &self.ops[op];
                    if let Some((channel, post)) =
                        op.channel.filter(|_| op.kind == Kind::Wait).and_then(|c| Some((c, posted[c].take()?)))
                    {
                        let arrival = math.after(post, COMMON.len() + 2 * channel);
                        host = math.later(host, arrival);
                        host = math.after(host, COMMON.len() + 2 * channel + 1);
                    }
                    host = math.after(host, op.issue);
                    host = extras(math, host, op);
                    if let Some(channel) = op.channel.filter(|_| op.kind != Kind::Wait) {
                        posted[channel] = Some(host);
                    }
                }
                Action::Device { op, stream } => {
                    let op = &self.ops[op];
                    host = math.after(host, op.issue);
                    let launched = math.after(host, LAUNCH);
                    let start = math.later(streams[stream], launched);
                    let end = math.after(start, op.work);
                    streams[stream] = extras(math, end, op);
                    ran = Some([start, streams[stream]]);
                }
                Action::Record { event, stream } => {
                    host = math.after(host, RECORD);
                    events[event] = math.later(streams[stream], host);
                }
                Action::StreamWait { event, stream } => {
                    host = math.after(host, STREAM_WAIT);
                    let woken = math.after(events[event], STREAM_WAKE);
                    streams[stream] = math.later(streams[stream], woken);
                }
                Action::HostWait { event } => {
                    host = math.after(host, HOST_WAIT);
                    let woken = math.after(events[event], HOST_WAKE);
                    host = math.later(host, woken);
                }
            }
            math.note([before, host], ran);
        }
        math.after(host, STEP)
    }

    /// The costs that a profile shows, in seconds. Waits show none: they may have been idle.
    pub fn timed(&self, graph: &Graph, schedule: &Schedule, profile: &Profile) -> Vec<(usize, f64)> {
        let length = |interval: &Interval| interval.end - interval.start;
        let mut timed = Vec::new();
        for ((action, host), device) in schedule.actions.iter().zip(&profile.host).zip(&profile.device) {
            match *action {
                Action::Record { .. } => timed.push((RECORD, length(host))),
                Action::StreamWait { .. } => timed.push((STREAM_WAIT, length(host))),
                Action::Host { op } | Action::Device { op, .. } if self.ops[op].kind != Kind::Wait => {
                    // Until they are tried, an op's alternatives are taken to cost the same.
                    let alike = |other: &&khumbu_core::Op| {
                        (&other.name, other.kind) == (&graph.ops()[op].name, graph.ops()[op].kind)
                    };
                    for (costs, _) in self.ops.iter().zip(graph.ops()).filter(|(_, other)| alike(other)) {
                        let share = length(device.as_ref().unwrap_or(host)) / (1 + costs.extras.len()) as f64;
                        timed.extend(device.map(|_| (costs.issue, length(host))));
                        timed.push((costs.work, share));
                        for &(choice, first) in &costs.extras {
                            timed
                                .extend((first..).take(graph.choices()[choice].values.len()).map(|cost| (cost, share)));
                        }
                    }
                }
                _ => {}
            }
        }
        timed
    }
}
