//! A model, and the steps from one model to the next.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use qlower::{Classes, QuantizeOptions};
use qlower_cli::{inspection, overview};

use crate::data::{Data, Pixels};
use crate::errors::{call, refusal};
use crate::session::Settings;
use crate::{metric, progress};

#[pyclass(frozen, module = "qlower._native")]
pub struct Model(pub qlower::Model);

#[derive(FromPyObject)]
enum Names {
    File(PathBuf),
    Listed(Vec<String>),
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, settings: &Settings) -> PyResult<Self> {
        call(py, || {
            qlower::Model::load_with_limits(path, &settings.limits)
        })
        .map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, content: &[u8], settings: &Settings) -> PyResult<Self> {
        call(py, || {
            qlower::Model::from_bytes_with_limits(content, &settings.limits)
        })
        .map(Self)
    }

    /// As `from_bytes`, for a temporary file, which the model does not remember.
    #[staticmethod]
    fn from_content_of(py: Python<'_>, path: PathBuf, settings: &Settings) -> PyResult<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        call(py, || {
            qlower::Model::from_reader(BufReader::new(file), size, &settings.limits)
        })
        .map(Self)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &call(py, || self.0.to_bytes())?))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<u64> {
        call(py, || self.0.save(path))
    }

    /// Writes ONNX, and gives what its user should know.
    fn export(&self, py: Python<'_>, path: PathBuf, signed_weights: bool) -> PyResult<Vec<String>> {
        let mut options = qlower::qformats::onnx::ExportOptions::default();
        options.signed_weights = signed_weights;
        call(py, || Ok(self.0.export_with(path, options)?.notices))
    }

    /// The inputs and the outputs, as JSON.
    fn ports(&self, py: Python<'_>) -> PyResult<String> {
        json(&call(py, || Ok([self.0.inputs(), self.0.outputs()]))?)
    }

    fn note(&self, key: &str) -> Option<String> {
        self.0.graph().metadata().get(key).cloned()
    }

    fn with_note(&self, key: &str, text: String) -> Self {
        Self(self.0.with_note(key, text))
    }

    /// The names, and whether a sample may have several.
    fn classes(&self) -> Option<(Vec<String>, bool)> {
        self.0
            .classes()
            .map(|classes| (classes.names, classes.multi_label))
    }

    fn with_classes(
        &self,
        py: Python<'_>,
        names: Option<Names>,
        multi_label: Option<bool>,
    ) -> PyResult<Self> {
        call(py, || {
            let classes = names.map(|names| match names {
                Names::File(path) => Classes::read(path),
                Names::Listed(names) => Ok(Classes::new(names)),
            });
            self.0
                .relabelled(classes.transpose()?, multi_label)
                .map(Self)
        })
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.0.metadata()
    }

    fn with_metadata(&self, py: Python<'_>, entries: BTreeMap<String, String>) -> PyResult<Self> {
        call(py, || self.0.with_metadata(entries)).map(Self)
    }

    /// As JSON.
    fn state(&self) -> PyResult<String> {
        json(self.0.graph().state())
    }

    fn with_state(&self, py: Python<'_>, state: &str) -> PyResult<Self> {
        let state = serde_json::from_str(state).map_err(refusal)?;
        call(py, || self.0.with_state(state)).map(Self)
    }

    fn why_it_cannot_generate(&self) -> Option<String> {
        self.0
            .check_generates()
            .err()
            .map(|cause| cause.to_string())
    }

    /// As JSON.
    fn generation_options(&self) -> PyResult<String> {
        json(&self.0.generation_options())
    }

    fn with_generation_options(&self, py: Python<'_>, options: &str) -> PyResult<Self> {
        let options = serde_json::from_str(options).map_err(refusal)?;
        call(py, || self.0.with_generation_options(&options)).map(Self)
    }

    fn with_tokenizer(
        &self,
        py: Python<'_>,
        tokenizer: &str,
        chat_template: Option<&str>,
        special_tokens: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let tokenizer = call(py, || {
            qlower::Tokenizer::new(tokenizer, chat_template, special_tokens)
        })?;
        Ok(Self(self.0.with_tokenizer(&tokenizer)))
    }

    fn defaults(&self) -> Vec<String> {
        self.0.defaults()
    }

    fn with_inputs(
        &self,
        py: Python<'_>,
        names: Vec<String>,
        settings: &Settings,
    ) -> PyResult<Self> {
        call(py, || self.0.with_inputs(&names, &settings.limits)).map(Self)
    }

    fn for_shapes(
        &self,
        py: Python<'_>,
        shapes: Vec<Vec<usize>>,
        settings: &Settings,
    ) -> PyResult<Option<Self>> {
        call(py, || self.0.for_shapes(&shapes, &settings.limits)).map(|model| model.map(Self))
    }

    fn with_inputs_in(&self, py: Python<'_>, data: PathBuf, settings: &Settings) -> PyResult<Self> {
        call(py, || self.0.with_inputs_in(data, &settings.limits)).map(Self)
    }

    fn fixed_batch(&self) -> Option<usize> {
        self.0.fixed_batch()
    }

    /// The summary as JSON, as a few lines, and with a line for each layer.
    fn summary(&self, py: Python<'_>) -> PyResult<(String, String, String)> {
        let (overview, inspection, summary) = call(py, || {
            let summary = self.0.summary();
            Ok((overview(&summary), inspection(&summary), summary))
        })?;
        Ok((json(&summary)?, overview, inspection))
    }

    /// What to tell the user unasked, if calibration showed the model to be poor.
    fn warning(&self, py: Python<'_>) -> PyResult<Option<String>> {
        call(py, || Ok(self.0.summary().warning()))
    }

    fn lower(&self, py: Python<'_>) -> PyResult<Self> {
        call(py, || self.0.lower()).map(Self)
    }

    /// The same model, storing what `pixels` name over what `source` stores.
    fn with_preprocessing(&self, py: Python<'_>, pixels: Pixels, source: &Self) -> PyResult<Self> {
        call(py, || {
            self.0
                .with_preprocessing(&pixels.options()?.preprocessing(source.0.graph()))
        })
        .map(Self)
    }

    fn check_quantizable(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.check_quantizable())
    }

    fn check_comparable(&self, py: Python<'_>, quantized: &Self) -> PyResult<()> {
        call(py, || self.0.check_comparable(&quantized.0))
    }

    fn quantize_dynamic(&self, py: Python<'_>, options: &Options) -> PyResult<Self> {
        call(py, || self.0.quantize_dynamic(&options.0)).map(Self)
    }
}

/// A float model on its way to the quantizer, which frees the weights that nothing else holds as it replaces them.
#[pyclass(frozen, module = "qlower._native")]
pub struct Handover(Mutex<Option<qlower::Model>>);

impl Handover {
    fn with(
        &self,
        get: impl FnOnce(&mut Option<qlower::Model>) -> Option<qlower::Model>,
    ) -> PyResult<qlower::Model> {
        let model = self.0.lock().ok().and_then(|mut held| get(&mut held));
        model.ok_or_else(|| refusal("the model has been handed over"))
    }
}

#[pymethods]
impl Handover {
    #[new]
    fn new(model: &Model) -> Self {
        Self(Some(model.0.clone()).into())
    }

    fn model(&self) -> PyResult<Model> {
        self.with(|held| held.clone()).map(Model)
    }

    fn quantize(
        &self,
        data: &Data,
        options: &Options,
        report: &Bound<'_, PyAny>,
    ) -> PyResult<Model> {
        let model = self.with(Option::take)?;
        progress::call(report, |report| {
            model.quantize_with_progress(data, &options.0, report)
        })
        .map(Model)
    }
}

/// How to quantize.
#[pyclass(frozen, module = "qlower._native")]
pub struct Options(pub QuantizeOptions);

#[pymethods]
impl Options {
    /// Those of the TOML file `config`, with `changes` from a JSON object.
    #[new]
    fn new(
        py: Python<'_>,
        config: Option<PathBuf>,
        changes: &str,
        metric: Option<Py<PyAny>>,
        settings: &Settings,
    ) -> PyResult<Self> {
        let changes: serde_json::Value = serde_json::from_str(changes).map_err(refusal)?;
        call(py, || {
            let mut options = config
                .map(QuantizeOptions::load)
                .transpose()?
                .unwrap_or_default();
            options.update(changes)?;
            options.metric = metric.map(metric::from_function);
            options.session = settings.session.clone();
            Ok(Self(options))
        })
    }

    fn check_without_data(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || Ok(self.0.check_without_data()?))
    }

    fn needs_data(&self) -> bool {
        self.0.needs_data()
    }
}

/// Options of generation with a user's changes, all as JSON.
#[pyfunction]
pub fn changed_generation_options(options: &str, changes: &str) -> PyResult<String> {
    let options: qlower::GenerationOptions = serde_json::from_str(options).map_err(refusal)?;
    let changes = serde_json::from_str(changes).map_err(refusal)?;
    json(&options.changed(changes).map_err(refusal)?)
}

pub fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(refusal)
}
