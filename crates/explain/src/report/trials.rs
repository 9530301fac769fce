//! The sections of trials and of their failures: their frames, their data, and the tables that need no script.

use std::collections::BTreeMap;

use khumbu_core::{Action, Run, Trial, format_seconds};
use maud::{Markup, html};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::page::{self, Origin};
use crate::outcome::{self, best_name};
use crate::rules::Rules;
use crate::words::count;

const FASTEST_LISTED: usize = 20;
const CAUSES_LISTED: usize = 100;
const TRIALS_LISTED_PER_CAUSE: usize = 8;
const CHOICES_LISTED: usize = 6;

/// A trial's number and its role, as a link that opens it in the comparison. If a graph has one choice, as that of
/// a collective has, the value says more than the number.
pub(super) fn link(run: &Run, trial: usize) -> Markup {
    html! {
        a href="#inspector" data-trial=(trial) { "Trial " (trial) }
        @if let ([choice], [Some(value)]) = (run.graph.choices(), &run.trials[trial].schedule.choices[..]) {
            " (" (choice.name) " = " (choice.values[*value]) ")"
        }
        @if Some(trial) == run.baseline() { ", baseline" } @else if Some(trial) == run.best() { ", " (best_name(run)) }
    }
}

/// The choices that all of `trials` made alike.
fn common_choices(run: &Run, trials: &[usize]) -> String {
    let value = |trial: usize, choice: usize| run.trials[trial].schedule.choices[choice];
    let mut common = Vec::new();
    for (index, choice) in run.graph.choices().iter().enumerate() {
        let Some(first) = value(trials[0], index) else { continue };
        if trials.iter().all(|&trial| value(trial, index) == Some(first)) {
            common.push(format!("{} = {}", choice.name, choice.values[first]));
        }
    }
    if common.len() > CHOICES_LISTED {
        common.splice(CHOICES_LISTED.., ["…".into()]);
    }
    common.join(", ")
}

pub(super) fn section(run: &Run, rules: Option<&Rules>) -> Option<Markup> {
    let last = run.trials.len().checked_sub(1)?;
    let mut timed: Vec<_> = run.timed().map(|(trial, _, seconds)| (trial, seconds)).collect();
    timed.sort_by(|a, b| a.1.total_cmp(&b.1));
    // If the baseline is kept, the page opens on its nearest rival.
    let mut candidates = run.best().into_iter().chain(timed.iter().map(|timed| timed.0));
    let inspected = candidates.find(|&trial| Some(trial) != run.baseline()).unwrap_or(0);
    let compared = run.baseline().or(timed.get(timed.len() / 2).map(|median| median.0)).unwrap_or(0);
    let origin = Origin::of_trials(run);
    let classes = rules.map(|rules| rules.classes.len()).filter(|&classes| classes > 1).unwrap_or(0);
    let field = |id: &str, trial: usize| {
        html! {
            input id=(id) type="number" min="0" max=(last) value=(trial) required autocomplete="off";
        }
    };
    Some(html! {
        p.soft {
            (count(run.trials.len(), "trial")) ", each with its time from the " (origin) ". "
            (search_against_race(run, &timed).unwrap_or_default())
        }
        div.needs-script {
            div.controls {
                label { input #sorted type="checkbox" autocomplete="off"; " fastest first" }
                label { input #whole-range type="checkbox" autocomplete="off"; " include what is off the scale" }
                span #trial-readout aria-live="polite" {}
            }
            div #trial-chart tabindex="0" role="application" aria-label="The trials' times"
                aria-describedby="trial-help" {
                svg {}
            }
            div.legend {
                @for class in 0..classes { span { span.key.dot.{ "c" (class) } {} "class " (class) } }
                @if run.baseline().is_some() { span { "◆ baseline" } }
                @if !outcome::races(run).is_empty() { span { span.key.finalist {} "finalist" } }
                span { span.key.inspected {} "inspected" }
                span { span.key.compared {} "compared with" }
            }
            p #trial-help .note {
                "Click a trial to inspect it, and shift-click another to compare with. Keys: "
                kbd { "←" } kbd { "→" } " inspect the next, " kbd { "Enter" } " compare with this one."
            }
            div #inspector .panel {
                div.controls {
                    label { "Inspect trial " (field("inspected", inspected)) }
                    label { "and compare with " (field("compared", compared)) }
                    @if let Some(best) = run.best().filter(|&best| Some(best) != run.baseline()) {
                        button data-compare=(best) { "the " (best_name(run)) }
                    }
                    @if let Some(baseline) = run.baseline() { button data-compare=(baseline) { "the baseline" } }
                }
                div #comparison {}
            }
        }
        @if !timed.is_empty() {
            details {
                summary { "The fastest trials " (origin) }
                table {
                    @for (place, &(trial, seconds)) in timed.iter().take(FASTEST_LISTED).enumerate() {
                        tr {
                            td.number.soft { (place + 1) }
                            td { (link(run, trial)) } td {
                                (common_choices(run, &[trial]))
                            } td.number { (format_seconds(seconds)) }
                        }
                    }
                }
            }
        }
        (page::data("trial-data", &data(run, rules)))
    })
}

/// A reader who sees a dot far below the baseline's will take it for a gain. This says what the race made of it.
fn search_against_race(run: &Run, timed: &[(usize, f64)]) -> Option<String> {
    let &(fastest, seconds) = timed.first().filter(|fastest| Some(fastest.0) != run.baseline())?;
    let lead = 100.0 * (1.0 - seconds / run.trials[run.baseline()?].seconds()?);
    let race = match outcome::has_gain(run) {
        Some(true) => "The race's figure is the one to expect.",
        Some(false) => "The race did not confirm that lead, so it does not count as a gain.",
        None => "No race has confirmed that.",
    };
    Some(format!(
        "Here trial {fastest} takes {lead:.1}% less time than the baseline, but these times are from few samples, \
         and the fastest of many is partly lucky. {race}"
    ))
}

/// Six digits keep the file small. A figure that the page also has as text is not rounded, or their last digits could differ.
fn rounded(seconds: f64) -> f64 {
    format!("{seconds:.5e}").parse().unwrap_or(seconds)
}

fn remarks(run: &Run, trial: usize) -> Option<String> {
    let time = run.trials[trial].outcome.as_ref().ok()?;
    let remarks = [
        (outcome::is_original(run, trial), "the program's original step, for which the declared ops stand in below"),
        (time.cut_short, "cut short, as it was clearly slow"),
        (time.drifting, "its samples drifted"),
        (time.unchecked, "its result was not compared with the baseline's"),
    ];
    let remarks: Vec<_> = remarks.iter().filter(|remark| remark.0).map(|remark| remark.1).collect();
    (!remarks.is_empty()).then(|| remarks.join("; "))
}

/// The `Trials` of `script/types.js`.
fn data(run: &Run, rules: Option<&Rules>) -> Value {
    // Each distinct action is stored once. Events lose their numbers, which differ between schedules that are alike.
    let (mut steps, mut known) = (Vec::new(), FxHashMap::default());
    let mut actions = Vec::new();
    for Trial { schedule, .. } in &run.trials {
        let mut own = Vec::new();
        for (index, (lane, mut text)) in run.graph.describe(schedule).into_iter().enumerate() {
            if let Some(Action::Record { event, .. } | Action::StreamWait { event, .. } | Action::HostWait { event }) =
                schedule.actions.get(index)
            {
                text = text.replacen(&format!("event {event}"), "an event", 1);
            }
            own.push(*known.entry((lane, text)).or_insert_with_key(|step| {
                let op = schedule.actions.get(index).and_then(|action| action.op());
                steps.push(json!([step.0, step.1, op.map(|op| &run.graph.ops()[op].name)]));
                steps.len() - 1
            }));
        }
        actions.push(own);
    }

    let all = || 0..run.trials.len();
    let time = |trial: usize| run.trials[trial].outcome.as_ref().ok().filter(|_| run.failure(trial).is_none());
    let spread = |trial| time(trial).map(|time| [0, 2, 4].map(|index| rounded(time.percentiles[index] / time.scale)));
    let class = |trial| {
        let (classes, seconds) = (&rules?.classes, time(trial)?.seconds());
        Some(classes.partition_point(|class| class.max_seconds < seconds).min(classes.len() - 1))
    };
    let choice = |choice: &khumbu_core::Choice| {
        json!([choice.name, choice.values.iter().map(ToString::to_string).collect::<Value>()])
    };
    // The verdict's race is the first, and has the last word.
    let races = outcome::races(run);
    let raced: BTreeMap<_, _> = races.iter().rev().flatten().map(|entrant| (entrant.trial, entrant.seconds)).collect();
    json!({
        "seconds": all().map(|trial| time(trial).map(|time| time.seconds())).collect::<Value>(),
        "percentiles": all().map(spread).collect::<Vec<_>>(),
        "samples": all().map(|trial| time(trial).map_or(0, |time| time.samples)).collect::<Value>(),
        "classes": all().map(|trial| class(trial).unwrap_or(0)).collect::<Value>(),
        "choices": run.trials.iter().map(|trial| &trial.schedule.choices).collect::<Vec<_>>(),
        "actions": actions,
        "steps": steps,
        "choiceNames": run.graph.choices().iter().map(choice).collect::<Value>(),
        "failures": all().filter_map(|trial| Some((trial, run.failure(trial)?))).collect::<BTreeMap<_, _>>(),
        "remarks": all().filter_map(|trial| Some((trial, remarks(run, trial)?))).collect::<BTreeMap<_, _>>(),
        "raced": raced,
        "baseline": run.baseline(),
        "best": run.best(),
        "bestName": best_name(run),
        "source": Origin::of_trials(run).name(),
    })
}

/// The failed trials, grouped by cause.
pub(super) fn failures(run: &Run) -> Markup {
    let mut causes: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (trial, cause) in (0..run.trials.len()).filter_map(|trial| Some((trial, run.failure(trial)?))) {
        causes.entry(cause).or_default().push(trial);
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|cause| cause.1[0]);
    html! {
        @if causes.is_empty() { p.soft { "None." } } @else {
            ul.causes.scroll tabindex="0" { @for (cause, trials) in causes.iter().take(CAUSES_LISTED) {
                @let common = common_choices(run, trials);
                li {
                    p.cause { (cause) }
                    p.note {
                        (count(trials.len(), "trial")) ":"
                        @for trial in trials.iter().take(TRIALS_LISTED_PER_CAUSE) {
                            " " a href="#inspector" data-trial=(trial) { (trial) }
                        }
                        @if trials.len() > TRIALS_LISTED_PER_CAUSE { " …" }
                        @if !common.is_empty() { " · with " (common) }
                    }
                }
            } }
            @if causes.len() > CAUSES_LISTED {
                p.soft { (causes.len() - CAUSES_LISTED) " more causes are in trials.jsonl." }
            }
        }
    }
}
