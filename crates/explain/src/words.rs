//! A run's result in sentences, for the terminal and the report alike.

use khumbu_core::{Graph, Run, Schedule, Source, StopReason, format_seconds};

use crate::outcome::is_original;

/// The baseline of each size of a sweep.
pub const LIBRARY_CALL: &str = "the library's call";

/// A number and its noun, such as "1 rank" or "8 ranks".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What the run's speed-up is against. Only the original step is the user's own code.
fn baseline(run: &Run) -> String {
    match run.provenance.options.get("baseline") {
        _ if is_original(run, 0) => "the program's original step".into(),
        Some(origin) if origin == LIBRARY_CALL => origin.clone(),
        Some(origin) => format!("the baseline ({origin})"),
        None => "the baseline".into(),
    }
}

/// What the run found, and how sure that is.
pub(crate) fn finding(run: &Run) -> String {
    let Some(best) = run.best() else { return "No schedule has been measured successfully.".into() };
    let fastest = format_seconds(run.trials[best].seconds().unwrap_or_default());
    let summary = run.summary.as_ref();
    let Some(verdict) = summary.and_then(|summary| summary.verdict.as_ref()) else {
        let reason = match summary.map(|summary| summary.stop) {
            _ if run.provenance.source == Source::Replayed => {
                return format!("The best replayed schedule takes {fastest} per step.");
            }
            None => "the run has not ended",
            Some(StopReason::Interrupted) => "the run was interrupted",
            Some(_) if run.baseline().is_none() => "the baseline failed",
            Some(_) => "the race had too few rounds",
        };
        if Some(best) == run.baseline() {
            return format!("No race has confirmed a gain, because {reason}, so {} is kept.", baseline(run));
        }
        return format!("The fastest trial takes {fastest} per step. No race has confirmed it, because {reason}.");
    };
    let [low, high] = verdict.speedup_interval;
    let (baseline, stop) = (baseline(run), summary.map(|summary| summary.stop));
    match verdict.rounds.len() {
        _ if verdict.significant => format!(
            "The best schedule is {:.3}× as fast as {baseline} (95% interval {low:.3} to {high:.3}).{}",
            verdict.speedup,
            summary
                .and_then(|summary| summary.break_even)
                .map(|step| format!(" The tuning breaks even at step {step}."))
                .unwrap_or_default()
        ),
        _ if verdict.speedup > 1.0 => format!(
            "The first guess is kept, as it seems {:.3}× as fast as {baseline}. So few steps cannot rule out noise (95% \
             interval {low:.3} to {high:.3}): a larger budget would.",
            verdict.speedup
        ),
        1 if stop == Some(StopReason::LittleToGain) => {
            format!("The profile shows that no order could gain more than a few percent, so {baseline} is kept.")
        }
        1 if stop == Some(StopReason::Cost) => {
            format!("Nothing faster was found in the time that the job could spare, so {baseline} is kept.")
        }
        1 if run.dropped.is_empty() => format!("No other schedule entered the race, so {baseline} is kept."),
        1 => format!("No other schedule finished the race, so {baseline} is kept."),
        _ if high <= 1.0 => {
            format!("No other schedule is faster (95% interval {low:.3} to {high:.3}), so {baseline} is kept.")
        }
        _ => format!("The gain is within noise (95% interval {low:.3} to {high:.3}), so {baseline} is kept."),
    }
}

/// How `to` differs from `from`, a sentence for each change. Both must be legal.
pub fn changes(graph: &Graph, from: &Schedule, to: &Schedule) -> Vec<String> {
    let (from, to, mut changes) = (from.canonical(), to.canonical(), Vec::new());
    for (choice, (&old, &new)) in
        graph.choices().iter().zip(from.choices.iter().zip(&to.choices)).filter(|(_, (old, new))| old != new)
    {
        let was = old.map(|old| format!(" instead of {}", choice.values[old])).unwrap_or_default();
        changes.extend(new.map(|new| format!("{} is {}{was}.", choice.name, choice.values[new])));
    }
    let named = |schedule: &Schedule| {
        schedule.order().iter().map(|issue| (graph.ops()[issue.op].name.as_str(), issue.stream)).collect::<Vec<_>>()
    };
    let (old, new) = (named(&from), named(&to));
    let list = |names: Vec<&str>| match names.split_at_checked(6) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    };
    let lane = |order: &[(&'_ str, Option<usize>)], stream| {
        let mut names: Vec<String> =
            order.iter().filter(|issue| issue.1 == Some(stream)).map(|issue| issue.0.into()).collect();
        names.sort();
        names
    };
    let lanes = |order, schedule: &Schedule| {
        (0..schedule.streams()).map(|stream| lane(order, stream)).collect::<std::collections::BTreeSet<_>>()
    };
    if lanes(&old, &from) != lanes(&new, &to) {
        let on = |stream| list(new.iter().filter(|issue| issue.1 == Some(stream)).map(|issue| issue.0).collect());
        match to.streams() {
            0 | 1 => changes.push("All device ops share one stream.".into()),
            streams => changes.extend((0..streams).map(|stream| format!("Stream {stream} runs {}.", on(stream)))),
        }
    }

    let urgent = |order: &[(&'_ str, Option<usize>)], schedule: &Schedule| {
        let urgent = order.iter().filter(|issue| issue.1.is_some_and(|stream| schedule.is_urgent(stream)));
        urgent.map(|issue| issue.0.to_owned()).collect::<std::collections::BTreeSet<_>>()
    };
    match (urgent(&old, &from), urgent(&new, &to)) {
        (old, new) if old == new => {}
        (_, new) if new.is_empty() => changes.push("All streams have the same priority.".into()),
        (_, new) => changes.push(format!("High priority goes to {}.", list(new.iter().map(String::as_str).collect()))),
    }

    // The ops outside a longest common subsequence are the fewest moves that explain the new order.
    let places: Vec<(usize, usize)> = new
        .iter()
        .enumerate()
        .filter_map(|(place, issue)| Some((place, old.iter().position(|other| other.0 == issue.0)?)))
        .collect();
    let mut chains: Vec<(usize, Option<usize>)> = Vec::new();
    for index in 0..places.len() {
        let before = (0..index).filter(|&other| places[other].1 < places[index].1).max_by_key(|&other| chains[other].0);
        chains.push((1 + before.map_or(0, |other| chains[other].0), before));
    }
    let kept: Vec<usize> =
        std::iter::successors((0..places.len()).max_by_key(|&index| chains[index].0), |&index| chains[index].1)
            .collect();
    for (_, &(place, _)) in places.iter().enumerate().filter(|(index, _)| !kept.contains(index)) {
        changes.push(place.checked_sub(1).map_or_else(
            || format!("{} is issued first.", new[place].0),
            |before| format!("{} is issued right after {}.", new[place].0, new[before].0),
        ));
    }
    let waits = |schedule: &Schedule| schedule.actions.iter().filter(|action| action.awaited().is_some()).count();
    match (waits(&from), waits(&to)) {
        (old, new) if old != new => changes.push(format!("The number of waits for events goes from {old} to {new}.")),
        _ if changes.is_empty() && from != to => changes.push("Only the placement of the syncs differs.".into()),
        _ => {}
    }
    changes
}
