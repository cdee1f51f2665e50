//! Running a model.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use pyo3::prelude::*;
use qlower::SessionOptions;

use crate::arrays::{self, Array};
use crate::errors::call;
use crate::model::Model;
use crate::progress::Interruption;

/// How often a long run takes the GIL to look for Ctrl-C. A short one never does.
const SIGNAL_CHECK_MS: u64 = 100;

/// How a model is run.
#[pyclass(frozen, module = "qlower._native")]
pub struct Settings(pub SessionOptions);

#[pymethods]
impl Settings {
    #[new]
    fn new(
        py: Python<'_>,
        threads: Option<usize>,
        backend: Option<String>,
        compact: bool,
    ) -> PyResult<Self> {
        let mut options = SessionOptions::default();
        (options.threads, options.backend, options.compact) = (threads, backend, compact);
        call(py, || Ok(options.check()?))?;
        Ok(Self(options))
    }
}

#[pyclass(frozen, module = "qlower._native")]
pub struct Session(pub qlower::Session);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, model: &Model, settings: &Settings) -> PyResult<Self> {
        call(py, || model.0.session(&settings.0)).map(Self)
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Array<'py>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = arrays::inputs(&inputs)?;
        let interruption = Interruption::default();
        let (start, last_period) = (Instant::now(), AtomicU64::new(0));
        let cancelled = || {
            let period = start.elapsed().as_millis() as u64 / SIGNAL_CHECK_MS;
            last_period.swap(period, Relaxed) != period && interruption.raised_by(|_| Ok(()))
        };
        let outputs = call(py, || self.0.run_borrowed(&inputs, &cancelled));
        let outputs = interruption.or(outputs)?.into_iter();
        outputs
            .map(|output| arrays::from_tensor(py, output))
            .collect()
    }

    fn notice(&self, samples: usize) -> Option<String> {
        self.0.notice(samples)
    }

    fn backend(&self) -> &'static str {
        self.0.runtime().backend()
    }

    fn threads(&self) -> usize {
        self.0.runtime().threads()
    }
}

#[pyfunction]
pub fn backends() -> Vec<&'static str> {
    qlower::qruntime::backends()
}
