//! Yes-or-no features of a schedule, for what the timeline model misses.

use khumbu_core::{Graph, Kind, Schedule};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::index;
use rustc_hash::FxHashMap;

/// Larger graphs get a fixed random sample of their pairs, which bounds the cost of a prediction.
const MOST_PAIRS: usize = 1024;

/// Which of two ops comes first, whether two share a stream, each choice's value, and
/// whether a device op has high priority.
#[derive(Clone, Debug)]
pub(super) struct Features {
    /// For each op, the first op of its name, so that alternatives share their features.
    names: Vec<usize>,
    before: Vec<(u16, u16)>,
    together: Vec<(u16, u16)>,
    values: Vec<(usize, usize)>,
    urgent: Vec<u16>,
}

/// Reusable space for [`Features::of`].
#[derive(Default)]
pub(crate) struct Signs {
    places: Vec<(u32, u32)>,
    signs: Vec<f32>,
}

fn pairs(ops: &[usize], keep: impl Fn(usize, usize) -> bool) -> Vec<(u16, u16)> {
    let later = |(index, &a): (usize, &usize)| ops[index + 1..].iter().map(move |&b| (a, b));
    let all: Vec<_> = ops
        .iter()
        .enumerate()
        .flat_map(later)
        .filter(|&(a, b)| keep(a, b))
        .map(|(a, b)| (a as u16, b as u16))
        .collect();
    let mut kept = index::sample(&mut SmallRng::seed_from_u64(0), all.len(), all.len().min(MOST_PAIRS)).into_vec();
    kept.sort_unstable();
    kept.into_iter().map(|index| all[index]).collect()
}

impl Features {
    pub fn new(graph: &Graph, priorities: bool) -> Self {
        let mut first = FxHashMap::default();
        let names: Vec<usize> =
            graph.ops().iter().enumerate().map(|(index, op)| *first.entry(&op.name).or_insert(index)).collect();
        let distinct: Vec<usize> = (0..names.len()).filter(|&op| names[op] == op).collect();
        let devices: Vec<usize> = distinct.iter().copied().filter(|&op| graph.ops()[op].kind == Kind::Device).collect();
        let dag = graph.dag(&graph.choose(|_| 0));
        let values = graph
            .choices()
            .iter()
            .enumerate()
            .flat_map(|(index, choice)| (0..choice.values.len()).map(move |value| (index, value)));
        Self {
            before: pairs(&distinct, |a, b| !dag.precedes(a, b) && !dag.precedes(b, a)),
            together: pairs(&devices, |_, _| true),
            values: values.take(MOST_PAIRS).collect(),
            urgent: devices.iter().filter(|_| priorities).map(|&op| op as u16).collect(),
            names,
        }
    }

    pub fn has_priorities(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.together.len() + self.values.len() + self.urgent.len()
    }

    /// Each feature as plus or minus a size that gives each family a norm of 1.
    pub fn of<'a>(&self, schedule: &Schedule, space: &'a mut Signs) -> &'a [f32] {
        let Signs { places, signs } = space;
        places.clear();
        places.resize(self.names.len(), (u32::MAX, u32::MAX));
        for (place, action) in (0..).zip(&schedule.actions) {
            if let Some(op) = action.op() {
                places[self.names[op]] = (place, action.stream().map_or(u32::MAX, |stream| stream as u32));
            }
        }
        let sizes = |count: usize| [-1.0, 1.0].map(|sign| sign / (count as f32).sqrt());
        let (before, together, values) =
            (sizes(self.before.len()), sizes(self.together.len()), sizes(self.values.len()));
        let place = |op: u16| places[usize::from(op)];
        signs.clear();
        signs.extend(self.before.iter().map(|&(a, b)| before[usize::from(place(a).0 < place(b).0)]));
        signs.extend(self.together.iter().map(|&(a, b)| together[usize::from(place(a).1 == place(b).1)]));
        signs.extend(
            self.values.iter().map(|&(choice, value)| values[usize::from(schedule.choices[choice] == Some(value))]),
        );
        let urgent = sizes(self.urgent.len());
        signs.extend(self.urgent.iter().map(|&op| urgent[usize::from(schedule.is_urgent(place(op).1 as usize))]));
        signs
    }
}
