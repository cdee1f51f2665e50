//! Running a model.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use qlower::SessionOptions;
use qlower::qformats::Limits;

use crate::arrays::{self, Array};
use crate::errors::{call, refusal};
use crate::model::Model;
use crate::progress;
use crate::shelf::Shelf;

/// How a model is read and run.
#[pyclass(frozen, module = "qlower._native")]
pub struct Settings {
    pub session: SessionOptions,
    pub limits: Limits,
}

#[pymethods]
impl Settings {
    #[new]
    fn new(
        py: Python<'_>,
        threads: Option<usize>,
        backend: Option<String>,
        compact: bool,
        limits: BTreeMap<String, u64>,
        kernels: BTreeMap<String, Py<PyAny>>,
    ) -> PyResult<Self> {
        let mut session = crate::kernels::register(SessionOptions::default(), kernels);
        (session.threads, session.backend, session.compact) = (threads, backend, compact);
        let mut on_files = Limits::default();
        for (name, value) in limits {
            qlower::set_limit(&mut on_files, &mut session, &name, value).map_err(refusal)?;
        }
        call(py, || Ok(session.check()?))?;
        Ok(Self {
            session,
            limits: on_files,
        })
    }
}

#[derive(FromPyObject)]
enum Source {
    Model(Py<Model>),
    Shelf(Py<Shelf>),
}

#[pyclass(frozen, module = "qlower._native")]
pub struct Session(pub qlower::Session);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, model: Source, settings: &Settings, loops: bool) -> PyResult<Self> {
        let session = call(py, || match &model {
            Source::Model(model) => model.get().0.session(&settings.session),
            Source::Shelf(shelf) => shelf.get().restore()?.into_session(&settings.session),
        })?;
        Ok(Self(if loops { session.looping() } else { session }))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Array<'py>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = arrays::inputs(&inputs)?;
        progress::until_signal(py, |cancelled, _| self.0.run_borrowed(&inputs, cancelled))?
            .into_iter()
            .map(|output| arrays::from_tensor(py, output))
            .collect()
    }

    fn backend(&self) -> &'static str {
        self.0.runtime().backend()
    }

    fn threads(&self) -> usize {
        self.0.runtime().threads()
    }
}

/// The names of the kernels that this CPU can run, the fastest first.
#[pyfunction]
pub fn backends() -> Vec<&'static str> {
    qlower::qruntime::backends()
}
