//! `khumbu._native`, on which the Python package in `package/` is built.

mod graph;
mod ranks;
mod run;
mod running;
mod session;
mod tuning;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(khumbu, Error, PyException, "Something failed while running or tuning.");
pyo3::create_exception!(khumbu, InputError, Error, "A declaration, a file or an option is wrong.");

fn raise(error: impl Into<khumbu::Error>) -> PyErr {
    match error.into() {
        khumbu::Error::Input(cause) => InputError::new_err(cause),
        other => Error::new_err(other.to_string()),
    }
}

fn unreadable(error: impl ToString) -> PyErr {
    InputError::new_err(error.to_string())
}

/// Runs the `khumbu` command, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> i32 {
    py.detach(|| khumbu_cli::main(arguments)).into()
}

/// How many threads the calling op may use. Device ops on streams that run side by side share the rank's threads.
#[pyfunction]
fn threads() -> usize {
    khumbu_front::threads()
}

/// The index of the calling device op's stream, from 0. Ops with the same index never run at the same time.
#[pyfunction]
fn stream_index() -> usize {
    khumbu_front::stream_index()
}

/// Calls a function that allocates GPU memory, which a capture on this thread then does not forbid.
#[pyfunction]
fn allocating_in_capture(allocate: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    khumbu::cuda::allocating_in_capture(|| allocate.call0()).map_err(raise)?
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("InputError", module.py().get_type::<InputError>())?;
    module.add_class::<graph::Graph>()?;
    module.add_class::<graph::Schedule>()?;
    module.add_class::<graph::Space>()?;
    module.add_class::<graph::State>()?;
    module.add_class::<graph::Decision>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<run::Trial>()?;
    module.add_class::<run::Rules>()?;
    module.add_class::<run::TimeClass>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<tuning::Options>()?;
    module.add_function(wrap_pyfunction!(tuning::tune_graph, module)?)?;
    module.add_function(wrap_pyfunction!(tuning::replay, module)?)?;
    module.add_function(wrap_pyfunction!(running::hand_over, module)?)?;
    module.add_function(wrap_pyfunction!(running::end_step, module)?)?;
    module.add_function(wrap_pyfunction!(allocating_in_capture, module)?)?;
    module.add_function(wrap_pyfunction!(stream_index, module)?)?;
    module.add_function(wrap_pyfunction!(running::step_number, module)?)?;
    module.add_function(wrap_pyfunction!(threads, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
