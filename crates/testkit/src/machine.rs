//! A synthetic GPU node, simulated event by event.
//!
//! It has two effects that the solver's timeline model lacks. Kernels that run together slow each
//! other once their shares of the GPU add up to more than all of it. And all messages queue for one
//! link. Its costs are drawn from a seed, in the range of a recent GPU and a fast network.

use std::collections::VecDeque;

use khumbu_core::{Action, Graph, Interval, Kind, Op, Profile, Schedule};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// A simulated machine for one graph. Times inside are microseconds.
#[derive(Clone, Debug)]
pub struct Machine {
    graph: Graph,
    issue: Vec<f64>,
    /// For each device op: its duration alone, and its share of the GPU.
    kernels: Vec<(f64, f64)>,
    transfer: Vec<f64>,
    sync: f64,
    launch: f64,
    wake: f64,
    latency: f64,
}

struct Gpu<'a> {
    machine: &'a Machine,
    now: f64,
    /// For each stream, its actions with the earliest start and the work left of each.
    queues: Vec<VecDeque<(Action, f64, f64)>>,
    events: Vec<Option<f64>>,
    /// When each device op ran.
    ran: Vec<Option<Interval>>,
}

impl Gpu<'_> {
    /// Runs until `event` has happened or the time is `limit`.
    fn run(&mut self, limit: f64, event: Option<usize>) {
        while self.now < limit && event.is_none_or(|event| self.events[event].is_none()) {
            let (mut next, mut load, mut running, mut popped) = (limit, 0.0, Vec::new(), false);
            for (stream, queue) in self.queues.iter_mut().enumerate() {
                let Some(&(action, mut start, left)) = queue.front() else { continue };
                if let Some(event) = action.awaited() {
                    start = self.events[event].map_or(f64::INFINITY, |time| start.max(time + self.machine.wake / 2.0));
                }
                match action {
                    _ if start > self.now => next = next.min(start),
                    Action::Device { op, .. } if left > 1e-9 => {
                        load += self.machine.kernels[op].1;
                        running.push(stream);
                        self.ran[op].get_or_insert(Interval { start: self.now * 1e-6, end: 0.0 });
                    }
                    _ => {
                        if let Action::Record { event, .. } = action {
                            self.events[event] = Some(self.now);
                        }
                        if let Some(ran) = action.op().and_then(|op| self.ran[op].as_mut()) {
                            ran.end = self.now * 1e-6;
                        }
                        popped = queue.pop_front().is_some();
                    }
                }
            }
            if !popped {
                let slowdown = f64::max(load, 1.0);
                next =
                    running.iter().map(|&stream| self.now + self.queues[stream][0].2 * slowdown).fold(next, f64::min);
                running.iter().for_each(|&stream| self.queues[stream][0].2 -= (next - self.now) / slowdown);
                self.now = next;
            }
        }
    }
}

impl Machine {
    /// Draws a machine's costs. The first device op is the large one, as an interior kernel is.
    pub fn new(graph: &Graph, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut between = |low: f64, high: f64| rng.random_range(low.ln()..high.ln()).exp();
        let large = graph.ops().iter().position(|op| op.kind == Kind::Device);
        let kernel = |op| match Some(op) == large {
            true => (between(120.0, 300.0), between(0.6, 0.9)),
            false => (between(6.0, 40.0), between(0.2, 0.6)),
        };
        let kernels = (0..graph.ops().len()).map(kernel).collect();
        let issue = |kind| if kind == Kind::Wait { (0.3, 1.0) } else { (1.5, 5.0) };
        Self {
            graph: graph.clone(),
            kernels,
            issue: graph.ops().iter().map(|op| issue(op.kind)).map(|(low, high)| between(low, high)).collect(),
            transfer: graph.channels().iter().map(|_| between(10.0, 50.0)).collect(),
            sync: between(0.5, 1.5),
            launch: between(2.0, 6.0),
            wake: between(2.0, 6.0),
            latency: between(2.0, 8.0),
        }
    }

    /// Sets the microseconds of each op's work, and of each message. Long kernels fill the GPU.
    #[must_use]
    pub fn with_work(mut self, work: impl Fn(&Op) -> f64, transfer: f64) -> Self {
        const FILLS_THE_GPU: f64 = 50.0;
        for (index, op) in self.graph.ops().iter().enumerate() {
            match op.kind {
                Kind::Device => self.kernels[index] = (work(op), (work(op) / FILLS_THE_GPU).clamp(0.1, 0.9)),
                _ => self.issue[index] += work(op),
            }
        }
        self.transfer.fill(transfer);
        self
    }

    /// The seconds that a step of a legal, canonical schedule takes, without noise.
    pub fn seconds(&self, schedule: &Schedule) -> f64 {
        self.profile(schedule).host.last().map_or(0.0, |last| last.end)
    }

    /// When each action of such a schedule runs.
    pub fn profile(&self, schedule: &Schedule) -> Profile {
        let ops = self.graph.ops();
        let mut posts = vec![0; self.transfer.len()];
        let channel_of = |op: usize, kind| ops[op].channel.filter(|_| ops[op].kind == kind);
        schedule
            .actions
            .iter()
            .filter_map(|action| channel_of(action.op()?, Kind::Post))
            .for_each(|channel| posts[channel] += 1);
        let queues = vec![VecDeque::new(); schedule.streams()];
        let (events, ran) = (vec![None; schedule.actions.len()], vec![None; ops.len()]);
        let mut gpu = Gpu { machine: self, now: 0.0, queues, events, ran };
        let mut profile = Profile::default();
        let (mut host, mut link, mut arrivals) = (0.0f64, 0.0f64, vec![0.0; posts.len()]);
        for &action in &schedule.actions {
            let start = host;
            host += action.op().map_or(self.sync, |op| self.issue[op]);
            match action {
                Action::Host { op } => {
                    if let Some(channel) = channel_of(op, Kind::Post) {
                        posts[channel] -= 1;
                        if posts[channel] == 0 {
                            link = link.max(host) + self.transfer[channel];
                            arrivals[channel] = link + self.latency;
                        }
                    } else if let Some(channel) = channel_of(op, Kind::Wait) {
                        host = host.max(arrivals[channel]);
                    }
                }
                Action::HostWait { event } => {
                    gpu.run(f64::INFINITY, Some(event));
                    host = host.max(gpu.events[event].expect("the event was recorded") + self.wake);
                }
                Action::Device { op, stream } => {
                    gpu.run(host, None);
                    gpu.queues[stream].push_back((action, host + self.launch, self.kernels[op].0));
                }
                Action::Record { stream, .. } | Action::StreamWait { stream, .. } => {
                    gpu.run(host, None);
                    gpu.queues[stream].push_back((action, host, 0.0));
                }
            }
            profile.host.push(Interval { start: start * 1e-6, end: host * 1e-6 });
        }
        profile.device = schedule.actions.iter().map(|action| gpu.ran[action.op()?]).collect();
        profile
    }
}
