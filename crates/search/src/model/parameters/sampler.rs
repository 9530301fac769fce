//! Draws a kernel's settings from their posterior, by Metropolis steps.
//!
//! A few dozen trials cannot pin down four settings for each parameter. The likeliest settings would
//! be sure of things that the trials do not show, whereas a fresh draw for each proposal explores.

use rand::Rng;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

use super::{Kernel, Smoothness};

/// The deviation of a step, in deviations of the prior.
const STRIDE: f64 = 0.65;

/// Takes `steps` steps, each of which moves the settings of one axis. `misfit` is −2 ln of the trials' likelihood.
pub(in crate::model) fn resample(
    kernel: &mut Kernel,
    steps: usize,
    rng: &mut SmallRng,
    misfit: impl Fn(&Kernel) -> f64,
) {
    let oddness =
        |smoothness: &Smoothness| smoothness.0.as_flattened().iter().map(|setting| setting * setting).sum::<f64>();
    let mut level = misfit(kernel) + oddness(&kernel.smoothness);
    for _ in 0..steps {
        let mut moved = kernel.clone();
        for setting in &mut moved.smoothness.0[rng.random_range(0..=kernel.axes.len())] {
            *setting += STRIDE * rng.sample::<f64, _>(StandardNormal);
        }
        let moved_level = misfit(&moved) + oddness(&moved.smoothness);
        if moved_level < level - 2.0 * rng.random::<f64>().ln() {
            (*kernel, level) = (moved, moved_level);
        }
    }
}
