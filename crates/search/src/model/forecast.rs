//! What the model believes about untried parameter values, and how much trying them may gain.

use khumbu_core::Schedule;
use nalgebra::{DMatrix, DVector};

use super::Model;
use super::arithmetic::Plain;
use super::belief::Belief;
use super::features::Signs;
use super::timeline::Clocks;

impl Model {
    /// The log time of `base` under each of `candidates`, which differ from its choices only in the values of parameters.
    ///
    /// The means come from the whole timeline. The deviations take each op to keep its share of the step.
    pub(crate) fn forecast(&self, base: &Schedule, candidates: &[Vec<Option<usize>>]) -> Vec<Belief> {
        let (linear, factor) = self.doubt.as_ref().expect("only a graph with parameters has candidates");
        let (shape, trials) = (&*self.shape, factor.nrows());
        let (_, shares) = shape.shares(&self.costs_under(&base.choices), base, shape.width, &mut Clocks::default());
        let unit_shares: Vec<f64> = shape.parameters.units.iter().map(|unit| unit.share(&shares)).collect();

        // The latents and the residual of the order add the same to every candidate.
        let mut slopes = DVector::zeros(shape.prior.latents);
        shape.prior.spread(&shares, |latent, slope| slopes[latent] += slope);
        let (near, own) = self.residuals.near(&self.signs_of(base, &mut Signs::default()));
        let residual = near.dot(&self.residuals.loadings);
        let common_covariance = &linear.jacobian * &slopes + near * self.scatter.residual.powi(2);
        let common_variance = slopes.norm_squared() + own * self.scatter.residual.powi(2);

        let located = shape.parameters.locate(candidates.iter().map(Vec::as_slice));
        let mut covariances = DMatrix::from_fn(trials, candidates.len(), |trial, _| common_covariance[trial]);
        let (mut variances, mut values) = (vec![common_variance; candidates.len()], Vec::new());
        for (family, function) in self.functions.iter().enumerate() {
            let points = function.points_like(&located.points[family]);
            let (with_tried, among) =
                (function.kernel.between(&function.points, &points), function.kernel.among(&points));
            values.push(with_tried.tr_mul(&function.weights) + &points.expected);
            for (candidate, uses) in located.uses.iter().enumerate() {
                let uses = uses.iter().filter(|used| used.family == family);
                let mut column = covariances.column_mut(candidate);
                for used in uses.clone() {
                    let (share, with_tried) = (unit_shares[used.unit], with_tried.column(used.point));
                    for slope in &linear.slopes[family] {
                        column[slope.trial] += share * slope.size * with_tried[slope.point];
                    }
                    for other in uses.clone() {
                        variances[candidate] += share * unit_shares[other.unit] * among(used.point, other.point);
                    }
                }
            }
        }

        // One product with the inverse is several times faster than a triangular solve for each candidate.
        let mut inverse = DMatrix::identity(trials, trials);
        factor.solve_lower_triangular_mut(&mut inverse);
        let known = inverse * covariances;
        let (mut costs, mut clocks) = (self.costs.clone(), Clocks::default());
        let belief = |(candidate, uses): (usize, &Vec<_>)| {
            costs.copy_from_slice(&self.costs);
            shape.parameters.scale(&mut costs, uses, &values);
            let time = shape.timeline.run(&mut Plain { costs: &costs, width: shape.width }, base, &mut clocks);
            let variance = variances[candidate] - known.column(candidate).norm_squared();
            Belief { mean: (time * self.unit).ln() + residual, deviation: variance.max(0.0).sqrt() }
        };
        located.uses.iter().enumerate().map(belief).collect()
    }
}
