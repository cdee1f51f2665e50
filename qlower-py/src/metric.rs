//! A Python function as a measure of models.

use pyo3::prelude::*;
use qlower::{Error, Metric, QuantizeError};

use crate::model::Model;

/// `function` takes a native model. What it raises travels as the library's error.
pub fn from_function(function: Py<PyAny>) -> Metric {
    qlower::metric(move |model| {
        let score = |py: Python<'_>| function.call1(py, (Model(model.clone()),))?.extract(py);
        let score: PyResult<f64> = Python::try_attach(score).ok_or(Error::Cancelled)?;
        score.map_err(|raised| Error::Quantize(QuantizeError::Data(Box::new(raised))))
    })
}

/// What such a function raised, if that is behind `error`.
pub fn exception_behind(py: Python<'_>, error: &Error) -> Option<PyErr> {
    match error {
        Error::Quantize(QuantizeError::Data(cause)) => {
            Some(cause.downcast_ref::<PyErr>()?.clone_ref(py))
        }
        _ => None,
    }
}
