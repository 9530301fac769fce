//! Tenzing's result files: `index|p1|p10|p50|p90|p99|stddev|action|action|…`, with JSON actions.

use std::path::Path;

use khumbu_core::{Action, Measurement, Run};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Entry, Error};

const RECORD: &str = "CudaEventRecord";
const HOST_WAIT: &str = "CudaEventSync";
const STREAM_WAIT: &str = "CudaStreamWaitEvent";
const MARKERS: [&str; 4] = ["start", "end", "Start", "Finish"];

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

/// The numbered lines that hold results. A first line of JSON holds a solver's options.
fn results(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut lines = (1..).zip(text.lines().map(str::trim)).filter(|line| !line.1.is_empty()).peekable();
    lines.next_if(|line| line.1.starts_with('{'));
    lines
}

pub(crate) fn recognises(text: &str) -> bool {
    results(text)
        .next()
        .and_then(|line| line.1.split_once('|'))
        .is_some_and(|(index, _)| index.trim_matches([' ', '"']).parse::<u64>().is_ok())
}

pub(crate) fn parse(text: &str, path: &Path) -> Result<Vec<Entry>, Error> {
    results(text).map(|(line, text)| parse_line(line, text).map_err(|cause| Error::at(path, line, cause))).collect()
}

fn parse_line(line: usize, text: &str) -> Result<Entry, String> {
    // Tenzing quotes nothing, but a table tool that saves the file again does.
    let unquoted = text.contains("\"{").then(|| {
        csv::ReaderBuilder::new().delimiter(b'|').has_headers(false).from_reader(text.as_bytes()).records().next()?.ok()
    });
    let unquoted = unquoted.flatten().map(|record| record.iter().collect::<Vec<_>>().join("|"));
    let fields: Vec<&str> = unquoted.as_deref().unwrap_or(text).splitn(8, '|').collect();
    let [_, ref times @ .., mut rest] = fields[..] else {
        return Err("the line has no fields separated by \"|\"".into());
    };
    let time = |field: &&str| {
        field
            .trim()
            .parse()
            .ok()
            .filter(|time: &f64| time.is_finite() && *time >= 0.0)
            .ok_or(format!("{field:?} is not a time in seconds"))
    };
    let [p1, p10, p50, p90, p99, deviation] = times.iter().map(time).collect::<Result<Vec<_>, _>>()?[..] else {
        return Err("the line is cut short: it needs an index, six times and the actions".into());
    };
    if p10 == 0.0 {
        return Err("the 10th percentile is zero".into());
    }
    let (mut actions, mut choices, mut urgent) = (Vec::new(), json!({}), json!([]));
    // Names may hold the separator, so the JSON parser finds where each action ends.
    loop {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Recorded>();
        let Some(action) = values.next() else { break };
        let Recorded { name, kind, event, stream, choices: made, high_priority } =
            action.map_err(|cause| format!("action {} is not valid: {cause}", actions.len()))?;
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
    let schedule = serde_json::from_value(json!({"choices": choices, "high_priority": urgent, "actions": actions}))
        .map_err(|cause| cause.to_string())?;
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
