//! The knobs of the guided search.

/// How [`Guided`](crate::Guided) explores. Times are logarithms, so 0.02 is 2%.
///
/// `scripts/bench search ablation` takes each term away in turn.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GuidedConfig {
    /// The model picks no order, and no values, before so many different ones have been timed.
    pub first_trials: usize,
    /// How far the prior of each fit is moved at random, in its deviations. Costs that the trials have not pinned down
    /// then come out differently each time, as in Thompson sampling.
    pub draw: f64,
    /// The least deviation of what the timeline misses. Trials that are nearly alike would otherwise make the model
    /// sure of itself, also where it has seen nothing.
    pub least_doubt: f64,
    /// In a list of schedules: the pick has the lowest mean less so many deviations, as in GP-UCB.
    pub optimism: f64,
    /// In a list: on every other pick, a sequence of ops that was tried looks so much slower. Streams and syncs give
    /// each sequence many schedules, and a search could spend all its trials on those of a few.
    pub novelty: f64,
    /// In a space too large to list: annealing starts from one of so many fastest trials.
    pub starts: usize,
    /// A schedule that is unlike that start looks slower, by up to so many of the model's errors. The model's own
    /// optimum tends to be where it is most wrong.
    pub pull: f64,
    /// How many random combinations of parameters' values are weighed for a pick.
    pub combinations: usize,
    /// The best of those is improved by up to so many changes of one value.
    pub climbs: usize,
}

impl Default for GuidedConfig {
    fn default() -> Self {
        Self {
            first_trials: 4,
            draw: 0.9,
            least_doubt: 0.02,
            optimism: 3.0,
            novelty: 0.1,
            starts: 6,
            pull: 1.0,
            combinations: 400,
            climbs: 2,
        }
    }
}
