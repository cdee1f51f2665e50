//! Refusals and panics, as ordinary Python exceptions.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use qlower::Interface;

use crate::{kernels, metric};

pyo3::create_exception!(
    qlower,
    Error,
    PyValueError,
    "A model, some data or an option was refused. The message names the cause and the way out."
);

thread_local! {
    /// Where this thread last panicked.
    static PANIC_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// The hook belongs to this module's own copy of the standard library, so no other extension loses its own.
pub fn keep_panics_quiet() {
    panic::set_hook(Box::new(|panic| {
        PANIC_PLACE.set(panic.location().map(ToString::to_string))
    }));
}

/// Calls the library without the GIL, and has it word its hints for Python.
///
/// PyO3 would turn a panic into a `BaseException`, which `except Exception` misses and worker pools die of.
pub fn call<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> qlower::Result<T> + Send,
) -> PyResult<T> {
    let work = || Interface::Python.scope(work);
    match py.detach(|| panic::catch_unwind(AssertUnwindSafe(work))) {
        Ok(outcome) => outcome.map_err(|error| {
            metric::exception_behind(py, &error).unwrap_or_else(|| exception(error))
        }),
        Err(payload) => {
            let cause = payload.downcast_ref::<String>().map(String::as_str);
            let cause = cause.or(payload.downcast_ref::<&str>().copied());
            let place = PANIC_PLACE.take().map(|place| format!(" at {place}"));
            Err(PyRuntimeError::new_err(format!(
                "qlower failed inside{}: {}; this is a bug in qlower, so please report it",
                place.unwrap_or_default(),
                cause.unwrap_or("no cause was given"),
            )))
        }
    }
}

/// Lets a test see what becomes of a panic.
#[pyfunction]
pub fn panic_for_test(py: Python<'_>) -> PyResult<()> {
    call(py, || panic!("a test asked for it"))
}

pub fn refusal(cause: impl ToString) -> PyErr {
    Error::new_err(Interface::Python.scope(|| cause.to_string()))
}

fn exception(error: qlower::Error) -> PyErr {
    use qlower::Error::{Data, File, Run};
    if let Some(raised) = kernels::exception_behind(&error.to_string()) {
        return raised;
    }
    let message = Interface::Python.scope(|| error.to_string());
    let system_error = match &error {
        File(cause) | Data(qlower::data::Error::Format(cause)) => cause.io_kind(),
        Data(qlower::data::Error::Io { cause, .. }) => Some(cause.kind()),
        Run(qlower::qruntime::Error::OutOfMemory { .. }) => {
            return PyMemoryError::new_err(message);
        }
        _ => None,
    };
    match system_error {
        Some(kind) => io::Error::new(kind, message).into(),
        None => refusal(message),
    }
}
