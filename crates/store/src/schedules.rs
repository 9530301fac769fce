//! Reading schedules from any file that holds them: JSON, JSON Lines, a journal, or a recording.

use std::path::Path;

use khumbu_core::{Candidate, Graph, Recording, did_you_mean};

use crate::folder::{HEADER, JOURNAL, Line, read_header, read_journal};
use crate::{Entry, Error, json, read_text, tenzing};

/// Reads a schedule, JSON Lines of them, a run folder or its journal, or one of Tenzing's recordings.
///
/// # Errors
/// If the file is none of those, or holds no schedule.
pub fn read_schedules(path: &Path) -> Result<Vec<Entry>, Error> {
    let entries = if path.is_dir() || path.ends_with(JOURNAL) {
        let journal = if path.is_dir() { path.join(JOURNAL) } else { path.into() };
        journal.parent().filter(|folder| folder.join(HEADER).exists()).map(read_header).transpose()?;
        read_journal(&journal)?.0.into_iter().map(|(number, line)| line.into_entry(number)).collect()
    } else {
        let text = read_text(path)?;
        if tenzing::recognises(&text) { tenzing::parse(&text, path)? } else { parse_json(&text, path)? }
    };
    if entries.is_empty() {
        return Err(Error::input(path, "there is no schedule in it"));
    }
    Ok(entries)
}

fn parse_json(text: &str, path: &Path) -> Result<Vec<Entry>, Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>();
    let (mut entries, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        let Some(value) = values.next() else { return Ok(entries) };
        let value = value.map_err(|cause| Error::at(path, cause.line(), cause))?;
        if value.is_array() {
            return Err(Error::at(
                path,
                line,
                "this is a JSON array; write one schedule on each line, with no brackets or commas between",
            ));
        }
        if let Some(cause) = misspelt_key(value.get("schedule").unwrap_or(&value)) {
            return Err(Error::at(path, line, cause));
        }
        let own = &text[start..values.byte_offset()];
        entries.push(match value.get("schedule") {
            Some(_) => json::read::<Line>(own, path, line)?.into_entry(line),
            None => Entry { line, schedule: json::read(own, path, line)?, measurement: None },
        });
    }
}

/// A schedule may carry keys of the user's own, but one that is nearly an optional key would be ignored in silence.
fn misspelt_key(schedule: &serde_json::Value) -> Option<String> {
    let absent = ["choices", "high_priority"].into_iter().filter(|key| schedule.get(key).is_none());
    schedule.as_object()?.keys().find_map(|key| {
        let hint = did_you_mean(key, absent.clone());
        (!hint.is_empty()).then(|| format!("a schedule has no key {key:?}{hint}"))
    })
}

/// Reads a file that holds one schedule, legal for `graph`.
///
/// # Errors
/// If it holds anything else.
pub fn read_schedule(graph: &Graph, path: &Path) -> Result<Candidate, Error> {
    match &read_schedules(path)?[..] {
        [entry] => entry.resolve(graph, path),
        entries => Err(Error::input(path, format!("it holds {} schedules, where one is wanted", entries.len()))),
    }
}

/// Reads the timed schedules of a recording or a run folder.
///
/// # Errors
/// If one is not legal for `graph`, or none has a time.
pub fn read_recording(graph: &Graph, path: &Path) -> Result<Recording, Error> {
    let mut timed = Vec::new();
    for entry in read_schedules(path)? {
        let schedule = entry.resolve(graph, path)?;
        // The time of a program's original step is not that of a schedule.
        timed.extend(
            entry
                .measurement
                .filter(|_| !schedule.is_original())
                .map(|measurement| (schedule.into_schedule(), measurement)),
        );
    }
    Recording::new(graph, timed)
        .ok_or_else(|| Error::input(path, "no schedule in it has a time, so it cannot be replayed"))
}
