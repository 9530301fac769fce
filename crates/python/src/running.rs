//! What the function of an op can ask of the executor while it runs.

use std::rc::Rc;

use khumbu::{Error, Request};
use pyo3::prelude::*;

use crate::raise;

/// A function that takes whether to block. It returns whether the requests are done, or the cause of a failure.
struct Requests(Py<PyAny>);

impl Requests {
    fn advance(&self, block: bool) -> Result<bool, Error> {
        Python::attach(|py| {
            let answer = self.0.call1(py, (block,)).map_err(|cause| Error::Failed(cause.to_string()))?;
            answer.extract::<bool>(py).map_err(|_| Error::Failed(answer.to_string()))
        })
    }
}

impl Request for Requests {
    fn test(&self) -> Result<bool, Error> {
        self.advance(false)
    }

    fn wait(&self) -> Result<(), Error> {
        self.advance(true).map(drop)
    }
}

/// Leaves the requests of the running post to its wait.
#[pyfunction]
pub fn hand_over(advance: Py<PyAny>) -> PyResult<()> {
    khumbu_front::hand_over(Rc::new(Requests(advance))).map_err(raise)
}

/// In a host op with `may_end=True`, or in the original step: ends the step on all ranks, once that returns.
#[pyfunction]
pub fn end_step() -> PyResult<()> {
    khumbu_front::end_step().map_err(raise)
}

/// In an op's function: how many steps were run or launched before its own. It stands still during `tune` and `check`.
#[pyfunction]
pub fn step_number() -> PyResult<u64> {
    khumbu_front::step_number().ok_or_else(|| raise(Error::Input("only an op or a hook has a step number".into())))
}
