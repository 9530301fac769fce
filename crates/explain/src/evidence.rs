//! A run's trials as a table of features and times, from which both rules and advice are drawn.

use khumbu_core::{Run, Schedule};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::features::{Catalogue, Facts, Feature};
use crate::table::Table;
use crate::{classes, outcome};

/// Bounds on the work: the trials and the features that are looked at.
const MOST_TRIALS: usize = 4000;
const MOST_FEATURES: usize = 2500;
/// Screening the features of a large graph looks at this many pairs of a feature and a trial, but at no fewer trials.
const SCREENED: (usize, usize) = (20_000_000, 64);

pub(crate) struct Evidence {
    pub catalogue: Catalogue,
    /// A sample of the trials in random order, with their seconds.
    pub trials: Vec<(Schedule, f64)>,
    pub facts: Vec<Facts>,
    pub features: Vec<Feature>,
    /// A row for each of those trials.
    pub table: Table,
    /// The times at which one class ends and the next begins. There are none if the times are mere noise.
    pub boundaries: Vec<f64>,
}

impl Evidence {
    /// `None` if no schedule has a time.
    pub fn of(run: &Run, rng: &mut SmallRng) -> Option<Self> {
        let mut all: Vec<_> = outcome::scheduled(run).collect();
        all.first()?;
        all.shuffle(rng);
        let trials: Vec<_> =
            all.iter().take(MOST_TRIALS).map(|&(_, schedule, seconds)| (schedule.clone(), seconds)).collect();
        let catalogue = Catalogue::new(&run.graph);
        let seconds: Vec<f64> = trials.iter().map(|trial| trial.1).collect();
        let facts: Vec<Facts> = trials.iter().map(|trial| catalogue.facts(&trial.0)).collect();
        let (mut features, considered) = screen(&catalogue, &facts, &seconds);
        features.retain(|feature| !feature.is_a_choice_in_disguise(&facts));
        let table = Table::new(&features, &facts.iter().collect::<Vec<_>>());
        let mut boundaries = classes::boundaries(&seconds, &table, considered.max(table.columns.len()));

        // The race has the last word. If nothing beat the baseline there, no class is faster than the baseline's.
        if let Some(baseline) = run.trials[0].seconds().filter(|_| outcome::has_gain(run) == Some(false)) {
            boundaries.retain(|&boundary| boundary > baseline);
        }
        Some(Self { catalogue, trials, facts, features, table, boundaries })
    }
}

/// The features worth keeping, and how many distinct ones there were if some had to go.
fn screen(catalogue: &Catalogue, facts: &[Facts], seconds: &[f64]) -> (Vec<Feature>, usize) {
    let features = catalogue.features();
    if features.len() <= MOST_FEATURES {
        return (features, 0);
    }
    let step = facts.len().div_ceil((SCREENED.0 / features.len()).max(SCREENED.1));
    let table = Table::new(&features, &facts.iter().step_by(step).collect::<Vec<_>>());
    let logs: Vec<_> = seconds.iter().step_by(step).map(|seconds| Some(seconds.ln())).collect();
    let mut ranked: Vec<_> = table.contrasts(&logs).map(|contrast| contrast.1).enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.truncate(MOST_FEATURES);
    ranked.sort_by_key(|ranked| ranked.0);
    (ranked.iter().map(|ranked| table.columns[ranked.0].0).collect(), features.len())
}
