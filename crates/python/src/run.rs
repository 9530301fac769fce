//! A tuning's trials, its rules and its report.

use std::path::PathBuf;

use khumbu::{explain, graph as core};
use pyo3::prelude::*;

use crate::graph::{Graph, Schedule, to_python};
use crate::unreadable;

/// A schedule, with its seconds a step or the cause of its failure.
#[pyclass(frozen, get_all, module = "khumbu")]
pub struct Trial {
    schedule: Schedule,
    seconds: Option<f64>,
    error: Option<String>,
}

/// One tuning. As a string it is the verdict, and in a notebook it shows its report.
#[pyclass(frozen, module = "khumbu")]
pub struct Run(pub core::Run);

fn none_succeeded() -> PyErr {
    unreadable("the run has no successful trial")
}

#[pymethods]
impl Run {
    /// Reads a run folder.
    #[staticmethod]
    fn read(folder: PathBuf) -> PyResult<Self> {
        khumbu::store::load_run(&folder).map(Self).map_err(unreadable)
    }

    #[getter]
    fn graph(&self) -> Graph {
        Graph(self.0.graph.clone())
    }

    #[getter]
    fn trials(&self) -> Vec<Trial> {
        let trial = |(index, trial): (usize, &core::Trial)| Trial {
            schedule: Schedule::new(&self.0.graph, &trial.schedule),
            seconds: trial.seconds().filter(|_| self.0.failure(index).is_none()),
            error: self.0.failure(index).map(String::from),
        };
        self.0.trials.iter().enumerate().map(trial).collect()
    }

    #[getter]
    fn best(&self) -> PyResult<Schedule> {
        Ok(Schedule::new(&self.0.graph, &self.0.trials[self.0.best().ok_or_else(none_succeeded)?].schedule))
    }

    #[getter]
    fn best_seconds(&self) -> PyResult<f64> {
        self.0.best_seconds().ok_or_else(none_succeeded)
    }

    #[getter]
    fn baseline_seconds(&self) -> Option<f64> {
        self.0.baseline_seconds()
    }

    #[getter]
    fn speedup(&self) -> Option<f64> {
        self.0.speedup()
    }

    /// The race's 95% interval, if there was a race.
    #[getter]
    fn speedup_interval(&self) -> Option<(f64, f64)> {
        Some(self.0.summary.as_ref()?.verdict.as_ref()?.speedup_interval.into())
    }

    /// Whether a race showed a gain beyond noise.
    #[getter]
    fn significant(&self) -> bool {
        self.0.summary.iter().flat_map(|summary| &summary.verdict).any(|verdict| verdict.significant)
    }

    /// After tuning in a time loop: the step from which that has paid for itself, if it gained.
    #[getter]
    fn break_even(&self) -> Option<u64> {
        self.0.summary.as_ref()?.break_even
    }

    /// How the run was made, as in run.json. Its `source` says whether times were measured or replayed.
    #[getter]
    fn provenance<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, serde_json::json!(self.0.provenance))
    }

    /// Finds the classes of time, and the rules that tell them apart.
    fn rules(&self, py: Python<'_>) -> PyResult<Rules> {
        Ok(Rules(self.0.graph.clone(), py.detach(|| explain::Rules::of(&self.0)).ok_or_else(none_succeeded)?))
    }

    /// The report, as a page of HTML.
    fn report(&self, py: Python<'_>) -> String {
        py.detach(|| explain::report(&self.0))
    }

    /// A C header that runs the best schedule.
    fn to_c(&self) -> PyResult<String> {
        explain::to_c(&self.0).ok_or_else(none_succeeded)
    }

    /// A frame keeps the report's styles from the notebook's.
    fn _repr_html_(&self, py: Python<'_>) -> PyResult<String> {
        let page = py.import("html")?.call_method1("escape", (self.report(py),))?;
        Ok(format!(
            r#"<iframe title="Khumbu report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>"#
        ))
    }

    fn __repr__(&self) -> String {
        explain::verdict(&self.0)
    }
}

/// Trials of about the same time, and the rules that lead to it.
#[pyclass(frozen, get_all, module = "khumbu")]
pub struct TimeClass {
    min_seconds: f64,
    max_seconds: f64,
    trials: usize,
    rules: Vec<String>,
}

/// Why some schedules are faster than others. As a string it is what `khumbu rules` prints.
#[pyclass(frozen, module = "khumbu")]
pub struct Rules(core::Graph, explain::Rules);

#[pymethods]
impl Rules {
    /// The classes, fastest first.
    #[getter]
    fn classes(&self) -> Vec<TimeClass> {
        let class = |class: &explain::Class| TimeClass {
            min_seconds: class.min_seconds,
            max_seconds: class.max_seconds,
            trials: class.trials,
            rules: class.rules.iter().map(ToString::to_string).collect(),
        };
        self.1.classes.iter().map(class).collect()
    }

    /// The cross-validated accuracy, unless there is only one class.
    #[getter]
    fn accuracy(&self) -> Option<f64> {
        self.1.accuracy
    }

    /// The index of a schedule's class.
    fn predict(&self, schedule: &Schedule) -> PyResult<usize> {
        Ok(self.1.predict(&schedule.of(&self.0)?))
    }

    fn __repr__(&self) -> String {
        self.1.to_string()
    }
}
