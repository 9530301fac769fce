//! What `khumbu tune` prints: progress while it runs, and the result.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use khumbu::Progress;
use khumbu::explain::Explanation;
use khumbu::graph::{Graph, Run, Schedule, Source, StopReason, Summary, format_seconds};
use serde_json::{Value, json};

use crate::output::{Output, printable};

/// A log gets a line of progress this often.
const LOG_EVERY: Duration = Duration::from_secs(2);
/// The steps of the bar, which are percent.
const BAR_LENGTH: u64 = 100;
/// So that the result fits one screen, it shows this many of the host and the streams, with this many
/// characters of names for each, and this many of the activities that took time.
const MOST_LANES: usize = 4;
const LIST_WIDTH: usize = 56;
const MOST_ACTIVITIES: usize = 3;
/// An activity is named only if it took this share of the time.
const LEAST_SHARE: f64 = 0.01;

/// A terminal gets a bar, and a log gets a line every few seconds.
pub(crate) fn progress() -> impl FnMut(Progress) + Send {
    let style = ProgressStyle::with_template("searching {bar:30} {pos:>3}%: {msg}").expect("the template is valid");
    let bar = ProgressBar::new(BAR_LENGTH).with_style(style);
    let mut logged: Option<Instant> = None;
    move |Progress { trials, fastest, done, is_last, .. }| {
        if trials == 0 {
            return;
        }
        let percent = (done * BAR_LENGTH as f64) as u64;
        let fastest = fastest.map(|seconds| format!(", fastest {}", format_seconds(seconds))).unwrap_or_default();
        let message = format!("{trials} trials{fastest}");
        if !bar.is_hidden() {
            bar.set_position(percent);
            if is_last { bar.abandon_with_message(message) } else { bar.set_message(message) }
        } else if is_last || logged.is_none_or(|logged| logged.elapsed() >= LOG_EVERY) {
            khumbu::say(format_args!("searching {percent:3}%: {message}"));
            logged = Some(Instant::now());
        }
    }
}

/// The result of a tuning that was stopped before its first trial had ended.
pub(crate) fn unmeasured() -> Output {
    let text = "The tuning was interrupted before its first trial had ended.\n";
    Output::new(text.into(), json!({"trials": 0, "failed": 0, "stop": StopReason::Interrupted}))
}

pub(crate) fn result(run: &Run, folder: &Path, workload: Option<Value>) -> Output {
    let summary = run.summary.as_ref().expect("the run has ended");
    let (best, failed) = (&run.trials[summary.best].schedule, run.trials.len() - run.timed().count());
    let mut json = json!({
        "trials": run.trials.len(), "failed": failed, "best": run.graph.name(best), "best_seconds": summary.best_seconds,
        "source": run.provenance.source, "stop": summary.stop, "spent": summary.spent, "out": folder.to_string_lossy(),
    });
    // Like best.json, it says what it was tuned for, since a script may save it and load it elsewhere.
    let stored = std::fs::read_to_string(folder.join("best.json")).unwrap_or_default();
    if let Some(tuned_for) = serde_json::from_str::<Value>(&stored).unwrap_or_default().get("tuned_for") {
        json["best"]["tuned_for"] = tuned_for.clone();
    }
    if !summary.warnings.is_empty() {
        json["warnings"] = json!(summary.warnings);
    }
    if let Some(seconds) = run.baseline().and(run.baseline_seconds()) {
        let verdict = summary.verdict.as_ref();
        json["baseline"] = json!(run.provenance.options["baseline"]);
        json["baseline_seconds"] = json!(seconds);
        json["speedup"] = json!(run.speedup());
        if run.provenance.source == Source::Measured {
            json["speedup_interval"] = json!(verdict.map(|verdict| verdict.speedup_interval));
            json["significant"] = json!(verdict.is_some_and(|verdict| verdict.significant));
        }
    }
    let explanation = Explanation::of(run);
    json["gain_from_choices"] = json!(explanation.gains.map(|[choices, _]| choices));
    json["gain_from_order"] = json!(explanation.gains.map(|[_, order]| order));
    json["bound_seconds"] = json!(explanation.bound_seconds);
    json["advice"] = json!(explanation.advice);
    json["changes"] = json!(summary.attribution.as_ref().map(|attribution| &attribution.changes));

    let mut lines = findings(run, explanation);
    lines.push(String::new());
    lines.extend(outline(&run.graph, best));
    lines.push(String::new());
    lines.extend(costs(run, summary, failed));
    if let Some(workload) = workload {
        lines.push(format!("Workload: {}", facts(&workload)));
        json["workload"] = workload;
    }
    lines.push(format!("Report: {}\n", folder.join("report.html").display()));
    Output::new(printable(&lines.join("\n")), json)
}

/// The two times, the verdict, the advice, and what is left to gain.
fn findings(run: &Run, mut explanation: Explanation) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(seconds) = run.baseline().and(run.baseline_seconds()) {
        let origin = &run.provenance.options["baseline"];
        lines.push(format!("baseline  {:>8} per step  ({origin})", format_seconds(seconds)));
    }
    lines.extend(run.best_seconds().map(|seconds| format!("best      {:>8} per step", format_seconds(seconds))));
    explanation.warnings.iter_mut().for_each(|warning| *warning = first_and_last_line(warning));
    lines.push(explanation.to_string());
    lines
}

/// A schedule in a few lines: its choices, and what the host and each stream run. The report has every action.
fn outline(graph: &Graph, schedule: &Schedule) -> Vec<String> {
    let mut choices = Vec::new();
    for (index, (choice, value)) in graph.choices().iter().zip(&schedule.choices).enumerate() {
        // The findings say in words how loops are cut.
        if let Some(value) = value.filter(|_| !graph.is_cut(index)) {
            choices.push(format!("{} = {}", choice.name, choice.values[value]));
        }
    }
    let mut lanes: BTreeMap<Option<usize>, Vec<String>> = BTreeMap::new();
    for issue in schedule.order() {
        lanes.entry(issue.stream).or_default().push(graph.ops()[issue.op].name.clone());
    }
    let line = |title: &str, items: &[String]| format!("  {title:>9}  {}", first_few(items));
    let mut lines = Vec::from_iter((!choices.is_empty()).then(|| line("choices", &choices)));
    for (stream, ops) in lanes.iter().take(MOST_LANES) {
        lines.push(line(&stream.map_or_else(|| "host".into(), |stream| format!("stream {stream}")), ops));
    }
    if lanes.len() > MOST_LANES {
        lines.push(line("", &[format!("and more streams, {} in all", schedule.streams())]));
    }
    lines
}

/// As many of `items` as fit on a line, and how many more there are.
fn first_few(items: &[String]) -> String {
    let width = |count: usize| items[..count].iter().map(|item| item.chars().count() + ", ".len()).sum::<usize>();
    let shown = (2..=items.len()).take_while(|&count| width(count) <= LIST_WIDTH).last().unwrap_or(1);
    match items.len() - shown {
        0 | 1 => items.join(", "),
        more => format!("{} and {more} more", items[..shown].join(", ")),
    }
}

/// What the tuning tried, and how long that took.
fn costs(run: &Run, summary: &Summary, failed: usize) -> Vec<String> {
    let mut spent: Vec<_> = summary.spent.iter().collect();
    spent.sort_by(|a, b| b.1.total_cmp(a.1));
    let total: f64 = summary.spent.values().sum();
    let longest = spent.iter().take(MOST_ACTIVITIES).filter(|spent| *spent.1 >= LEAST_SHARE * total);
    let longest: Vec<_> = longest.map(|(what, seconds)| format!("{what} {}", format_seconds(**seconds))).collect();
    let counts = format!("{} trials, {failed} failed. Most time went to {}.", run.trials.len(), longest.join(", "));
    let failure = run.trials.iter().find_map(|trial| trial.outcome.as_ref().err());
    let failure = failure.map(|cause| format!("The first failure: {}", first_and_last_line(cause)));
    [counts].into_iter().chain(failure).collect()
}

/// A cause may end with many lines of a command's stderr. The run folder has them all.
fn first_and_last_line(text: &str) -> String {
    let mut lines = text.trim_end().lines();
    let first = lines.next().unwrap_or_default();
    lines.last().map_or_else(|| first.into(), |last| format!("{first} {last}"))
}

/// An object's fields on one line. JSON has no infinity or NaN, which are null in it.
pub(crate) fn facts(object: &Value) -> String {
    let fact = |(key, value): (&String, &Value)| {
        if value.is_null() { format!("{key} not finite") } else { format!("{key} {value}") }
    };
    object.as_object().into_iter().flatten().map(fact).collect::<Vec<_>>().join(", ")
}
