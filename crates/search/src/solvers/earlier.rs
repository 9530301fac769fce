//! Starting from an earlier tuning of the same graph, at another size, on other ranks or on another machine.
//!
//! Its winners are proposed first, and its trials shape the model's prior. None of its times is taken
//! for a measurement: a schedule wins only by being timed here.

use std::collections::VecDeque;

use khumbu_core::{Graph, Kind, Process, Profile, Run, Schedule, Space, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::anneal::arrange;
use super::{Solver, into_space};
use crate::model::Timings;

/// How many of the earlier tuning's fastest schedules are tried first.
const WINNERS: usize = 3;
/// A fit takes far fewer trials than this, so of a longer run only the fastest and an even spread are carried over.
const MOST_TRIALS: usize = 300;

/// An earlier tuning, in the terms of the present graph.
#[derive(Clone, Debug)]
pub struct Earlier {
    trials: Vec<(Schedule, f64)>,
    winners: Vec<Schedule>,
    timings: Timings,
}

/// The ops that were declared. The pieces of loops are left out, as they depend on the size.
fn op_names(graph: &Graph) -> FxHashSet<&str> {
    let declared = graph.ops().iter().enumerate().filter(|&(index, _)| graph.piece(index).is_none());
    declared.map(|(_, op)| op.name.as_str()).collect()
}

/// How far a value is from the one that is wanted. Lists of sizes often change with the size of the problem.
fn distance(value: &Value, wanted: &Value) -> f64 {
    match (value.to_string().parse::<f64>(), wanted.to_string().parse::<f64>()) {
        _ if value == wanted => 0.0,
        (Ok(value), Ok(wanted)) => (value - wanted).abs(),
        _ => f64::INFINITY,
    }
}

/// The schedule of `space` that is most like one of `graph`, and whether it has the same choices.
fn translate(space: &Space, graph: &Graph, schedule: &Schedule) -> (Schedule, bool) {
    let own = space.graph();
    let each = graph.choices().iter().zip(&schedule.choices);
    let wanted: FxHashMap<&str, &Value> =
        each.filter_map(|(choice, &value)| Some((choice.name.as_str(), &choice.values[value?]))).collect();
    let mut is_faithful = true;
    let choices = space.choose(|choice, allowed| {
        let choice = &own.choices()[choice];
        let Some(wanted) = wanted.get(choice.name.as_str()) else { return allowed[0] };
        let away = |value: usize| distance(&choice.values[value], wanted);
        let nearest =
            allowed.iter().copied().fold(allowed[0], |best, value| if away(value) < away(best) { value } else { best });
        is_faithful &= away(nearest) == 0.0;
        nearest
    });
    if let Some(same) = own.resolve(&graph.name(schedule)).ok().filter(|same| same.choices == choices) {
        return (same.into_schedule().canonical(), is_faithful);
    }
    let order = schedule.order();
    let places: FxHashMap<&str, (usize, Option<usize>)> = order
        .iter()
        .enumerate()
        .map(|(place, issue)| (graph.ops()[issue.op].name.as_str(), (place, issue.stream)))
        .collect();
    let order = arrange(&own.dag(&choices), |op| {
        let (place, stream) = places.get(own.ops()[op].name.as_str()).copied().unwrap_or((0, None));
        (place, (own.ops()[op].kind == Kind::Device).then(|| stream.unwrap_or(0)))
    });
    (own.place(choices, &order).canonical(), is_faithful)
}

/// A canonical schedule as `process` has it. A recording may not have it at all.
fn as_leaf(process: &impl Process, schedule: &Schedule) -> Option<Schedule> {
    if let Some(space) = process.space() {
        return Some(into_space(space, schedule.clone()));
    }
    let mut state = process.initial();
    process.path(schedule).into_iter().for_each(|decision| process.advance(&mut state, decision));
    (process.decisions(&state).is_empty() && process.schedule(&state) == *schedule).then(|| schedule.clone())
}

impl Earlier {
    /// Carries a run over to `process`, by the names of ops and choices. Edges and values may differ, and
    /// one graph may have ops that the other lacks, as it does when ranks have more neighbours.
    ///
    /// # Errors
    /// If the run is of another graph, or has no trial that succeeded.
    pub fn new(process: &impl Process, run: &Run) -> Result<Self, String> {
        let whole = Space::new(process.graph(), 1).expect("one stream is within the limit");
        let space = process.space().unwrap_or(&whole);
        let (own, theirs) = (op_names(space.graph()), op_names(&run.graph));
        if let (Some(missing), Some(extra)) = (own.difference(&theirs).min(), theirs.difference(&own).min()) {
            let name = &run.graph.spec().name;
            return Err(format!("it tuned another graph, {name:?}, which has op {extra:?} and no op {missing:?}"));
        }
        let mut ranked: Vec<_> = run.timed().collect();
        if ranked.is_empty() {
            return Err("it has no trial that succeeded".into());
        }
        ranked.retain(|timed| !run.trials[timed.0].schedule.is_original());
        // The race's winner comes first, as it was measured best.
        let winner = run.summary.as_ref().map(|summary| summary.best);
        ranked.sort_by(|a, b| (Some(a.0) != winner).cmp(&(Some(b.0) != winner)).then(a.2.total_cmp(&b.2)));

        let mut earlier = Self { trials: Vec::new(), winners: Vec::new(), timings: Timings::new(space.graph()) };
        let stride = ranked.len().div_ceil(MOST_TRIALS / 2);
        for (rank, &(_, schedule, seconds)) in ranked.iter().enumerate() {
            if rank >= MOST_TRIALS / 2 && !rank.is_multiple_of(stride) {
                continue;
            }
            let (schedule, is_faithful) = translate(space, &run.graph, schedule);
            if rank < WINNERS {
                earlier.winners.extend(as_leaf(process, &schedule));
            }
            if is_faithful && seconds.is_normal() && seconds > 0.0 {
                earlier.trials.push((schedule, seconds));
            }
        }
        for (&trial, profiles) in run.summary.iter().flat_map(|summary| &summary.profiles) {
            let Some(profiled) = run.trials.get(trial).map(|trial| &trial.schedule) else { continue };
            if let (false, Ok(schedule)) = (profiled.is_original(), space.graph().resolve(&run.graph.name(profiled))) {
                earlier.timings = Timings::read(space.graph(), &schedule, profiles);
                break;
            }
        }
        Ok(earlier)
    }

    /// Its schedules, with the seconds that each took then.
    pub fn trials(&self) -> &[(Schedule, f64)] {
        &self.trials
    }

    pub(crate) fn timings(&self) -> &Timings {
        &self.timings
    }

    /// A solver that proposes the winners, and then whatever `solver` does once it has [recalled](Solver::recall) the tuning.
    pub fn start(self, mut solver: Box<dyn Solver>) -> Box<dyn Solver> {
        solver.recall(&self);
        Box::new(WinnersFirst { winners: self.winners.into(), seen: FxHashSet::default(), solver })
    }
}

struct WinnersFirst {
    winners: VecDeque<Schedule>,
    /// The fingerprints of the winners that were proposed, and of all that was observed.
    seen: FxHashSet<u64>,
    solver: Box<dyn Solver>,
}

impl Solver for WinnersFirst {
    fn propose(&mut self) -> Option<Schedule> {
        let mut winners = std::iter::from_fn(|| self.winners.pop_front());
        winners.find(|winner| self.seen.insert(winner.fingerprint())).or_else(|| self.solver.propose())
    }

    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>) {
        self.seen.insert(schedule.fingerprint());
        self.solver.observe(schedule, seconds);
    }

    fn hint(&mut self, schedule: &Schedule, profiles: &[Profile]) {
        self.solver.hint(schedule, profiles);
    }

    fn recall(&mut self, earlier: &Earlier) {
        self.solver.recall(earlier);
    }

    fn note_noise(&mut self, share: f64) {
        self.solver.note_noise(share);
    }

    fn is_done(&self) -> Option<bool> {
        self.solver.is_done()
    }

    fn to_dot(&self) -> Option<String> {
        self.solver.to_dot()
    }
}
