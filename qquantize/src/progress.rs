//! Telling a caller how long work is going.

use std::ops::ControlFlow;

use crate::{Error, Result};

/// Hears how the work is going, and may break to stop it.
pub type Report<'a> = dyn FnMut(&Progress) -> ControlFlow<()> + 'a;

/// How far one stage of long work has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done, in a word or two for a progress bar.
    pub stage: &'static str,
    /// The samples or layers that this stage has finished. A stage that starts again starts at 0.
    pub done: usize,
    /// How many it will go through, if that is known.
    pub total: Option<usize>,
}

impl Progress {
    /// Gives [`Error::Cancelled`] if the listener breaks.
    #[doc(hidden)]
    pub fn report(
        listener: &mut dyn FnMut(&Self) -> ControlFlow<()>,
        stage: &'static str,
        done: usize,
        total: usize,
    ) -> Result<()> {
        let total = Some(total);
        match listener(&Self { stage, done, total }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }
}
