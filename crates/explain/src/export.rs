//! A run for other tools.

use khumbu_core::{Interval, Run};
use serde_json::json;

use crate::timeline::{Timelines, syncs};

/// A spreadsheet would run a cell that begins like a formula. An apostrophe keeps it text.
fn text(cell: &str) -> String {
    let risky = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    format!("{}{cell}", if risky { "'" } else { "" })
}

/// A row for each trial: its times in seconds or its error, its choices and its actions.
pub fn to_csv(run: &Run) -> String {
    let fixed = ["trial", "seconds", "p1", "p10", "p50", "p90", "p99", "deviation", "error"].map(String::from);
    let choices = run.graph.choices();
    let header: Vec<String> =
        fixed.into_iter().chain(choices.iter().map(|choice| text(&choice.name))).chain(["actions".into()]).collect();
    let row = |(index, trial): (usize, &khumbu_core::Trial)| {
        let times = trial
            .outcome
            .iter()
            .flat_map(|time| [time.seconds()].into_iter().chain(time.percentiles).chain([time.deviation]));
        let mut row: Vec<String> =
            [index.to_string()].into_iter().chain(times.map(|time| format!("{time:e}"))).collect();
        row.resize(8, String::new());
        row.push(run.failure(index).map(text).unwrap_or_default());
        row.extend(choices.iter().zip(&trial.schedule.choices).map(|(choice, value)| {
            match value.map(|value| &choice.values[value]) {
                Some(khumbu_core::Value::Text(name)) => text(name),
                value => value.map(ToString::to_string).unwrap_or_default(),
            }
        }));
        let actions: Vec<_> =
            run.graph.describe(&trial.schedule).into_iter().map(|(lane, action)| format!("{lane}: {action}")).collect();
        row.push(actions.join(" | "));
        row
    };
    // Quoting all text also protects it from a spreadsheet that splits on semicolons.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    [header]
        .into_iter()
        .chain(run.trials.iter().enumerate().map(row))
        .for_each(|row| writer.write_record(row).expect("rows are of one length"));
    String::from_utf8(writer.into_inner().expect("memory does not fail")).expect("the cells are text")
}

/// One step of the best schedule as Chrome trace JSON, which Perfetto opens: a process for each
/// rank, and a thread for the host and each stream. `None` if no trial has succeeded.
pub fn to_perfetto(run: &Run) -> Option<String> {
    let timeline = Timelines::new(run).of(run.best()?)?;
    let (schedule, source) = (timeline.schedule, if timeline.measured { "measured" } else { "modelled" });
    let (described, mut events) = (run.graph.describe(schedule), Vec::new());
    let thread = |index: usize| schedule.actions[index].stream().map_or(0, |stream| stream + 1);
    for (rank, profile) in timeline.profiles.iter().enumerate() {
        let process =
            if timeline.measured { format!("rank {rank} (measured)") } else { "slowest rank (modelled)".into() };
        events.push(json!({"ph": "M", "name": "process_name", "pid": rank, "args": {"name": process}}));
        for lane in 0..=schedule.streams() {
            let name = lane.checked_sub(1).map_or("host".into(), |stream| format!("stream {stream}"));
            events.push(json!({"ph": "M", "name": "thread_name", "pid": rank, "tid": lane, "args": {"name": name}}));
        }
        let slice = |name: String, lane: usize, Interval { start, end }| json!({"ph": "X", "name": name, "cat": source, "pid": rank, "tid": lane, "ts": start * 1e6, "dur": (end - start) * 1e6});
        for (index, (_, name)) in described.iter().enumerate() {
            let ran = profile.device[index];
            events.push(slice(
                if ran.is_some() { format!("issue {name}") } else { name.clone() },
                0,
                profile.host[index],
            ));
            events.extend(ran.map(|ran| slice(name.clone(), thread(index), ran)));
        }
        for (from, to) in syncs(schedule) {
            let id = events.len();
            for (phase, index) in [("s", from), ("f", to)] {
                let span = profile.device[index].unwrap_or(profile.host[index]);
                let time = if phase == "f" && thread(index) > 0 {
                    span.start
                } else {
                    span.end - 1e-3 * (span.end - span.start)
                };
                events.push(json!({"ph": phase, "bp": "e", "name": "sync", "cat": source, "id": id, "pid": rank, "tid": thread(index), "ts": time * 1e6}));
            }
        }
    }
    Some(json!({"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"source": source}}).to_string() + "\n")
}
