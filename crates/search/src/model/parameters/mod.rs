//! How parameters enter the timeline: each scales the work of the ops that read it, and of no others.
//!
//! Ops that read the same parameters form a *unit*. Its work is multiplied by e^g, where g is an unknown
//! function of those parameters' values, with a Gaussian process as its prior. Units at the same place
//! in twin compounds form a *family*, and share one function. A parameter that no op claims scales
//! the whole step.

mod kernel;
mod sampler;

use std::sync::Arc;

use khumbu_core::{Graph, Value};
use nalgebra::DVector;
use rustc_hash::FxHashMap;

use super::Kin;
use super::timeline::Timeline;
pub(super) use kernel::{Axis, Kernel, Point, Points, Smoothness};
pub(super) use sampler::resample;

/// The most points that a fit takes, since the cost of each step grows with their square.
pub(super) const MOST_POINTS: usize = 400;
/// Twins may differ in size, and so in their best values. Up to this many always get an axis that tells them apart.
const FEW_TWINS: usize = 3;
/// An earlier tuning's function is expected to hold to this degree. The trials decide how far it does.
const EARLIER_HOLDS: f64 = 0.7;

/// Ops that read the same parameters.
#[derive(Clone, Debug)]
pub(super) struct Unit {
    pub family: usize,
    /// The costs that it scales.
    costs: Vec<usize>,
    parameters: Vec<usize>,
    /// The alternative without which it does not exist.
    guard: Option<(usize, usize)>,
    /// Its number in its family, if the family tells its units apart.
    member: Option<usize>,
}

impl Unit {
    /// Its share of a step, given that of each cost.
    pub fn share(&self, shares: &[f64]) -> f64 {
        self.costs.iter().map(|&cost| shares[cost]).sum()
    }

    /// Where on its family's function these choices put it. `None` if it does not exist under them.
    pub fn point(&self, choices: &[Option<usize>]) -> Option<Point> {
        if self.guard.is_some_and(|(choice, value)| choices[choice] != Some(value)) {
            return None;
        }
        self.parameters.iter().map(|&parameter| choices[parameter]).chain(self.member.map(Some)).collect()
    }
}

/// The units and families of one graph.
#[derive(Clone, Debug)]
pub(super) struct Parameters {
    pub units: Vec<Unit>,
    /// The axes of each family's function.
    pub families: Vec<Arc<[Axis]>>,
}

/// The parameters and the guard of each unit, with the costs that it scales.
fn units(graph: &Graph, timeline: &Timeline) -> Vec<Unit> {
    let choices = graph.choices();
    let varies = |&choice: &usize| choices[choice].is_parameter && choices[choice].values.len() > 1;
    let (mut units, mut unread): (Vec<Unit>, Vec<usize>) = (Vec::new(), (0..choices.len()).filter(varies).collect());
    let mut known = FxHashMap::default();
    for (op, costs) in graph.ops().iter().zip(&timeline.ops) {
        let mut parameters: Vec<usize> = op.parameters.iter().copied().filter(varies).collect();
        parameters.sort_unstable();
        parameters.dedup();
        if parameters.is_empty() {
            continue;
        }
        unread.retain(|parameter| !parameters.contains(parameter));
        let unit = *known.entry((parameters.clone(), op.alternative)).or_insert(units.len());
        if unit == units.len() {
            units.push(Unit { family: 0, costs: Vec::new(), parameters, guard: op.alternative, member: None });
        }
        units[unit].costs.extend([costs.work].into_iter().chain(costs.load));
    }
    let home = |parameter: usize| {
        (choices[parameter].name.rsplit_once('/').map(|(path, _)| path), choices[parameter].within())
    };
    for parameters in unread.chunk_by(|&a, &b| home(a) == home(b)) {
        let (costs, guard) = ((0..timeline.typical.len()).collect(), choices[parameters[0]].within());
        units.push(Unit { family: 0, costs, parameters: parameters.to_vec(), guard, member: None });
    }
    units
}

impl Parameters {
    pub fn new(graph: &Graph, timeline: &Timeline, kin: &Kin) -> Self {
        let mut units = units(graph, timeline);
        let mut members: Vec<Vec<usize>> = Vec::new();
        let mut known = FxHashMap::default();
        for (index, unit) in units.iter_mut().enumerate() {
            let parameters: Vec<usize> = unit.parameters.iter().map(|&parameter| kin.choices[parameter]).collect();
            let guard = unit.guard.map(|(choice, value)| (kin.choices[choice], value));
            unit.family = *known.entry((parameters, guard)).or_insert(members.len());
            members.resize(members.len().max(unit.family + 1), Vec::new());
            members[unit.family].push(index);
        }
        let mut families = Vec::new();
        for members in members {
            let values: Vec<&[Value]> =
                units[members[0]].parameters.iter().map(|&parameter| &graph.choices()[parameter].values[..]).collect();
            let mut axes: Vec<Axis> = values.iter().map(|values| Axis::of(values)).collect();
            let points = values.iter().map(|values| values.len()).fold(members.len(), usize::saturating_mul);
            if members.len() > 1 && (members.len() <= FEW_TWINS || points <= MOST_POINTS) {
                axes.push(Axis::unordered(members.len()));
                members.iter().enumerate().for_each(|(member, &unit)| units[unit].member = Some(member));
            }
            families.push(axes.into());
        }
        Self { units, families }
    }

    /// Where some sets of choices put each unit.
    pub fn locate<'a>(&self, all_choices: impl Iterator<Item = &'a [Option<usize>]>) -> Located {
        let mut located = Located { points: vec![Vec::new(); self.families.len()], uses: Vec::new() };
        let mut known = FxHashMap::default();
        for choices in all_choices {
            let mut uses = Vec::new();
            for (index, unit) in self.units.iter().enumerate() {
                let Some(point) = unit.point(choices) else { continue };
                let points = &mut located.points[unit.family];
                let point = *known.entry((unit.family, point)).or_insert_with_key(|(_, point)| {
                    points.push(point.clone());
                    points.len() - 1
                });
                uses.push(Use { unit: index, family: unit.family, point });
            }
            located.uses.push(uses);
        }
        located
    }

    /// Multiplies the costs of each unit in `uses` by e to the value of its function, which `values` has for each family and point.
    pub fn scale(&self, costs: &mut [f64], uses: &[Use], values: &[DVector<f64>]) {
        for used in uses {
            let factor = values[used.family][used.point].exp();
            self.units[used.unit].costs.iter().for_each(|&cost| costs[cost] *= factor);
        }
    }
}

/// A unit at one point of its family's function.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub unit: usize,
    pub family: usize,
    pub point: usize,
}

/// The points that some sets of choices reach.
pub(super) struct Located {
    /// For each family, the distinct points.
    pub points: Vec<Vec<Point>>,
    /// For each set of choices, the units that exist under it.
    pub uses: Vec<Vec<Use>>,
}

/// One family's function, as fitted: a weighted sum of the kernel around the points that were tried.
#[derive(Clone, Debug)]
pub(super) struct Function {
    pub kernel: Kernel,
    pub points: Points,
    pub weights: DVector<f64>,
    /// The function that an earlier tuning found.
    pub earlier: Option<Arc<Function>>,
}

impl Function {
    /// Prepares points for the kernel of a function whose prior is `earlier`.
    pub fn prepare(earlier: Option<&Self>, axes: usize, points: &[Point]) -> Points {
        let expected = match earlier {
            Some(earlier) => earlier.at(&earlier.points_like(points)) * EARLIER_HOLDS,
            None => DVector::zeros(points.len()),
        };
        Points::new(axes, points, expected)
    }

    /// Prepares points for this function.
    pub fn points_like(&self, points: &[Point]) -> Points {
        Self::prepare(self.earlier.as_deref(), self.kernel.axes.len(), points)
    }

    /// Its value at each of `points`.
    pub fn at(&self, points: &Points) -> DVector<f64> {
        self.kernel.between(&self.points, points).tr_mul(&self.weights) + &points.expected
    }
}
