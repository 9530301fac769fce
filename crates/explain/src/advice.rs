//! What to do, in a few sentences such as "Issue interior before recv_done: saves 118 µs."
//!
//! The best advice is a change of the winner whose worth was measured by undoing it. A replay, an unfinished
//! run or one of an earlier release has none. Its advice is estimated from the search's trials, and says "on average".

use khumbu_core::{Change, Run, format_seconds};

use crate::features::Catalogue;
use crate::outcome;
use crate::worth::Worth;

/// More advice than this is not acted on.
const MOST_ADVICE: usize = 5;
/// Savings that add up to this share of the gain account for it, so the other changes need not be named.
const ACCOUNTED_FOR: f64 = 0.8;

/// The most valuable advice comes first. `decisions` gives those of the trials, and is called only if they are needed.
pub(crate) fn advice(run: &Run, decisions: impl FnOnce() -> Vec<Worth>) -> Vec<String> {
    if outcome::has_gain(run) == Some(false) || run.best() == run.baseline() {
        return Vec::new();
    }
    let changes = changes(run);
    let mut advice: Vec<String> = worth_telling(run).into_iter().map(sentence).collect();
    if advice.is_empty() {
        advice = estimated(run, &decisions());
    }
    // The race has still shown that the changes gain time together.
    if advice.is_empty() && changes.len() <= MOST_ADVICE {
        // The worth of each is then a poor guide to what matters, but the split of the gain may be known.
        let from_order = run.summary.as_ref().and_then(|summary| summary.attribution.as_ref()?.gain_from_order);
        let mut changes = Vec::from_iter(changes);
        if let Some((order, speedup)) = from_order.zip(run.speedup()) {
            let choices_lead = speedup / order > order;
            changes.sort_by_key(|change| change.is_choice != choices_lead);
        }
        advice = changes.into_iter().map(sentence).collect();
    }
    advice.truncate(MOST_ADVICE);
    advice
}

/// The changes whose worth is beyond noise. If those leave much of the gain unexplained, the rest of it must come from
/// the others, which then follow if they all fit.
fn worth_telling(run: &Run) -> Vec<&Change> {
    let (mut told, others): (Vec<_>, Vec<_>) = changes(run).iter().partition(|change| change.significant);
    let is_short = gain(run).is_some_and(|gain| savings(&told) < ACCOUNTED_FOR * gain);
    if !told.is_empty() && is_short && told.len() + others.len() <= MOST_ADVICE {
        told.extend(others);
    }
    told.truncate(MOST_ADVICE);
    told
}

/// The seconds per step that the winner saves in all.
fn gain(run: &Run) -> Option<f64> {
    Some(run.baseline_seconds()? - run.best_seconds()?)
}

/// The sum of those savings that are beyond noise.
fn savings(changes: &[&Change]) -> f64 {
    changes.iter().filter(|change| change.significant).filter_map(|change| change.seconds).sum()
}

/// A change, with as much as is known of its worth.
fn sentence(change: &Change) -> String {
    match change.seconds.filter(|&seconds| seconds > 0.0) {
        Some(seconds) if change.significant => format!("{}: saves {}.", change.what, format_seconds(seconds)),
        Some(seconds) => format!("{}: may save {}, which is within noise.", change.what, format_seconds(seconds)),
        None => format!("{}.", change.what),
    }
}

/// What a reader must know before adding up the savings of the advice, if anything.
pub(crate) fn caveat(run: &Run) -> Option<String> {
    /// Savings that add up to this many times the whole gain would mislead without a word.
    const OVERLAPPING: f64 = 1.25;
    let changes = changes(run);
    let told = worth_telling(run);
    let mut sentences = Vec::new();
    if told.len() > 1 && savings(&told) > OVERLAPPING * gain(run)? {
        sentences.push("These savings overlap or are partly noise, since their sum exceeds the gain.".to_string());
    }
    match changes.len() - told.len() {
        _ if told.is_empty() => {}
        0 => {}
        1 => sentences.push("One more change is worth less, or was not measured.".into()),
        others => sentences.push(format!("{others} more changes are worth less, or were not measured.")),
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn changes(run: &Run) -> &[Change] {
    run.summary.as_ref().and_then(|summary| summary.attribution.as_ref()).map_or(&[], |gain| &gain.changes)
}

/// The decisions that the best trial makes well, and the baseline does not.
fn estimated(run: &Run, decisions: &[Worth]) -> Vec<String> {
    let Some(best) = run.best().map(|best| &run.trials[best].schedule) else { return Vec::new() };
    let catalogue = Catalogue::new(&run.graph);
    let of_best = catalogue.facts(best);
    let of_baseline = run.baseline().map(|baseline| catalogue.facts(&run.trials[baseline].schedule));
    let mut advice: Vec<(String, &Worth)> = Vec::new();
    for worth in decisions {
        let (feature, holds) = worth.faster;
        let is_new = of_baseline.as_ref().is_none_or(|facts| feature.holds(facts) != holds);
        let command = feature.command(&run.graph, holds, &best.choices);
        if feature.holds(&of_best) == holds && is_new && advice.iter().all(|earlier| earlier.0 != command) {
            advice.push((command, worth));
        }
    }
    let on_average = |(command, worth): (String, &Worth)| {
        format!("{command}: saves {} on average{}.", format_seconds(worth.seconds), worth.condition)
    };
    advice.into_iter().map(on_average).collect()
}
