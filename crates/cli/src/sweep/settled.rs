//! A size's result, from its two races.
//!
//! A size's folder holds the trials of all methods and the first race, and the folder of its second race lies within.
//! Only the second decides. Whatever shows a size loads it from here, and so agrees with the sweep's table.

use std::path::{Path, PathBuf};

use khumbu::collectives::Table;
use khumbu::explain::LIBRARY_CALL;
use khumbu::graph::{Attribution, Change, Entry, Graph, Run, Schedule, StopReason, Summary};
use khumbu::{Error, store};

use crate::file_error;

/// The folder of a second race has this name, followed by the challenger's.
const SECOND_RACE: &str = "second-race-";

/// The folder of a size, within the sweep's.
pub(super) fn size_folder(bytes: usize) -> String {
    format!("{bytes}-bytes")
}

/// The folder of a second race, within its size's.
pub(super) fn second_race_folder(challenger: &str) -> String {
    format!("{SECOND_RACE}{challenger}")
}

/// The second races in a size's folder. A resumed sweep may have had several challengers.
pub(super) fn second_races(size: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = size.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(SECOND_RACE)).map(|entry| entry.path())
}

pub(super) fn method(graph: &Graph, schedule: &Schedule) -> String {
    graph.choices()[0].values[schedule.choices[0].unwrap_or(0)].to_string()
}

/// Loads any run folder. A size of a sweep gets the result of its second race.
pub(crate) fn load_run(folder: &Path) -> Result<Run, Error> {
    let mut run = store::load_run(folder).map_err(file_error)?;
    let bytes = run.provenance.subject.get("bytes").and_then(|bytes| bytes.parse::<usize>().ok());
    let is_size = run.provenance.options.contains_key("sizes") && run.graph.choices().len() == 1;
    let (Some(bytes), Some(baseline), true) = (bytes, run.baseline(), is_size) else { return Ok(run) };
    let name = |trial: usize| method(&run.graph, &run.trials[trial].schedule);
    let Some(best) = run.best() else { return Ok(run) };
    let (library, challenger) = (name(baseline), name(best));

    let options = &mut run.provenance.options;
    if library == "library" {
        options.insert("baseline".into(), LIBRARY_CALL.into());
    }
    let is_second_race = options.contains_key("second race");
    if is_second_race {
        // Its two trials are its only budget.
        options.remove("time");
    }
    let Some(first) = &mut run.summary else { return Ok(run) };
    // One call has no order, so its profile would only add a third time for each method.
    first.profiles.clear();
    if first.verdict.is_none() {
        return Ok(run);
    }

    // An earlier job's winner stays in the table until a later challenger has had its second race.
    let table = Table::read(&folder.join("..")).ok();
    let row = table.and_then(|table| table.rows.into_iter().find(|row| row.bytes == bytes));
    let entrant = row.map(|row| row.winner).filter(|winner| *winner != library).unwrap_or(challenger);
    if !is_second_race && entrant != library {
        let second = store::load_run(&folder.join(second_race_folder(&entrant))).ok();
        let decided = second.and_then(|second| decided_by(&run, &second));
        run.summary = decided.or_else(|| undecided(&run, &entrant));
    }
    credit_the_method(&mut run);
    Ok(run)
}

/// The result of a second race, with the trials numbered as in `first`. `None` if it has not ended.
fn decided_by(first: &Run, second: &Run) -> Option<Summary> {
    let renumber = |trial: usize| {
        let choices = &second.trials.get(trial)?.schedule.choices;
        first.trials.iter().position(|own| own.schedule.choices == *choices)
    };
    let ended = second.summary.as_ref().filter(|summary| summary.stop != StopReason::Interrupted)?;
    let mut summary = first.summary.clone()?;
    (summary.best, summary.best_seconds) = (renumber(ended.best)?, ended.best_seconds);
    summary.verdict.clone_from(&ended.verdict);
    if let Some(verdict) = &mut summary.verdict {
        for (trial, _) in &mut verdict.rounds {
            *trial = renumber(*trial)?;
        }
        verdict.entries = verdict.rounds.iter().skip(1).map(|own| (own.0, Entry::EarlierWinner)).collect();
    }
    Some(summary)
}

/// Until its second race has ended, a size stays with the library.
fn undecided(first: &Run, challenger: &str) -> Option<Summary> {
    let mut summary = Summary::new(0, first.trials[0].seconds()?, StopReason::Interrupted);
    summary.spent.clone_from(&first.summary.as_ref()?.spent);
    summary.warnings.push(format!("{challenger} won the first race, and needs a second, which --resume runs"));
    Some(summary)
}

/// The method is a size's only change, so it is worth exactly what the race shows.
fn credit_the_method(run: &mut Run) {
    let Some(summary) = &mut run.summary else { return };
    summary.attribution = summary.verdict.as_ref().filter(|_| summary.best != 0).map(|verdict| {
        let (mut attribution, mut change) = (Attribution::default(), Change::default());
        let winner = method(&run.graph, &run.trials[summary.best].schedule);
        change.what = format!("Use {winner} for {}", run.graph.choices()[0].name);
        change.seconds = Some(verdict.baseline_seconds - summary.best_seconds);
        (change.is_choice, change.significant) = (true, true);
        (attribution.changes, attribution.gain_from_order) = (vec![change], Some(1.0));
        attribution
    });
}
