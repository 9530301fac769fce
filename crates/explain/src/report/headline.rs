//! The top of the report: the verdict, then the advice, then what is left to gain.

use khumbu_core::{Change, Run, format_seconds};
use maud::{Markup, html};

use super::page::{Origin, percent};
use crate::explanation::Explanation;
use crate::headroom::Headroom;
use crate::outcome;
use crate::words::changes;

pub(super) fn section(run: &Run) -> Markup {
    let mut explanation = Explanation::of(run);
    // Any other bound is said in words, and gets no tile.
    explanation.bound_seconds = Headroom::of(run).filter(|bound| bound.compares_with_race).map(|bound| bound.seconds);
    let columns = [advice(run, &explanation), headroom(run, &explanation)];
    let unnamed_baseline = run.provenance.options.get("baseline").filter(|name| !explanation.finding.contains(*name));
    html! {
        p.verdict { (explanation.finding) }
        @for warning in &explanation.warnings { p.warning { (warning) } }
        (tiles(run, &explanation))
        @if let Some(baseline) = unnamed_baseline { p.note { "The baseline is " (baseline) "." } }
        div.columns { @for column in columns.iter().flatten() { div { (column) } } }
    }
}

/// Where the times of the baseline and the winner are from.
fn origin(run: &Run) -> Origin {
    if outcome::has_gain(run).is_some() { Origin::Race } else { Origin::of_trials(run) }
}

fn tiles(run: &Run, explanation: &Explanation) -> Markup {
    let tile = |figure: String, name: &str, origin: Origin| html! { div.tile { b { (figure) } (name) " " (origin) } };
    let is_kept = run.best() == run.baseline();
    let mut times: Vec<f64> = run.timed().map(|timed| timed.2).collect();
    times.sort_by(f64::total_cmp);
    html! {
        div.tiles {
            @match (outcome::has_gain(run), run.speedup()) {
                (Some(true), Some(speedup)) => div.tile.good {
                    b { (format!("{speedup:.2}×")) } "speed-up " (Origin::Race)
                },
                (Some(false), _) => (tile("none".into(), "gain", Origin::Race)),
                _ => {}
            }
            @if let Some(seconds) = run.baseline_seconds() {
                (tile(format_seconds(seconds), "baseline per step", origin(run)))
            }
            @if let Some(port) = outcome::port(run).filter(|_| !is_kept) {
                @let origin = if port.is_raced { Origin::Race } else { Origin::of_trials(run) };
                (tile(format!("{:.2}×", port.speedup), "from the port alone", origin))
            }
            @if let Some(seconds) = run.best_seconds().filter(|_| !is_kept) {
                (tile(format_seconds(seconds), &format!("{} per step", outcome::best_name(run)), origin(run)))
            }
            @if run.baseline().is_none() && times.len() > 2 {
                (tile(format_seconds(times[times.len() / 2]), "median trial", Origin::of_trials(run)))
                (tile(format_seconds(times[times.len() - 1]), "slowest trial", Origin::of_trials(run)))
            }
            @if let Some(seconds) = explanation.bound_seconds {
                (tile(format_seconds(seconds), "lower bound", Origin::Profile))
            }
        }
    }
}

/// Every difference between the baseline and the winner, with its worth where that was measured.
fn differences(run: &Run) -> Vec<String> {
    if let Some(attribution) = outcome::attribution(run) {
        let sentence = |change: &Change| match change.seconds {
            Some(seconds) if change.significant => format!("{}: saves {}.", change.what, format_seconds(seconds)),
            Some(_) => format!("{}: alone, its worth is within noise.", change.what),
            None => format!("{}: its worth was not measured.", change.what),
        };
        return attribution.changes.iter().map(sentence).collect();
    }
    let pair = run.baseline().zip(run.best());
    pair.map(|(from, to)| changes(&run.graph, &run.trials[from].schedule, &run.trials[to].schedule)).unwrap_or_default()
}

/// Whether the advice gives this change with the worth that was measured, and not with an estimate from the trials.
fn is_advised(change: &Change, explanation: &Explanation) -> bool {
    let is_about_it = |sentence: &String| {
        let rest = sentence.strip_prefix(&change.what);
        rest.is_some_and(|rest| rest.starts_with([':', '.']) && !rest.contains("on average"))
    };
    explanation.advice.iter().any(is_about_it)
}

fn advice(run: &Run, explanation: &Explanation) -> Option<Markup> {
    let cuts = outcome::cuts(run);
    let differences = differences(run);
    let attribution = outcome::attribution(run);
    let has_advice = !explanation.advice.is_empty();
    let weighed = attribution.map_or(&[][..], |gain| &gain.changes);
    let advised = weighed.iter().filter(|change| is_advised(change, explanation)).count();
    let has_more = advised < differences.len();
    let undone = attribution.map_or(0, |gain| gain.undone);
    let heading = match (has_advice, outcome::has_gain(run)) {
        (true, _) => "What to do",
        _ if differences.is_empty() && cuts.is_empty() => "Where the gain is from",
        (false, Some(true)) => "What the winner does",
        (false, _) => "What the fastest trial does",
    };
    (has_advice || has_more || !cuts.is_empty() || explanation.split.is_some()).then(|| {
        html! {
            h2 {
                (heading) @if has_advice {
                    " " (if advised > 0 { Origin::Race } else { Origin::of_trials(run) })
                }
            }
            @if has_advice { ol.advice { @for sentence in &explanation.advice { li { (sentence) } } } }
            @if let Some(split) = &explanation.split { p { (split) } }
            @if undone > 0 {
                p.note { "Simplifying the winner undid " (undone) " of its changes, as needless." }
            }
            @if !cuts.is_empty() {
                details open[!has_advice] {
                    summary { "How the loops are cut" }
                    ul { @for sentence in &cuts { li { (sentence) "." } } }
                }
            }
            @if has_more {
                details open[!has_advice && differences.len() <= MOST_DIFFERENCES_OPEN] {
                    summary { "Every change from the baseline (" (differences.len()) ")" }
                    ul { @for sentence in &differences { li { (sentence) } } }
                }
            }
        }
    })
}

/// A longer list of changes is folded away, so that it does not push the timelines off the screen.
const MOST_DIFFERENCES_OPEN: usize = 8;

fn headroom(run: &Run, explanation: &Explanation) -> Option<Markup> {
    let sentences = explanation.bound.as_ref()?;
    let winner = run.best_seconds().filter(|_| run.best() != run.baseline());
    let bars = [
        ("baseline", "slate", run.baseline_seconds()),
        (outcome::best_name(run), "green", winner),
        ("lower bound", "outline", explanation.bound_seconds),
    ];
    let longest = bars.iter().filter_map(|bar| bar.2).fold(0.0, f64::max);
    Some(html! {
        h2 { "What is left to gain " (Origin::Profile) }
        p { (sentences) }
        // The tiles above have these figures, so the bars only show their proportions.
        div.meters aria-hidden="true" {
            @for (name, colour, seconds) in bars {
                @if let (Some(seconds), Some(_)) = (seconds, explanation.bound_seconds) {
                    span { (name) } span.meter.(colour) style={ "width:" (percent(seconds / longest)) } {}
                }
            }
        }
    })
}
