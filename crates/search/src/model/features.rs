//! Features of a schedule's order and alternatives, for what the timeline model misses.

use khumbu_core::{Graph, Kind, Schedule};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::index;
use rustc_hash::FxHashMap;

use super::Kin;

/// Larger graphs get a fixed random sample of their pairs, which bounds the cost of a prediction.
const MOST_PAIRS: usize = 1024;

/// A yes-or-no question about two things, whose answer adds plus or minus `size` to a feature.
#[derive(Clone, Copy, Debug)]
struct Question {
    about: (u16, u16),
    feature: u16,
    size: f32,
}

/// Which of two ops comes first, whether two share a stream, each choice's alternative, and whether a
/// device op has high priority. The same question about each of some twins makes one feature: its mean answer.
#[derive(Clone, Debug, Default)]
pub(super) struct Features {
    /// For each op, the first op of its name, so that alternatives share their features.
    names: Vec<usize>,
    before: Vec<Question>,
    together: Vec<Question>,
    alternatives: Vec<Question>,
    urgent: Vec<Question>,
    count: usize,
}

/// Reusable space for [`Features::of`].
#[derive(Default)]
pub(super) struct Signs {
    places: Vec<(u32, u32)>,
    signs: Vec<f32>,
}

fn pairs(ops: &[usize], keep: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
    let later = |(index, &a): (usize, &usize)| ops[index + 1..].iter().map(move |&b| (a, b));
    let all: Vec<_> = ops.iter().enumerate().flat_map(later).filter(|&(a, b)| keep(a, b)).collect();
    let mut kept = index::sample(&mut SmallRng::seed_from_u64(0), all.len(), all.len().min(MOST_PAIRS)).into_vec();
    kept.sort_unstable();
    kept.into_iter().map(|index| all[index]).collect()
}

impl Features {
    pub fn new(graph: &Graph, kin: &Kin, priorities: bool) -> Self {
        let mut first = FxHashMap::default();
        let names: Vec<usize> =
            graph.ops().iter().enumerate().map(|(index, op)| *first.entry(&op.name).or_insert(index)).collect();
        let distinct: Vec<usize> = (0..names.len()).filter(|&op| names[op] == op).collect();
        let devices: Vec<usize> = distinct.iter().copied().filter(|&op| graph.ops()[op].kind == Kind::Device).collect();
        let dag = graph.dag(&graph.choose(|_| 0));
        let unordered = |a, b| !dag.precedes(a, b) && !dag.precedes(b, a);
        // Whether ops of distant stages share a stream matters to nothing, and such pairs would crowd out the rest.
        let instances: Vec<_> = (0..names.len()).map(|op| kin.instance(op).map(|(_, own)| own.start)).collect();
        let related = |a: usize, b: usize| instances[a] == instances[b] || unordered(a, b);
        let alike = |(a, b): (usize, usize)| [kin.ops[a], kin.ops[b], b - a];
        let choices = graph.choices().iter().enumerate().filter(|(_, choice)| !choice.is_parameter);
        let values = choices.flat_map(|(index, choice)| (0..choice.values.len()).map(move |value| (index, value)));

        let mut features = Self { names, ..Self::default() };
        features.before = features.ask(pairs(&distinct, unordered), alike);
        features.together = features.ask(pairs(&devices, related), alike);
        features.alternatives =
            features.ask(values.take(MOST_PAIRS).collect(), |(choice, value)| [kin.choices[choice], value, 0]);
        features.urgent = features.ask(devices.iter().filter(|_| priorities).map(|&op| (op, op)).collect(), alike);
        features
    }

    /// Adds a feature for each distinct `key` of `subjects`. Together they have a norm of at most 1.
    fn ask(&mut self, subjects: Vec<(usize, usize)>, key: impl Fn((usize, usize)) -> [usize; 3]) -> Vec<Question> {
        let mut features: FxHashMap<_, (usize, usize)> = FxHashMap::default();
        for &subject in &subjects {
            let next = self.count + features.len();
            features.entry(key(subject)).or_insert((next, 0)).1 += 1;
        }
        self.count += features.len();
        let question = |subject: (usize, usize)| {
            let (feature, members) = features[&key(subject)];
            let size = 1.0 / (members as f32 * (features.len() as f32).sqrt());
            Question { about: (subject.0 as u16, subject.1 as u16), feature: feature as u16, size }
        };
        subjects.into_iter().map(question).collect()
    }

    pub fn has_priorities(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The features of a schedule.
    pub fn of<'a>(&self, schedule: &Schedule, space: &'a mut Signs) -> &'a [f32] {
        fn answer(signs: &mut [f32], questions: &[Question], holds: impl Fn(usize, usize) -> bool) {
            for &Question { about: (a, b), feature, size } in questions {
                signs[usize::from(feature)] += [-size, size][usize::from(holds(a.into(), b.into()))];
            }
        }
        let Signs { places, signs } = space;
        places.clear();
        places.resize(self.names.len(), (u32::MAX, u32::MAX));
        for (place, action) in (0..).zip(&schedule.actions) {
            if let Some(op) = action.op() {
                places[self.names[op]] = (place, action.stream().map_or(u32::MAX, |stream| stream as u32));
            }
        }
        signs.clear();
        signs.resize(self.count, 0.0);
        answer(signs, &self.before, |a, b| places[a].0 < places[b].0);
        answer(signs, &self.together, |a, b| places[a].1 == places[b].1);
        answer(signs, &self.alternatives, |choice, value| schedule.choices[choice] == Some(value));
        answer(signs, &self.urgent, |op, _| schedule.is_urgent(places[op].1 as usize));
        signs
    }
}
