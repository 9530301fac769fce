//! All of a model that does not depend on the trials.

use khumbu_core::{Graph, Schedule};

use super::arithmetic::{Plain, Tape};
use super::features::Features;
use super::parameters::Parameters;
use super::prior::Prior;
use super::timeline::{Clocks, Timeline};
use super::{Kin, Timings};

/// The timeline's corners are rounded over this share of the step, so that it can be differentiated.
const WIDTH: f64 = 0.01;
/// Each rounded corner adds a little time, so in a step of more ops than this they are rounded less.
const OPS_AT_FULL_WIDTH: f64 = 40.0;

#[derive(Debug)]
pub(super) struct Shape {
    pub timeline: Timeline,
    pub prior: Prior,
    pub parameters: Parameters,
    pub features: Features,
    /// The rounding of the timeline's corners, as a share of the step.
    pub width: f64,
}

impl Shape {
    pub fn new(graph: &Graph, timings: &Timings, priorities: bool) -> Self {
        let (kin, timeline) = (Kin::new(graph), Timeline::new(graph, timings.cores == Some(1)));
        let ops = graph.dag(&graph.choose(|_| 0)).ops().len();
        Self {
            prior: Prior::new(&timeline, &kin, timings),
            parameters: Parameters::new(graph, &timeline, &kin),
            features: Features::new(graph, &kin, priorities),
            timeline,
            width: WIDTH * (OPS_AT_FULL_WIDTH / ops as f64).min(1.0),
        }
    }

    /// The time of a step, and each cost's share of it: the derivative of one logarithm by the other.
    pub fn shares(
        &self,
        costs: &[f64],
        schedule: &Schedule,
        width: f64,
        clocks: &mut Clocks<(f64, usize)>,
    ) -> (f64, Vec<f64>) {
        let (mut tape, mut shares) = (Tape::new(Plain { costs, width }), vec![0.0; costs.len()]);
        let (time, entry) = self.timeline.run(&mut tape, schedule, clocks);
        tape.unwind(entry, |cost, weight| shares[cost] += weight * costs[cost] / time);
        (time, shares)
    }
}
