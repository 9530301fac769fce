//! A tuner's options, and what follows from them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use khumbu_core::{Graph, Process, Run, Schedule, Source, Space};
use khumbu_runtime::{Error, Step};
use khumbu_search::{Evaluator, Search, Solver};

use crate::drive::drive;
use crate::online::Meter;
use crate::{Progress, file_error, provenance};

/// The budget of anything but a program, if none is set.
const DEFAULT_TRIALS: usize = 100;

type MakeSolver = Box<dyn FnOnce(Space) -> Box<dyn Solver> + Send>;

#[derive(Default)]
pub(crate) struct Options {
    pub search: Search,
    pub solver: Option<MakeSolver>,
    pub streams: usize,
    pub trials: Option<usize>,
    pub time: Option<Duration>,
    pub race_rounds: Option<usize>,
    pub baseline: Option<PathBuf>,
    pub out: Option<PathBuf>,
    pub resume: bool,
    pub subject: BTreeMap<String, String>,
    pub notes: BTreeMap<String, String>,
    pub hardware: BTreeMap<String, String>,
    pub progress: Option<Box<dyn FnMut(Progress) + Send>>,
    pub stop: Arc<AtomicBool>,
    pub tolerance: Option<f64>,
    pub timeout: Option<Duration>,
}

impl Options {
    /// Collective: notes what a step runs on, and takes rank 0's limits.
    pub fn for_step(mut self, step: &Step) -> Result<Self, Error> {
        let ranks = khumbu_runtime::ranks(step);
        let limits = ranks.share(&crate::orders::encode(&(self.tolerance.map(f64::to_bits), self.timeout)), 0)?;
        let (tolerance, timeout): (Option<u64>, _) = serde_json::from_str(&limits).unwrap_or_default();
        (self.tolerance, self.timeout) = (tolerance.map(f64::from_bits), timeout);
        self.subject.extend(
            [("ranks", ranks.size()), ("streams", self.streams)].map(|(key, count)| (key.into(), count.to_string())),
        );
        self.subject.extend(step.gpu().map(|_| ("device".into(), "cuda".into())));
        self.hardware = provenance::hardware(step.gpu());
        Ok(self)
    }

    /// The baseline, and where it is from. `own` is the program's.
    pub fn baseline(&self, graph: &Graph, own: Option<Schedule>) -> Result<(Schedule, String), Error> {
        let Some(path) = &self.baseline else {
            let plain = || (graph.default_schedule(), "declaration order on one stream".into());
            return Ok(own.map_or_else(plain, |own| (own, "the program's own schedule".into())));
        };
        let schedule = khumbu_store::read_schedule(graph, path).map_err(file_error)?;
        Ok((schedule.canonical(), format!("the schedule in {}", path.display())))
    }

    /// A step's space, and its baseline.
    pub fn space_of(&self, step: &Step) -> Result<(Space, (Schedule, String)), Error> {
        let space = Space::new(step.graph(), self.streams)?.with_priorities(step.gpu().is_some());
        let mut baseline = self.baseline(step.graph(), khumbu_runtime::baseline(step, self.streams)?)?;
        baseline.0.original = step.has_original();
        if step.has_original() {
            baseline.1 = "the program's original step".into();
        }
        Ok((space, baseline))
    }

    pub fn search(
        mut self,
        space: Space,
        baseline: (Schedule, String),
        evaluator: &mut dyn Evaluator,
        meter: Option<&Meter>,
    ) -> Result<Run, Error> {
        let (graph, custom) = (space.graph().clone(), self.solver.is_some());
        let solver = match self.solver.take() {
            Some(make) => make(space),
            None => self.search.build(space),
        };
        drive(self, &graph, (solver, custom), Some(baseline), Source::Measured, evaluator, meter)
    }

    /// The options for tuning what is not a program.
    pub fn without_step(mut self) -> Self {
        self.trials = self.trials.or(self.time.is_none().then_some(DEFAULT_TRIALS));
        self.hardware = provenance::hardware(None);
        self
    }
}
