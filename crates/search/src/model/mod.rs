//! A model of a step's time, fitted to trials: a timeline, and a Gaussian process for its residuals.

mod features;
mod fit;
mod timeline;
mod timings;

use std::sync::Arc;

use khumbu_core::{Graph, Profile, Schedule};
use nalgebra::{DMatrix, DVector};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use features::{Features, Signs};
use fit::{Problem, Scatter};
use timeline::{Clocks, Noting, Plain, Timeline};
pub(crate) use timings::Timings;

/// The deviation of a cost's logarithm before any trial: if it is a guess, and if it was profiled.
const GUESSED: f64 = 1.2;
const PROFILED: f64 = 0.6;
/// Rounding of the timeline's corners, as a share of the step. Wide corners at first let a cost
/// that is on no critical path feel the trials.
const COLD: [f64; 10] = [0.2, 0.2, 0.1, 0.1, 0.05, 0.03, 0.02, 0.01, 0.01, FINAL];
const WARM: [f64; 4] = [0.02, 0.01, FINAL, FINAL];
const FINAL: f64 = 0.01;
const LINEAR: f64 = 0.2;
const LOCAL: f64 = 1.6;

/// Predicts the time of any schedule of a graph from the times of some.
#[derive(Clone, Debug)]
pub struct Model {
    shape: Arc<(Timeline, Features)>,
    /// In units of `unit` seconds.
    costs: Vec<f64>,
    unit: f64,
    /// A linear stand-in for the residual model, which is fast enough to anneal on.
    weights: Vec<f32>,
    /// The fitted trials' features, a column each, with their weights and factored covariance.
    signs: DMatrix<f64>,
    loadings: DVector<f64>,
    covariance: DMatrix<f64>,
    scatter: Scatter,
}

/// How alike the residuals of two schedules are, from the inner product of their features and the
/// features' squared norm. The linear part carries a trend far, and the other stays near its trials.
fn kernel(product: f64, norm: f64) -> f64 {
    LINEAR * product + LOCAL * (product - norm).exp()
}

/// Reusable space for predictions.
#[derive(Default)]
pub(crate) struct Scratch(Clocks<f64>, Signs);

impl Model {
    /// Fits legal schedules and their seconds, or returns `None` if there are none.
    pub fn fit(graph: &Graph, trials: &[(Schedule, f64)]) -> Option<Self> {
        const FITS: usize = 12;
        let trials: Vec<_> = trials.iter().map(|(schedule, seconds)| (schedule.canonical(), *seconds)).collect();
        let spread: Vec<_> = trials.iter().step_by(trials.len().div_ceil(200).max(1)).collect();
        let (mut fitter, mut rng) = (Fitter::new(graph), SmallRng::seed_from_u64(0));
        // Fits to varied priors escape local minima, and the last ones settle on the plain prior.
        let draws = (0..FITS).map(|fit| if fit + 3 < FITS { 0.7 } else { 0.0 });
        draws.filter(|_| !spread.is_empty()).map(|draw| fitter.fit(&spread, draw, &mut rng)).last()
    }

    /// The modelled seconds a step of a legal schedule.
    pub fn predict(&self, schedule: &Schedule) -> f64 {
        self.belief(&schedule.canonical(), &mut Scratch::default()).0.exp()
    }

    /// The modelled times of a legal schedule's actions, stretched so that the step takes `seconds`.
    pub fn timeline(&self, schedule: &Schedule, seconds: f64) -> Profile {
        let schedule = schedule.canonical();
        let run = |costs: &[f64]| {
            let mut math = Noting(costs, Profile::default());
            (self.shape.0.run(&mut math, &schedule, &mut Clocks::default()), math.1)
        };
        let stretch = seconds / run(&self.costs).0;
        run(&self.costs.iter().map(|cost| cost * stretch).collect::<Vec<_>>()).1
    }

    pub(crate) fn log_time(&self, schedule: &Schedule, scratch: &mut Scratch) -> f64 {
        let time = self.shape.0.run(&mut Plain { costs: &self.costs, width: FINAL }, schedule, &mut scratch.0);
        let signs = nalgebra::DVectorView::from(self.shape.1.of(schedule, &mut scratch.1));
        (time * self.unit).ln() + f64::from(signs.dot(&nalgebra::DVectorView::from(&self.weights[..])))
    }

    /// The mean and the deviation of a canonical schedule's log time. Unlike `log_time`, it heeds
    /// the trials near the schedule, at the cost of comparing it with each.
    pub(crate) fn belief(&self, schedule: &Schedule, scratch: &mut Scratch) -> (f64, f64) {
        let time = self.shape.0.run(&mut Plain { costs: &self.costs, width: FINAL }, schedule, &mut scratch.0);
        let signs = self.signs_of(schedule, &mut scratch.1);
        let (norm, size) = (signs.norm_squared(), self.scatter.residual);
        let mut near = self.signs.tr_mul(&signs).map(|product| kernel(product, norm));
        let mean = (time * self.unit).ln() + near.dot(&self.loadings);
        self.covariance.solve_lower_triangular_mut(&mut near);
        (mean, size * (kernel(norm, norm) - size * size * near.norm_squared()).max(0.0).sqrt())
    }

    /// The typical error of a prediction, in log time.
    pub(crate) fn error(&self) -> f64 {
        self.scatter.residual.hypot(self.scatter.noise)
    }

    /// Makes `log_time` follow the residual model's slope at `anchor`, and makes schedules look
    /// slower the less they resemble it: by about `pull` for a stranger.
    pub(crate) fn anchor(&mut self, anchor: &Schedule, pull: f64) {
        let signs = self.signs_of(anchor, &mut Signs::default());
        let slopes = self.signs.tr_mul(&signs).map(|product| LINEAR + LOCAL * (product - signs.norm_squared()).exp());
        let weights = &self.signs * slopes.component_mul(&self.loadings) - signs * pull;
        self.weights = weights.iter().map(|&weight| weight as f32).collect();
    }

    fn signs_of(&self, schedule: &Schedule, space: &mut Signs) -> DVector<f64> {
        DVector::from_iterator(self.signs.nrows(), self.shape.1.of(schedule, space).iter().map(|&sign| f64::from(sign)))
    }
}

/// Fits models one after another, each starting from what the last one learnt.
pub(crate) struct Fitter {
    graph: Graph,
    shape: Arc<(Timeline, Features)>,
    profiled: Vec<Option<f64>>,
    /// The logarithms of the last fit's costs, in seconds.
    last: Option<DVector<f64>>,
    scatter: Scatter,
}

impl Fitter {
    pub fn new(graph: &Graph) -> Self {
        let shape = Arc::new((Timeline::new(graph), Features::new(graph, false)));
        let profiled = vec![None; shape.0.typical.len()];
        Self { graph: graph.clone(), shape, profiled, last: None, scatter: Scatter { residual: 0.02, noise: 0.01 } }
    }

    /// Centres the prior on the slowest rank's timings.
    pub fn hint(&mut self, schedule: &Schedule, profiles: &[Profile]) {
        const CLOCK_TICK: f64 = 1e-8;
        for (cost, seconds) in profiles.iter().flat_map(|profile| self.shape.0.timed(&self.graph, schedule, profile)) {
            self.profiled[cost] = Some(seconds.max(self.profiled[cost].unwrap_or(CLOCK_TICK)));
        }
    }

    /// Fits canonical schedules, at least one. The prior's mean moves at random by `draw` deviations.
    pub fn fit(&mut self, trials: &[&(Schedule, f64)], draw: f64, rng: &mut SmallRng) -> Model {
        if !self.shape.1.has_priorities() && trials.iter().any(|trial| trial.0.high_priority != 0) {
            self.shape = Arc::new((Timeline::new(&self.graph), Features::new(&self.graph, true)));
        }
        let (timeline, features) = &*self.shape;
        let log_unit = trials.iter().map(|trial| trial.1.ln()).sum::<f64>() / trials.len() as f64;
        let (mut signs, mut space) = (DMatrix::zeros(features.len(), trials.len()), Signs::default());
        for (mut column, trial) in signs.column_iter_mut().zip(trials) {
            column.iter_mut().zip(features.of(&trial.0, &mut space)).for_each(|(cell, &sign)| *cell = f64::from(sign));
        }
        let norm = signs.column(0).norm_squared();
        let mut problem = Problem {
            timeline,
            schedules: trials.iter().map(|trial| &trial.0).collect(),
            log_times: DVector::from_iterator(trials.len(), trials.iter().map(|trial| trial.1.ln() - log_unit)),
            similarity: (signs.transpose() * &signs).map(|product| kernel(product, norm)),
            prior: DVector::from_column_slice(&timeline.typical).map(f64::ln),
            prior_deviation: DVector::from_element(timeline.typical.len(), GUESSED),
        };
        let mut level = problem.residuals(&problem.prior, FINAL).mean();
        if self.profiled.iter().any(Option::is_some) {
            // The profiled costs already account for most of the step.
            level -= 2.0;
        }
        for (cost, profiled) in self.profiled.iter().enumerate() {
            let (mean, deviation) =
                profiled.map_or((problem.prior[cost] + level, GUESSED), |seconds| (seconds.ln() - log_unit, PROFILED));
            problem.prior[cost] = mean + draw * deviation * rng.sample::<f64, _>(StandardNormal);
            problem.prior_deviation[cost] = deviation;
        }

        let cold = problem.descend(problem.prior.clone(), self.scatter, &COLD);
        let warm = self.last.take().map(|last| problem.descend(last.add_scalar(-log_unit), self.scatter, &WARM));
        let (logs, _) = warm.filter(|warm| warm.1 < cold.1).unwrap_or(cold);
        self.scatter = problem.rescale(&logs, self.scatter, FINAL);
        self.last = Some(logs.add_scalar(log_unit));
        let (covariance, loadings) = problem.posterior(&logs, self.scatter, FINAL);
        let weights = (&signs * &loadings).iter().map(|&weight| (LINEAR * weight) as f32).collect();
        let costs = logs.iter().map(|log| log.exp()).collect();
        Model {
            shape: Arc::clone(&self.shape),
            costs,
            unit: log_unit.exp(),
            weights,
            signs,
            loadings,
            covariance,
            scatter: self.scatter,
        }
    }
}
