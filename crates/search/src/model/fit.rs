//! Fits the timeline's costs and the residual model together.
//!
//! With θ the logarithms of the costs, `ln seconds = ln timeline(θ) + f(features) + noise`, where θ,
//! f and the noise are Gaussian. Integrating f out leaves a least-squares problem in θ with
//! correlated errors. Gauss–Newton solves it in the space of the trials, so that the cost of a step
//! does not grow with the cube of the number of costs. The sizes of f and of the noise are those
//! that make the trials most likely.

use khumbu_core::Schedule;
use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

use super::timeline::{Clocks, Plain, Tape, Timeline};

/// Slow trials count as noisier, by this share of their excess, because it is among the fast ones
/// that the model must be right.
const FOCUS: f64 = 0.1;

/// Standard deviations, in log time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scatter {
    pub residual: f64,
    pub noise: f64,
}

pub(super) struct Problem<'a> {
    pub timeline: &'a Timeline,
    pub schedules: Vec<&'a Schedule>,
    pub log_times: DVector<f64>,
    /// The residual model's kernel between the trials.
    pub similarity: DMatrix<f64>,
    pub prior: DVector<f64>,
    pub prior_deviation: DVector<f64>,
}

fn factor(matrix: DMatrix<f64>) -> Cholesky<f64, Dyn> {
    matrix.cholesky().expect("the noise on the diagonal keeps the matrix positive definite")
}

impl Problem<'_> {
    fn errors(&self, scatter: Scatter) -> DMatrix<f64> {
        let fastest = self.log_times.min();
        let noise = self.log_times.map(|time| scatter.noise.powi(2) + (FOCUS * (time - fastest)).powi(2));
        &self.similarity * scatter.residual.powi(2) + DMatrix::from_diagonal(&noise)
    }

    pub fn residuals(&self, logs: &DVector<f64>, width: f64) -> DVector<f64> {
        let (costs, mut clocks) = (logs.map(f64::exp), Clocks::default());
        let mut math = Plain { costs: costs.as_slice(), width };
        self.log_times.map_with_location(|row, _, time| {
            time - self.timeline.run(&mut math, self.schedules[row], &mut clocks).ln()
        })
    }

    /// The Jacobian in units of the prior's deviations, and the residuals that the prior's mean
    /// would have if the model were linear.
    fn linearise(&self, logs: &DVector<f64>, width: f64) -> (DMatrix<f64>, DVector<f64>) {
        let (costs, mut clocks) = (logs.map(f64::exp), Clocks::default());
        let mut tape = Tape::new(Plain { costs: costs.as_slice(), width });
        let (mut jacobian, mut residuals) = (DMatrix::zeros(self.schedules.len(), logs.len()), self.log_times.clone());
        for (row, schedule) in self.schedules.iter().enumerate() {
            let (time, entry) = self.timeline.run(&mut tape, schedule, &mut clocks);
            residuals[row] -= time.ln();
            tape.unwind(entry, |cost, weight| {
                jacobian[(row, cost)] += weight * costs[cost] / time * self.prior_deviation[cost]
            });
        }
        residuals += &jacobian * (logs - &self.prior).component_div(&self.prior_deviation);
        (jacobian, residuals)
    }

    /// Descends from `logs`, with the corners of the model rounded over each of `widths` in turn.
    /// Returns the result and its loss.
    pub fn descend(&self, mut logs: DVector<f64>, scatter: Scatter, widths: &[f64]) -> (DVector<f64>, f64) {
        const LONGEST_STEP: f64 = 1.5;
        let errors = self.errors(scatter);
        let whitener = factor(errors.clone());
        let loss = |logs: &DVector<f64>, width: f64| {
            let residuals = self.residuals(logs, width);
            residuals.dot(&whitener.solve(&residuals))
                + (logs - &self.prior).component_div(&self.prior_deviation).norm_squared()
        };
        let mut current = f64::INFINITY;
        for &width in widths {
            let (jacobian, residuals) = self.linearise(&logs, width);
            let transposed = jacobian.transpose();
            let weights = factor(&jacobian * &transposed + &errors).solve(&residuals);
            let step = &self.prior + (transposed * weights).component_mul(&self.prior_deviation) - &logs;
            let longest = (LONGEST_STEP / step.amax()).min(1.0);
            current = loss(&logs, width);
            let tries = [1.0, 0.4, 0.15, 0.04].into_iter().map(|share| &logs + &step * (share * longest));
            if let Some(better) = tries.map(|logs| (loss(&logs, width), logs)).find(|(loss, _)| *loss < current) {
                (current, logs) = better;
            }
        }
        (logs, current)
    }

    /// The likeliest of `scatter` and its neighbours.
    pub fn rescale(&self, logs: &DVector<f64>, scatter: Scatter, width: f64) -> Scatter {
        const STEP: f64 = 1.5;
        const LEAST: f64 = 1e-3;
        let (jacobian, residuals) = self.linearise(logs, width);
        let explained = &jacobian * jacobian.transpose();
        let judge = |(residual, noise): (f64, f64)| {
            let scatter = Scatter {
                residual: (scatter.residual * residual).max(LEAST),
                noise: (scatter.noise * noise).max(LEAST),
            };
            let covariance = factor(&explained + self.errors(scatter));
            (residuals.dot(&covariance.solve(&residuals)) + covariance.ln_determinant(), scatter)
        };
        let moves = [(1.0, 1.0), (STEP, 1.0), (1.0 / STEP, 1.0), (1.0, STEP), (1.0, 1.0 / STEP), (STEP, STEP)];
        moves.into_iter().map(judge).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(scatter, |best| best.1)
    }

    /// The factored covariance of the trials' errors, and each trial's weight in the residual model.
    pub fn posterior(&self, logs: &DVector<f64>, scatter: Scatter, width: f64) -> (DMatrix<f64>, DVector<f64>) {
        let errors = factor(self.errors(scatter));
        let loadings = errors.solve(&self.residuals(logs, width)) * scatter.residual.powi(2);
        (errors.unpack(), loadings)
    }
}
