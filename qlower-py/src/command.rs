//! The `qlower` command, with Python's way to read models by name.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;

use crate::errors::{call, refusal};
use crate::model::Model;

const MOST_TEXT_BYTES: u64 = 16 << 20;

/// An object with the methods of the trait.
struct Hub(Py<PyAny>);

impl Hub {
    fn ask<T>(
        &self,
        method: &str,
        path: &Path,
        read: fn(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, String> {
        Python::attach(|py| {
            let answer = self.0.bind(py).call_method1(method, (path.as_os_str(),));
            answer
                .and_then(|answer| read(&answer))
                .map_err(|error| error.value(py).to_string())
        })
    }
}

impl qlower_cli::Hub for Hub {
    fn model(&self, name: &Path) -> Result<qlower::Model, String> {
        self.ask("model", name, |model| {
            Ok(model.cast::<Model>()?.get().0.clone())
        })
    }

    fn samples(&self, data: &Path) -> Result<PathBuf, String> {
        self.ask("samples", data, |path| path.extract())
    }
}

/// Gives the exit status.
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>, hub: Py<PyAny>) -> PyResult<u8> {
    call(py, || {
        Ok(qlower_cli::run_with(arguments, Some(Box::new(Hub(hub)))))
    })
}

/// A text file as the command reads any.
#[pyfunction]
pub fn read_text(path: PathBuf) -> PyResult<String> {
    qlower::qformats::text_file::read(&path, MOST_TEXT_BYTES)
        .map_err(|problem| refusal(format!("{}: {problem}", path.display())))
}
