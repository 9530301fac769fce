//! All that one tuning knows: where it ran, its trials, and its result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Graph, Schedule, Trial};

/// Where a run's times come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// Measured while tuning.
    #[default]
    Measured,
    /// Looked up in a recording.
    Replayed,
}

/// How a run was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    /// Where the times come from.
    pub source: Source,
    /// When the run began, in RFC 3339.
    pub started: String,
    /// The solver's seed.
    pub seed: u64,
    /// What was tuned: all that must be the same for trials to be comparable.
    pub subject: BTreeMap<String, String>,
    /// How it was searched.
    pub options: BTreeMap<String, String>,
    /// The software's versions.
    pub versions: BTreeMap<String, String>,
    /// The program and its arguments.
    pub command_line: Vec<String>,
    /// The machine.
    pub hardware: BTreeMap<String, String>,
    /// For a program: each buffer's type and shape, for which choices and parameters were verified.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub buffers: BTreeMap<String, String>,
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// Every schedule was tried.
    Exhausted,
    /// The budget of trials was spent.
    Trials,
    /// The budget of time was spent.
    Time,
    /// The budget of an application's steps was spent.
    Steps,
    /// It was asked to stop.
    Interrupted,
    /// The profile showed that no order could be much faster than the fastest trial.
    LittleToGain,
    /// In an application's time loop, searching had cost as much as the job could be expected to bear.
    Cost,
    /// No budget was given, and the solver found more trials unlikely to gain 1%.
    Converged,
}

/// Why a trial raced, whether or not it was among the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Entry {
    /// It was the first guess of a time loop, before any search.
    Guess,
    /// It had won an earlier race.
    EarlierWinner,
    /// It is a fast trial with its needless changes undone.
    Simplified,
    /// It was timed just as the machine slowed down.
    Slowed,
}

/// The result of racing the finalists against the baseline on fresh samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The baseline's median seconds a step.
    pub baseline_seconds: f64,
    /// The winner's median speed-up over the baseline; 1 if the baseline is kept.
    pub speedup: f64,
    /// A 95% interval for the leading finalist's speed-up, corrected for the number of finalists.
    /// Unless the gain is significant, it includes 1.
    pub speedup_interval: [f64; 2],
    /// Whether the gain is beyond noise. If not, the baseline is kept, or a first guess that led in too few rounds to be sure.
    pub significant: bool,
    /// For the baseline and each finalist: its trial's index, and its time in each round.
    pub rounds: Vec<(usize, Vec<f64>)>,
    /// By trial, the finalists that had another reason to race than their time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub entries: BTreeMap<usize, Entry>,
}

/// When one action ran, in seconds from the start of the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// When it began.
    pub start: f64,
    /// When it ended.
    pub end: f64,
}

/// One timed step of a schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// For each action, when the host was busy with it.
    pub host: Vec<Interval>,
    /// For each action, when its stream ran it, if it is a device op.
    pub device: Vec<Option<Interval>>,
    /// The CPU cores that the rank's streams share with the host. `None` on a GPU, or if it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<usize>,
    /// The actions whose ops spend most of their time off the CPU, and so need no core.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sleeping: Vec<usize>,
}

impl Profile {
    /// The seconds from the start of the step to the end of its last work.
    pub fn seconds(&self) -> f64 {
        self.host.iter().chain(self.device.iter().flatten()).map(|interval| interval.end).fold(0.0, f64::max)
    }
}

/// One way in which the winner differs from the baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// What to do, with no full stop: "Issue interior before recv_done".
    pub what: String,
    /// Whether it is the value of a choice or a parameter. All else counts as order.
    pub is_choice: bool,
    /// The seconds per step that are lost when it alone is undone, if that was measured.
    pub seconds: Option<f64>,
    /// Whether those seconds are more than noise.
    pub significant: bool,
}

/// Where the winner's gain comes from. It is measured after the race, by undoing the winner's changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Attribution {
    /// The changes that stay, the most valuable first.
    pub changes: Vec<Change>,
    /// How many changes of the race's winner were undone, because they were worth nothing.
    pub undone: usize,
    /// How many times as fast the winner is as its own choices in the baseline's order, if that was measured.
    pub gain_from_order: Option<f64>,
    /// If the simplified winner needed a race of its own, the verdict is from that. These are then
    /// the rounds of the first race, as in [`Verdict::rounds`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub first_race: Vec<(usize, Vec<f64>)>,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The index of the winning trial.
    pub best: usize,
    /// Its seconds a step: from the race if there was one.
    pub best_seconds: f64,
    /// Why the search ended.
    pub stop: StopReason,
    /// The race, if there was one.
    #[serde(default)]
    pub verdict: Option<Verdict>,
    /// Where the gain comes from, if there is one and it was looked into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attribution: Option<Attribution>,
    /// The rounds of a race that was cut short, as in [`Verdict::rounds`], for the next job to go on with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished_race: Vec<(usize, Vec<f64>)>,
    /// A profile for each rank, by trial index, for the baseline and the winner.
    #[serde(default)]
    pub profiles: BTreeMap<usize, Vec<Profile>>,
    /// After tuning inside an application: the step from which the tuning has paid for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub break_even: Option<u64>,
    /// Why the winner's result should not be taken on trust, if there is a reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Where the tuning's time went, in seconds.
    #[serde(default)]
    pub spent: BTreeMap<String, f64>,
}

impl Summary {
    /// A result with no race and no profiles.
    pub fn new(best: usize, best_seconds: f64, stop: StopReason) -> Self {
        Self {
            best,
            best_seconds,
            stop,
            verdict: None,
            attribution: None,
            unfinished_race: Vec::new(),
            break_even: None,
            warnings: Vec::new(),
            profiles: BTreeMap::new(),
            spent: BTreeMap::new(),
        }
    }
}

/// One tuning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// What was scheduled.
    pub graph: Graph,
    /// How the run was made.
    pub provenance: Provenance,
    /// The trials, in order. In a measured run the first is the baseline.
    pub trials: Vec<Trial>,
    /// The trials that failed when they were run again as finalists, with the causes. They have no time.
    pub dropped: BTreeMap<usize, String>,
    /// The result, once the run has ended.
    pub summary: Option<Summary>,
    /// The winner of an earlier race whose result no longer applies, as when trials were added since.
    /// It enters the next race, and gives way only to a trial that beats it.
    pub earlier_winner: Option<usize>,
}

impl Run {
    /// A run with no trials yet.
    pub fn new(graph: Graph, provenance: Provenance) -> Self {
        Self { graph, provenance, trials: Vec::new(), dropped: BTreeMap::new(), summary: None, earlier_winner: None }
    }

    /// The index of the winner, or if the run has not ended, of an earlier winner or the fastest trial so far.
    pub fn best(&self) -> Option<usize> {
        let fastest = || self.timed().min_by(|a, b| a.2.total_cmp(&b.2)).map(|timed| timed.0);
        self.summary.as_ref().map(|summary| summary.best).or(self.earlier_winner).or_else(fastest)
    }

    /// The index of the baseline, if the run has one.
    pub fn baseline(&self) -> Option<usize> {
        let has_one = self.provenance.options.contains_key("baseline");
        self.trials
            .first()
            .filter(|trial| has_one && trial.outcome.is_ok() && !self.dropped.contains_key(&0))
            .map(|_| 0)
    }

    /// The winner's seconds a step: from the race if there was one.
    pub fn best_seconds(&self) -> Option<f64> {
        self.summary.as_ref().map(|summary| summary.best_seconds).or_else(|| self.trials[self.best()?].seconds())
    }

    /// The baseline's seconds a step: from the race if there was one.
    pub fn baseline_seconds(&self) -> Option<f64> {
        let raced = self.summary.as_ref().and_then(|summary| Some(summary.verdict.as_ref()?.baseline_seconds));
        raced.or_else(|| self.trials[self.baseline()?].seconds())
    }

    /// The baseline's time divided by the winner's.
    pub fn speedup(&self) -> Option<f64> {
        Some(self.baseline_seconds()? / self.best_seconds()?)
    }

    /// Why a trial failed, at first or as a finalist.
    pub fn failure(&self, trial: usize) -> Option<&str> {
        self.trials[trial].outcome.as_ref().err().or(self.dropped.get(&trial)).map(String::as_str)
    }

    /// The index, schedule and seconds of each trial that did not fail.
    pub fn timed(&self) -> impl Iterator<Item = (usize, &Schedule, f64)> {
        let sound = self.trials.iter().enumerate().filter(|(index, _)| !self.dropped.contains_key(index));
        sound.filter_map(|(index, trial)| Some((index, &*trial.schedule, trial.seconds()?)))
    }
}
