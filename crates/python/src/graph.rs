//! Graphs, schedules and the decision process.

use std::path::PathBuf;
use std::sync::Arc;

use khumbu::graph::{self as core, Process};
use pyo3::prelude::*;

use crate::{raise, unreadable};

fn from_python(value: &Bound<'_, PyAny>) -> PyResult<String> {
    value.py().import("json")?.call_method1("dumps", (value,))?.extract()
}

pub fn to_python(py: Python<'_>, value: serde_json::Value) -> PyResult<Bound<'_, PyAny>> {
    py.import("json")?.call_method1("loads", (value.to_string(),))
}

/// Ops and their dependencies. `Graph(spec)` takes what a graph file holds, as a dict.
#[pyclass(frozen, module = "khumbu")]
pub struct Graph(pub core::Graph);

#[pymethods]
impl Graph {
    #[new]
    fn new(spec: &Bound<'_, PyAny>) -> PyResult<Self> {
        core::Graph::written(khumbu::store::from_json(&from_python(spec)?).map_err(unreadable)?)
            .map(Self)
            .map_err(raise)
    }

    /// Reads a graph file.
    #[staticmethod]
    fn read(path: PathBuf) -> PyResult<Self> {
        khumbu::store::read_graph(&path).map(Self).map_err(unreadable)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.spec().name
    }

    /// Each op's name and kind, for every alternative.
    #[getter]
    fn ops(&self) -> Vec<(String, String)> {
        self.0.ops().iter().map(|op| (op.name.clone(), op.kind.to_string())).collect()
    }

    /// The schedule that a dict in the form of best.json describes. One that is not legal is refused.
    fn schedule(&self, named: &Bound<'_, PyAny>) -> PyResult<Schedule> {
        let schedule =
            self.0.resolve(&khumbu::store::from_json(&from_python(named)?).map_err(unreadable)?).map_err(raise)?;
        Ok(Schedule::new(&self.0, &schedule))
    }

    /// The graph in Graphviz's language.
    fn to_dot(&self) -> String {
        khumbu::explain::graph_to_dot(&self.0)
    }

    fn __repr__(&self) -> String {
        format!("<Graph {:?} of {} ops>", self.name(), self.0.ops().len())
    }
}

/// A legal way to run a graph. Two are equal if they differ only in the numbers of streams and events.
#[pyclass(frozen, module = "khumbu")]
#[derive(Clone)]
pub struct Schedule(core::Graph, core::Candidate);

impl Schedule {
    pub fn new(graph: &core::Graph, schedule: &(impl Clone + Into<core::Candidate>)) -> Self {
        Self(graph.clone(), schedule.clone().into().canonical())
    }

    /// The schedule as one of `graph`'s, which need not be the one that it was made for.
    pub fn of(&self, graph: &core::Graph) -> PyResult<core::Schedule> {
        graph.resolve(&self.0.name(&self.1)).map(core::Candidate::into_schedule).map_err(raise)
    }
}

#[pymethods]
impl Schedule {
    /// The schedule in the form of best.json.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, serde_json::json!(self.0.name(&self.1)))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0.name(&self.1) == other.0.name(&other.1)
    }

    fn __hash__(&self) -> u64 {
        self.1.fingerprint()
    }

    fn __repr__(&self) -> String {
        let made = self.0.choices().iter().zip(&self.1.choices);
        let choices =
            made.filter_map(|(choice, value)| Some(format!("{} = {}", choice.name, choice.values[(*value)?])));
        let actions = self.0.describe(&self.1).into_iter().map(|(lane, action)| format!("{lane:>9}  {action}"));
        choices.chain(self.0.describe_loops(&self.1.choices)).chain(actions).collect::<Vec<_>>().join("\n")
    }
}

/// The decision process that generates a graph's schedules on some streams.
#[pyclass(frozen, module = "khumbu")]
pub struct Space(pub Arc<core::Space>);

/// A partial schedule.
#[pyclass(frozen, module = "khumbu")]
pub struct State(Arc<core::Space>, core::State);

/// One move. `op` is the op that it issues, if any, and `stream` that op's stream.
#[pyclass(frozen, module = "khumbu", eq, hash)]
#[derive(PartialEq, Hash)]
pub struct Decision {
    own: core::Decision,
    words: String,
    #[pyo3(get)]
    op: Option<String>,
    #[pyo3(get)]
    stream: Option<usize>,
}

#[pymethods]
impl Decision {
    fn __repr__(&self) -> &str {
        &self.words
    }
}

impl Space {
    fn moves(&self, state: &State) -> PyResult<Vec<core::Decision>> {
        Arc::ptr_eq(&self.0, &state.0)
            .then(|| self.0.decisions(&state.1))
            .ok_or_else(|| unreadable("the state is of another space"))
    }
}

#[pymethods]
impl Space {
    #[new]
    #[pyo3(signature = (graph, streams = 2))]
    fn new(graph: &Graph, streams: usize) -> PyResult<Self> {
        Ok(Self(core::Space::new(&graph.0, streams).map_err(raise)?.into()))
    }

    #[getter]
    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone())
    }

    /// The number of schedules without their syncs, and whether it is exact.
    fn orders<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, bool)> {
        let orders = py.detach(|| self.0.orders());
        // `int` refuses text of more than 4,300 digits.
        let count = py.import("decimal")?.call_method1("Decimal", (orders.count,))?.call_method0("__int__")?;
        Ok((count, orders.exact))
    }

    /// The state before any decision.
    fn initial(&self) -> State {
        State(Arc::clone(&self.0), self.0.initial())
    }

    /// The moves from a state, in a stable order. There are none exactly when its schedule is complete.
    fn decisions(&self, state: &State) -> PyResult<Vec<Decision>> {
        let decision = |own: core::Decision| {
            let (op, stream) = match own {
                core::Decision::Issue { op, stream } => (Some(self.0.graph().ops()[op].name.clone()), stream),
                _ => (None, None),
            };
            Decision { own, words: self.0.describe(own), op, stream }
        };
        Ok(self.moves(state)?.into_iter().map(decision).collect())
    }

    /// The state after one of its decisions.
    fn apply(&self, state: &State, decision: &Decision) -> PyResult<State> {
        if !self.moves(state)?.contains(&decision.own) {
            return Err(unreadable(format!("{:?} is not one of the state's decisions", decision.words)));
        }
        Ok(State(Arc::clone(&self.0), self.0.apply(&state.1, decision.own)))
    }

    /// The schedule of a state that has no decisions left.
    fn schedule(&self, state: &State) -> PyResult<Schedule> {
        if !self.moves(state)?.is_empty() {
            return Err(unreadable("the state still has decisions, so its schedule is not complete"));
        }
        Ok(Schedule::new(self.0.graph(), &self.0.schedule(&state.1)))
    }
}
