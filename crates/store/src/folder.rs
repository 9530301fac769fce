//! The run folder. docs/files.md describes it.
//!
//! The journal only grows, by one whole line a write, and every other file is replaced by a rename.
//! So a process that is killed at any moment leaves a folder that opens.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use khumbu_core::{Graph, Measurement, NamedSchedule, Provenance, Run, Spec, StopReason, Summary, Trial};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::migrate::{FORMAT, difference, mend};
use crate::{Entry, Error, json, read_text};

pub(crate) const HEADER: &str = "run.json";
pub(crate) const JOURNAL: &str = "trials.jsonl";
const RESULT: &str = "result.json";
const BEST: &str = "best.json";

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    #[serde(flatten)]
    provenance: Provenance,
    graph: Spec,
}

#[derive(Serialize, Deserialize)]
struct Ending {
    /// How many trials the run had. A resumed run outgrows its earlier result.
    trials: usize,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    dropped: BTreeMap<usize, String>,
    summary: Summary,
    /// Where format 1 has no word for why the search ended, it stands here, in place of the summary's.
    #[serde(default, skip_serializing)]
    stop: Option<StopReason>,
}

/// The winning schedule, which may be copied out of its folder.
#[derive(Serialize, Deserialize)]
struct Best {
    #[serde(flatten)]
    schedule: NamedSchedule,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tuned_for: Option<TunedFor>,
}

/// What a program's schedule needs to warn that it is loaded for other data.
#[derive(Serialize, Deserialize)]
struct TunedFor {
    ranks: usize,
    buffers: BTreeMap<String, String>,
}

impl TunedFor {
    fn of(provenance: &Provenance) -> Option<Self> {
        let ranks = provenance.subject.get("ranks")?.parse().ok()?;
        (!provenance.buffers.is_empty()).then(|| Self { ranks, buffers: provenance.buffers.clone() })
    }
}

/// The ranks and the buffers that a schedule's file was tuned for. Only a program's `best.json` tells any.
pub fn read_tuned_for(path: &Path) -> Provenance {
    let mut provenance = Provenance::default();
    if let Ok(Best { tuned_for: Some(TunedFor { ranks, buffers }), .. }) = read_json(path) {
        provenance.subject.insert("ranks".into(), ranks.to_string());
        provenance.buffers = buffers;
    }
    provenance
}

/// A line of the journal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(default)]
    elapsed: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    measurement: Option<Measurement>,
    schedule: NamedSchedule,
}

impl Line {
    pub fn into_entry(self, line: usize) -> Entry {
        let measurement = self.measurement.or(self.seconds.map(|seconds| Measurement::of(&[seconds])));
        Entry {
            line,
            schedule: self.schedule,
            measurement: measurement.filter(|time| time.seconds().is_normal() && time.seconds() > 0.0),
        }
    }
}

/// The journal's numbered lines, and how many bytes they take. A last line that was cut off is left out.
pub(crate) fn read_journal(path: &Path) -> Result<(Vec<(usize, Line)>, usize), Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::unreadable(path, &cause))?;
    let (mut lines, mut length) = (Vec::new(), 0);
    // An editor may have left bare carriage returns. JSON has none of its own within a line.
    let ends_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let mut number = 1;
    for raw in bytes.split_inclusive(ends_line) {
        let (text, ..) = encoding_rs::UTF_8.decode(raw);
        match json::read(text.trim_end(), path, number) {
            Ok(line) => lines.push((number, line)),
            Err(_) if !raw.last().is_some_and(ends_line) => break,
            Err(_) if text.trim().is_empty() => {}
            Err(fault) => return Err(fault),
        }
        length += raw.len();
        if !bytes[length - 1..].starts_with(b"\r\n") {
            number += 1;
        }
    }
    Ok((lines, length))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    json::read(&read_text(path)?, path, 1)
}

/// The format of a run folder, if it is one that this release reads.
fn read_format(folder: &Path) -> Result<u64, Error> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    let path = folder.join(HEADER);
    if !path.exists() {
        return Err(Error::input(folder, format!("this is not a run folder: it has no {HEADER}")));
    }
    let Version { format } = read_json(&path)?;
    if !(1..=FORMAT).contains(&format) {
        return Err(Error::input(
            &path,
            format!("the run has format {format}, but this Khumbu reads formats 1 to {FORMAT}; use a newer one"),
        ));
    }
    Ok(format)
}

/// Reads a run's graph and provenance, without its trials.
///
/// # Errors
/// As [`load_run`].
pub fn read_header(folder: &Path) -> Result<Run, Error> {
    read_format(folder)?;
    let path = folder.join(HEADER);
    let header: Header = read_json(&path)?;
    Ok(Run::new(Graph::new(header.graph).map_err(|cause| Error::input(&path, cause))?, header.provenance))
}

/// Adds the journal's trials to `run`, and returns the length of their lines.
fn read_trials(folder: &Path, run: &mut Run) -> Result<usize, Error> {
    let path = folder.join(JOURNAL);
    let (lines, length) = read_journal(&path)?;
    for (number, mut line) in lines {
        let (error, elapsed) = (line.error.take(), line.elapsed);
        let entry = line.into_entry(number);
        let resolved = entry.resolve(&run.graph, &path);
        let schedule = resolved.or_else(|fault| mend(&run.graph, &entry.schedule).ok_or(fault))?;
        let outcome = error
            .map(Err)
            .or(entry.measurement.map(Ok))
            .ok_or_else(|| Error::at(&path, number, "the trial has neither positive `seconds` nor an `error`"))?;
        run.trials.push(Trial::new(schedule, outcome, elapsed));
    }
    Ok(length)
}

/// Adds what the run's last ending says, as far as that still fits its trials.
fn read_result(folder: &Path, run: &mut Run) -> Result<(), Error> {
    let path = folder.join(RESULT);
    if !path.exists() {
        return Ok(());
    }
    let Ending { trials, dropped, mut summary, stop } = read_json(&path)
        .map_err(|cause| Error::Input(format!("{cause}; the trials do not need this file, so delete it to go on")))?;
    summary.stop = stop.unwrap_or(summary.stop);
    run.dropped.extend(dropped.into_iter().filter(|dropped| dropped.0 < trials && trials <= run.trials.len()));
    let timed = |trial: usize| run.timed().any(|timed| timed.0 == trial);
    let fits = |(&trial, ranks): (&usize, &Vec<khumbu_core::Profile>)| {
        timed(trial)
            && ranks
                .iter()
                .all(|rank| [rank.host.len(), rank.device.len()] == [run.trials[trial].schedule.actions.len(); 2])
    };
    let raced = |rounds: &Vec<(usize, Vec<f64>)>| {
        rounds.iter().all(|entrant| timed(entrant.0) && entrant.1.len() == rounds[0].1.len())
    };
    let current = trials == run.trials.len()
        && timed(summary.best)
        && summary.profiles.iter().all(fits)
        && summary.verdict.iter().map(|verdict| &verdict.rounds).chain([&summary.unfinished_race]).all(raced)
        && summary.attribution.iter().map(|attribution| &attribution.first_race).all(raced);
    let is_outgrown = trials < run.trials.len() && summary.verdict.is_some() && timed(summary.best);
    run.earlier_winner = is_outgrown.then_some(summary.best);
    run.summary = current.then_some(summary);
    Ok(())
}

/// Reads a run, finished or not.
///
/// # Errors
/// If the folder is not a run, is damaged, or is of a newer format.
pub fn load_run(folder: &Path) -> Result<Run, Error> {
    let mut run = read_header(folder)?;
    read_trials(folder, &mut run)?;
    read_result(folder, &mut run).map(|()| run)
}

/// The run folders of the sizes of a sweep, if `folder` holds one.
pub fn sweep_runs(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let inside = folder.read_dir().into_iter().flatten().filter_map(|entry| Some(entry.ok()?.path()));
    inside.filter(|path| path.to_string_lossy().ends_with("-bytes") && path.join(HEADER).exists())
}

/// Takes a lock in `folder`. Some cluster file systems have no locks, and there the run goes ahead without one.
fn wait_for_lock(folder: &Path, try_lock: impl Fn() -> Result<(), TryLockError>) -> Result<(), Error> {
    // A command that a killed job was just starting shares its lock for a moment.
    for pause in std::iter::repeat_n(Duration::from_millis(10), 30) {
        match try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(pause),
            _ => return Ok(()),
        }
    }
    Err(Error::input(folder, "another tuning is using this folder; wait for it, or name another folder"))
}

/// A run folder that this process is writing. It is locked until dropped.
#[derive(Debug)]
pub struct RunFolder {
    path: PathBuf,
    journal: File,
    /// The process that took the lock.
    owner: u32,
}

impl Drop for RunFolder {
    /// Closing the file is not enough, since a forked child shares its lock.
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            drop(self.journal.unlock());
        }
    }
}

impl RunFolder {
    /// Checks that no other tuning is using a folder, and that it holds neither a run nor a sweep.
    ///
    /// # Errors
    /// If either is so.
    pub fn check_free(path: &Path) -> Result<(), Error> {
        // A tuning locks its journal, and a sweep the folder itself.
        for locked in [path.join(JOURNAL).as_path(), path].into_iter().filter_map(|path| File::open(path).ok()) {
            wait_for_lock(path, || locked.try_lock_shared())?;
        }
        Self::check_empty(path)
    }

    fn check_empty(path: &Path) -> Result<(), Error> {
        let advice =
            if path.join(HEADER).exists() || path.join(JOURNAL).metadata().is_ok_and(|journal| journal.len() > 0) {
                "a run; resume it (in the command, with --resume), or name"
            } else if path.join("table.json").exists() || sweep_runs(path).next().is_some() {
                "a run for each size of a sweep; resume that sweep, or name"
            } else {
                return Ok(());
            };
        Err(Error::input(path, format!("the folder already holds {advice} another folder")))
    }

    /// Starts a folder for `run`, which has no trials yet.
    ///
    /// # Errors
    /// If the folder already holds a run, or cannot be written. Then no stored byte has changed.
    pub fn create(path: &Path, run: &Run) -> Result<Self, Error> {
        Self::check_free(path)?;
        let folder = Self::lock(path)?;
        Self::check_empty(path)?;
        folder.describe(run)?;
        Ok(folder)
    }

    /// Moves all that a folder holds into its new subfolder `earlier`, and returns that.
    ///
    /// # Errors
    /// If it is in use, or cannot be written.
    pub fn set_aside(path: &Path) -> Result<PathBuf, Error> {
        let _locked = Self::lock(path)?;
        let moved = || {
            let names =
                std::fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
            // An earlier one goes along, so the new one gets its name last.
            let (new, earlier) = (path.join("earlier.new"), path.join("earlier"));
            std::fs::create_dir(&new)?;
            names.iter().try_for_each(|name| std::fs::rename(path.join(name), new.join(name)))?;
            std::fs::rename(&new, &earlier).map(|()| earlier)
        };
        moved().map_err(|cause| Error::unwritable(path, &cause))
    }

    /// Writes the run's graph and provenance.
    ///
    /// # Errors
    /// If they cannot be written.
    pub fn describe(&self, run: &Run) -> Result<(), Error> {
        let (provenance, graph) = (run.provenance.clone(), run.graph.spec().clone());
        self.write_json(HEADER, &Header { format: FORMAT, provenance, graph })
    }

    /// Opens the folder to go on with its run, or starts one if it has none. `run`, which has no
    /// trials yet, receives all that is stored.
    ///
    /// # Errors
    /// If the stored run is of another graph or subject, is in use, or is damaged.
    pub fn resume(path: &Path, run: &mut Run) -> Result<Self, Error> {
        if !path.join(HEADER).exists() {
            match Self::create(path, run) {
                // Another job has started the run in the meantime.
                Err(Error::Input(_)) if path.join(HEADER).exists() => {}
                created => return created,
            }
        }
        let stored = read_header(path)?;
        let (then, now) = (&stored.provenance.subject, &run.provenance.subject);
        let show = |value: Option<&String>| value.map_or("nothing", String::as_str).to_owned();
        // Other facts may follow from the first two.
        let keys = ["workload", "ranks"].into_iter().chain(then.keys().chain(now.keys()).map(String::as_str));
        let subject = keys.map(|key| (key, show(then.get(key)), show(now.get(key))));
        let graph = difference(&stored.graph, &run.graph).map(|[then, now]| ("graph", then, now));
        // At another size the graph may differ too, as loops are cut in other ways. The size is then the cause.
        let buffers = stored.provenance.buffers.iter().filter(|_| graph.is_some()).filter_map(|(name, then)| {
            let now = run.provenance.buffers.get(name)?;
            Some(("buffers", format!("{name} as {then}"), format!("{name} as {now}")))
        });
        if let Some((what, then, now)) = subject.chain(buffers).chain(graph.clone()).find(|(_, then, now)| then != now)
        {
            return Err(Error::input(
                path,
                format!(
                    "cannot resume, because of a difference in {what}: the run has {then}, and this tuning has {now}"
                ),
            ));
        }
        let journal = path.join(JOURNAL);
        journal.metadata().map_err(|cause| Error::unreadable(&journal, &cause))?;
        let mut folder = Self::lock(path)?;
        run.provenance = stored.provenance;
        let length = read_trials(path, run)?;
        read_result(path, run)?;
        if read_format(path)? < FORMAT || stored.graph.outline() != run.graph.outline() {
            folder.adopt_graph(run)?;
        }
        let trim = |file: &mut File| {
            file.set_len(length as u64)?;
            file.write_all(if std::fs::read(&journal)?.last().is_none_or(|&byte| byte == b'\n') { b"" } else { b"\n" })
        };
        trim(&mut folder.journal).map_err(|cause| Error::unwritable(&journal, &cause))?;
        Ok(folder)
    }

    /// Writes the graph of `run` in place of the stored one. If trials had to be [mended](mend) for it, the verdict is
    /// no longer about them.
    fn adopt_graph(&self, run: &mut Run) -> Result<(), Error> {
        let stored = load_run(&self.path)?;
        if stored.trials.iter().zip(&run.trials).any(|(then, now)| then.schedule.actions != now.schedule.actions) {
            run.summary = None;
            run.earlier_winner = stored.best();
        }
        self.describe(run)
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        let open = std::fs::create_dir_all(path)
            .and_then(|()| OpenOptions::new().create(true).append(true).open(path.join(JOURNAL)));
        let journal = open.map_err(|cause| Error::unwritable(path, &cause))?;
        wait_for_lock(path, || journal.try_lock())?;
        Ok(Self { path: path.into(), journal, owner: std::process::id() })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds a trial to the journal.
    ///
    /// # Errors
    /// If it cannot be written. Earlier trials stay readable.
    pub fn append(&mut self, graph: &Graph, trial: &Trial) -> Result<(), Error> {
        let (measurement, error) = (trial.outcome.clone().ok(), trial.outcome.clone().err());
        let line = Line {
            seconds: trial.seconds(),
            error,
            elapsed: trial.elapsed,
            measurement,
            schedule: graph.name(&trial.schedule),
        };
        let text = serde_json::to_string(&line).map_err(io::Error::from);
        text.and_then(|text| self.journal.write_all((text + "\n").as_bytes()))
            .map_err(|cause| Error::unwritable(&self.path.join(JOURNAL), &cause))
    }

    /// Writes the result and the best schedule of a run that has ended.
    ///
    /// # Errors
    /// If they cannot be written.
    pub fn finish(&self, run: &Run) -> Result<(), Error> {
        let Some(summary) = run.summary.clone() else { return Ok(()) };
        self.journal.sync_data().map_err(|cause| Error::unwritable(&self.path.join(JOURNAL), &cause))?;
        let schedule = run.graph.name(&run.trials[summary.best].schedule);
        self.write_json(BEST, &Best { schedule, tuned_for: TunedFor::of(&run.provenance) })?;
        self.write_json(RESULT, &Ending { trials: run.trials.len(), dropped: run.dropped.clone(), summary, stop: None })
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(value)
            .map_err(|cause| Error::unwritable(&self.path.join(name), &cause.into()))?;
        self.write(name, &(text + "\n"))
    }

    /// Writes a file in the folder, whole or not at all.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn write(&self, name: &str, text: &str) -> Result<(), Error> {
        write_whole(&self.path.join(name), text)
    }
}

/// Writes a file, whole or not at all.
///
/// # Errors
/// If it cannot be written.
pub fn write_whole(path: &Path, text: &str) -> Result<(), Error> {
    let partial = path.with_added_extension("partial");
    let written =
        File::create(&partial).and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_data()));
    written.and_then(|()| std::fs::rename(&partial, path)).map_err(|cause| Error::unwritable(path, &cause))
}
