//! The `qlower` command, with Python's way to read models by name.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use pyo3::prelude::*;

use crate::errors::call;
use crate::model::Model;

/// An object with the methods of the trait.
struct Hub(Py<PyAny>);

impl qlower_cli::Hub for Hub {
    fn model(&self, name: &Path) -> Result<qlower::Model, String> {
        worded(|py| {
            let model = self.0.bind(py).call_method1("model", (name.as_os_str(),))?;
            Ok(model.cast::<Model>()?.get().0.clone())
        })
    }

    fn tokens(&self, text: &str, folder: &Path) -> Result<BTreeMap<String, Vec<i64>>, String> {
        worded(|py| {
            self.0
                .bind(py)
                .call_method1("tokens", (text, folder.as_os_str()))?
                .extract()
        })
    }
}

fn worded<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, String> {
    Python::attach(|py| work(py).map_err(|error| error.value(py).to_string()))
}

/// Gives the exit status.
#[pyfunction]
pub fn command(py: Python<'_>, arguments: Vec<OsString>, hub: Py<PyAny>) -> PyResult<u8> {
    call(py, || {
        Ok(qlower_cli::run_with(arguments, Some(Box::new(Hub(hub)))))
    })
}
