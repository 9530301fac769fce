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
/// Savings that add up to this many times the whole gain would mislead without a word.
const OVERLAPPING: f64 = 1.05;

#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    /// The most valuable comes first.
    pub sentences: Vec<String>,
    /// What a reader must know before adding up their savings.
    pub caveats: Vec<String>,
}

/// `decisions` gives those of the trials, and is called only if they are needed.
pub(crate) fn advice(run: &Run, decisions: impl FnOnce() -> Vec<Worth>) -> Advice {
    if outcome::has_gain(run) == Some(false) || run.best() == run.baseline() {
        return Advice::default();
    }
    let (changes, told) = (changes(run), worth_telling(run));
    if !told.is_empty() {
        let untold = match changes.len() - told.len() {
            0 => None,
            1 => Some("One more change is worth less, or was not measured.".into()),
            others => Some(format!("{others} more changes are worth less, or were not measured.")),
        };
        let caveats = excess(run, savings(&told), told.len()).into_iter().chain(untold).collect();
        return Advice { sentences: told.into_iter().map(sentence).collect(), caveats };
    }
    let (mut advice, seconds): (Vec<String>, Vec<f64>) = estimated(run, &decisions()).into_iter().unzip();
    let sum = seconds.iter().sum();
    let caveats = Vec::from_iter(excess(run, sum, seconds.len()).or_else(|| shortfall(run, sum)));
    // The race has still shown that the changes gain time together.
    if advice.is_empty() && changes.len() <= MOST_ADVICE {
        // The worth of each is then a poor guide to what matters, but the split of the gain may be known.
        let from_order = outcome::attribution(run).and_then(|gain| gain.gain_from_order);
        let mut changes = Vec::from_iter(changes);
        if let Some((order, speedup)) = from_order.zip(run.speedup()) {
            let choices_lead = speedup / order > order;
            changes.sort_by_key(|change| change.is_choice != choices_lead);
        }
        advice = changes.into_iter().map(sentence).collect();
    }
    Advice { sentences: advice, caveats }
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

/// The seconds per step that the tuning saves in all.
fn gain(run: &Run) -> Option<f64> {
    Some(outcome::untuned_seconds(run)? - run.best_seconds()?)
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

/// Why `count` savings come to `sum`, if that is more than there is to save.
fn excess(run: &Run, sum: f64, count: usize) -> Option<String> {
    let (whole, name) = match gain(run) {
        Some(gain) => (gain, "tuning gains"),
        None => (run.timed().map(|timed| timed.2).reduce(f64::max)? - run.best_seconds()?, "the trials span"),
    };
    let [sum_text, whole_text] = [sum, whole].map(format_seconds);
    match count {
        0 => None,
        _ if sum <= OVERLAPPING * whole => None,
        1 => Some(format!("That saving is partly noise, as {name} only {whole_text}.")),
        _ => Some(format!(
            "These savings overlap or are partly noise: they add up to {sum_text}, but {name} {whole_text}."
        )),
    }
}

/// How much of the gain estimated savings of `sum` explain, if they leave much of it out.
fn shortfall(run: &Run, sum: f64) -> Option<String> {
    let gain = gain(run).filter(|&gain| 0.0 < sum && sum < ACCOUNTED_FOR * gain)?;
    let [sum, gain] = [sum, gain].map(format_seconds);
    Some(format!("Averages over the trials explain only {sum} of the {gain} that tuning gains."))
}

fn changes(run: &Run) -> &[Change] {
    outcome::attribution(run).map_or(&[], |gain| &gain.changes)
}

/// The decisions that the best trial makes well, and the baseline does not, each with its saving.
fn estimated(run: &Run, decisions: &[Worth]) -> Vec<(String, f64)> {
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
        (format!("{command}: saves {} on average{}.", format_seconds(worth.seconds), worth.condition), worth.seconds)
    };
    advice.into_iter().take(MOST_ADVICE).map(on_average).collect()
}
