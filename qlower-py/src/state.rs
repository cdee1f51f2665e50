//! A sequence's state: steps from it, and the tokens that follow it.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::prelude::*;
use qlower::{GenerationOptions, SessionState, Stop};

use crate::arrays::{self, Array};
use crate::errors::{call, refusal};
use crate::progress::{self, Interruption};
use crate::session::Session;

/// It keeps the session that made it.
#[pyclass(frozen, module = "qlower._native")]
pub struct State {
    session: Py<Session>,
    state: Mutex<SessionState>,
}

impl State {
    /// Waiting for it with the GIL could block a call that wants the GIL to look for Ctrl-C.
    fn lock(&self) -> PyResult<MutexGuard<'_, SessionState>> {
        self.state.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => {
                refusal("this state is in use by another call; give each thread a copy")
            }
            TryLockError::Poisoned(_) => {
                refusal("this state was damaged by an earlier failure; make a new one")
            }
        })
    }
}

#[pymethods]
impl State {
    #[new]
    fn new(py: Python<'_>, session: Py<Session>, fixed: Vec<Array<'_>>) -> PyResult<Self> {
        let (fixed, own) = (arrays::inputs(&fixed)?, &session.get().0);
        let state =
            progress::until_signal(py, |cancelled, _| own.new_state_unless(&fixed, cancelled))?;
        Ok(Self {
            session,
            state: state.into(),
        })
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        let state = &mut *self.lock()?;
        let state = call(py, move || Ok(state.clone()))?.into();
        Ok(Self {
            session: self.session.clone_ref(py),
            state,
        })
    }

    fn reset(&self) -> PyResult<()> {
        self.lock().map(|mut state| state.reset())
    }

    fn position(&self) -> PyResult<usize> {
        self.lock().map(|state| state.position())
    }

    fn step<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Array<'py>>,
        only_last: bool,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (inputs, state) = (arrays::inputs(&inputs)?, &mut *self.lock()?);
        let runtime = self.session.get().0.runtime();
        let outputs = progress::until_signal(py, |cancelled, _| {
            runtime.step_unless(state, &inputs, only_last, cancelled)?;
            Ok(state.outputs()?)
        })?;
        outputs
            .into_iter()
            .map(|output| arrays::from_tensor(py, output))
            .collect()
    }

    /// The prompt with the new tokens, and whether the context cut them short. `show` gets the prompt, and then each.
    fn generate(
        &self,
        py: Python<'_>,
        prompt: Vec<i64>,
        options: &str,
        show: Option<Py<PyAny>>,
    ) -> PyResult<(Vec<i64>, bool)> {
        let options: GenerationOptions = serde_json::from_str(options).map_err(refusal)?;
        let (session, state) = (&self.session.get().0, &mut *self.lock()?);
        progress::until_signal(py, |cancelled, interruption: &Interruption| {
            let goes_on = |tokens: &[i64]| match &show {
                Some(show) => !interruption.raised_by(|py| show.call1(py, (tokens,)).map(drop)),
                None => !cancelled(),
            };
            let mut stream = session.stream(state, &prompt, &options)?;
            // Start tokens are known only with the first new one.
            let mut is_first = true;
            while let Some(token) = stream.next_unless(cancelled) {
                let (before, new) = (&stream.tokens()[..stream.tokens().len() - 1], [token?]);
                if !((!std::mem::take(&mut is_first) || goes_on(before)) && goes_on(&new)) {
                    return Err(qlower::Error::Cancelled);
                }
            }
            Ok((
                stream.tokens().to_vec(),
                stream.stop() == Some(Stop::Context),
            ))
        })
    }
}
