//! A user's own measure of a model.

use std::fmt;
use std::sync::Arc;

use qgraph::Graph;

use crate::{Error, Result};

/// A function that scores a model, float or quantized, on data of its own. Higher is better.
#[derive(Clone)]
pub struct Metric(Arc<Function>);

type Function = dyn Fn(&Graph) -> Result<f64> + Send + Sync;

impl Metric {
    /// The function is called on the caller's thread: for the float model, and for each that is tried.
    pub fn new(function: impl Fn(&Graph) -> Result<f64> + Send + Sync + 'static) -> Self {
        Self(Arc::new(function))
    }

    /// A model's score, which must be finite.
    pub fn of(&self, model: &Graph) -> Result<f64> {
        let score = (self.0)(model)?;
        let problem = || {
            format!(
                "the metric gave {score}; it must give a finite number, higher for a better model"
            )
        };
        score
            .is_finite()
            .then_some(score)
            .ok_or_else(|| Error::Options(problem()))
    }
}

impl fmt::Debug for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metric")
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
