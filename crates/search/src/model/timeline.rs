//! The timeline model: a clock for the host and for each stream, driven by unknown positive costs.
//!
//! The host pays to issue each op and each kind of sync. A device op starts a launch latency after
//! it is issued, or when its stream is free, and lasts its duration. A wait ends a wake-up latency
//! after its event. A channel's messages arrive a transfer time after its last post, and its first
//! wait also pays for progress. Channels share the rank's link, so each also has a time for which it keeps that busy,
//! and no message arrives before the link has carried those that were posted before it.
//!
//! Streams share what they run on, so each device op also has a *load*: the time for which it would
//! keep all of that busy. On a GPU or on several cores, no op ends before the loads issued so far are
//! worked off. On a single core the host works them off itself, when it next has to wait.
//!
//! If steps run ahead, the clocks go on from one pass through the schedule to the next, and a step's
//! time is what each pass adds once the first has filled the streams.
//!
//! If a schedule replays, the host pays once to launch each graph, and nothing for the ops and syncs in it.

use khumbu_core::replay::{Move, Replay, Segment};
use khumbu_core::{Action, Graph, Kind, Schedule};

use super::arithmetic::Arithmetic;

pub(super) const RECORD: usize = 0;
pub(super) const STREAM_WAIT: usize = 1;
const HOST_WAIT: usize = 2;
const LAUNCH: usize = 3;
const STREAM_WAKE: usize = 4;
const HOST_WAKE: usize = 5;
const STEP: usize = 6;
/// Typical sizes of the costs above, relative to issuing a kernel.
const COMMON: [f64; 7] = [0.4, 0.4, 0.4, 1.0, 0.7, 1.0, 1.0];
/// Likewise for launching a graph.
const GRAPH_LAUNCH: f64 = 1.5;

/// The clocks of one simulation. Reuse them to avoid allocating.
#[derive(Default)]
pub(super) struct Clocks<T> {
    host: T,
    streams: Vec<T>,
    events: Vec<T>,
    /// For each channel: its posts that are still to come in this pass, and then when its messages arrive, until its
    /// first wait.
    posts_left: Vec<usize>,
    arrivals: Vec<Option<T>>,
    /// When the link has carried the messages posted so far.
    link: T,
    /// When the loads issued so far are worked off.
    shared: T,
    /// On a single core: the device ops that the host has yet to run.
    queued: Vec<Queued>,
    /// On a single core: for each event, its stream and the action that recorded it.
    recorded: Vec<(usize, usize)>,
    /// The events inside the latest graph.
    in_graph: Vec<T>,
    /// For each device op, when it last started and ended.
    ran: Vec<[T; 2]>,
}

struct Queued {
    load: usize,
    /// The action that issued it.
    place: usize,
    /// A bit for its stream, and for each stream that waits for it.
    streams: u64,
}

impl Queued {
    fn precedes(&self, (stream, place): (usize, usize)) -> bool {
        self.place < place && self.streams >> stream & 1 == 1
    }
}

/// Where an op's costs are.
#[derive(Clone, Debug)]
pub(super) struct OpCosts {
    pub kind: Kind,
    pub channel: Option<usize>,
    /// The channel of a post or a blocking send.
    posts_on: Option<usize>,
    /// For a wait, the channels of the posts that it completes.
    awaits: Vec<usize>,
    pub issue: usize,
    /// The cost that a profile times and that parameters scale. For a host op, it is `issue`.
    pub work: usize,
    /// For a device op, its load.
    pub load: Option<usize>,
}

/// Which cost stands for what, in one graph.
#[derive(Clone, Debug)]
pub(super) struct Timeline {
    pub ops: Vec<OpCosts>,
    pub channels: usize,
    /// Whether the host and the streams share a single core.
    pub one_core: bool,
    runs_ahead: bool,
    /// If ops can be replayed: their graph, and the cost of a launch.
    replay: Option<(Graph, usize)>,
    /// A guess at each cost, up to a common factor.
    pub typical: Vec<f64>,
}

/// The costs of a channel: its transfer time, the time that its first wait spends on progress, and its time on the link.
pub(super) fn channel_costs(channel: usize) -> [usize; 3] {
    [0, 1, 2].map(|cost| COMMON.len() + 3 * channel + cost)
}

impl Timeline {
    pub fn new(graph: &Graph, one_core: bool) -> Self {
        let mut typical = COMMON.to_vec();
        typical.extend(graph.channels().iter().flat_map(|_| [5.0, 1.0, 2.5]));
        let mut add = |size: f64| {
            typical.push(size);
            typical.len() - 1
        };
        let costs = |op: &khumbu_core::Op| {
            let issue = add(match op.kind {
                Kind::Host => 4.0,
                Kind::Wait => 0.2,
                _ => 1.0,
            });
            let (work, load) = if op.kind == Kind::Device { (add(5.0), Some(add(5.0))) } else { (issue, None) };
            let awaits = op.posts.iter().filter_map(|&post| graph.ops()[post].channel).collect();
            let posts_on = op.channel.filter(|_| op.kind != Kind::Wait);
            OpCosts { kind: op.kind, channel: op.channel, posts_on, awaits, issue, work, load }
        };
        let ops = graph.ops().iter().map(costs).collect();
        let replay = graph.replay_choice().map(|_| (graph.clone(), add(GRAPH_LAUNCH)));
        Self { ops, channels: graph.channels().len(), one_core, runs_ahead: graph.spec().run_ahead, replay, typical }
    }

    /// The time of a step. Events must be numbered from 0 without gaps.
    pub fn run<A: Arithmetic>(&self, math: &mut A, schedule: &Schedule, clocks: &mut Clocks<A::Time>) -> A::Time {
        let start = A::Time::default();
        (clocks.host, clocks.shared, clocks.link) = (start, start, start);
        clocks.streams.clear();
        clocks.streams.resize(schedule.streams(), start);
        let replay = self.replay.as_ref().and_then(|(graph, _)| graph.replay(schedule));
        let events = replay.as_ref().map_or(schedule.actions.len(), |replay| replay.events);
        clocks.events.resize(events, start);
        clocks.recorded.resize(events, (0, 0));
        clocks.ran.resize(self.ops.len(), [start; 2]);
        clocks.posts_left.resize(self.channels, 0);
        clocks.arrivals.clear();
        clocks.arrivals.resize(self.channels, None);
        if !self.runs_ahead {
            return self.pass(math, schedule, replay.as_ref(), clocks, true);
        }
        // The first pass waits for events that were never recorded, which holds nothing up.
        clocks.events.fill(start);
        let [first, _, third] = [true, false, false].map(|is_first| {
            clocks.host = self.pass(math, schedule, replay.as_ref(), clocks, is_first);
            clocks.streams.iter().fold(clocks.host, |end, &stream| math.later(end, stream))
        });
        math.half_between(first, third)
    }

    /// Goes through the schedule once, and returns when the host is done with it.
    #[inline]
    fn pass<A: Arithmetic>(
        &self,
        math: &mut A,
        schedule: &Schedule,
        replay: Option<&Replay>,
        clocks: &mut Clocks<A::Time>,
        takes_notes: bool,
    ) -> A::Time {
        for action in &schedule.actions {
            if let Action::Host { op } = *action
                && let Some(channel) = self.ops[op].posts_on
            {
                clocks.posts_left[channel] += 1;
            }
        }
        for (place, &action) in schedule.actions.iter().enumerate() {
            let before = clocks.host;
            match replay.map(|replay| (replay.moves[place], &replay.segments)) {
                None => self.act(math, clocks, action, place),
                Some((Move::Nothing, _)) => {}
                Some((Move::Direct(action), _)) => self.act(math, clocks, action, place),
                Some((Move::Launch(segment), segments)) => self.launch(math, clocks, &segments[segment], place),
            }
            if takes_notes {
                let ran = action.stream().and(action.op()).map(|op| clocks.ran[op]);
                math.note([before, clocks.host], ran);
            }
        }
        // On one core, all that an event stands for is now worked off, so a wait in the next pass has nothing to run.
        if self.runs_ahead {
            clocks.recorded.fill((0, 0));
        }
        clocks.work_off(math, |_| true);
        math.after(clocks.host, STEP)
    }

    /// Has the host carry out one action.
    #[inline(always)]
    fn act<A: Arithmetic>(&self, math: &mut A, clocks: &mut Clocks<A::Time>, action: Action, place: usize) {
        match action {
            Action::Host { op } => clocks.host_op(math, &self.ops[op]),
            Action::Device { op, stream } => {
                clocks.host = math.after(clocks.host, self.ops[op].issue);
                clocks.ran[op] = self.device_op(math, clocks, op, stream, place);
            }
            Action::Record { event, stream } => {
                clocks.host = math.after(clocks.host, RECORD);
                clocks.events[event] = math.later(clocks.streams[stream], clocks.host);
                clocks.recorded[event] = (stream, place);
            }
            Action::StreamWait { event, stream } => {
                clocks.host = math.after(clocks.host, STREAM_WAIT);
                let woken = math.after(clocks.events[event], STREAM_WAKE);
                clocks.streams[stream] = math.later(clocks.streams[stream], woken);
                for queued in clocks.queued.iter_mut().filter(|queued| queued.precedes(clocks.recorded[event])) {
                    queued.streams |= 1 << stream;
                }
            }
            Action::HostWait { event } => {
                let record = clocks.recorded[event];
                clocks.work_off(math, |queued| queued.precedes(record));
                let waiting = math.after(clocks.host, HOST_WAIT);
                let woken = math.after(clocks.events[event], HOST_WAKE);
                clocks.host = math.later(waiting, woken);
            }
        }
    }

    /// Has the host launch a graph.
    fn launch<A: Arithmetic>(&self, math: &mut A, clocks: &mut Clocks<A::Time>, segment: &Segment, place: usize) {
        let (_, cost) = self.replay.as_ref().expect("only replayable ops make a segment");
        segment.before.iter().for_each(|&action| self.act(math, clocks, action, place));
        clocks.host = math.after(clocks.host, *cost);
        clocks.in_graph.resize(segment.inside.len(), A::Time::default());
        for &action in &segment.inside {
            match action {
                Action::Device { op, stream } => clocks.ran[op] = self.device_op(math, clocks, op, stream, place),
                Action::Record { event, stream } => clocks.in_graph[event] = clocks.streams[stream],
                Action::StreamWait { event, stream } => {
                    clocks.streams[stream] = math.later(clocks.streams[stream], clocks.in_graph[event]);
                }
                Action::Host { .. } | Action::HostWait { .. } => unreachable!("a graph has no action of the host's"),
            }
        }
        segment.after.iter().for_each(|&action| self.act(math, clocks, action, place));
    }

    /// Queues a device op that the host has paid for, and returns when it starts and ends.
    #[inline]
    fn device_op<A: Arithmetic>(
        &self,
        math: &mut A,
        clocks: &mut Clocks<A::Time>,
        op: usize,
        stream: usize,
        place: usize,
    ) -> [A::Time; 2] {
        let op = &self.ops[op];
        let load = op.load.expect("a legal schedule queues only device ops");
        let launched = math.after(clocks.host, LAUNCH);
        let start = math.later(clocks.streams[stream], launched);
        let mut end = math.after(start, op.work);
        if self.one_core {
            clocks.queued.push(Queued { load, place, streams: 1 << stream });
        } else {
            let free = math.later(clocks.shared, launched);
            clocks.shared = math.after(free, load);
            end = math.later(end, clocks.shared);
        }
        clocks.streams[stream] = end;
        [start, end]
    }
}

impl<T: Copy> Clocks<T> {
    #[inline]
    fn host_op<A: Arithmetic<Time = T>>(&mut self, math: &mut A, op: &OpCosts) {
        if op.kind == Kind::Wait || op.kind == Kind::Host && op.channel.is_some() {
            self.work_off(math, |_| true);
        }
        for &channel in &op.awaits {
            let Some(arrival) = self.arrivals[channel].take() else { continue };
            let [_, progress, _] = channel_costs(channel);
            let arrived = math.later(self.host, arrival);
            self.host = math.after(arrived, progress);
        }
        self.host = math.after(self.host, op.issue);
        let Some(channel) = op.posts_on else { return };
        self.posts_left[channel] -= 1;
        if self.posts_left[channel] == 0 {
            let [transfer, _, on_link] = channel_costs(channel);
            let mut arrival = math.after(self.host, transfer);
            // A lone channel shares the link with no other.
            if self.arrivals.len() > 1 {
                let free = math.later(self.link, self.host);
                self.link = math.after(free, on_link);
                arrival = math.later(arrival, self.link);
            }
            self.arrivals[channel] = Some(arrival);
        }
    }

    /// Makes the host run those of the queued ops that are `needed`.
    #[inline]
    fn work_off<A: Arithmetic<Time = T>>(&mut self, math: &mut A, needed: impl Fn(&Queued) -> bool) {
        for queued in self.queued.extract_if(.., |queued| needed(queued)) {
            self.host = math.after(self.host, queued.load);
        }
    }
}
