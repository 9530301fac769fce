//! Which decisions the time depends on most, estimated from the search's trials.
//!
//! A decision may matter only once others are made well: a late receive costs nothing while the send is later
//! still. So a regression on all trials is repeated on the *fast schedules*, which get the most valuable decisions
//! right. Last comes a search among those for effects that depend on one condition.

use khumbu_core::Run;

use crate::evidence::Evidence;
use crate::features::Feature;
use crate::outcome;
use crate::regression::{Effect, Fit};

/// The most decisions that are listed, and the most of them that have a condition.
const MOST: usize = 8;
const MOST_CONDITIONAL: usize = 2;
/// The fast schedules get the leading decisions right: at most this many, which each save this share of the best time.
const MOST_LEADING: usize = 3;
const LEADING_SAVING: f64 = 0.12;
/// A decision that shows only among them must save this share of the fastest trial's time.
const LEAST_SAVING: f64 = 0.01;
/// It must also have been made each way in this many trials, so that one outlier cannot pass for an effect.
const FEWEST_TRIALS: usize = 3;
/// A condition is worth its words if it makes a saving this many times as large.
const LEAST_GROWTH: f64 = 1.5;

/// A decision, and what it is worth.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Worth {
    /// The faster way to decide it, as a clause. If it matters only under a condition, that follows.
    pub decision: String,
    /// The seconds per step that it saves on average, with the other listed decisions held fixed.
    pub seconds: f64,
    /// The feature, and whether it holds in the faster trials.
    pub(crate) faster: (Feature, bool),
    /// The condition, as the end of a sentence. It is empty if there is none.
    pub(crate) condition: String,
}

/// The decisions that matter and that agree with the race, most valuable first.
pub(crate) fn rank(run: &Run, evidence: &Evidence) -> Vec<Worth> {
    let Some(best) = run.best().filter(|_| !evidence.boundaries.is_empty()) else { return Vec::new() };
    let (graph, table) = (&run.graph, &evidence.table);
    let worth = |effect: Effect, condition: &str| {
        let (feature, holds) = (table.columns[effect.column].0, effect.seconds < 0.0);
        let decision = feature.clause(graph, holds) + condition;
        Worth { decision, seconds: effect.seconds.abs(), faster: (feature, holds), condition: condition.into() }
    };

    let mut times: Vec<Option<f64>> = evidence.trials.iter().map(|trial| Some(trial.1)).collect();
    let fastest = times.iter().flatten().copied().fold(f64::INFINITY, f64::min);
    let least_saving = LEAST_SAVING * fastest;
    let mut fast = Fit::new(table, &times, &[], 1);
    let mut ranked: Vec<Worth> = fast.effects.iter().map(|&effect| worth(effect, "")).collect();

    // Once all the trials that are left make a decision well, its effect among them is zero.
    for _ in 0..MOST_LEADING {
        let greatest = fast.effects.iter().max_by(|a, b| a.seconds.abs().total_cmp(&b.seconds.abs()));
        let Some(leading) = greatest.filter(|effect| effect.seconds.abs() >= LEADING_SAVING * fastest) else { break };
        for (row, time) in times.iter_mut().enumerate() {
            time.take_if(|_| table.columns[leading.column].1.contains(row) != (leading.seconds < 0.0));
        }
        let known = fast.effects.len();
        fast = Fit::new(table, &times, &fast.effects, FEWEST_TRIALS);
        let telling = fast.effects[known..].iter().filter(|effect| effect.seconds.abs() >= least_saving);
        ranked.extend(telling.map(|&effect| worth(effect, ", among the fast schedules")));
    }

    let facts = evidence.catalogue.facts(&run.trials[best].schedule);
    let of_best: Vec<bool> = table.columns.iter().map(|column| column.0.holds(&facts)).collect();
    for (effect, condition) in std::iter::from_fn(|| fast.next_conditional(&of_best)).take(MOST_CONDITIONAL) {
        let clause = table.columns[condition].0.clause(graph, of_best[condition]);
        let conditional = worth(effect, &format!(", if {clause}"));
        match ranked.iter_mut().find(|known| known.faster.0 == conditional.faster.0) {
            Some(known) if conditional.seconds >= LEAST_GROWTH * known.seconds => *known = conditional,
            None if conditional.seconds >= least_saving => ranked.push(conditional),
            _ => {}
        }
    }
    drop_contradictions(run, evidence, &mut ranked);
    ranked.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    ranked.truncate(MOST);
    ranked
}

/// Averages over the search's trials count for less than a race. If that kept the baseline, no departure from it saves
/// time. If it confirmed the winner, whose changes were then put to the test, nor does undoing one of those.
fn drop_contradictions(run: &Run, evidence: &Evidence, ranked: &mut Vec<Worth>) {
    let Some((summary, has_gain)) = run.summary.as_ref().zip(outcome::has_gain(run)) else { return };
    let [baseline, winner] = [0, summary.best].map(|trial| evidence.catalogue.facts(&run.trials[trial].schedule));
    ranked.retain(|worth| {
        let (feature, holds) = worth.faster;
        let undoes_a_change = summary.attribution.is_some() && feature.holds(&baseline) == holds;
        feature.holds(&winner) == holds || has_gain && !undoes_a_change
    });
}
