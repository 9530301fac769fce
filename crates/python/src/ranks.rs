//! The coordinator, from the package's wrapper of an mpi4py communicator.

use khumbu::Error;
use khumbu_front::Coordinator;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub struct Ranks {
    wrapper: Py<PyAny>,
    rank: usize,
    size: usize,
}

impl Ranks {
    pub fn new(wrapper: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            rank: wrapper.getattr("rank")?.extract()?,
            size: wrapper.getattr("size")?.extract()?,
            wrapper: wrapper.unbind(),
        })
    }

    fn call<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T, Error> {
        Python::attach(|py| {
            call(self.wrapper.bind(py)).map_err(|cause| Error::Failed(format!("talking to the other ranks: {cause}")))
        })
    }
}

impl Coordinator for Ranks {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn barrier(&self) -> Result<(), Error> {
        self.call(|ranks| ranks.call_method0("barrier").map(drop))
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<(), Error> {
        self.call(|ranks| {
            bytes.copy_from_slice(
                &ranks.call_method1("broadcast", (PyBytes::new(ranks.py(), bytes), root))?.extract::<Vec<u8>>()?,
            );
            Ok(())
        })
    }

    fn max(&self, value: f64) -> Result<f64, Error> {
        self.call(|ranks| ranks.call_method1("maximum", (value,))?.extract())
    }

    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<(), Error> {
        self.call(|ranks| {
            all.copy_from_slice(&ranks.call_method1("gather", (PyBytes::new(ranks.py(), own),))?.extract::<Vec<u8>>()?);
            Ok(())
        })
    }

    fn abort(&self, cause: &str) {
        drop(self.call(|ranks| ranks.call_method1("abort", (cause,)).map(drop)));
    }
}
