//! The first schedules of a search: what an expert would try, having seen the baseline's profile.
//!
//! Each is a [list schedule](super::list). They differ in how they use streams, in how they cut
//! loops, and in which alternatives they take. The likeliest to win comes first, since a short tuning may try no other.

use std::collections::VecDeque;

use khumbu_core::{Dag, Graph, Kind, Process, Schedule, Space};

use super::list::{self, Durations, Style};
use crate::model::Timings;

/// Openings go through this many alternatives of the choices, and leave any others to the model.
const ALTERNATIVES: usize = 8;
/// Without a profile, every kernel and host op is taken to last this long, in seconds.
const GUESSED_WORK: f64 = 1e-5;
/// A message that was not timed is taken to last as long as this many of those, so that it is worth hiding.
const GUESSED_TRANSFER: f64 = 3.0 * GUESSED_WORK;

/// One opening, before it is worked out.
struct Recipe {
    /// If it cuts loops, the choices that it starts from in place of the baseline's.
    cuts: Option<Vec<Option<usize>>>,
    /// How far along its list of alternatives each choice moves from the baseline's.
    shift: usize,
    style: Style,
}

/// An iterator over a space's openings. Some may be equal.
pub(super) struct Openings {
    space: Space,
    recipes: VecDeque<Recipe>,
    /// The baseline's choices.
    choices: Vec<Option<usize>>,
    timings: Timings,
}

/// Whether a choice is among alternatives that the user wrote.
fn is_fork(graph: &Graph, choice: usize) -> bool {
    !graph.choices()[choice].is_parameter && !graph.is_cut(choice)
}

impl Openings {
    /// The openings while nothing is known of the machine.
    pub fn new(space: &Space) -> Self {
        Self::with(space, vec![None; space.graph().choices().len()], Timings::new(space.graph()))
    }

    /// The openings after the baseline was profiled.
    pub fn after(space: &Space, baseline: &Schedule, timings: &Timings) -> Self {
        Self::with(space, baseline.choices.clone(), timings.clone())
    }

    fn with(space: &Space, choices: Vec<Option<usize>>, timings: Timings) -> Self {
        let graph = space.graph();
        // Ops that sleep need no core, so they overlap on a CPU as they would on a GPU.
        let serial = timings.cores.is_some()
            && !timings.sleeps.iter().zip(graph.ops()).any(|(&sleeps, op)| sleeps && op.kind == Kind::Device);
        let one_stream = Style { streams: 1, serial, patient: false };
        let all_streams = Style { streams: space.streams(), serial: false, patient: false };
        // Streams on a CPU divide its cores among them, so one stream is the safer guess there.
        let (first, second) = if serial { (one_stream, all_streams) } else { (all_streams, one_stream) };

        let forks = (0..graph.choices().len()).filter(|&choice| is_fork(graph, choice));
        let most = forks.map(|choice| space.values(choice).len()).max().unwrap_or(1);
        let plain = |shift: usize, style: Style| Recipe { cuts: None, shift, style };
        let cut = |cuts: &Vec<_>, style: Style| Recipe { cuts: Some(cuts.clone()), shift: 0, style };
        let likely = graph.likely_cuts(&choices);
        let mut recipes = VecDeque::from([plain(0, first)]);
        // A core is split off to run while a message travels, so waits come last whatever the profile says.
        recipes.extend(likely.iter().map(|cuts| cut(cuts, Style { patient: true, ..first })));
        recipes.extend((1..most.min(ALTERNATIVES)).map(|shift| plain(shift, first)));
        recipes.extend([Style { patient: true, ..first }, second].map(|style| plain(0, style)));
        recipes.extend(likely.first().map(|cuts| cut(cuts, second)));
        Self { space: space.clone(), recipes, choices, timings }
    }

    fn choices(&self, start: &[Option<usize>], shift: usize) -> Vec<Option<usize>> {
        let graph = self.space.graph();
        self.space.choose(|choice, values| {
            let own = values.iter().position(|&value| Some(value) == start[choice]).unwrap_or(0);
            let shift = if is_fork(graph, choice) { shift } else { 0 };
            values[(own + shift) % values.len()]
        })
    }

    fn durations(&self, dag: &Dag) -> Durations {
        let ops = self.space.graph().ops();
        let mut durations = Durations { work: vec![0.0; ops.len()], transfer: vec![0.0; ops.len()] };
        for &op in dag.ops() {
            match ops[op].kind {
                Kind::Wait => durations.transfer[op] = self.timings.transfer[op].unwrap_or(GUESSED_TRANSFER),
                Kind::Post => durations.work[op] = self.timings.work[op].unwrap_or(0.0),
                _ => durations.work[op] = self.timings.work[op].unwrap_or(GUESSED_WORK),
            }
        }
        durations
    }
}

impl Iterator for Openings {
    type Item = Schedule;

    fn next(&mut self) -> Option<Schedule> {
        let Recipe { cuts, shift, style } = self.recipes.pop_front()?;
        let (graph, choices) = (self.space.graph(), self.choices(cuts.as_ref().unwrap_or(&self.choices), shift));
        let dag = graph.dag(&choices);
        let order = list::order(graph, &dag, &self.durations(&dag), style);
        Some(graph.place(choices, &order).canonical())
    }
}
