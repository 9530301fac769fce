//! Fits the timeline's costs, the parameters' functions and the residual model together.
//!
//! With θ the latents of the costs and g the functions, `ln seconds = ln timeline(θ, g) + f(features) + noise`,
//! where θ, g, f and the noise are Gaussian. Integrating f out leaves a least-squares problem in θ and g with
//! correlated errors. Gauss–Newton solves it in the space of the trials, so that the cost of a step
//! does not grow with the cube of the number of costs. The sizes of f and of the noise are those
//! that make the trials most likely.

use khumbu_core::Schedule;
use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

use super::arithmetic::Plain;
use super::parameters::{Kernel, Points, Use};
use super::shape::Shape;
use super::timeline::Clocks;

/// Slow trials count as noisier, by this share of their excess, because it is among the fast ones
/// that the model must be right.
const FOCUS: f64 = 0.1;
/// No step changes the logarithm of a cost by more than this, since the timeline is far from linear in them.
const LONGEST_STEP: f64 = 1.5;
/// The shares of a step that are tried in turn, until one lowers the loss.
const STEP_SHARES: [f64; 4] = [1.0, 0.4, 0.15, 0.04];

/// Standard deviations, in log time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scatter {
    pub residual: f64,
    pub noise: f64,
}

/// One family's function at the points that the trials reach.
pub(super) struct Family {
    pub kernel: Kernel,
    pub points: Points,
    /// The kernel between those points.
    pub covariance: DMatrix<f64>,
}

pub(super) struct Problem<'a> {
    pub shape: &'a Shape,
    pub schedules: Vec<&'a Schedule>,
    /// For each trial, its units.
    pub uses: Vec<Vec<Use>>,
    pub log_times: DVector<f64>,
    /// The residual model's kernel between the trials.
    pub similarity: DMatrix<f64>,
    /// The logarithm of each cost when all latents are zero.
    pub means: DVector<f64>,
    /// The prior mean of the latents.
    pub centre: DVector<f64>,
    pub families: Vec<Family>,
}

/// A value for all that is unknown.
#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub latents: DVector<f64>,
    /// For each family, the weight of each point.
    pub weights: Vec<DVector<f64>>,
}

impl Estimate {
    fn towards(&self, other: &Self, share: f64) -> Self {
        let weights = self.weights.iter().zip(&other.weights).map(|(own, other)| own.lerp(other, share)).collect();
        Self { latents: self.latents.lerp(&other.latents, share), weights }
    }
}

/// The derivative of one trial's log time by a function's value at one point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slope {
    pub trial: usize,
    pub point: usize,
    pub size: f64,
}

/// The problem as it would be if the timeline were linear around one estimate.
#[derive(Clone, Debug)]
pub(super) struct Linear {
    /// The derivative of each trial's log time by each latent.
    pub jacobian: DMatrix<f64>,
    /// For each family, its slopes.
    pub slopes: Vec<Vec<Slope>>,
    /// What the prior's mean would leave unexplained.
    pub residuals: DVector<f64>,
}

impl Linear {
    /// Adds `sign` times the covariance among the trials that a family's function causes.
    pub fn add_family(&self, total: &mut DMatrix<f64>, family: usize, covariance: &DMatrix<f64>, sign: f64) {
        for b in &self.slopes[family] {
            let (mut column, covariance) = (total.column_mut(b.trial), covariance.column(b.point));
            for a in &self.slopes[family] {
                column[a.trial] += sign * a.size * b.size * covariance[a.point];
            }
        }
    }

    /// −2 ln of the trials' likelihood under a covariance, up to a constant.
    pub fn misfit(&self, covariance: DMatrix<f64>) -> f64 {
        let factor = factor(covariance);
        self.residuals.dot(&factor.solve(&self.residuals)) + factor.ln_determinant()
    }
}

pub(super) fn factor(matrix: DMatrix<f64>) -> Cholesky<f64, Dyn> {
    matrix.cholesky().expect("the noise on the diagonal keeps the matrix positive definite")
}

impl Problem<'_> {
    /// The covariance of what the timeline cannot explain.
    pub fn errors(&self, scatter: Scatter) -> DMatrix<f64> {
        let fastest = self.log_times.min();
        let noise = self.log_times.map(|time| scatter.noise.powi(2) + (FOCUS * (time - fastest)).powi(2));
        &self.similarity * scatter.residual.powi(2) + DMatrix::from_diagonal(&noise)
    }

    /// The covariance among the trials that the latents and the functions cause.
    pub fn explained(&self, linear: &Linear) -> DMatrix<f64> {
        let mut total = &linear.jacobian * linear.jacobian.transpose();
        for (index, family) in self.families.iter().enumerate() {
            linear.add_family(&mut total, index, &family.covariance, 1.0);
        }
        total
    }

    /// An estimate with these latents, and each function at its prior mean.
    pub fn start(&self, latents: DVector<f64>) -> Estimate {
        Estimate { latents, weights: self.families.iter().map(|family| DVector::zeros(family.points.len())).collect() }
    }

    /// The costs before parameters scale them.
    pub fn costs(&self, estimate: &Estimate) -> DVector<f64> {
        (&self.means + self.shape.prior.shifts(&estimate.latents)).map(f64::exp)
    }

    /// Each function's value at each of its points.
    fn values(&self, estimate: &Estimate) -> Vec<DVector<f64>> {
        let each = self.families.iter().zip(&estimate.weights);
        each.map(|(family, weights)| &family.covariance * weights + &family.points.expected).collect()
    }

    /// Calls `visit` with each trial's index and its own costs.
    fn each_trial(&self, estimate: &Estimate, values: &[DVector<f64>], mut visit: impl FnMut(usize, &[f64])) {
        let plain = self.costs(estimate);
        let mut scaled = plain.clone();
        for (trial, uses) in self.uses.iter().enumerate() {
            scaled.copy_from(&plain);
            self.shape.parameters.scale(scaled.as_mut_slice(), uses, values);
            visit(trial, scaled.as_slice());
        }
    }

    pub fn residuals(&self, estimate: &Estimate, width: f64) -> DVector<f64> {
        let (mut residuals, mut clocks) = (self.log_times.clone(), Clocks::default());
        self.each_trial(estimate, &self.values(estimate), |trial, costs| {
            residuals[trial] -=
                self.shape.timeline.run(&mut Plain { costs, width }, self.schedules[trial], &mut clocks).ln();
        });
        residuals
    }

    pub fn linearise(&self, estimate: &Estimate, width: f64) -> Linear {
        let mut linear = Linear {
            jacobian: DMatrix::zeros(self.schedules.len(), self.centre.len()),
            slopes: vec![Vec::new(); self.families.len()],
            residuals: self.log_times.clone(),
        };
        let (values, mut clocks) = (self.values(estimate), Clocks::default());
        self.each_trial(estimate, &values, |trial, costs| {
            let (time, shares) = self.shape.shares(costs, self.schedules[trial], width, &mut clocks);
            linear.residuals[trial] -= time.ln();
            self.shape.prior.spread(&shares, |latent, slope| linear.jacobian[(trial, latent)] += slope);
            for &Use { unit, family, point } in &self.uses[trial] {
                let size = self.shape.parameters.units[unit].share(&shares);
                linear.residuals[trial] +=
                    size * (values[family][point] - self.families[family].points.expected[point]);
                match linear.slopes[family].last_mut() {
                    Some(last) if (last.trial, last.point) == (trial, point) => last.size += size,
                    _ => linear.slopes[family].push(Slope { trial, point, size }),
                }
            }
        });
        linear.residuals += &linear.jacobian * (&estimate.latents - &self.centre);
        linear
    }

    /// The likeliest estimate of a linear problem.
    pub fn solve(&self, linear: &Linear, errors: &DMatrix<f64>) -> Estimate {
        let pull = factor(self.explained(linear) + errors).solve(&linear.residuals);
        let mut estimate = self.start(&self.centre + linear.jacobian.tr_mul(&pull));
        for (weights, slopes) in estimate.weights.iter_mut().zip(&linear.slopes) {
            slopes.iter().for_each(|slope| weights[slope.point] += slope.size * pull[slope.trial]);
        }
        estimate
    }

    /// The most by which the logarithm of a cost or the value of a function differs between two estimates.
    fn distance(&self, a: &Estimate, b: &Estimate) -> f64 {
        let functions = self.values(a).into_iter().zip(self.values(b)).flat_map(|(a, b)| (a - b).data.as_vec().clone());
        functions.map(f64::abs).fold(self.shape.prior.shifts(&(&a.latents - &b.latents)).amax(), f64::max)
    }

    /// Descends from `estimate`, with the corners of the model rounded over each of `widths` in turn.
    /// Returns the result and its loss.
    pub fn descend(&self, mut estimate: Estimate, scatter: Scatter, widths: &[f64]) -> (Estimate, f64) {
        let errors = self.errors(scatter);
        let whitener = factor(errors.clone());
        let loss = |estimate: &Estimate, width: f64| {
            let residuals = self.residuals(estimate, width);
            let functions = self.families.iter().zip(&estimate.weights);
            residuals.dot(&whitener.solve(&residuals))
                + (&estimate.latents - &self.centre).norm_squared()
                + functions.map(|(family, weights)| weights.dot(&(&family.covariance * weights))).sum::<f64>()
        };
        let mut current = f64::INFINITY;
        for &width in widths {
            let target = self.solve(&self.linearise(&estimate, width), &errors);
            let longest = (LONGEST_STEP / self.distance(&estimate, &target)).min(1.0);
            current = loss(&estimate, width);
            for share in STEP_SHARES {
                let moved = estimate.towards(&target, share * longest);
                let lower = loss(&moved, width);
                if lower < current {
                    (estimate, current) = (moved, lower);
                    break;
                }
            }
        }
        (estimate, current)
    }

    /// The likeliest of `scatter` and its neighbours.
    pub fn rescale(&self, linear: &Linear, scatter: Scatter, least_residual: f64) -> Scatter {
        const STEP: f64 = 1.5;
        const LEAST: f64 = 1e-3;
        let explained = self.explained(linear);
        let judge = |(residual, noise): (f64, f64)| {
            let scatter = Scatter {
                residual: (scatter.residual * residual).max(least_residual.max(LEAST)),
                noise: (scatter.noise * noise).max(LEAST),
            };
            (linear.misfit(&explained + self.errors(scatter)), scatter)
        };
        let moves = [(1.0, 1.0), (STEP, 1.0), (1.0 / STEP, 1.0), (1.0, STEP), (1.0, 1.0 / STEP), (STEP, STEP)];
        moves.into_iter().map(judge).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(scatter, |best| best.1)
    }
}
