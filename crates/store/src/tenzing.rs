//! Tenzing's result files: `index|p1|p10|p50|p90|p99|stddev|action|action|…`, with JSON actions.
//!
//! A spreadsheet that saves one again may choose another separator, quote cells, pad rows, write decimal commas, and
//! keep headings above the results.

use std::path::Path;

use khumbu_core::{Action, Measurement, Run};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Entry, Error, from_json};

const RECORD: &str = "CudaEventRecord";
const HOST_WAIT: &str = "CudaEventSync";
const STREAM_WAIT: &str = "CudaStreamWaitEvent";
const MARKERS: [&str; 4] = ["start", "end", "Start", "Finish"];
const ROW: &str = "index|p1|p10|p50|p90|p99|stddev|action|action|…";
const SEPARATORS: [char; 4] = ['|', ',', ';', '\t'];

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

/// The numbered lines that have more than empty cells.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_filler = |letter: char| letter.is_whitespace() || letter == '"' || SEPARATORS.contains(&letter);
    (1..).zip(text.lines().map(str::trim)).filter(move |line| !line.1.chars().all(is_filler))
}

fn has_action(line: &str) -> bool {
    line.contains("\"name\"") && !line.starts_with(['{', '['])
}

/// Whether `text` is to be read as a recording, and not as JSON. A recording may open with a solver's options,
/// as one line of JSON.
pub(crate) fn recognises(text: &str) -> bool {
    let is_result =
        |line: &str| line.trim_start_matches('"').starts_with(|first: char| first.is_ascii_digit()) && has_action(line);
    lines(text).next().is_some_and(|first| !first.1.starts_with(['{', '[']))
        || lines(text).any(|line| is_result(line.1))
}

pub(crate) fn parse(text: &str, path: &Path) -> Result<Vec<Entry>, Error> {
    let results: Vec<_> = lines(text).skip_while(|line| !has_action(line.1)).collect();
    if results.is_empty() {
        return Err(Error::input(
            path,
            format!("it does not begin with a schedule in JSON, and no line is a recorded {ROW}"),
        ));
    }
    let has_headings = results.len() < lines(text).count();
    results
        .into_iter()
        .map(|(line, text)| parse_row(line, text, has_headings).map_err(|cause| Error::at(path, line, cause)))
        .collect()
}

/// A line's cells. Its separator is the one that follows the index.
fn cells(line: &str) -> Vec<String> {
    let separator = line.chars().find(|letter| SEPARATORS.contains(letter)).unwrap_or('|') as u8;
    let mut reader = csv::ReaderBuilder::new().delimiter(separator).has_headers(false).from_reader(line.as_bytes());
    match reader.records().flatten().next() {
        // The spreadsheet did not know the separator, and took the whole line for one cell.
        Some(record) if record.len() == 1 => {
            record[0].trim_end_matches(SEPARATORS).split('|').map(String::from).collect()
        }
        record => record.iter().flatten().map(String::from).collect(),
    }
}

fn seconds(cell: &str) -> Result<f64, String> {
    let cell = cell.trim();
    if let Some((whole, rest)) = cell.split_once(',')
        && !whole.starts_with('0')
        && rest.len() == 3
        && rest.bytes().all(|digit| digit.is_ascii_digit())
    {
        return Err(format!("the comma in {cell:?} may mark decimals or thousands; write the time with a point"));
    }
    let time = cell.replace(',', ".").parse::<f64>().ok();
    time.filter(|time| time.is_finite() && *time >= 0.0).ok_or(format!("{cell:?} is not a time in seconds"))
}

fn parse_row(line: usize, text: &str, has_headings: bool) -> Result<Entry, String> {
    let cells = cells(text);
    let Some(([index, times @ ..], actions @ [_, ..])) = cells.split_first_chunk::<7>() else {
        return Err(format!("the line is cut short: a result has the form {ROW}"));
    };
    if !index.trim().parse().is_ok_and(|index: f64| index.fract() == 0.0) {
        return Err(format!("the line begins {index:?}, but a result has the form {ROW}"));
    }
    let [p1, p10, p50, p90, p99, deviation] = times.each_ref().map(|cell| seconds(cell));
    let percentiles = [p1?, p10?, p50?, p90?, p99?];
    if percentiles[1] == 0.0 {
        return Err("the 10th percentile is zero".into());
    }
    // Whoever put headings on the columns may also have moved them.
    if has_headings && !percentiles.is_sorted() {
        return Err(format!("the percentiles do not ascend; the columns must be {ROW}"));
    }
    let mut rest = &*actions.join("|");
    let (mut actions, mut choices, mut urgent) = (Vec::new(), json!({}), json!([]));
    // Names may hold the separator, so the JSON parser finds where each action ends.
    loop {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
        let Some(action) = values.next() else { break };
        let action = action.map_err(|cause| cause.to_string()).and_then(|_| from_json(&rest[..values.byte_offset()]));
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
    let schedule = from_json(&json!({"choices": choices, "high_priority": urgent, "actions": actions}).to_string())?;
    Ok(Entry { line, schedule, measurement: Some(Measurement::new(percentiles, deviation?)) })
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
