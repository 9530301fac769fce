//! The options of a tuning. The builder, the command and the other languages all fill this one set, and
//! [`Options::set`] alone says which values are valid.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use khumbu_core::{MAX_STREAMS, Provenance, did_you_mean};
use khumbu_runtime::Error;
use khumbu_search::{Goal, Search, SolverKind};

/// The names that [`Options::set`] takes.
const KEYS: [&str; 15] = [
    "streams",
    "trials",
    "time",
    "seed",
    "solver",
    "strategy",
    "rollouts",
    "goal",
    "race_rounds",
    "baseline",
    "from",
    "out",
    "resume",
    "tolerance",
    "timeout",
];
/// The options that a run records, for a later job to go on with. In its file they have spaces for underscores.
const RECORDED: [&str; 9] =
    ["solver", "strategy", "rollouts", "goal", "trials", "time", "race_rounds", "tolerance", "timeout"];

/// A run that was given no budget records this. Its trials or time are then only the default limit.
pub(crate) const STOPS_WHEN_DONE: &str = "stops";

/// How to tune. Each field is explained at the [`Tuner`](crate::Tuner) method of the same name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The solver, with its options and seed.
    pub(crate) search: Search,
    /// The keys that have been set. The fields of `search` have no other way to say that they are only the defaults.
    given: BTreeSet<String>,
    /// The most streams that a schedule may use.
    pub streams: usize,
    /// The budget of trials.
    pub trials: Option<usize>,
    /// The budget of time.
    pub time: Option<Duration>,
    /// The rounds of the final race, if they are fixed.
    pub race_rounds: Option<usize>,
    /// A file with the schedule to start from.
    pub baseline: Option<PathBuf>,
    /// The run folder of an earlier tuning to start from, as [`Tuner::start_from`](crate::Tuner::start_from) takes it.
    pub from: Option<PathBuf>,
    /// The run folder.
    pub out: Option<PathBuf>,
    /// Whether to go on from the trials in the run folder.
    pub resume: bool,
    /// How far floats may be from the baseline's.
    pub tolerance: Option<f64>,
    /// How long a step may take before it counts as hung.
    pub timeout: Option<Duration>,
    /// Facts about the input, which a resumed run must share.
    pub about: BTreeMap<String, String>,
    /// Facts that may differ when the run is resumed.
    pub notes: BTreeMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            search: Search::default(),
            given: BTreeSet::new(),
            streams: 2,
            trials: None,
            time: None,
            race_rounds: None,
            baseline: None,
            from: None,
            out: None,
            resume: false,
            tolerance: None,
            timeout: None,
            about: BTreeMap::new(),
            notes: BTreeMap::new(),
        }
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|cause: T::Err| cause.to_string())
}

/// Seconds, or a time with its unit.
fn duration(text: &str) -> Result<Duration, String> {
    let bare = parse(text).ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = bare.or_else(|| humantime::parse_duration(text).ok()).filter(|time| !time.is_zero());
    time.ok_or_else(|| "give a positive time, such as 30s, 5m or 1h".into())
}

impl Options {
    /// The solver, with its options and seed.
    pub fn search(&self) -> Search {
        self.search
    }

    pub(crate) fn set_search(&mut self, search: Search) {
        self.search = search;
        self.given.extend(["solver".into(), "seed".into()]);
    }

    /// Takes what the user has not given from the run that is resumed: its solver, seed, budget and limits. Any option of
    /// the solver replaces all its stored ones, and either budget replaces both.
    pub fn go_on_from(&mut self, run: &Provenance) {
        let stored = Self::of_run(run);
        let has_solver = ["solver", "strategy", "rollouts", "goal"].iter().any(|&key| self.given.contains(key));
        let mut search = if has_solver { self.search } else { stored.search };
        search.seed = if self.given.contains("seed") { self.search.seed } else { stored.search.seed };
        self.set_search(search);
        if !self.has_budget() {
            (self.trials, self.time) = (stored.trials, stored.time);
        }
        self.race_rounds = self.race_rounds.or(stored.race_rounds);
        self.tolerance = self.tolerance.or(stored.tolerance);
        self.timeout = self.timeout.or(stored.timeout);
    }

    /// The options with which a stored run was last tuned.
    fn of_run(provenance: &Provenance) -> Self {
        let mut options = Self::default();
        options.search.seed = provenance.seed;
        for key in RECORDED {
            if let Some(value) = provenance.options.get(&key.replace('_', " ")) {
                // A run that had a solver of its own records a name that is not a built-in one. The default then stays.
                drop(options.assign(key, value));
            }
        }
        if provenance.options.contains_key(STOPS_WHEN_DONE) {
            (options.trials, options.time) = (None, None);
        }
        options
    }

    /// Whether the user has limited the trials or the time.
    pub(crate) fn has_budget(&self) -> bool {
        self.trials.is_some() || self.time.is_some()
    }

    /// Sets a field from text, as in `set("time", "2m")`. `about.KEY` and `note.KEY` set facts, `resume`
    /// takes the run folder in place of `out`, and the fields of `search` go by their own names.
    ///
    /// # Errors
    /// If the key is unknown, or the value does not suit it.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.assign(key, value).map_err(|cause| Error::Input(format!("cannot set {key:?} to {value:?}: {cause}")))
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "streams" => match parse(value) {
                Ok(streams @ 1..=MAX_STREAMS) => self.streams = streams,
                _ => return Err(format!("give a number from 1 to {MAX_STREAMS}, which is the limit on streams")),
            },
            "trials" => match parse(value)? {
                0 => return Err("a tuning needs at least one trial".into()),
                trials => self.trials = Some(trials),
            },
            "time" => self.time = Some(duration(value)?),
            "seed" => self.search.seed = parse(value)?,
            "solver" => self.search.solver = parse(value)?,
            "strategy" => self.search.strategy = parse(value)?,
            "rollouts" if ["kept", "dropped"].contains(&value) => self.search.keep_rollouts = value == "kept",
            "rollouts" => return Err("it must be kept or dropped".into()),
            "goal" => self.search.goal = parse(value)?,
            "race_rounds" => self.race_rounds = Some(parse(value)?),
            "baseline" => self.baseline = Some(value.into()),
            "from" => self.from = Some(value.into()),
            "out" | "resume" => (self.out, self.resume) = (Some(value.into()), key == "resume"),
            "tolerance" => match parse(value)? {
                tolerance @ 0.0.. => self.tolerance = Some(tolerance),
                _ => return Err("it must be 0 or more".into()),
            },
            "timeout" => self.timeout = Some(duration(value)?),
            _ => match key.split_once('.') {
                Some(("about", fact)) => drop(self.about.insert(fact.into(), value.into())),
                Some(("note", fact)) => drop(self.notes.insert(fact.into(), value.into())),
                _ => {
                    let (hint, known) = (did_you_mean(key, KEYS), KEYS.join(", "));
                    return Err(format!("there is no such option{hint}; there are {known}, and about.KEY"));
                }
            },
        }
        // Only one solver has these options, so they pick it unless the user names another.
        if ["strategy", "rollouts"].contains(&key) && !self.given.contains("solver") {
            self.search.solver = SolverKind::Mcts;
        }
        self.given.insert(key.into());
        Ok(())
    }

    /// The text that sets one of `KEYS` to its present value, unless that is unset or has no effect.
    fn text(&self, key: &str) -> Option<String> {
        let is_mcts = self.search.solver == SolverKind::Mcts;
        let time = |time: Duration| humantime::format_duration(time).to_string();
        let path = |path: &PathBuf| path.to_string_lossy().into_owned();
        match key {
            "streams" => Some(self.streams.to_string()),
            "trials" => self.trials.map(|trials| trials.to_string()),
            "time" => self.time.map(time),
            "seed" => Some(self.search.seed.to_string()),
            "solver" => Some(self.search.solver.to_string()),
            "strategy" if is_mcts => Some(self.search.strategy.to_string()),
            "rollouts" if is_mcts => Some(if self.search.keep_rollouts { "kept" } else { "dropped" }.into()),
            "goal" if self.search.goal != Goal::Speed => Some(self.search.goal.to_string()),
            "race_rounds" => self.race_rounds.map(|rounds| rounds.to_string()),
            "baseline" => self.baseline.as_ref().map(path),
            "from" => self.from.as_ref().map(path),
            "out" if !self.resume => self.out.as_ref().map(path),
            "resume" if self.resume => self.out.as_ref().map(path),
            "tolerance" => self.tolerance.map(|tolerance| format!("{tolerance:e}")),
            "timeout" => self.timeout.map(time),
            _ => None,
        }
    }

    /// Writes what [`of_run`](Self::of_run) reads, and the facts.
    pub(crate) fn record_in(&self, provenance: &mut Provenance) {
        provenance.seed = self.search.seed;
        provenance.subject.clone_from(&self.about);
        provenance.options.clone_from(&self.notes);
        for key in RECORDED {
            provenance.options.extend(self.text(key).map(|text| (key.replace('_', " "), text)));
        }
    }

    /// The texts that [`set`](Self::set) would make these options from.
    pub(crate) fn texts(&self) -> BTreeMap<String, String> {
        let mut texts = BTreeMap::from_iter(KEYS.iter().filter_map(|&key| Some((key.into(), self.text(key)?))));
        texts.extend(self.about.iter().map(|(fact, value)| (format!("about.{fact}"), value.clone())));
        texts.extend(self.notes.iter().map(|(fact, value)| (format!("note.{fact}"), value.clone())));
        texts
    }

    pub(crate) fn parse(texts: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut options = Self::default();
        texts.iter().try_for_each(|(key, value)| options.set(key, value)).map(|()| options)
    }
}
