//! The critical path of a profiled step.
//!
//! Where things run side by side, it is the chain of actions that each held up the next. Where one core runs
//! everything in turn, that chain would be the whole step, which tells nothing. The path is then the longest chain
//! of ops that depend on each other: the part of the step that more cores could not shorten.

use khumbu_core::{Action, Interval, Kind, Profile};

use super::step::{Role, Timeline, syncs};

/// A pause of less than this share of the step is taken for the cost of a call, and not for waiting.
const PAUSE: f64 = 0.02;

/// Which parts of an action are on the critical path.
#[derive(Clone, Copy, Default)]
pub(super) struct Critical {
    pub on_host: bool,
    pub on_stream: bool,
}

/// The time that an action, given by its index, took on the host or on its stream.
#[derive(Clone, Copy)]
enum Part {
    Host(usize),
    Stream(usize),
}

impl Part {
    fn span(self, profile: &Profile) -> Interval {
        match self {
            Self::Host(index) => profile.host[index],
            Self::Stream(index) => profile.device[index].unwrap_or_default(),
        }
    }

    /// Every part that a profile has.
    fn all(profile: &Profile) -> impl Iterator<Item = Self> {
        let on_streams = (0..profile.device.len()).filter(|&index| profile.device[index].is_some());
        on_streams.map(Self::Stream).chain((0..profile.host.len()).map(Self::Host))
    }

    fn last_to_end(parts: impl Iterator<Item = Self>, profile: &Profile) -> Option<Self> {
        parts.max_by(|a, b| a.span(profile).end.total_cmp(&b.span(profile).end))
    }
}

impl Timeline<'_> {
    /// Whether one core ran all of a profile's ops, one after another.
    pub fn runs_in_turn(&self, profile: &Profile) -> bool {
        let sleeps_beside_others = |&index: &usize| {
            self.schedule.actions.get(index).is_some() && matches!(self.host_role(index), Role::Launch | Role::Host)
        };
        self.measured && profile.cores == Some(1) && !profile.sleeping.iter().any(sleeps_beside_others)
    }

    /// For each action, whether it is on the critical path.
    pub(super) fn critical_path(&self, profile: &Profile) -> Vec<Critical> {
        if self.runs_in_turn(profile) { self.longest_chain(profile) } else { self.trace_back(profile) }
    }

    fn longest_chain(&self, profile: &Profile) -> Vec<Critical> {
        /// The longest chain that ends with an op.
        #[derive(Clone, Copy)]
        struct Chain {
            seconds: f64,
            action: usize,
            previous_op: Option<usize>,
        }
        let dag = self.graph.dag(&self.schedule.choices);
        let mut chains: Vec<Option<Chain>> = vec![None; self.graph.ops().len()];
        let seconds = |chains: &[Option<Chain>], op: usize| chains[op].map_or(0.0, |chain| chain.seconds);
        let longest = |chains: &[Option<Chain>], ops: &[usize]| {
            ops.iter().copied().max_by(|&a, &b| seconds(chains, a).total_cmp(&seconds(chains, b)))
        };
        for (index, action) in self.schedule.actions.iter().enumerate() {
            let Some(op) = action.op() else { continue };
            let own = profile.device[index].map_or_else(|| self.own_seconds(profile, index), |ran| ran.end - ran.start);
            let previous_op = longest(&chains, dag.predecessors(op));
            let before = previous_op.map_or(0.0, |previous| seconds(&chains, previous));
            chains[op] = Some(Chain { seconds: before + own, action: index, previous_op });
        }
        let mut path = vec![Critical::default(); self.schedule.actions.len()];
        let mut next = longest(&chains, dag.ops());
        while let Some(chain) = next.and_then(|op| chains[op]) {
            let on_stream = self.schedule.actions[chain.action].stream().is_some();
            path[chain.action] = Critical { on_host: !on_stream, on_stream };
            next = chain.previous_op;
        }
        path
    }

    /// Follows the step back from its end, each time to whatever held the part in hand up.
    fn trace_back(&self, profile: &Profile) -> Vec<Critical> {
        let syncs = syncs(self.schedule);
        let mut path = vec![Critical::default(); self.schedule.actions.len()];
        let mut next = Part::last_to_end(Part::all(profile), profile);
        // Parts that take no time could lead in a circle, and no path is longer than this.
        for _ in 0..2 * path.len() {
            next = match next {
                None => break,
                Some(Part::Stream(index)) => {
                    path[index].on_stream = true;
                    self.held_up_on_stream(profile, &syncs, index)
                }
                Some(Part::Host(index)) => {
                    let cause = self.held_up_on_host(profile, &syncs, index);
                    // The path runs through the op that the host waited for, and not through the waiting.
                    path[index].on_host =
                        !matches!(cause, Some(Part::Stream(_))) || self.host_role(index) == Role::Host;
                    cause
                }
            };
        }
        path
    }

    fn held_up_on_stream(&self, profile: &Profile, syncs: &[(usize, usize)], index: usize) -> Option<Part> {
        let actions = &self.schedule.actions;
        let is_on_same_stream = |action: &Action| action.op().is_some() && action.stream() == actions[index].stream();
        let queued_before = actions[..index].iter().rposition(is_on_same_stream);
        let awaited = syncs.iter().filter(|sync| sync.1 == index).map(|sync| sync.0);
        let needs = awaited.chain(queued_before).map(Part::Stream).chain([Part::Host(index)]);
        let cause = Part::last_to_end(needs, profile)?;

        // On the CPU, an op that started long after all that it needed was waiting for a core.
        let start = Part::Stream(index).span(profile).start;
        if self.measured && self.on_cpu && start - cause.span(profile).end > PAUSE * profile.seconds() {
            return Part::last_to_end(Part::all(profile).filter(|part| part.span(profile).end <= start), profile);
        }
        Some(cause)
    }

    /// The last post on the channels of a wait. Every rank has the same schedule, so this stands for the sender's.
    fn last_post_for(&self, wait: usize) -> Option<usize> {
        let (actions, ops) = (&self.schedule.actions, self.graph.ops());
        let posts = &ops[actions[wait].op()?].posts;
        let shares_channel = |op: usize| posts.iter().any(|&post| ops[post].channel == ops[op].channel);
        let is_its_post = |op: usize| ops[op].kind == Kind::Post && shares_channel(op);
        actions[..wait].iter().rposition(|action| action.op().is_some_and(is_its_post))
    }

    fn held_up_on_host(&self, profile: &Profile, syncs: &[(usize, usize)], index: usize) -> Option<Part> {
        let pause = PAUSE * profile.seconds();
        // The path comes to a launch from its op, and must not go back there.
        let last_helped = self.helped(profile, index).pop().filter(|&(op, _)| op != index);
        if self.host_role(index) == Role::MessageWait {
            // A wait that blocked was held up by its message, whatever the host did since the post.
            let idle_since = last_helped.map_or(profile.host[index].start, |(_, ran)| ran.end);
            let post = self.last_post_for(index);
            if let Some(post) = post.filter(|_| profile.host[index].end - idle_since > pause) {
                return Some(Part::Host(post));
            }
        }
        let awaited = syncs.iter().filter(|sync| sync.1 == index).map(|sync| sync.0);
        let ops = awaited.chain(last_helped.map(|(op, _)| op)).map(Part::Stream);
        Part::last_to_end(ops.chain(index.checked_sub(1).map(Part::Host)), profile)
    }
}
