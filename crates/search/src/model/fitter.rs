//! Fits models one after another, each starting from what the last one learnt.

use std::sync::Arc;

use khumbu_core::{Graph, Schedule};
use nalgebra::{DMatrix, DVector};
use rand::Rng;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

use super::features::Signs;
use super::fit::{Estimate, Family, Linear, Problem, Scatter, factor};
use super::parameters::{self, Function, Kernel, Located, MOST_POINTS, Smoothness};
use super::shape::Shape;
use super::{Model, Residuals, Timings, similarity};

/// Rounding of the timeline's corners, in multiples of the final width. Wide corners at first let a
/// cost that is on no critical path feel the trials.
const COLD: [f64; 10] = [20.0, 20.0, 10.0, 10.0, 5.0, 3.0, 2.0, 1.0, 1.0, 1.0];
const WARM: [f64; 4] = [2.0, 1.0, 1.0, 1.0];
/// The Metropolis steps of a fit, which its families share. Each gets a few in any case.
const METROPOLIS_STEPS: usize = 16;
const FEWEST_METROPOLIS_STEPS: usize = 3;
/// The limits of a function's typical deviation, in log time. Within them, it is what would
/// explain the spread of the trials.
const FUNCTION_DEVIATION: (f64, f64) = (0.005, 1.0);
/// An earlier tuning's corrections to the costs are expected to hold to this degree.
const EARLIER_HOLDS: f64 = 0.5;

/// A schedule in canonical form, and its seconds.
pub(crate) type Timed = (Schedule, f64);

/// The state that one fit hands to the next.
pub(crate) struct Fitter {
    graph: Graph,
    timings: Timings,
    shape: Arc<Shape>,
    /// The last fit's latents.
    last: Option<DVector<f64>>,
    scatter: Scatter,
    /// The least deviation that it gives the residuals.
    pub least_residual: f64,
    /// For each family, the last draw of its kernel's settings.
    smoothness: Vec<Smoothness>,
    /// The prior mean of the latents, and each family's prior function, from an earlier tuning.
    earlier_latents: Option<DVector<f64>>,
    earlier_functions: Vec<Arc<Function>>,
}

impl Fitter {
    /// Starts with a prior that is centred on `timings`.
    pub fn new(graph: &Graph, timings: &Timings) -> Self {
        let shape = Arc::new(Shape::new(graph, timings, false));
        Self {
            graph: graph.clone(),
            timings: timings.clone(),
            smoothness: shape.parameters.families.iter().map(|axes| Smoothness::typical(axes.len())).collect(),
            shape,
            last: None,
            scatter: Scatter { residual: 0.02, noise: 0.01 },
            least_residual: 0.0,
            earlier_latents: None,
            earlier_functions: Vec::new(),
        }
    }

    /// Takes the fit of an earlier tuning's trials, at least one, as the prior. Their times may be on any scale.
    pub fn recall(&mut self, trials: &[Timed], timings: &Timings, rng: &mut SmallRng) {
        let mut earlier = Self::new(&self.graph, timings);
        let model = earlier.settle(trials, rng);
        // The latents correct a profile, or else guesses, and a correction of one says nothing about the other.
        if timings.is_known() == self.timings.is_known() {
            self.earlier_latents = earlier.last.map(|latents| latents * EARLIER_HOLDS);
        }
        self.smoothness = earlier.smoothness;
        self.earlier_functions = model.functions.into_iter().map(Arc::new).collect();
    }

    /// The best model of some trials, at least one, that several fits find.
    pub fn settle(&mut self, trials: &[Timed], rng: &mut SmallRng) -> Model {
        // Fits to varied priors escape local minima, and the last ones settle on the plain prior.
        const VARIED_FITS: usize = 9;
        const DRAW: f64 = 0.7;
        for draw in [DRAW; VARIED_FITS].into_iter().chain([0.0, 0.0]) {
            self.fit(trials, draw, rng);
        }
        self.fit(trials, 0.0, rng)
    }

    /// Fits trials, at least one. The prior's mean moves at random by `draw` deviations. If the trials
    /// have too many different parameter values, the last ones are left out.
    pub fn fit(&mut self, trials: &[Timed], draw: f64, rng: &mut SmallRng) -> Model {
        if !self.shape.features.has_priorities() && trials.iter().any(|trial| trial.0.high_priority != 0) {
            self.shape = Arc::new(Shape::new(&self.graph, &self.timings, true));
        }
        let shape = Arc::clone(&self.shape);
        let (trials, located) = self.affordable(trials);
        let log_times = DVector::from_iterator(trials.len(), trials.iter().map(|trial| trial.1.ln()));
        let unit = log_times.mean().exp();
        let (mut signs, mut space) = (DMatrix::zeros(shape.features.len(), trials.len()), Signs::default());
        for (mut column, trial) in signs.column_iter_mut().zip(trials) {
            let own = shape.features.of(&trial.0, &mut space);
            column.iter_mut().zip(own).for_each(|(cell, &sign)| *cell = f64::from(sign));
        }
        let products = signs.transpose() * &signs;
        let norms = products.diagonal();
        let mut problem = Problem {
            shape: &shape,
            schedules: trials.iter().map(|trial| &trial.0).collect(),
            families: self.families(&located),
            uses: located.uses,
            log_times: log_times.add_scalar(-unit.ln()),
            similarity: products.map_with_location(|a, b, product| similarity(product, norms[a], norms[b]).0),
            means: DVector::from_column_slice(&shape.timeline.typical).map(f64::ln),
            centre: DVector::zeros(shape.prior.latents),
        };
        let level = problem.residuals(&problem.start(problem.centre.clone()), shape.width).mean();
        problem.means = shape.prior.means(unit, level);
        if !problem.families.is_empty() {
            size_functions(&mut problem);
        }
        problem.centre.apply(|latent| *latent = draw * rng.sample::<f64, _>(StandardNormal));
        if let Some(earlier) = &self.earlier_latents {
            problem.centre += earlier;
        }

        let (estimate, linear) = self.estimate(&mut problem, rng);
        let errors = problem.errors(self.scatter);
        let has_functions = !problem.families.is_empty();
        let total = has_functions.then(|| factor(problem.explained(&linear) + &errors).unpack());
        let errors = factor(errors);
        let loadings = errors.solve(&problem.residuals(&estimate, shape.width)) * self.scatter.residual.powi(2);
        let costs = problem.costs(&estimate).data.into();
        let function = |(index, (family, weights)): (usize, (Family, DVector<f64>))| Function {
            kernel: family.kernel,
            points: family.points,
            weights,
            earlier: self.earlier_functions.get(index).cloned(),
        };
        let functions = problem.families.into_iter().zip(estimate.weights).enumerate().map(function).collect();
        let residuals = Residuals::new(signs, norms, loadings, errors.unpack());
        Model {
            shape,
            costs,
            unit,
            functions,
            residuals,
            scatter: self.scatter,
            doubt: total.map(|total| (linear, total)),
        }
    }

    /// As many of the first trials as a fit can take, and their points.
    fn affordable<'a>(&self, mut trials: &'a [Timed]) -> (&'a [Timed], Located) {
        loop {
            let located = self.shape.parameters.locate(trials.iter().map(|trial| &trial.0.choices[..]));
            if trials.len() <= 2 || located.points.iter().all(|points| points.len() <= MOST_POINTS) {
                return (trials, located);
            }
            trials = &trials[..trials.len() * 3 / 4];
        }
    }

    /// The families with a variance of 1, until [`size_functions`] knows better.
    fn families(&self, located: &Located) -> Vec<Family> {
        let family = |(index, points): (usize, &Vec<_>)| {
            let axes = Arc::clone(&self.shape.parameters.families[index]);
            let points = Function::prepare(self.earlier_functions.get(index).map(Arc::as_ref), axes.len(), points);
            let kernel = Kernel { axes, smoothness: self.smoothness[index].clone(), variance: 1.0 };
            Family { covariance: kernel.between(&points, &points), kernel, points }
        };
        located.points.iter().enumerate().map(family).collect()
    }

    /// Solves the problem, and moves the sizes of the errors and the kernels' settings towards what the trials suggest.
    fn estimate(&mut self, problem: &mut Problem, rng: &mut SmallRng) -> (Estimate, Linear) {
        let width = self.shape.width;
        let descend = |latents, widths: &[f64]| {
            problem.descend(
                problem.start(latents),
                self.scatter,
                &widths.iter().map(|times| times * width).collect::<Vec<_>>(),
            )
        };
        // A lone op has no other path that could be the critical one, so its corners need no rounding.
        let cold = descend(problem.centre.clone(), if self.graph.ops().len() > 1 { &COLD } else { &WARM });
        let warm = self.last.take().filter(|_| self.graph.ops().len() > 1).map(|last| descend(last, &WARM));
        let (mut estimate, _) = warm.filter(|warm| warm.1 < cold.1).unwrap_or(cold);
        let linear = problem.linearise(&estimate, width);
        self.scatter = problem.rescale(&linear, self.scatter, self.least_residual);
        if !problem.families.is_empty() {
            let errors = problem.errors(self.scatter);
            self.resample(problem, &linear, &errors, rng);
            estimate = problem.descend(problem.solve(&linear, &errors), self.scatter, &[width]).0;
        }
        self.last = Some(estimate.latents.clone());
        (estimate, linear)
    }

    fn resample(&mut self, problem: &mut Problem, linear: &Linear, errors: &DMatrix<f64>, rng: &mut SmallRng) {
        let steps = (METROPOLIS_STEPS / problem.families.len()).max(FEWEST_METROPOLIS_STEPS);
        let mut total = problem.explained(linear) + errors;
        for (index, Family { kernel, points, covariance }) in problem.families.iter_mut().enumerate() {
            linear.add_family(&mut total, index, covariance, -1.0);
            parameters::resample(kernel, steps, rng, |kernel| {
                let mut total = total.clone();
                linear.add_family(&mut total, index, &kernel.between(points, points), 1.0);
                linear.misfit(total)
            });
            *covariance = kernel.between(points, points);
            linear.add_family(&mut total, index, covariance, 1.0);
            self.smoothness[index] = kernel.smoothness.clone();
        }
    }
}

/// Gives each function the prior variance with which it would explain the spread of the trials, given its ops' share of the step.
fn size_functions(problem: &mut Problem) {
    let linear = problem.linearise(&problem.start(problem.centre.clone()), COLD[0] * problem.shape.width);
    let spread = problem.log_times.variance().max(0.0).sqrt();
    for (family, slopes) in problem.families.iter_mut().zip(&linear.slopes) {
        let trials = slopes.chunk_by(|a, b| a.trial == b.trial).count().max(1);
        let share = slopes.iter().map(|slope| slope.size).sum::<f64>() / trials as f64;
        family.kernel.variance =
            (spread / share.max(f64::EPSILON)).clamp(FUNCTION_DEVIATION.0, FUNCTION_DEVIATION.1).powi(2);
        family.covariance = family.kernel.between(&family.points, &family.points);
    }
}
