//! Options, and solvers and evaluators that are written in Python. The package wraps those so that
//! it keeps the exceptions which they raise.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu::Tuner;
use khumbu::graph::{self as core, Process};
use khumbu::search::{Effort, Evaluator, Failure, Solver};
use khumbu_front::Settings;
use pyo3::prelude::*;

use crate::graph::{Graph, Schedule, Space};
use crate::run::Run;
use crate::{raise, unreadable};

/// A solver that only repeats itself this many times has nothing left.
const REPEATS: usize = 1000;

/// The options of one tuning, and the means to stop it.
#[pyclass(frozen, module = "khumbu._native")]
pub struct Options {
    pub settings: Settings,
    /// Takes a space, and returns a solver's `propose` and `observe`.
    solver: Option<Arc<Py<PyAny>>>,
    stop: Arc<AtomicBool>,
}

#[pymethods]
impl Options {
    #[new]
    fn new(texts: Vec<(String, String)>, solver: Option<Py<PyAny>>) -> PyResult<Self> {
        let mut settings = Settings::default();
        texts.iter().try_for_each(|(key, value)| settings.set(key, value)).map_err(raise)?;
        Ok(Self { settings, solver: solver.map(Arc::new), stop: Arc::default() })
    }

    fn stop(&self) {
        self.stop.store(true, Relaxed);
    }
}

impl Options {
    /// Gives a tuner all but the settings.
    pub fn adjust<S>(&self, tuner: Tuner<S>) -> Tuner<S> {
        // Python runs its signal handlers only when it is asked to, or runs code.
        let tuner = tuner.stop_on(Arc::clone(&self.stop)).progress(|_| {
            Python::attach(|py| py.check_signals().unwrap_or_else(|error| error.write_unraisable(py, None)));
        });
        let Some(make) = self.solver.clone() else { return tuner };
        tuner.solver(move |space| {
            let graph = space.graph().clone();
            let methods = Python::attach(|py| make.call1(py, (Space(space.into()),))?.extract(py));
            Foreign { methods: methods.ok(), graph, seen: HashSet::new() }
        })
    }
}

struct Foreign {
    methods: Option<(Py<PyAny>, Py<PyAny>)>,
    graph: core::Graph,
    seen: HashSet<u64>,
}

impl Solver for Foreign {
    fn propose(&mut self) -> Option<core::Schedule> {
        let (propose, _) = self.methods.as_ref()?;
        let ask =
            |_| Python::attach(|py| propose.bind(py).call0().ok()?.cast::<Schedule>().ok()?.get().of(&self.graph).ok());
        (0..REPEATS).map_while(ask).find(|schedule| !self.seen.contains(&schedule.fingerprint()))
    }

    fn observe(&mut self, schedule: &core::Schedule, seconds: Option<f64>) {
        self.seen.insert(schedule.fingerprint());
        let told = (Schedule::new(&self.graph, schedule), seconds);
        self.methods = self.methods.take().filter(|(_, observe)| Python::attach(|py| observe.call1(py, told).is_ok()));
    }
}

/// Its function returns seconds, or the cause of a failure.
struct Function<'a>(&'a core::Graph, Py<PyAny>, &'a AtomicBool);

impl Evaluator for Function<'_> {
    fn effort(&self) -> Effort {
        Effort::COSTLY
    }

    fn sample(&mut self, schedule: &core::Schedule) -> Result<f64, Failure> {
        Python::attach(|py| {
            let answer = self
                .1
                .bind(py)
                .call1((Schedule::new(self.0, schedule),))
                .map_err(|cause| Failure::Fatal(cause.to_string()))?;
            answer.extract().map_err(|_: PyErr| {
                if self.2.load(Relaxed) { Failure::Interrupted } else { Failure::Trial(answer.to_string()) }
            })
        })
    }
}

#[pyfunction]
pub fn tune_graph(py: Python<'_>, graph: &Graph, evaluate: Py<PyAny>, options: &Options) -> PyResult<Run> {
    let evaluator = Function(&graph.0, evaluate, &options.stop);
    py.detach(|| options.adjust(Tuner::external(&graph.0, evaluator).options(options.settings.clone())).tune())
        .map(Run)
        .map_err(raise)
}

#[pyfunction]
pub fn replay(py: Python<'_>, graph: &Graph, recording: PathBuf, options: &Options) -> PyResult<Run> {
    if options.solver.is_some() {
        return Err(unreadable("a recording can be searched only by a built-in solver"));
    }
    let recording = khumbu::store::read_recording(&graph.0, &recording).map_err(unreadable)?;
    py.detach(|| options.adjust(Tuner::replay(recording).options(options.settings.clone())).tune())
        .map(Run)
        .map_err(raise)
}
