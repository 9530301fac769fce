//! How a run was made, and where its times are from.

use khumbu_core::{Kind, Run, Source, StopReason, format_seconds};
use maud::{Markup, html};

use crate::timeline::on_cpu;
use crate::words::count;

fn is_replay(run: &Run) -> bool {
    run.provenance.source == Source::Replayed
}

/// Where the times are from, as a clause. A replay's hardware is that of the machine that only looked them up.
fn source(run: &Run) -> String {
    let about = &run.provenance;
    if is_replay(run) {
        let recording = about.options.get("recording file").map_or("a recording", String::as_str);
        return format!("replayed from {recording}");
    }
    match about.hardware.get("gpu").or(about.hardware.get("cpu")) {
        _ if about.options.contains_key("timed command") => "timed by a command".into(),
        Some(processor) => format!("measured on {processor}"),
        None => "measured".into(),
    }
}

/// The line under the title.
pub(super) fn in_short(run: &Run) -> String {
    let mut parts = vec![count(run.trials.len(), "trial")];
    let failed = run.trials.len() - run.timed().count();
    parts.extend((failed > 0).then(|| format!("{failed} failed")));
    parts.extend(run.provenance.subject.get("ranks").and_then(|ranks| Some(count(ranks.parse().ok()?, "rank"))));
    parts.push(source(run));
    if on_cpu(run) && run.graph.ops().iter().any(|op| op.kind == Kind::Device) {
        parts.push("the device is the CPU".into());
    }
    parts.join(" · ")
}

/// A word of a command line as a shell needs it, so that the line can be copied and run.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./=,:+@".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A fact with the time at its end as the rest of the page writes times. A recording's is stored with all of its
/// digits, by which a resumed run knows it.
fn plain(fact: &str) -> String {
    let time = || {
        let (words, number) = fact.strip_suffix(" s")?.rsplit_once(' ')?;
        Some(format!("{words} {}", format_seconds(number.parse().ok().filter(|_| number.contains('e'))?)))
    };
    time().unwrap_or_else(|| fact.into())
}

pub(super) fn section(run: &Run) -> Markup {
    let about = &run.provenance;
    let stop = run.summary.as_ref().map_or("not yet", |summary| match summary.stop {
        StopReason::Exhausted => "every schedule was tried",
        StopReason::Interrupted => "interrupted",
        StopReason::Converged => "more trials were unlikely to gain 1%",
        StopReason::LittleToGain => "the profile showed little to gain",
        StopReason::Cost => "searching had cost what the job could spare",
        _ => "the budget was spent",
    });
    let spent = run.summary.iter().flat_map(|summary| &summary.spent);
    let spent: Vec<_> = spent.map(|(what, &seconds)| format!("{what} {}", format_seconds(seconds))).collect();
    let command: Vec<_> = about.command_line.iter().map(|word| quoted(word)).collect();
    let hardware = (!is_replay(run)).then_some(&about.hardware);
    let facts = [&about.subject, &about.options].into_iter().chain(hardware).chain([&about.versions]);
    html! {
        dl.facts {
            dt { "times" }
            dd {
                (source(run))
                @if is_replay(run) {
                    ". Nothing was timed for this run"
                    @if !about.options.contains_key("recorded on") { ", and the recording does not name its machine" }
                    "."
                }
            }
            dt { "command" } dd { code { (command.join(" ")) } }
            dt { "started" } dd { (about.started) }
            dt { "ended" } dd { (stop) }
            dt { "seed" } dd { (about.seed) }
            @for (key, value) in facts.flatten() {
                dt { (key) } dd { (plain(value)) }
            }
            @if !spent.is_empty() { dt { "time spent" } dd { (spent.join(", ")) } }
        }
    }
}
