//! Kernels that are Python functions.
//!
//! The library calls them on its own threads, while the thread that called the library has let go
//! of the GIL. It passes on only the text of a failure, so an exception waits here under a ticket
//! that the text names.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use qlower::{KernelCall, KernelError, SessionOptions, Tensor};

use crate::arrays::{self, Array};
use crate::errors::call;
use crate::model::{Model, json};
use crate::session::Settings;

const TICKET: &str = "Python exception number ";
/// If several threads of one run fail, only one exception is fetched. The others give way in time.
const MOST_WAITING: usize = 256;

static WAITING: Mutex<BTreeMap<u64, PyErr>> = Mutex::new(BTreeMap::new());

/// Each function takes the operands' names, the operands, the attributes as JSON and the result's type.
pub fn register(
    mut options: SessionOptions,
    kernels: BTreeMap<String, Py<PyAny>>,
) -> SessionOptions {
    for (name, function) in kernels {
        options = options.with_kernel(name, move |call: &KernelCall<'_>| {
            Python::try_attach(|py| run(function.bind(py), call).map_err(put_aside))
                .unwrap_or_else(|| Err("Python is shutting down".into()))
        });
    }
    options
}

fn run(function: &Bound<'_, PyAny>, call: &KernelCall<'_>) -> PyResult<Tensor> {
    let inputs = call.inputs.iter();
    let inputs = inputs.map(|input| arrays::from_tensor(function.py(), input.clone()));
    let result = function.call1((
        call.operator.operands(),
        inputs.collect::<PyResult<Vec<_>>>()?,
        json(call.operator.attributes())?,
        call.dtype.name(),
    ))?;
    result.extract::<Array<'_>>()?.to_tensor()
}

fn put_aside(exception: PyErr) -> KernelError {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let ticket = NEXT.fetch_add(1, Relaxed);
    let mut waiting = WAITING.lock().unwrap_or_else(PoisonError::into_inner);
    waiting.insert(ticket, exception);
    let oldest = (waiting.len() > MOST_WAITING).then(|| waiting.pop_first());
    // Dropping an exception can run any Python code, so the lock goes first.
    drop(waiting);
    drop(oldest);
    format!("{TICKET}{ticket}").into()
}

/// The exception behind one of the library's messages, if a kernel raised it.
pub fn exception_behind(message: &str) -> Option<PyErr> {
    let (_, rest) = message.rsplit_once(TICKET)?;
    let ticket = rest
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()?;
    let mut waiting = WAITING.lock().unwrap_or_else(PoisonError::into_inner);
    waiting.remove(&ticket)
}

/// The operator, the layer, the elements, those that differ, and the largest difference.
type Check = (String, String, usize, usize, f64);

#[pyfunction]
pub fn check_kernels(
    py: Python<'_>,
    model: &Model,
    settings: &Settings,
    inputs: Vec<Array<'_>>,
) -> PyResult<Vec<Check>> {
    let inputs = inputs.iter().map(Array::to_tensor);
    let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
    let checks = call(py, || model.0.check_kernels(&settings.session, &inputs))?;
    let fields = |check: qlower::KernelCheck| {
        (
            check.operator,
            check.layer,
            check.elements,
            check.differing,
            check.largest_difference,
        )
    };
    Ok(checks.into_iter().map(fields).collect())
}
