//! Comparing a quantized model with its float original.

use std::time::Duration;

use pyo3::prelude::*;
use qlower::CompareOptions;

use crate::data::Data;
use crate::errors::refusal;
use crate::model::{Model, json};
use crate::session::Settings;
use crate::{keywords, metric, progress};

/// `judging` holds the outputs that matter, the metric and its largest drop.
/// Gives the comparison as JSON, as text and as a web page.
#[pyfunction]
pub fn compare(
    models: (PyRef<'_, Model>, PyRef<'_, Model>),
    data: &Data,
    settings: &Settings,
    layer_samples: usize,
    seconds: f64,
    judging: (Vec<String>, Option<Py<PyAny>>, Option<f64>),
    report: &Bound<'_, PyAny>,
) -> PyResult<(String, String, String)> {
    let (outputs, metric, max_drop) = judging;
    let mut options = CompareOptions::default();
    options.session = settings.session.clone();
    (options.outputs, options.max_drop) = (outputs, max_drop);
    options.metric = metric.map(metric::from_function);
    options.layer_samples = layer_samples;
    options.timing = Duration::try_from_secs_f64(seconds)
        .map_err(|_| refusal(format!("time must be seconds, from 0 up, not {seconds}")))?;
    let (float, quantized) = (&models.0.0, &models.1.0);
    let (comparison, text, page) = progress::call(report, |report| {
        let mut comparison = float.compare_with_progress(quantized, data, &options, report)?;
        for suggestion in &mut comparison.suggestions {
            suggestion.flag = keywords::in_suggestion(&suggestion.flag);
            suggestion.reason = keywords::in_message(&suggestion.reason);
        }
        let [text, page] = [comparison.to_string(), comparison.to_html()]
            .map(|text| keywords::with_functions(&text));
        Ok((comparison, text, page))
    })?;
    Ok((json(&comparison)?, text, page))
}
