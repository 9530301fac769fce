//! The note of which schedule is running, for whoever resumes after the process has died.
//!
//! Its first line is the trial. A process that knows why it is dying adds the cause as a second.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use khumbu_core::{Candidate, NamedSchedule, Run};
use serde::{Deserialize, Serialize};

use crate::{Error, RunFolder};

#[derive(Serialize, Deserialize)]
struct Note {
    trial: usize,
    attempt: usize,
    schedule: NamedSchedule,
}

/// A run folder's `running.txt`.
#[derive(Debug)]
pub struct InFlight {
    path: PathBuf,
    file: File,
    /// The trial that was cut off before, if it is being retried.
    retrying: Option<usize>,
}

impl InFlight {
    /// Opens the note, leaving what an earlier process wrote.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn open(folder: &RunFolder) -> Result<Self, Error> {
        let path = folder.path().join("running.txt");
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(&path)
            .map_err(|cause| Error::unwritable(&path, &cause))?;
        Ok(Self { path, file, retrying: None })
    }

    /// The schedule that `run` was measuring when its process died, and why it must count as failed.
    /// There is no such cause if it was killed from outside, for the first time.
    pub fn unfinished(&mut self, run: &Run) -> Option<(Candidate, Option<String>)> {
        let text = std::fs::read_to_string(&self.path).ok()?;
        let (note, cause) = text.split_once('\n')?;
        let note = serde_json::from_str(note).ok().filter(|note: &Note| note.trial == run.trials.len())?;
        self.retrying = Some(note.trial);
        let twice = (note.attempt > 1).then(|| "the process was killed twice while this schedule ran".into());
        Some((run.graph.resolve(&note.schedule).ok()?, cause.lines().next().map(String::from).or(twice)))
    }

    /// Notes that `schedule` is about to run as the next trial of `run`.
    ///
    /// # Errors
    /// If it cannot be written.
    pub fn begin(&mut self, run: &Run, schedule: &Candidate) -> Result<(), Error> {
        let trial = run.trials.len();
        let note =
            Note { trial, attempt: 1 + usize::from(self.retrying == Some(trial)), schedule: run.graph.name(schedule) };
        let written =
            self.file.set_len(0).and_then(|()| self.file.write_all((serde_json::to_string(&note)? + "\n").as_bytes()));
        written.map_err(|cause| Error::unwritable(&self.path, &cause))
    }

    /// The open file, to which a dying process can append a line with the cause.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Removes the note, once no trial is running.
    pub fn remove(self) {
        // A note that stays behind costs at most one retry.
        drop(std::fs::remove_file(&self.path));
    }
}
