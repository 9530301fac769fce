//! Picks the next order, with its streams, syncs and alternatives. Parameters keep their best values.
//!
//! The model is fitted to a freshly drawn prior. In a list of schedules, the pick is the one with the lowest optimistic
//! time. In a larger space it is the fastest that annealing on the model finds near a fast trial.

use khumbu_core::Schedule;
use rand::Rng;

use super::context::{Context, Pick};
use super::history;
use crate::model::{Model, Scratch};
use crate::solvers::anneal::Annealer;

/// In a list, only this many of the most promising get a deviation, which is costly to work out.
const SHORTLIST: usize = 200;
/// A chance of failure counts, as log time, only beyond this. Rare failures are more often bad luck than a pattern.
const TOLERATED_RISK: f64 = 0.25;

impl Context<'_> {
    /// A fit to the trials, with a prior that is drawn afresh.
    pub fn draw_model(&mut self) -> Model {
        self.fitter.fit(&history::sample(&self.history.trials), self.config.draw, self.rng)
    }
}

pub(super) fn pick(mut context: Context) -> Option<Pick> {
    let (mut model, mut scratch) = (context.draw_model(), Scratch::default());
    let Context { config, terrain, history, seen, rng, .. } = context;
    let ranked = history::sample(&history.trials);
    let mut risk = history.risk(terrain);
    let mut danger =
        |schedule: &Schedule| risk.as_mut().map_or(0.0, |risk| (risk.of(schedule) - TOLERATED_RISK).max(0.0));
    let is_new = |schedule: &Schedule| !seen.contains(&schedule.fingerprint());
    // Each choice's value in the fastest trial in which it arose.
    let favourites: Vec<Option<usize>> = (0..terrain.graph.choices().len())
        .map(|choice| ranked.iter().find_map(|trial| trial.0.choices[choice]))
        .collect();

    let schedule = if let Some(listed) = terrain.listed() {
        let keeps_values = |schedule: &&Schedule| {
            let mut each = terrain.graph.choices().iter().zip(&schedule.choices).zip(&favourites);
            each.all(|((choice, own), favourite)| {
                !choice.is_parameter || own.zip(*favourite).is_none_or(|(a, b)| a == b)
            })
        };
        let score = |schedule| (model.log_time(schedule, &mut scratch) + danger(schedule), schedule);
        let mut scored: Vec<_> = listed.iter().filter(keeps_values).map(score).collect();
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        let shortlist = scored.into_iter().map(|scored| scored.1).filter(|schedule| is_new(schedule));
        let novelty = if history.len().is_multiple_of(2) { config.novelty } else { 0.0 };
        let optimistic = |schedule| {
            let belief = model.belief(schedule, &mut scratch);
            let staleness = if history.has_sequence(schedule) { novelty } else { 0.0 };
            (belief.mean - config.optimism * belief.deviation + staleness + danger(schedule), schedule)
        };
        shortlist.take(SHORTLIST).map(optimistic).min_by(|a, b| a.0.total_cmp(&b.0))?.1.clone()
    } else {
        let start = &ranked[rng.random_range(0..ranked.len().min(config.starts.max(1)))].0;
        model.anchor(start, model.error() * config.pull);
        let mut annealer = Annealer { space: terrain.space.as_ref()?, kin: &terrain.kin, favourites: &favourites, rng };
        annealer.minimise(start, |schedule| model.log_time(schedule, &mut scratch) + danger(schedule), is_new)?
    };
    let best = model.belief(&ranked[0].0, &mut scratch).mean;
    Some(Pick { promise: model.belief(&schedule, &mut scratch).expected_improvement(best), schedule })
}
