//! A program, by addresses and text. The package keeps alive the arrays and streams behind those.

use std::cell::RefCell;
use std::ffi::c_void;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::ThreadId;

use khumbu::Error;
use khumbu::graph::loops::{Ends, Slice};
use khumbu_front::{self as front, Array, Coordinator, Element, Number, Reach};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::graph::{Graph, Schedule};
use crate::ranks::Ranks;
use crate::run::Run;
use crate::tuning::Options;
use crate::{raise, unreadable};

/// A session that only the thread which made it reaches.
struct Owned(ThreadId, std::mem::ManuallyDrop<RefCell<Option<front::Session>>>);

// SAFETY: `get` is the only way in, and refuses other threads. Nothing is dropped on them, because
// nothing is dropped at all but through `get`.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Owned {
    fn get(&self) -> Result<std::cell::RefMut<'_, Option<front::Session>>, Error> {
        let own = (self.0 == std::thread::current().id()).then(|| self.1.try_borrow_mut().ok()).flatten();
        own.ok_or_else(|| {
            Error::Input("a program cannot be called from its own ops, or from another thread than made it".into())
        })
    }
}

/// It is freed by `close`.
#[pyclass(frozen, module = "khumbu._native")]
pub struct Session(Owned);

/// A buffer's name, its region as the start, end, step and singleness of each dimension, and whether it is only read.
type Reached = (String, Vec<(usize, usize, usize, bool)>, bool);

/// As `Reached`, for a loop. `_loops.py` explains the windows.
type LoopReached = (String, Vec<(&'static str, i64, i64, i64)>, bool);

fn loop_reached(reach: front::LoopReach) -> LoopReached {
    let window = |window| match window {
        front::Window::Single(element) => ("single", element as i64, 0, 0),
        front::Window::Fixed(start, end, step) => ("fixed", start as i64, end as i64, step as i64),
        front::Window::Moving(index, low, high, Ends::Inside) => ("moving", index as i64, low, high),
        front::Window::Moving(index, low, high, Ends::Clamped(_)) => ("clamp", index as i64, low, high),
        front::Window::Moving(index, low, high, Ends::Periodic(_)) => ("wrap", index as i64, low, high),
    };
    (reach.buffer, reach.windows.into_iter().map(window).collect(), reach.read_only)
}

fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

fn element_of((kind, size, count): (char, usize, usize)) -> Element {
    let number = match kind {
        'f' => Element::Real(size).numbers().0,
        'g' if size == Number::LONG_DOUBLE.size() => Number::LONG_DOUBLE,
        'E' => Number::BF16,
        'i' => Number::Signed(size),
        'u' => Number::Unsigned(size),
        _ => Number::Bytes(size),
    };
    Element::Of(number, count)
}

/// Calls a `body` that returns `None`, or the cause of its failure.
fn call<'py>(body: &Bound<'py, PyAny>, arguments: impl PyCallArgs<'py>) -> Result<(), String> {
    let py = body.py();
    let answer = match front::are_traps_masked() {
        true => py
            .import("khumbu._exceptions")
            .and_then(|module| module.call_method1("without_traps", (body,))?.call1(arguments)),
        false => body.call1(arguments),
    };
    let failure = answer.and_then(|answer| answer.extract::<Option<String>>());
    failure.unwrap_or_else(|cause| Some(cause.to_string())).map_or(Ok(()), Err)
}

fn callback(body: Py<PyAny>) -> front::Callback {
    Arc::new(move |stream, tag| Python::attach(|py| call(body.bind(py), (stream.expose_provenance(), tag))))
}

impl Session {
    /// Other threads run ops and solvers meanwhile, so the interpreter is let go.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut front::Session) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        py.detach(|| work(self.0.get()?.as_mut().ok_or_else(|| Error::Input("the program is closed".into()))?))
            .map_err(raise)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(name: &str, ranks: Option<Bound<'_, PyAny>>, cuda: bool) -> PyResult<Self> {
        let ranks = ranks.map(Ranks::new).transpose()?.map(|ranks| Rc::new(ranks) as Rc<dyn Coordinator>);
        let session = RefCell::new(Some(front::Session::new(name, ranks, cuda).map_err(raise)?.in_python()));
        Ok(Self(Owned(std::thread::current().id(), std::mem::ManuallyDrop::new(session))))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.get().map(|mut session| *session = None)).map_err(raise)
    }

    /// `element` is a kind, a size and a count, as in a `Field` of the package.
    fn buffer(
        &self,
        py: Python<'_>,
        name: String,
        address: usize,
        element: (char, usize, usize),
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> PyResult<()> {
        let element = element_of(element);
        let array = Array { name, element, shape, lower: Vec::new(), column_major: false, strides };
        // SAFETY: the package takes all this from an array that it keeps.
        self.with(py, |session| unsafe { session.buffer(array, pointer(address)) })
    }

    fn field(
        &self,
        py: Python<'_>,
        buffer: &str,
        name: &str,
        offset: usize,
        element: (char, usize, usize),
    ) -> PyResult<()> {
        self.with(py, |session| session.field(buffer, name, offset, element_of(element), 1))
    }

    fn rebind(&self, py: Python<'_>, name: &str, address: usize) -> PyResult<()> {
        // SAFETY: the package has compared the arrays' layouts, and keeps the new one.
        self.with(py, |session| unsafe { session.rebind(name, pointer(address)) })
    }

    fn swap(&self, py: Python<'_>, a: &str, b: &str) -> PyResult<()> {
        self.with(py, |session| session.swap(a, b))
    }

    fn op(
        &self,
        py: Python<'_>,
        name: &str,
        kind: &str,
        clauses: &str,
        body: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Reached>> {
        let kind = serde_json::from_value(kind.into()).map_err(unreadable)?;
        let index = |Slice { span, single }: Slice| (span.start, span.end, span.step, single);
        let reached = |reach: Reach| (reach.buffer, reach.region.into_iter().map(index).collect(), reach.read_only);
        Ok(self
            .with(py, |session| session.op(name, kind, clauses, body.map(callback)))?
            .into_iter()
            .map(reached)
            .collect())
    }

    /// Returns how many indices the loop has, and what it reaches. `body` returns `None`, or the cause of its failure.
    fn add_loop(
        &self,
        py: Python<'_>,
        name: &str,
        clauses: &str,
        body: Py<PyAny>,
    ) -> PyResult<(usize, Vec<LoopReached>)> {
        let body: front::LoopCallback = Box::new(move |stream, tile| {
            let arguments = (stream.expose_provenance(), <(_, _, _)>::from(tile.from), <(_, _, _)>::from(tile.to));
            Python::attach(|py| call(body.bind(py), arguments))
        });
        let parsed = self.with(py, |session| session.add_loop(name, clauses, false, body))?;
        Ok((parsed.declared.indices.len(), parsed.reaches.into_iter().map(loop_reached).collect()))
    }

    /// The lists hold 64-bit integers.
    fn add_map(&self, py: Python<'_>, name: &str, offsets: Option<&[u8]>, indices: &[u8]) -> PyResult<()> {
        let integers = |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|&one| i64::from_ne_bytes(one)));
        let map = khumbu::graph::loops::Map::new(name, offsets.map(integers).as_deref(), integers(indices), 0);
        self.with(py, |session| session.add_map(map))
    }

    fn spoil(&self, py: Python<'_>, cause: String) -> PyResult<()> {
        self.with(py, |session| {
            session.spoil(&Error::Input(cause));
            Ok(())
        })
    }

    fn end(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, front::Session::end)
    }

    /// `values` is JSON, and `chosen` gets an index in place of a tag.
    fn parameter(&self, py: Python<'_>, name: &str, values: &str, chosen: Py<PyAny>) -> PyResult<()> {
        let (values, chosen) = (serde_json::from_str(values).map_err(unreadable)?, callback(chosen));
        self.with(py, |session| session.parameter(name, values, move |index| drop(chosen(pointer(0), index as i32))))
    }

    fn constraint(&self, py: Python<'_>, expression: &str) -> PyResult<()> {
        self.with(py, |session| session.hook(|program| program.constraint(expression)))
    }

    fn equivalent(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.with(py, |session| session.hook(|program| program.equivalent(name)))
    }

    fn output(&self, py: Python<'_>, name: &str, rewritten: bool) -> PyResult<()> {
        self.with(py, |session| session.output(name, rewritten))
    }

    fn baseline(&self, py: Python<'_>, order: &str) -> PyResult<()> {
        self.with(py, |session| session.baseline(order))
    }

    fn original(&self, py: Python<'_>, body: Py<PyAny>) -> PyResult<()> {
        let body = callback(body);
        self.with(py, |session| session.hook(|program| program.original(move |_| body(pointer(0), -1))))
    }

    fn on_reset(&self, py: Python<'_>, body: Py<PyAny>) -> PyResult<()> {
        let body = callback(body);
        self.with(py, |session| session.hook(|program| program.on_reset(move |_| body(pointer(0), -1))))
    }

    fn verify(&self, py: Python<'_>, body: Py<PyAny>) -> PyResult<()> {
        let body = callback(body);
        self.with(py, |session| session.hook(|program| program.verify(move |_| body(pointer(0), -1))))
    }

    fn longest_batch(&self, py: Python<'_>, steps: usize) -> PyResult<()> {
        self.with(py, |session| session.hook(|program| program.longest_batch(steps)))
    }

    fn adopt_stream(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the package keeps the stream's owner.
        self.with(py, |session| unsafe { session.adopt_stream(pointer(stream)) })
    }

    fn start_after(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the caller holds the stream's owner.
        self.with(py, |session| unsafe { session.built()?.start_after(pointer(stream)) })
    }

    /// The ordinal of the program's GPU.
    fn gpu(&self, py: Python<'_>) -> PyResult<Option<i32>> {
        self.with(py, |session| Ok(session.gpu().map(khumbu::cuda::Gpu::ordinal)))
    }

    fn wait_for_stream(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: an array has just named the stream.
        self.with(py, |session| session.gpu().map_or(Ok(()), |gpu| unsafe { gpu.wait_for_stream(pointer(stream)) }))
    }

    fn follow_streams(&self, py: Python<'_>, streams: Vec<usize>) -> PyResult<()> {
        self.with(py, |session| {
            if let Some(gpu) = session.gpu() {
                // SAFETY: the package sets the list only for the length of a call that runs steps.
                unsafe { gpu.follow_streams(&Vec::from_iter(streams.iter().copied().map(pointer))) };
            }
            Ok(())
        })
    }

    /// Collective: fails on all ranks if any has a mistake.
    fn agree(&self, py: Python<'_>, mistake: Option<String>) -> PyResult<()> {
        self.with(py, |session| session.agree(mistake.map(Error::Input).map_or(Ok(()), Err)))
    }

    fn tune(&self, py: Python<'_>, options: &Options) -> PyResult<()> {
        self.with(py, |session| {
            session.settings = options.settings.clone();
            session.tune(|tuner| options.adjust(tuner))
        })
    }

    fn tune_online(&self, py: Python<'_>, steps: usize, options: &Options) -> PyResult<()> {
        self.with(py, |session| {
            session.settings = options.settings.clone();
            session.tune_online(steps, |tuner| options.adjust(tuner))
        })
    }

    fn load(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.with(py, |session| session.load(&path))
    }

    fn check(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.with(py, front::Session::check)
    }

    fn step(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, front::Session::step)
    }

    fn allow_threads(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, front::Session::allow_threads)
    }

    fn run_ahead(&self, py: Python<'_>, steps: usize) -> PyResult<()> {
        self.with(py, |session| session.hook(|program| program.run_ahead_by(steps)))
    }

    fn swap_each_step(&self, py: Python<'_>, a: &str, b: &str) -> PyResult<()> {
        self.with(py, |session| session.swap_each_step(a, b))
    }

    /// In a callback, this is where the buffer is in that callback's step.
    fn address(&self, py: Python<'_>, name: &str) -> PyResult<usize> {
        match front::address(name) {
            Some(found) => found.map(|address| address.addr()).map_err(raise),
            None => self.with(py, |session| session.address(name).map(|address| address.addr())),
        }
    }

    fn launch(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, front::Session::launch)
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, front::Session::finish)
    }

    fn ended_early(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |session| Ok(session.ended_early()))
    }

    fn is_settled(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |session| Ok(session.is_settled()))
    }

    fn record(&self, py: Python<'_>) -> PyResult<Option<Run>> {
        self.with(py, |session| Ok(session.record().cloned().map(Run)))
    }

    fn graph(&self, py: Python<'_>) -> PyResult<Graph> {
        self.with(py, |session| Ok(Graph(session.built()?.graph().clone())))
    }

    fn schedule(&self, py: Python<'_>) -> PyResult<Schedule> {
        self.with(py, |session| session.built().map(|step| Schedule::new(step.graph(), step.schedule())))
    }
}
