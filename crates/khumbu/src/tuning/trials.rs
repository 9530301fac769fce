//! Measuring schedules, and keeping the run's list of trials.
//!
//! Machines speed up and slow down while they are measured. So the *reference*, which is the first trial that succeeded and
//! nearly always the baseline, is timed again now and then. The *scale* is its time now over its time at first, and each
//! trial's time is divided by the scale.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use khumbu_core::{Candidate, Measurement, Profile, Run, Trial};
use khumbu_runtime::Fault;
use khumbu_search::{Effort, Solver};

use super::budget::Budget;
use super::files::Files;
use super::requests::{Answer, Halt, Mailbox, Request};
use super::statistics::{median, trends};
use crate::messages::file_error;

/// A schedule is clearly slower when even its fastest sample is this many times the best time.
const CLEARLY_SLOWER: f64 = 1.25;
/// A trial within this factor of the fastest may become a finalist.
const CONTENDER: f64 = 1.05;

/// The machine has drifted when the reference moves by more than this share, in the median of this many timings.
const DRIFTED: f64 = 0.03;
const DRIFT_TIMINGS: usize = 3;
/// A timing of the reference takes this many times fewer samples than a trial.
const DRIFT_ECONOMY: usize = 5;
/// A reference that is several times slower than the best costs as much more to time, and is timed up to this much more rarely.
const MOST_SPACING: usize = 4;

pub(super) struct Trials {
    pub run: Run,
    pub solver: Box<dyn Solver>,
    pub baseline: Option<Candidate>,
    pub budget: Rc<Budget>,
    pub effort: Effort,
    /// Whether admitting a schedule compares its results with the baseline's.
    pub checks_results: bool,
    pub files: Option<Files>,
    /// The seconds that each activity has taken.
    pub spent: BTreeMap<String, f64>,
    /// The profiles that this job has taken, by the schedule's fingerprint.
    pub profiles: HashMap<u64, Vec<Profile>>,
    pub scale: f64,
    /// The trials that came just before the machine was found to have slowed, each with the time that it may deserve.
    pub slowed: Vec<(usize, f64)>,
    /// The lowest scale so far.
    least_scale: f64,
    /// How many trials there were when this job last timed the reference.
    rescaled_at: Option<usize>,
    /// The fingerprints of the schedules that this job has admitted.
    admitted: HashSet<u64>,
    mailbox: Rc<Mailbox>,
}

impl Trials {
    /// Goes on from the trials that `run` has.
    pub fn new(
        run: Run,
        mut solver: Box<dyn Solver>,
        baseline: Option<Candidate>,
        files: Option<Files>,
        budget: Rc<Budget>,
        (effort, checks_results): (Effort, bool),
        mailbox: Rc<Mailbox>,
    ) -> Self {
        (0..run.trials.len()).for_each(|trial| teach(&mut *solver, &run, trial));
        let latest = run.trials.iter().rev().find_map(|trial| trial.outcome.as_ref().ok());
        Self {
            solver,
            baseline: baseline.map(|baseline| run.trials.first().map_or(baseline, |trial| trial.schedule.clone())),
            budget,
            effort,
            checks_results,
            files,
            spent: BTreeMap::new(),
            profiles: HashMap::new(),
            scale: latest.map_or(1.0, |measurement| measurement.scale),
            slowed: Vec::new(),
            least_scale: 1.0,
            rescaled_at: run.trials.is_empty().then_some(0),
            admitted: HashSet::new(),
            mailbox,
            run,
        }
    }

    pub fn schedule(&self, trial: usize) -> Candidate {
        self.run.trials[trial].schedule.clone()
    }

    pub fn find(&self, schedule: &Candidate) -> Option<usize> {
        self.run.trials.iter().position(|trial| trial.schedule == *schedule)
    }

    /// The trials that have not failed, with their seconds, the fastest first.
    pub fn ranking(&self) -> Vec<(usize, f64)> {
        let mut ranking = Vec::from_iter(self.run.timed().map(|(trial, _, seconds)| (trial, seconds)));
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranking
    }

    pub fn fastest(&self) -> Option<f64> {
        self.run.timed().map(|timed| timed.2).reduce(f64::min)
    }

    /// The samples that all trials have taken.
    pub fn samples(&self) -> usize {
        self.run.trials.iter().flat_map(|trial| &trial.outcome).map(|time| time.samples).sum()
    }

    /// Whether a trial has not failed, and its result has been checked as well as this job can check it.
    pub fn is_sound(&self, trial: usize) -> bool {
        let Trial { schedule, outcome, .. } = &self.run.trials[trial];
        let is_unchecked = trial > 0 && self.checks_results && outcome.as_ref().is_ok_and(|time| time.unchecked);
        self.run.failure(trial).is_none() && (!is_unchecked || self.admitted.contains(&schedule.fingerprint()))
    }

    fn charge(&mut self, activity: &str, since: f64) {
        *self.spent.entry(activity.into()).or_default() += self.budget.held() - since;
    }

    async fn ask(&mut self, request: Request, schedule: &Candidate, activity: &str) -> Answer {
        if self.budget.is_stopped() {
            return Err(Halt::Interrupted);
        }
        let since = self.budget.held();
        let answer = self.mailbox.ask(request, schedule).await;
        self.charge(activity, since);
        if let (Err(Halt::Failed(cause)), Some(files)) = (&answer, &self.files) {
            files.blame(&cause.to_string());
        }
        answer
    }

    /// The solver's next schedule, or `None` if none is left.
    pub fn propose(&mut self) -> Option<Candidate> {
        let since = self.budget.held();
        let proposal = self.solver.propose();
        self.charge("proposing", since);
        proposal.map(Candidate::from)
    }

    /// Checks a schedule, once in each job: nothing is timed or wins without that. The baseline comes first, as the right
    /// results are taken from it. Returns the schedule's measurement, if the driver has one stored.
    pub async fn admit(&mut self, schedule: &Candidate) -> Answer<Option<Measurement>> {
        if let Some(baseline) =
            self.baseline.clone().filter(|baseline| self.admitted.is_empty() && baseline != schedule)
            && self.ask(Request::Admit, &baseline, "checking").await?.is_ok()
        {
            self.admitted.insert(baseline.fingerprint());
        }
        if self.admitted.contains(&schedule.fingerprint()) {
            return Ok(Ok(None));
        }
        let reply = self.ask(Request::Admit, schedule, "checking").await?;
        self.admitted.extend(reply.is_ok().then(|| schedule.fingerprint()));
        Ok(reply.map(|reply| reply.stored))
    }

    /// The seconds of one step. If that fails, the reference runs, to show whether the schedule is to blame.
    pub async fn sample(&mut self, schedule: &Candidate, activity: &str) -> Answer<f64> {
        if let Err(fault) = self.admit(schedule).await? {
            return Ok(Err(fault));
        }
        let sample = self.ask(Request::Sample, schedule, activity).await?.map(|reply| reply.seconds);
        let failed_beside = sample.as_ref().err().and_then(|_| self.run.timed().next());
        let Some(reference) = failed_beside.map(|timed| self.schedule(timed.0)) else { return Ok(sample) };
        match self.ask(Request::Sample, &reference, "reference").await? {
            Ok(reply) if reference == *schedule => Ok(Ok(reply.seconds)),
            Ok(_) => Ok(sample),
            Err(cause) => Err(Halt::Outage(format!("the baseline ran before, and now fails too: {cause}"))),
        }
    }

    /// A schedule's profile for each rank, which is taken once in a job. There are none if the driver cannot take them.
    pub async fn profile(&mut self, schedule: &Candidate) -> Result<Vec<Profile>, Halt> {
        let print = schedule.fingerprint();
        if !self.profiles.contains_key(&print) && self.admit(schedule).await?.is_ok() {
            let reply = self.ask(Request::Profile, schedule, "profiling").await?;
            self.profiles.insert(print, reply.unwrap_or_default().profiles);
        }
        Ok(self.profiles.get(&print).cloned().unwrap_or_default())
    }

    /// Measures a legal schedule, as the next trial.
    pub async fn add(&mut self, schedule: Candidate) -> Result<(), Halt> {
        let slowness = self.run.timed().next().zip(self.fastest()).map_or(1.0, |(first, fastest)| first.2 / fastest);
        self.rescale_after(self.effort.reference_every * (slowness as usize).clamp(1, MOST_SPACING)).await?;
        self.announce(&schedule)?;
        let outcome = match self.admit(&schedule).await? {
            Ok(None) => self.measure(&schedule).await?,
            Ok(Some(stored)) => Ok(stored),
            Err(fault) => Err(fault),
        };
        // If the baseline has failed, and this is the first success, all may have failed through an outage.
        if outcome.is_ok()
            && self.fastest().is_none()
            && let (Some(baseline), Some(first)) = (self.baseline.clone(), self.run.trials.first())
            && let Err(cause) = first.outcome.clone()
            && self.sample(&baseline, "reference").await?.is_ok()
        {
            return Err(Halt::Outage(format!("the baseline works now, but failed at first: {cause}")));
        }
        self.record(schedule, outcome)
    }

    /// Notes in the run folder that a new schedule is about to run, in case it takes the process down.
    pub fn announce(&mut self, schedule: &Candidate) -> Result<(), Halt> {
        let noted = self.files.as_mut().map_or(Ok(()), |files| files.begin(&self.run, schedule));
        noted.map_err(|cause| Halt::Failed(file_error(cause)))
    }

    /// Adds a trial to the run and to its folder, and tells the solver.
    pub fn record(&mut self, schedule: Candidate, outcome: Result<Measurement, Fault>) -> Result<(), Halt> {
        let outcome = outcome.map(|mut measurement| {
            measurement.unchecked |= !self.checks_results;
            measurement
        });
        self.run.trials.push(Trial::new(schedule, outcome, self.budget.elapsed()));
        let since = self.budget.held();
        teach(&mut *self.solver, &self.run, self.run.trials.len() - 1);
        self.charge("proposing", since);
        let stored = self.files.as_mut().map_or(Ok(()), |files| files.append(&self.run));
        stored.map_err(|cause| Halt::Failed(file_error(cause)))
    }

    /// Takes samples until there are enough, the trial's time is up, or the schedule is clearly slower than the best.
    async fn measure(&mut self, schedule: &Candidate) -> Answer<Measurement> {
        let ((fewest, most), best) = (self.effort.samples, self.fastest().unwrap_or(f64::INFINITY));
        let deadline = self.budget.held() + self.effort.trial_time.as_secs_f64();
        let (mut samples, mut may_restart) = (Vec::new(), true);
        let mut measurement = loop {
            match self.sample(schedule, "measuring").await? {
                Ok(seconds) => samples.push(seconds),
                Err(fault) => return Ok(Err(fault)),
            }
            let is_late = self.budget.held() > deadline;
            let has_room = samples.len() < most && !is_late;
            let is_slow = samples.iter().all(|&seconds| seconds > CLEARLY_SLOWER * best * self.scale);
            if samples.len() < fewest || has_room && !is_slow {
                continue;
            }
            let mut measurement = Measurement::of(&samples);
            (measurement.drifting, measurement.cut_short) = (trends(&samples), has_room);
            // A trend is most often a warm-up that had not ended, so its first half is taken again, once.
            if !measurement.drifting || has_room || is_late || !std::mem::take(&mut may_restart) {
                break measurement;
            }
            samples.drain(..most / 2);
        };
        measurement.scale = self.scale;
        // A slow spell may have ended since the reference was timed, which would flatter this trial.
        if self.scale > self.least_scale && measurement.seconds() < CONTENDER * best {
            self.rescale_after(0).await?;
            measurement.scale = measurement.scale.min(self.scale);
        }
        Ok(Ok(measurement))
    }

    /// Times the reference and updates the scale, if there have been that many `trials` since this job last did.
    pub async fn rescale_after(&mut self, trials: usize) -> Result<(), Halt> {
        let (count, before) = (self.run.trials.len(), self.scale);
        let is_due = self.effort.reference_every > 0 && self.rescaled_at.is_none_or(|last| count >= last + trials);
        let Some((reference, _, at_first)) = self.run.timed().next().filter(|_| is_due) else { return Ok(()) };
        let (reference, since) = (self.schedule(reference), self.rescaled_at.replace(count).unwrap_or(count));
        let has_moved = |scales: &[f64]| (median(scales) / before - 1.0).abs() > DRIFTED;
        let mut scales = Vec::new();
        while scales.len() < DRIFT_TIMINGS && (scales.len() != 1 || has_moved(&scales)) {
            let (mut samples, deadline) = (Vec::new(), self.budget.held() + self.effort.trial_time.as_secs_f64());
            while samples.len() < self.effort.samples.1.div_ceil(DRIFT_ECONOMY)
                && (samples.is_empty() || self.budget.held() < deadline)
            {
                let Ok(seconds) = self.sample(&reference, "reference").await? else { return Ok(()) };
                samples.push(seconds);
            }
            scales.push(Measurement::of(&samples).seconds() / at_first);
        }
        if has_moved(&scales) {
            self.scale = median(&scales);
            self.least_scale = self.least_scale.min(self.scale);
            let recent = self.run.timed().filter(|timed| timed.0 >= since && self.scale > before);
            self.slowed.extend(recent.map(|(trial, _, seconds)| (trial, seconds * before / self.scale)));
        }
        Ok(())
    }
}

/// Tells the solver of a trial, and how far its median lay above its time, which is a low percentile.
fn teach(solver: &mut dyn Solver, run: &Run, index: usize) {
    let trial = &run.trials[index];
    if trial.schedule.is_original() {
        return;
    }
    if let Ok(&Measurement { percentiles: [_, low, median, ..], .. }) = trial.outcome.as_ref()
        && low > 0.0
    {
        solver.note_noise(median / low - 1.0);
    }
    solver.observe(&trial.schedule, trial.seconds().filter(|_| run.failure(index).is_none()));
}
