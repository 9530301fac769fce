//! The chance that a schedule fails, learnt from those that did.
//!
//! A failure has no time, and giving it one would drag down its neighbours, although the fastest
//! configurations often lie just inside a limit. So failures get a model of their own: logistic
//! regression with a Gaussian process prior, solved by Newton's method.

use khumbu_core::{Graph, Schedule};
use nalgebra::{DMatrix, DVector, DVectorView};

use super::Kin;
use super::features::{Features, Signs};
use super::fit::factor;
use super::parameters::Axis;

/// The prior variances of the parts of the log odds. The trend in the logarithms of the values is the
/// largest, since most failures pass a limit on a product of sizes, such as threads or shared memory.
const CONSTANT: f64 = 4.0;
const TREND: f64 = 100.0;
const SAME_VALUE: f64 = 3.0;
const NEARBY: f64 = 4.0;
const ORDER: f64 = 9.0;
/// Each choice in which two schedules differ leaves this much of the `NEARBY` part.
const NEARBY_DECAY: f64 = 0.6;
const NEWTON_STEPS: usize = 8;

type Choices = Vec<Option<usize>>;

/// A fitted model of failures.
pub(crate) struct Risk {
    axes: Vec<Axis>,
    features: Features,
    /// The choices of each trial, and its weight.
    trials: Vec<(Choices, f64)>,
    /// The weight of each feature of the order.
    weights: Vec<f32>,
    signs: Signs,
    /// The latest choices that were asked about, and their part of the log odds.
    latest: Option<(Choices, f64)>,
}

fn logistic(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

fn covariance(axes: &[Axis], a: &[Option<usize>], b: &[Option<usize>]) -> f64 {
    let (mut sum, mut nearby) = (CONSTANT, NEARBY);
    for ((axis, &a), &b) in axes.iter().zip(a).zip(b) {
        if a == b {
            sum += SAME_VALUE;
        } else {
            nearby *= NEARBY_DECAY;
        }
        // A parameter with two values is more often a switch than a size.
        if let (Some(a), Some(b), 3..) = (a, b, axis.places.len()) {
            sum += TREND * (axis.places[a] - 0.5) * (axis.places[b] - 0.5);
        }
    }
    sum + nearby
}

impl Risk {
    /// Fits canonical schedules, each with whether it failed.
    pub fn fit(graph: &Graph, kin: &Kin, trials: &[(&Schedule, bool)]) -> Self {
        let axes: Vec<Axis> = graph.choices().iter().map(|choice| Axis::of(&choice.values)).collect();
        let (features, mut space) = (Features::new(graph, kin, true), Signs::default());
        let mut signs = DMatrix::zeros(features.len(), trials.len());
        for (mut column, (schedule, _)) in signs.column_iter_mut().zip(trials) {
            column.iter_mut().zip(features.of(schedule, &mut space)).for_each(|(cell, &sign)| *cell = f64::from(sign));
        }
        let prior = (signs.transpose() * &signs).map_with_location(|a, b, product| {
            ORDER * product + covariance(&axes, &trials[a].0.choices, &trials[b].0.choices)
        });
        let failed = DVector::from_iterator(trials.len(), trials.iter().map(|&(_, failed)| f64::from(failed)));
        let mut weights = DVector::zeros(trials.len());
        for _ in 0..NEWTON_STEPS {
            let log_odds = &prior * &weights;
            let chances = log_odds.map(logistic);
            // The floor keeps a step short where the chance is all but 0 or 1.
            let noise = chances.map(|chance| 1.0 / (chance * (1.0 - chance)).max(0.01));
            let targets = log_odds + (&failed - chances).component_mul(&noise);
            weights = factor(&prior + DMatrix::from_diagonal(&noise)).solve(&targets);
        }
        Self {
            trials: trials
                .iter()
                .zip(&weights)
                .map(|((schedule, _), &weight)| (schedule.choices.clone(), weight))
                .collect(),
            weights: (signs * weights).iter().map(|&weight| (ORDER * weight) as f32).collect(),
            axes,
            features,
            signs: space,
            latest: None,
        }
    }

    /// The chance that a schedule fails.
    pub fn of(&mut self, schedule: &Schedule) -> f64 {
        self.latest.take_if(|(choices, _)| *choices != schedule.choices);
        let (_, from_choices) = self.latest.get_or_insert_with(|| {
            let part = |(choices, weight): &(Choices, f64)| weight * covariance(&self.axes, choices, &schedule.choices);
            (schedule.choices.clone(), self.trials.iter().map(part).sum())
        });
        let signs = DVectorView::from(self.features.of(schedule, &mut self.signs));
        logistic(*from_choices + f64::from(signs.dot(&DVectorView::from(&self.weights[..]))))
    }
}
