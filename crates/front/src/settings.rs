//! A tuner's options, by name and as text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use khumbu::graph::did_you_mean;
use khumbu::search::Search;
use khumbu::{Error, Tuner};

const KEYS: [&str; 13] = [
    "streams",
    "trials",
    "time",
    "seed",
    "solver",
    "strategy",
    "goal",
    "race_rounds",
    "baseline",
    "out",
    "resume",
    "tolerance",
    "timeout",
];

/// The options that have been set.
#[derive(Clone, Default)]
pub struct Settings {
    search: Search,
    streams: Option<usize>,
    trials: Option<usize>,
    time: Option<Duration>,
    race_rounds: Option<usize>,
    baseline: Option<String>,
    /// The run folder, and whether to resume it.
    folder: Option<(String, bool)>,
    tolerance: Option<f64>,
    timeout: Option<Duration>,
    about: BTreeMap<String, String>,
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|cause: T::Err| cause.to_string())
}

/// Seconds, or a time with its unit.
fn duration(text: &str) -> Result<Duration, String> {
    match parse(text) {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string()),
        Err(_) => parse::<humantime::Duration>(text).map(Into::into),
    }
}

impl Settings {
    /// Sets one option.
    ///
    /// # Errors
    /// If the key is unknown, or the value does not suit it.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let mut set = || {
            match key {
                "streams" => self.streams = Some(parse(value)?),
                "trials" => self.trials = Some(parse(value)?),
                "time" => self.time = Some(duration(value)?),
                "seed" => self.search.seed = parse(value)?,
                "solver" => self.search.solver = parse(value)?,
                "strategy" => self.search.strategy = parse(value)?,
                "goal" => self.search.goal = parse(value)?,
                "race_rounds" => self.race_rounds = Some(parse(value)?),
                "baseline" => self.baseline = Some(value.into()),
                "out" | "resume" => self.folder = Some((value.into(), key == "resume")),
                "tolerance" => {
                    let tolerance = Some(parse(value)?).filter(|&tolerance| tolerance >= 0.0);
                    self.tolerance = Some(tolerance.ok_or("it must be 0 or more")?);
                }
                "timeout" => self.timeout = Some(duration(value)?),
                _ => {
                    let unknown = || {
                        format!(
                            "there is no such option{}; there are {}, and about.KEY",
                            did_you_mean(key, KEYS),
                            KEYS.join(", ")
                        )
                    };
                    self.about.insert(key.strip_prefix("about.").ok_or_else(unknown)?.into(), value.into());
                }
            }
            Ok::<_, String>(())
        };
        set().map_err(|cause| Error::Input(format!("cannot set {key:?} to {value:?}: {cause}")))
    }

    /// Gives a tuner the options.
    pub fn apply<S>(&self, tuner: Tuner<S>) -> Tuner<S> {
        let mut tuner =
            self.about.iter().fold(tuner.search(self.search), |tuner, (key, value)| tuner.about(key, value));
        tuner = self.streams.into_iter().fold(tuner, Tuner::streams);
        tuner = self.trials.into_iter().fold(tuner, Tuner::trials);
        tuner = self.time.into_iter().fold(tuner, Tuner::time);
        tuner = self.race_rounds.into_iter().fold(tuner, Tuner::race_rounds);
        tuner = self.baseline.iter().fold(tuner, Tuner::baseline);
        tuner = self.tolerance.into_iter().fold(tuner, Tuner::tolerance);
        tuner = self.timeout.into_iter().fold(tuner, Tuner::timeout);
        match &self.folder {
            Some((folder, true)) => tuner.resume(folder),
            Some((folder, false)) => tuner.out(folder),
            None => tuner,
        }
    }
}
