//! Comparing a quantized model with its float original.

use std::time::Duration;

use pyo3::prelude::*;
use qlower::CompareOptions;

use crate::data::Data;
use crate::errors::refusal;
use crate::model::{Model, json};
use crate::session::Settings;
use crate::{metric, progress};

/// The keywords of `qlower.compare` that are about the comparison itself.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Request {
    /// What to call each model, if the library cannot know.
    names: [Option<String>; 2],
    outputs: Vec<String>,
    metric: Option<Py<PyAny>>,
    max_drop: Option<f64>,
    layer_samples: usize,
    time: f64,
    advice: bool,
}

/// Gives the comparison as JSON, as text and as a web page.
#[pyfunction]
pub fn compare(
    models: (PyRef<'_, Model>, PyRef<'_, Model>),
    data: &Data,
    settings: &Settings,
    request: Request,
    report: &Bound<'_, PyAny>,
) -> PyResult<(String, String, String)> {
    let seconds = request.time;
    let mut options = CompareOptions::default();
    options.session = settings.session.clone();
    (options.outputs, options.max_drop) = (request.outputs, request.max_drop);
    options.advice = request.advice;
    options.metric = request.metric.map(metric::from_function);
    options.layer_samples = request.layer_samples;
    options.timing = Duration::try_from_secs_f64(seconds)
        .map_err(|_| refusal(format!("time must be seconds, from 0 up, not {seconds}")))?;
    let (float, quantized) = (&models.0.0, &models.1.0);
    let (comparison, text, page) = progress::call(report, |report| {
        let mut comparison = float.compare_with_progress(quantized, data, &options, report)?;
        let sources = [
            &mut comparison.sources.float,
            &mut comparison.sources.quantized,
        ];
        for (source, name) in sources.into_iter().zip(request.names) {
            name.into_iter().for_each(|name| *source = name);
        }

        let (text, page) = (comparison.to_string(), comparison.to_html());
        Ok((comparison, text, page))
    })?;
    Ok((json(&comparison)?, text, page))
}
