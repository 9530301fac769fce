//! The report: one HTML file with no scripts and no outside resources. The template engine escapes
//! all text, in the drawings too.

mod charts;
mod graph;
mod lanes;
mod sweep;

use khumbu_core::{Run, Source, StopReason, format_seconds};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use sweep::{Curve, sweep_report};

use crate::timeline::Timelines;
use crate::{Rules, changes, verdict};

fn page(name: &str, content: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                link rel="icon" href="data:,";
                title { (name) " · Khumbu report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                svg width="0" height="0" aria-hidden="true" { defs {
                    marker #head viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                    pattern #hatch width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" { path.grid d="M1 0v5" {} }
                } }
                div.soft { "Khumbu report" }
                h1 { (name) }
                (content)
            }
        }
    };
    page.into_string()
}

/// A run as a web page that works offline.
pub fn report(run: &Run) -> String {
    let rules = Rules::of(run);
    let content = html! {
        (headline(run))
        (timelines(run))
        @if let Some(rules) = &rules {
            (rule_tables(rules))
            h2 { "Trials" }
            div.pair {
                div { h3 { "Sorted by time, coloured by class" } (charts::sorted(run, rules)) }
                div { h3 { "In order, with the best so far" } (charts::history(run, rules)) }
            }
        }
        h2 { "Graph" }
        div.scroll { (graph::draw(run)) }
        (failures(run))
        (provenance(run))
    };
    page(&run.graph.spec().name, &content)
}

/// `text`, cut to fit `width` pixels of the drawings' type.
fn fit(text: &str, width: f64) -> String {
    let room = (width / 6.9) as usize;
    match text.chars().count() {
        length if length <= room => text.into(),
        _ if room < 4 => String::new(),
        _ => text.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// Round values from `low` to `high`, about `count` of them.
fn ticks(low: f64, high: f64, count: f64) -> impl Iterator<Item = f64> {
    let rough = ((high - low) / count).max(f64::MIN_POSITIVE);
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|size| size * power >= rough).unwrap_or(10.0) * power;
    (0..20).map(move |index| ((low / step).ceil() + f64::from(index)) * step).take_while(move |&tick| tick <= high)
}

fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

fn headline(run: &Run) -> Markup {
    const SHOWN: usize = 8;
    let summary = run.summary.as_ref();
    let race = summary.and_then(|summary| summary.verdict.as_ref());
    let seconds = |trial: Option<usize>| run.trials[trial?].seconds();
    let baseline = race.map(|race| race.baseline_seconds).or(seconds(run.baseline()));
    let best = summary.map(|summary| summary.best_seconds).or(seconds(run.best()));
    let changed = run
        .baseline()
        .zip(run.best())
        .map(|(from, to)| changes(&run.graph, &run.trials[from].schedule, &run.trials[to].schedule))
        .unwrap_or_default();
    let cuts = run.best().map(|best| run.graph.describe_loops(&run.trials[best].schedule.choices)).unwrap_or_default();
    let failed = run.trials.len() - run.timed().count();
    html! {
        p.verdict { (verdict(run)) }
        div.tiles {
            @if let Some(race) = race { div.tile.good[race.significant] { b { (format!("{:.2}×", race.speedup)) } span { "speed-up" } } }
            @if let Some(baseline) = baseline { div.tile { b { (format_seconds(baseline)) } span { "baseline, a step" } } }
            @if let Some(best) = best { div.tile { b { (format_seconds(best)) } span { "best, a step" } } }
            div.tile { b { (run.trials.len()) } span {
                @if run.provenance.source == Source::Replayed { "replayed " } "trials" @if failed > 0 { ", of which " (failed) " failed" }
            } }
        }
        @if let Some(origin) = run.provenance.options.get("baseline") { p.soft { "The baseline is " (origin) "." } }
        @if !cuts.is_empty() {
            h3 { "How the loops are cut" }
            ul { @for sentence in &cuts { li { (sentence) "." } } }
        }
        @if !changed.is_empty() {
            h3 { "What changed from the baseline" }
            ul { @for change in changed.iter().take(SHOWN) { li { (change) } } }
            @if changed.len() > SHOWN { details { summary { (changed.len() - SHOWN) " more" } ul { @for change in &changed[SHOWN..] { li { (change) } } } } }
        }
    }
}

fn timelines(run: &Run) -> Markup {
    let Some(best) = run.best() else { return html! {} };
    // A replay has no baseline, so a typical trial stands in for contrast.
    let mut timed: Vec<_> = run.timed().collect();
    timed.sort_by(|a, b| a.2.total_cmp(&b.2));
    let shown = match run.baseline() {
        Some(baseline) if run.trials[baseline].schedule.original => {
            let declared = ("The declared ops, in their first order", baseline);
            if best == baseline { vec![declared] } else { vec![declared, ("Best", best)] }
        }
        Some(baseline) if baseline == best => vec![("Baseline, which is kept", best)],
        Some(baseline) => vec![("Baseline", baseline), ("Best", best)],
        None => vec![("Median trial", timed[timed.len() / 2].0), ("Best", best)],
    };
    let all = Timelines::new(run);
    let shown: Vec<_> = shown.into_iter().filter_map(|(title, trial)| Some((title, all.of(trial)?))).collect();
    let end =
        shown.iter().flat_map(|(_, timeline)| &timeline.profiles).map(crate::timeline::length).fold(1e-9, f64::max);
    html! {
        h2 { "Timelines" }
        div.legend {
            @for (class, meaning) in [("device", "device op"), ("host", "host op, or issuing"), ("message", "post or wait"), ("idle", "idle"), ("critical", "critical path")] {
                span { span.key.(class) {} (meaning) }
            }
            span { "→ sync" }
        }
        @for (title, timeline) in &shown { (lanes::draw(&run.graph, title, timeline, end)) }
        details {
            summary { "The best schedule, action by action" }
            div.scroll { table { @for (index, (lane, action)) in run.graph.describe(&run.trials[best].schedule).iter().enumerate() {
                tr { td.number { (index) } th { (lane) } td { (action) } }
            } } }
        }
    }
}

fn rule_tables(rules: &Rules) -> Markup {
    html! {
        h2 { "Rules" }
        @if let Some(accuracy) = rules.accuracy {
            p.soft {
                "The times fall into " (rules.classes.len()) " classes. In cross-validation the rules put "
                (format!("{:.1}%", 100.0 * accuracy)) " of the trials in the right one."
                @if rules.model_labelled { " They were also fitted to schedules labelled by the timeline model; the counts are of measured trials only, and rules that none supports are left out." }
            }
            @if !rules.decisions.is_empty() {
                h3 { "Decisions, by the time that they save" }
                table { @for worth in &rules.decisions { tr { td.number { (format_seconds(worth.seconds)) } td { (worth.decision) } } } }
            }
            @for (index, class) in rules.classes.iter().enumerate() {
                h3 {
                    span.key.{ "c" (index) } {} "Class " (index) ": " (format_seconds(class.min_seconds)) " to " (format_seconds(class.max_seconds))
                    span.soft { " · " (class.trials) " trials" }
                }
                @if class.rules.iter().all(|rule| rule.support == 0) { p.soft { "No rule singles these out." } } @else {
                    table {
                        tr { th { "when" } th.number { "support" } th.number { "exceptions" } }
                        @for rule in class.rules.iter().filter(|rule| rule.support > 0) {
                            tr { td { ul { @for condition in &rule.conditions { li { (condition) } } } } td.number { (rule.support) } td.number { (rule.exceptions) } }
                        }
                    }
                }
            }
        } @else {
            p { "There is one class: these trials do not show the times to differ by more than noise, so there are no rules." }
        }
    }
}

fn failures(run: &Run) -> Markup {
    const SHOWN: usize = 100;
    let mut causes: std::collections::BTreeMap<&str, Vec<usize>> = Default::default();
    for (index, cause) in (0..run.trials.len()).filter_map(|index| Some((index, run.failure(index)?))) {
        causes.entry(cause).or_default().push(index);
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|cause| cause.1[0]);
    let shared = |trials: &[usize]| {
        let value = |trial: usize, choice: usize| run.trials[trial].schedule.choices[choice];
        let common = |(index, choice): (usize, &khumbu_core::Choice)| {
            let first = value(trials[0], index)
                .filter(|&first| trials.iter().all(|&trial| value(trial, index) == Some(first)))?;
            Some(format!("{} = {}", choice.name, choice.values[first]))
        };
        run.graph.choices().iter().enumerate().filter_map(common).take(6).collect::<Vec<_>>().join(", ")
    };
    html! {
        h2 { "Failed trials" }
        @if causes.is_empty() { p.soft { "None." } } @else {
            div.scroll { table {
                tr { th.number { "trials" } th.number { "first" } th { "cause" } th { "choices in common" } }
                @for (cause, trials) in causes.iter().take(SHOWN) {
                    tr { td.number { (trials.len()) } td.number { (trials[0]) } td.cause { (cause) } td { (shared(trials)) } }
                }
            } }
            @if causes.len() > SHOWN { p.soft { (causes.len() - SHOWN) " more causes are in trials.jsonl." } }
        }
    }
}

fn provenance(run: &Run) -> Markup {
    let about = &run.provenance;
    let stop = run.summary.as_ref().map_or("not yet", |summary| match summary.stop {
        StopReason::Exhausted => "every schedule was tried",
        StopReason::Interrupted => "interrupted",
        StopReason::Converged => "more trials were unlikely to gain 1%",
        _ => "the budget was spent",
    });
    let spent: Vec<_> = run
        .summary
        .iter()
        .flat_map(|summary| &summary.spent)
        .map(|(what, &seconds)| format!("{what} {}", format_seconds(seconds)))
        .collect();
    html! {
        h2 { "Provenance" }
        table {
            tr { th { "command" } td { code { (about.command_line.join(" ")) } } }
            tr { th { "started" } td { (about.started) } }
            tr { th { "ended" } td { (stop) } }
            tr { th { "times" } td { @if about.source == Source::Replayed { "replayed from a recording" } @else { "measured" } } }
            tr { th { "seed" } td { (about.seed) } }
            @for (key, value) in [&about.subject, &about.options, &about.hardware, &about.versions].into_iter().flatten() { tr { th { (key) } td { (value) } } }
            @if !spent.is_empty() { tr { th { "time spent" } td { (spent.join(", ")) } } }
        }
    }
}
