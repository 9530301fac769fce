//! Tenzing's result files: `index|p1|p10|p50|p90|p99|stddev|action|action|…`, with JSON actions.

use std::path::Path;

use khumbu_core::{Action, Measurement, Run};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rows::{self, Row};
use crate::wording::{self, Keyed, excerpt};
use crate::{Entry, Error};

const RECORD: &str = "CudaEventRecord";
const HOST_WAIT: &str = "CudaEventSync";
const STREAM_WAIT: &str = "CudaStreamWaitEvent";
const MARKERS: [&str; 4] = ["start", "end", "Start", "Finish"];
const ROW: &str = "index|p1|p10|p50|p90|p99|stddev|action|action|…";

#[derive(Deserialize)]
struct Recorded {
    name: Option<String>,
    kind: Option<String>,
    event: Option<usize>,
    stream: Option<usize>,
    /// Khumbu's additions, on the first marker.
    choices: Option<Value>,
    high_priority: Option<Value>,
}

/// The numbered lines that are not empty.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|line| !rows::is_empty(line.1))
}

/// Whether `text` is to be read as a recording, and not as JSON. A recording may open with a solver's options,
/// as one line of JSON.
pub(crate) fn recognises(text: &str) -> bool {
    let mut lines = lines(text).map(|line| line.1);
    match lines.next() {
        Some(first) if first.starts_with(['{', '[']) => {
            let has_actions = |line: &str| Row::of(line).is_some_and(|row| row.cells.contains("|{"));
            lines.next().is_some_and(|second| second.contains('|') && Row::of(second).is_some())
                || lines.any(has_actions)
        }
        first => first.is_some(),
    }
}

pub(crate) fn parse(text: &str, path: &Path) -> Result<Vec<Entry>, Error> {
    let (mut entries, mut has_title) = (Vec::new(), false);
    for (place, (line, text)) in lines(text).enumerate() {
        let row = Row::of(text).filter(|row| !(entries.is_empty() && row.is_heading()));
        let is_options = place == 0 && text.trim_start_matches('"').starts_with('{');
        match row {
            Some(row) => entries.push(parse_row(line, &row, has_title).map_err(|cause| Error::at(path, line, cause))?),
            None if is_options => {}
            // A line with an action in it is never passed over, as it may be a result that was damaged.
            None if entries.is_empty() && !text.contains("\"name\"") => has_title = true,
            None => {
                let cause = format!("the line begins {:?}, but a result has the form {ROW}", excerpt(text));
                return Err(Error::at(path, line, cause));
            }
        }
    }
    match lines(text).next() {
        Some((line, text)) if entries.is_empty() => {
            let cause =
                format!("{:?} does not begin a schedule in JSON, and no line is a recorded {ROW}", excerpt(text));
            Err(Error::at(path, line, cause))
        }
        _ => Ok(entries),
    }
}

fn parse_row(line: usize, row: &Row, has_title: bool) -> Result<Entry, String> {
    let cells: Vec<&str> = row.cells.splitn(7, '|').collect();
    let [ref times @ .., mut rest] = cells[..] else { unreachable!("splitting gives at least one cell") };
    let [p1, p10, p50, p90, p99, deviation] =
        times.iter().copied().map(rows::seconds).collect::<Result<Vec<_>, _>>()?[..]
    else {
        return Err("the line is cut short: it needs an index, six times and the actions".into());
    };
    if p10 == 0.0 {
        return Err("the 10th percentile is zero".into());
    }
    // Whoever put headings on the columns may also have moved them.
    if has_title && ![p1, p10, p50, p90, p99].is_sorted() {
        return Err(format!("the percentiles do not ascend; the columns must be {ROW}"));
    }
    let (mut actions, mut choices, mut urgent) = (Vec::new(), json!({}), json!([]));
    // Names may hold the separator, so the JSON parser finds where each action ends.
    loop {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let Some(action) = values.next() else { break };
        let action = action.map_err(|cause| Keyed { key: None, cause }).and_then(wording::parse);
        let Recorded { name, kind, event, stream, choices: made, high_priority } =
            action.map_err(|fault| format!("action {} is not valid: {}", actions.len(), fault.sentence(rest)))?;
        rest = rest[values.byte_offset()..].trim_start();
        if !rest.is_empty() && !rest.starts_with('|') {
            return Err(format!("action {} is followed by neither \"|\" nor a line feed", actions.len()));
        }
        rest = rest.trim_start_matches('|');
        (choices, urgent) = (made.unwrap_or(choices), high_priority.unwrap_or(urgent));
        actions.push(match (kind.as_deref(), name, event) {
            (Some(RECORD), _, Some(event)) => json!({"record": event, "stream": stream}),
            (Some(HOST_WAIT), _, Some(event)) => json!({"host_wait": event}),
            (Some(STREAM_WAIT), _, Some(event)) => json!({"stream_wait": event, "stream": stream}),
            (None, Some(name), None) if stream.is_none() && MARKERS.contains(&&*name) => continue,
            (_, Some(name), None) => json!({"op": name, "stream": stream}),
            _ => return Err(format!("action {} is neither an op nor a known sync with its event", actions.len())),
        });
    }
    let schedule = wording::parse(json!({"choices": choices, "high_priority": urgent, "actions": actions}))
        .map_err(|fault| fault.sentence(""))?;
    Ok(Entry { line, schedule, measurement: Some(Measurement::new([p1, p10, p50, p90, p99], deviation)) })
}

/// A run's successful trials in Tenzing's format, with times corrected for drift.
pub fn to_tenzing(run: &Run) -> String {
    let mut text = String::new();
    let measured =
        run.timed().filter_map(|(index, schedule, _)| Some((schedule, run.trials[index].outcome.as_ref().ok()?)));
    for (index, (schedule, measurement)) in measured.enumerate() {
        let name = |op: usize| run.graph.ops()[op].name.as_str();
        let action = |action: &Action| match *action {
            // A kind keeps an op of such a name from being taken for a marker.
            Action::Host { op } if MARKERS.contains(&name(op)) => json!({"name": name(op), "kind": "op"}),
            Action::Host { op } => json!({"name": name(op)}),
            Action::Device { op, stream } => json!({"name": name(op), "stream": stream}),
            Action::Record { event, stream } => {
                json!({"name": format!("record-{event}"), "kind": RECORD, "event": event, "stream": stream})
            }
            Action::StreamWait { event, stream } => {
                json!({"name": format!("stream-wait-{event}"), "kind": STREAM_WAIT, "event": event, "stream": stream})
            }
            Action::HostWait { event } => {
                json!({"name": format!("host-wait-{event}"), "kind": HOST_WAIT, "event": event})
            }
        };
        let mut start = json!({"name": "start"});
        let named = json!(run.graph.name(schedule));
        for key in ["choices", "high_priority"].into_iter().filter(|key| named.get(key).is_some()) {
            start[key] = named[key].clone();
        }
        let times = measurement
            .percentiles
            .iter()
            .chain([&measurement.deviation])
            .map(|time| format!("|{:e}", time / measurement.scale));
        let actions = [start].into_iter().chain(schedule.actions.iter().map(action)).chain([json!({"name": "end"})]);
        text += &index.to_string();
        // Other readers split a line at every separator.
        text.extend(times.chain(actions.map(|action| format!("|{}", action.to_string().replace('|', "\\u007c")))));
        text.push('\n');
    }
    text
}
