//! A model, and the steps from one model to the next.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use qlower::QuantizeOptions;

use crate::data::Data;
use crate::errors::{call, refusal};
use crate::keywords;
use crate::progress;
use crate::session::Settings;

#[pyclass(frozen, module = "qlower._native")]
pub struct Model(pub qlower::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        call(py, || qlower::Model::load(path)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        call(py, || qlower::Model::from_bytes(content)).map(Self)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &call(py, || self.0.to_bytes())?))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<u64> {
        call(py, || self.0.save(path))
    }

    /// Writes ONNX, and gives what its user should know.
    fn export(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<String>> {
        call(py, || Ok(self.0.export(path)?.notices))
    }

    /// The inputs and the outputs, as JSON.
    fn ports(&self, py: Python<'_>) -> PyResult<String> {
        json(&call(py, || Ok([self.0.inputs(), self.0.outputs()]))?)
    }

    fn metadata(&self, key: &str) -> Option<String> {
        self.0.graph().metadata().get(key).cloned()
    }

    fn fixed_batch(&self) -> Option<usize> {
        self.0.fixed_batch()
    }

    /// The summary as JSON, as a few lines, and with a line for each layer.
    fn summary(&self, py: Python<'_>) -> PyResult<(String, String, String)> {
        let (summary, overview, inspection) = call(py, || {
            let summary = self.0.summary();
            let overview = keywords::in_message(&qlower_cli::overview(&summary));
            let inspection = keywords::in_message(&qlower_cli::inspection(&summary));
            Ok((summary, overview, inspection))
        })?;
        Ok((json(&summary)?, overview, inspection))
    }

    fn lower(&self, py: Python<'_>) -> PyResult<Self> {
        call(py, || self.0.lower()).map(Self)
    }

    fn check_quantizable(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.check_quantizable())
    }

    fn check_comparable(&self, py: Python<'_>, quantized: &Self) -> PyResult<()> {
        call(py, || self.0.check_comparable(&quantized.0))
    }

    fn quantize(
        &self,
        data: &Data,
        options: &Options,
        report: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        progress::call(report, |report| {
            self.0.quantize_with_progress(data, &options.0, report)
        })
        .map(Self)
    }

    fn quantize_dynamic(&self, py: Python<'_>, options: &Options) -> PyResult<Self> {
        call(py, || self.0.quantize_dynamic(&options.0)).map(Self)
    }
}

/// How to quantize.
#[pyclass(frozen, module = "qlower._native")]
pub struct Options(pub QuantizeOptions);

#[pymethods]
impl Options {
    #[new]
    fn new(settings: &Settings) -> Self {
        let mut options = QuantizeOptions::default();
        options.session = settings.0.clone();
        Self(options)
    }
}

pub fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(refusal)
}
