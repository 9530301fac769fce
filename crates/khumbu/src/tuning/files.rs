//! The run folder of a tuning that is under way.

use std::io::Write;
use std::path::Path;

use khumbu_core::{Candidate, Provenance, Run};
use khumbu_store::{Error, InFlight, RunFolder};

use super::crash::LastWords;
use crate::messages::say;
use crate::options::Options;
use crate::provenance::{self, PLACEMENT};

/// Joins the shapes that a buffer has had in the jobs of one run.
const LATER: &str = ", later ";

pub(crate) struct Files {
    folder: RunFolder,
    /// Says which new schedule is running. It lapses once that is a trial.
    note: InFlight,
    last_words: Option<LastWords>,
    /// How many trials the journal has.
    written: usize,
}

/// Refuses to go on with a run whose trials were compared with something else.
fn require_same_baseline(path: &Path, options: &Options, run: &Run, baseline: Option<&Candidate>) -> Result<(), Error> {
    let (Some(now), Some(first)) = (baseline, run.trials.first()) else { return Ok(()) };
    let cause = match (first.schedule.is_original(), now.is_original()) {
        (false, true) => "the run was made before the program had an original step; name another folder",
        (true, false) => "the run was made against an original step; register that again, or name another folder",
        _ if options.baseline.is_some() && now.fingerprint() != first.schedule.fingerprint() => {
            "the run has another baseline; leave the baseline out, or name another folder"
        }
        _ => return Ok(()),
    };
    Err(Error::Input(format!("{}: cannot resume, because {cause}", path.display())))
}

/// Brings a stored run up to this job, which `now` describes. The run keeps its baseline, and takes the
/// options and the placement of its latest job, for the next to go on with.
fn take_over(run: &mut Run, mut now: Provenance) {
    if !run.trials.is_empty() {
        now.options.remove("baseline");
        now.options.extend(run.provenance.options.remove_entry("baseline"));
    }
    if let Some([then, now]) = provenance::moved(run, &now.hardware) {
        say(format_args!(
            "warning: the run's trials were timed with {then}, and this job has {now}; the finalists race again here"
        ));
        let ended = run.summary.take().filter(|summary| summary.verdict.is_some());
        run.earlier_winner = ended.map(|summary| summary.best).or(run.earlier_winner);
    }
    if run.trials.is_empty() {
        run.provenance.buffers.clone_from(&now.buffers);
    }
    provenance::warn_of_other_buffers(&run.provenance, &now.buffers);
    // From now on, some trials are verified for the old buffers and some for the new, so neither can be relied on.
    for (name, then) in &mut run.provenance.buffers {
        if let Some(now) = now.buffers.get(name).filter(|now| !then.split(LATER).any(|known| known == *now)) {
            *then += &format!("{LATER}{now}");
        }
    }
    run.provenance.options = now.options;
    run.provenance.seed = now.seed;
    run.provenance.hardware.remove(PLACEMENT);
    run.provenance.hardware.extend(now.hardware.remove_entry(PLACEMENT));
}

impl Files {
    /// Starts the folder at `path`, or resumes it, in which case `run` receives all that is stored.
    pub fn open(path: &Path, options: &Options, run: &mut Run, baseline: Option<&Candidate>) -> Result<Self, Error> {
        let now = run.provenance.clone();
        let folder = if options.resume { RunFolder::resume(path, run) } else { RunFolder::create(path, run) }?;
        require_same_baseline(path, options, run, baseline)?;
        let (stored, had_ended) = (run.provenance.clone(), run.summary.is_some());
        take_over(run, now);
        if run.provenance != stored {
            let mut described = run.clone();
            // Until the new race is over, a later job must still see that the verdict is from elsewhere.
            if had_ended && run.summary.is_none() {
                described.provenance.hardware = stored.hardware;
            }
            folder.describe(&described)?;
        }
        let note = InFlight::open(&folder)?;
        Ok(Self { folder, note, last_words: None, written: run.trials.len() })
    }

    /// From now on, a crash of the process is blamed on the schedule that is running.
    pub fn blame_crashes(&mut self) {
        self.last_words = Some(LastWords::to(self.note.file()));
    }

    /// The schedule that was running when an earlier job died, and why it must count as failed, if it must.
    pub fn unfinished(&mut self, run: &Run) -> Option<(Candidate, Option<String>)> {
        self.note.unfinished(run)
    }

    /// Notes that `schedule` is about to run.
    pub fn begin(&mut self, run: &Run, schedule: &Candidate) -> Result<(), Error> {
        self.note.begin(run, schedule)
    }

    /// Makes the next job go past the schedule that is running, as it must if that has poisoned a GPU's context.
    pub fn blame(&self, cause: &str) {
        // If this cannot be written, the next job only tries the schedule once more.
        drop(writeln!(self.note.file(), "{cause}"));
    }

    /// Adds the new trials to the journal. Until one has succeeded, failures may not be the schedules'
    /// fault. They are held back, so that a later job tries them again.
    pub fn append(&mut self, run: &Run) -> Result<(), Error> {
        if run.timed().next().is_some() {
            for trial in &run.trials[self.written..] {
                self.folder.append(&run.graph, trial)?;
                self.written += 1;
            }
        }
        Ok(())
    }

    /// Writes the result and the report if the run has one, and the solver's `tree`.
    pub fn finish(self, run: &Run, tree: Option<String>) -> Result<(), Error> {
        drop(self.last_words);
        self.note.remove();
        if run.summary.is_none() {
            return Ok(());
        }
        tree.map_or(Ok(()), |tree| self.folder.write("tree.dot", &tree))?;
        self.folder.finish(run)?;
        if khumbu_store::read_header(self.folder.path())?.provenance != run.provenance {
            self.folder.describe(run)?;
        }
        self.folder.write("report.html", &khumbu_explain::report(run))
    }
}
