//! What `khumbu tune` prints: progress while it runs, and the result.

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use khumbu::graph::{Run, Source, StopReason, format_seconds};
use khumbu::{Progress, explain};
use serde_json::{Value, json};

use crate::output::{Output, printable};

/// A log gets a line of progress this often.
const LOG_EVERY: Duration = Duration::from_secs(2);
/// The steps of the bar, which are percent.
const BAR_LENGTH: u64 = 100;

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
    let mut text = String::new();
    if let Some(seconds) = run.baseline().and(run.baseline_seconds()) {
        let verdict = summary.verdict.as_ref();

        let origin = &run.provenance.options["baseline"];
        text += &format!("baseline  {:>8} a step  ({origin})\n", format_seconds(seconds));
        (json["baseline"], json["baseline_seconds"], json["speedup"]) =
            (json!(origin), json!(seconds), json!(run.speedup()));
        if run.provenance.source == Source::Measured {
            json["speedup_interval"] = json!(verdict.map(|verdict| verdict.speedup_interval));
            json["significant"] = json!(verdict.is_some_and(|verdict| verdict.significant));
        }
    }
    text += &format!("best      {:>8} a step\n{}\n\n", format_seconds(summary.best_seconds), explain::verdict(run));
    for (choice, value) in run.graph.choices().iter().zip(&best.choices) {
        text.extend(value.map(|value| format!("  {} = {}\n", choice.name, choice.values[value])));
    }
    text.extend(run.graph.describe_loops(&best.choices).iter().map(|sentence| format!("  {sentence}\n")));
    text.extend(run.graph.describe(best).iter().map(|(lane, action)| format!("  {lane:>9}  {action}\n")));

    let spent: Vec<String> =
        summary.spent.iter().map(|(what, &seconds)| format!("{what} {}", format_seconds(seconds))).collect();
    text += &format!("\n{} trials, {failed} failed. Time spent: {}.\n", run.trials.len(), spent.join(", "));
    text.extend(
        run.trials
            .iter()
            .find_map(|trial| trial.outcome.as_ref().err())
            .map(|cause| format!("The first failure: {cause}\n")),
    );
    if let Some(workload) = workload {
        text += &format!("Workload: {}\n", facts(&workload));
        json["workload"] = workload;
    }
    Output::new(printable(&format!("{text}Report: {}\n", folder.join("report.html").display())), json)
}

/// An object's fields on one line. JSON has no infinity or NaN, which are null in it.
pub(crate) fn facts(object: &Value) -> String {
    let fact = |(key, value): (&String, &Value)| {
        if value.is_null() { format!("{key} not finite") } else { format!("{key} {value}") }
    };
    object.as_object().into_iter().flatten().map(fact).collect::<Vec<_>>().join(", ")
}
