//! The way back into Python during long work: progress, and Ctrl-C.

use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use pyo3::prelude::*;
use qlower::Progress;

use crate::errors;

/// How often a long run takes the GIL to look for Ctrl-C. A short one never does.
const SIGNAL_CHECK_MS: u64 = 100;

/// Holds an exception from a callback or a signal handler while the library winds its work up.
#[derive(Default)]
pub struct Interruption(OnceLock<PyErr>);

impl Interruption {
    /// Runs `callback` with the GIL, after any signal handler, and says whether either raised.
    pub fn raised_by(&self, callback: impl FnOnce(Python<'_>) -> PyResult<()>) -> bool {
        // An interpreter that is shutting down wants nothing more of a daemon thread.
        match Python::try_attach(|py| py.check_signals().and_then(|()| callback(py))) {
            Some(Ok(())) => false,
            Some(Err(exception)) => {
                self.0.get_or_init(|| exception);
                true
            }
            None => true,
        }
    }

    /// The exception if there was one, as the library's own error then only says "cancelled".
    pub fn or<T>(self, outcome: PyResult<T>) -> PyResult<T> {
        self.0.into_inner().map_or(outcome, Err)
    }
}

/// As [`errors::call`], for work that often asks whether it is cancelled.
pub fn until_signal<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&(dyn Fn() -> bool + Sync), &Interruption) -> qlower::Result<T> + Send,
) -> PyResult<T> {
    let interruption = Interruption::default();
    let (start, last_period) = (Instant::now(), AtomicU64::new(0));
    let cancelled = || {
        let period = start.elapsed().as_millis() as u64 / SIGNAL_CHECK_MS;
        last_period.swap(period, Relaxed) != period && interruption.raised_by(|_| Ok(()))
    };
    let outcome = errors::call(py, || work(&cancelled, &interruption));
    interruption.or(outcome)
}

/// As [`errors::call`], for work that tells `report(stage, done, total)` of its progress.
pub fn call<T: Send>(
    report: &Bound<'_, PyAny>,
    work: impl FnOnce(&mut dyn FnMut(&Progress) -> ControlFlow<()>) -> qlower::Result<T> + Send,
) -> PyResult<T> {
    let (py, report) = (report.py(), report.as_unbound());
    let interruption = Interruption::default();
    let outcome = errors::call(py, || {
        work(&mut |progress| {
            let arguments = (progress.stage, progress.done, progress.total);
            match interruption.raised_by(|py| report.call1(py, arguments).map(drop)) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })
    });
    interruption.or(outcome)
}
