//! A model of a step's time, fitted to trials.
//!
//! It has three parts: a [timeline] of the host and the streams, a function for each set of
//! [parameters] that scales the work of their readers, and a Gaussian process on the order's
//! [features] for the *residuals*, which is what the first two miss.

mod arithmetic;
mod belief;
mod features;
mod fit;
mod fitter;
mod forecast;
mod kin;
mod parameters;
mod prior;
mod risk;
mod shape;
mod timeline;
mod timings;

use std::sync::Arc;

use khumbu_core::{Graph, Profile, Schedule};
use nalgebra::{DMatrix, DVector, DVectorView};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use arithmetic::{Noting, Plain};
use belief::Belief;
use features::Signs;
use fit::{Linear, Scatter};
pub(crate) use fitter::{Fitter, Timed};
pub(crate) use kin::Kin;
use parameters::Function;
pub(crate) use risk::Risk;
use shape::Shape;
use timeline::Clocks;
pub(crate) use timings::Timings;

/// The weights of the two parts of [`similarity`].
const LINEAR: f64 = 0.2;
const LOCAL: f64 = 1.6;

/// How alike the residuals of two schedules are, from the inner product of their features and each one's
/// squared norm. The linear part carries a trend far, and the other stays near its trials. The second
/// number is the derivative by the product.
fn similarity(product: f64, norm: f64, other_norm: f64) -> (f64, f64) {
    let local = LOCAL * (product - 0.5 * (norm + other_norm)).exp();
    (LINEAR * product + local, LINEAR + local)
}

/// The fitted Gaussian process of the residuals.
#[derive(Clone, Debug)]
struct Residuals {
    /// The trials' features, a column each, and their squared norms.
    signs: DMatrix<f64>,
    norms: DVector<f64>,
    /// Each trial's weight, and the factored covariance of their errors.
    loadings: DVector<f64>,
    covariance: DMatrix<f64>,
    /// A linear stand-in, which is fast enough to anneal on.
    weights: Vec<f32>,
}

impl Residuals {
    fn new(signs: DMatrix<f64>, norms: DVector<f64>, loadings: DVector<f64>, covariance: DMatrix<f64>) -> Self {
        let weights = (&signs * &loadings).iter().map(|&weight| (LINEAR * weight) as f32).collect();
        Self { signs, norms, loadings, covariance, weights }
    }

    /// The similarity of a schedule with these features to each trial, and to itself.
    fn near(&self, signs: &DVector<f64>) -> (DVector<f64>, f64) {
        let norm = signs.norm_squared();
        let near = self.signs.tr_mul(signs).zip_map(&self.norms, |product, other| similarity(product, norm, other).0);
        (near, similarity(norm, norm, norm).0)
    }
}

/// Predicts the time of any schedule of a graph from the times of some.
#[derive(Clone, Debug)]
pub struct Model {
    shape: Arc<Shape>,
    /// In units of `unit` seconds, before parameters scale them.
    costs: Vec<f64>,
    unit: f64,
    /// One for each family of parameters.
    functions: Vec<Function>,
    residuals: Residuals,
    scatter: Scatter,
    /// If there are parameters: the linear problem, and the factored covariance of all that is unknown in it.
    doubt: Option<(Linear, DMatrix<f64>)>,
}

/// Reusable space for the predictions of one model.
#[derive(Default)]
pub(crate) struct Scratch {
    clocks: Clocks<f64>,
    signs: Signs,
    /// The latest choices, and the costs under them.
    scaled: Option<(Vec<Option<usize>>, Vec<f64>)>,
}

impl Model {
    /// Fits legal schedules and their seconds, or returns `None` if there are none.
    pub fn fit(graph: &Graph, trials: &[(Schedule, f64)]) -> Option<Self> {
        const MOST_TRIALS: usize = 200;
        let spread = trials.iter().step_by(trials.len().div_ceil(MOST_TRIALS).max(1));
        let spread: Vec<_> = spread.map(|(schedule, seconds)| (schedule.canonical(), *seconds)).collect();
        let mut fitter = Fitter::new(graph, &Timings::new(graph));
        (!spread.is_empty()).then(|| fitter.settle(&spread, &mut SmallRng::seed_from_u64(0)))
    }

    /// The modelled seconds a step of a legal schedule.
    pub fn predict(&self, schedule: &Schedule) -> f64 {
        self.belief(&schedule.canonical(), &mut Scratch::default()).mean.exp()
    }

    /// The modelled times of a legal schedule's actions, stretched so that the step takes `seconds`.
    pub fn timeline(&self, schedule: &Schedule, seconds: f64) -> Profile {
        let (schedule, costs) = (schedule.canonical(), self.costs_under(&schedule.choices));
        let run = |costs: &[f64]| {
            let mut math = Noting(costs, Profile::default());
            (self.shape.timeline.run(&mut math, &schedule, &mut Clocks::default()), math.1)
        };
        let stretch = seconds / run(&costs).0;
        run(&costs.iter().map(|cost| cost * stretch).collect::<Vec<_>>()).1
    }

    /// The costs, as the parameters' values in `choices` scale them.
    fn costs_under(&self, choices: &[Option<usize>]) -> Vec<f64> {
        let located = self.shape.parameters.locate([choices].into_iter());
        let each = self.functions.iter().zip(&located.points);
        let values: Vec<_> = each.map(|(function, points)| function.at(&function.points_like(points))).collect();
        let mut costs = self.costs.clone();
        self.shape.parameters.scale(&mut costs, &located.uses[0], &values);
        costs
    }

    /// The logarithm of the seconds that the timeline gives a canonical schedule.
    fn timeline_log(&self, schedule: &Schedule, scratch: &mut Scratch) -> f64 {
        let costs = if self.functions.is_empty() {
            &self.costs
        } else {
            scratch.scaled.take_if(|(choices, _)| *choices != schedule.choices);
            &scratch.scaled.get_or_insert_with(|| (schedule.choices.clone(), self.costs_under(&schedule.choices))).1
        };
        let time =
            self.shape.timeline.run(&mut Plain { costs, width: self.shape.width }, schedule, &mut scratch.clocks);
        (time * self.unit).ln()
    }

    /// A quick estimate of the logarithm of a schedule's seconds.
    pub(crate) fn log_time(&self, schedule: &Schedule, scratch: &mut Scratch) -> f64 {
        let signs = DVectorView::from(self.shape.features.of(schedule, &mut scratch.signs));
        let residual = signs.dot(&DVectorView::from(&self.residuals.weights[..]));
        self.timeline_log(schedule, scratch) + f64::from(residual)
    }

    /// A canonical schedule's log time, with the deviation of its residual. Unlike `log_time`, it heeds
    /// the trials near the schedule, at the cost of comparing it with each.
    pub(crate) fn belief(&self, schedule: &Schedule, scratch: &mut Scratch) -> Belief {
        let (mut near, own) = self.residuals.near(&self.signs_of(schedule, &mut scratch.signs));
        let mean = self.timeline_log(schedule, scratch) + near.dot(&self.residuals.loadings);
        self.residuals.covariance.solve_lower_triangular_mut(&mut near);
        let size = self.scatter.residual;
        Belief { mean, deviation: size * (own - size * size * near.norm_squared()).max(0.0).sqrt() }
    }

    /// The typical error of a prediction, in log time.
    pub(crate) fn error(&self) -> f64 {
        self.scatter.residual.hypot(self.scatter.noise)
    }

    /// Makes `log_time` follow the residual model's slope at `anchor`, and makes schedules look
    /// slower the less they resemble it: by about `pull` for a stranger.
    pub(crate) fn anchor(&mut self, anchor: &Schedule, pull: f64) {
        let signs = self.signs_of(anchor, &mut Signs::default());
        let (trials, norm) = (&self.residuals, signs.norm_squared());
        let slopes =
            trials.signs.tr_mul(&signs).zip_map(&trials.norms, |product, other| similarity(product, norm, other).1);
        let weights = &trials.signs * slopes.component_mul(&trials.loadings) - signs * pull;
        self.residuals.weights = weights.iter().map(|&weight| weight as f32).collect();
    }

    fn signs_of(&self, schedule: &Schedule, space: &mut Signs) -> DVector<f64> {
        let signs = self.shape.features.of(schedule, space);
        DVector::from_iterator(signs.len(), signs.iter().map(|&sign| f64::from(sign)))
    }
}
