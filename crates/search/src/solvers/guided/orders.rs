//! Picks the next order, with its streams, syncs and alternatives. Parameters keep their best values.
//!
//! The model is fitted to a freshly drawn prior, and the pick is the unmeasured schedule that it
//! predicts fastest. The draw is what explores: costs that the trials have not pinned down come
//! out differently each time, as in Thompson sampling.

use khumbu_core::Schedule;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Context, Pick, history};
use crate::model::{Model, Scratch};
use crate::solvers::anneal::Annealer;

/// How far each fit's prior is moved, in its deviations.
const DRAW: f64 = 0.9;
/// In a listed space, this many of the most promising are ranked again by their mean less `HOPE`
/// deviations. Without that, the search stays in one family of schedules that the timeline overrates.
const SHORTLIST: usize = 400;
const HOPE: f64 = 3.0;
/// Moving the syncs of a measured order teaches little, above all when the model is poor. So each
/// trial of an order makes the next look slower, by this share of the model's error.
const REPEAT: f64 = 0.2;
/// On a plateau of nearly equal schedules the model's error shrinks, and with it both of those. The search
/// would then spend all its trials on the streams and syncs of a few sequences of ops, and miss one that is
/// fast only with several changes at once. So each trial of a sequence also makes it look this much slower.
/// A further bonus for rare decisions does not help: it frees no more searches from a plateau, and slows the others.
/// That holds only for every other pick, so that the rest can still refine the best sequence's streams and syncs.
const VISIT: f64 = 0.02;
/// The model's own optimum tends to be where it is most wrong, so most picks are held near a schedule
/// that was measured to be fast. A stranger looks slower by one of these multiples of the model's error.
const PULLS: [f64; 4] = [0.0, 0.3, 1.0, 2.0];
/// A chance of failure counts, as log time, only beyond this. Rare failures are more often bad luck than a pattern.
const TOLERATED_RISK: f64 = 0.25;

impl Context<'_> {
    /// A fit to the trials, with a prior that is drawn afresh.
    pub fn draw_model(&mut self) -> Model {
        self.fitter.fit(&history::sample(&self.history.trials), DRAW, self.rng)
    }
}

pub(super) fn pick(mut context: Context) -> Option<Pick> {
    let (mut model, mut scratch) = (context.draw_model(), Scratch::default());
    let Context { terrain, history, seen, rng, .. } = context;
    let ranked = history::sample(&history.trials);
    let mut risk = history.risk(terrain);
    let mut danger =
        |schedule: &Schedule| risk.as_mut().map_or(0.0, |risk| (risk.of(schedule) - TOLERATED_RISK).max(0.0));
    let repeat = REPEAT * model.error();
    let penalty = |schedule: &Schedule| match seen.contains(&schedule.fingerprint()) {
        true => f64::INFINITY,
        false => repeat * history.repeats(schedule) as f64,
    };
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
        let shortlist = scored.into_iter().map(|scored| scored.1).filter(|schedule| penalty(schedule).is_finite());
        let visit = if history.since_fastest().is_multiple_of(2) { VISIT } else { 0.0 };
        let hope = |schedule| {
            let belief = model.belief(schedule, &mut scratch);
            let staleness = penalty(schedule) + visit * history.visits(schedule) as f64;
            (belief.mean - HOPE * belief.deviation + staleness + danger(schedule), schedule)
        };
        shortlist.take(SHORTLIST).map(hope).min_by(|a, b| a.0.total_cmp(&b.0))?.1.clone()
    } else {
        let start = &ranked[rng.random_range(0..ranked.len().min(2))].0;
        model.anchor(start, model.error() * PULLS.choose(rng)?);
        let mut annealer = Annealer { space: terrain.space.as_ref()?, kin: &terrain.kin, favourites: &favourites, rng };
        annealer.minimise(start, |schedule| model.log_time(schedule, &mut scratch) + danger(schedule), penalty)?
    };
    let best = model.belief(&ranked[0].0, &mut scratch).mean;
    Some(Pick { promise: model.belief(&schedule, &mut scratch).expected_improvement(best), schedule })
}
