//! Samples, from files or from Python's batches.

use std::path::PathBuf;

use pyo3::prelude::*;
use qlower::data::{Dataset, Options, Origin, Preprocessing, Samples, Source, Spool};

use crate::arrays::{self, Array};
use crate::errors::{call, refusal};
use crate::model::Model;
use crate::session::Settings;

/// How pixels become a model's input, with sizes written as on the command line.
#[derive(FromPyObject)]
pub struct Pixels {
    preprocess: Option<PathBuf>,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    raw_pixels: bool,
    resize: Option<String>,
    crop: Option<String>,
    interpolation: Option<String>,
    labels: Option<PathBuf>,
}

impl Pixels {
    pub fn options(self) -> Result<Options, qlower::data::Error> {
        let mut options = Options::default();
        (options.mean, options.std, options.raw_pixels) = (self.mean, self.std, self.raw_pixels);
        options.resize = self.resize.map(|size| size.parse()).transpose()?;
        options.crop = self.crop.map(|size| size.parse()).transpose()?;
        options.interpolation = self.interpolation.map(|name| name.parse()).transpose()?;
        options.preprocess = self.preprocess.map(Preprocessing::named).transpose()?;
        options.labels = self.labels;
        Ok(options)
    }
}

/// At most `limit` samples that fit one model.
#[pyclass(module = "qlower._native")]
pub struct Data {
    content: Content,
    limit: usize,
    options: Options,
    origin: Origin,
    /// What was assumed or converted, and signs that the data is wrong; each only once.
    #[pyo3(get)]
    remarks: Vec<String>,
    batch_sizes: Vec<usize>,
    /// The samples in those batches.
    batched: usize,
}

enum Content {
    Files(Box<Dataset>),
    Spooled(Spool),
}

#[pymethods]
impl Data {
    /// The samples at `path`, or without one, none until they are pushed.
    #[new]
    fn new(
        py: Python<'_>,
        model: &Model,
        path: Option<PathBuf>,
        pixels: Pixels,
        limit: Option<usize>,
        settings: &Settings,
    ) -> PyResult<Self> {
        call(py, || {
            let mut options = pixels.options()?;
            options.limits = settings.limits.clone();
            let (mut remarks, mut origin) = (Vec::new(), Origin::default());
            let content = match path {
                Some(path) => {
                    options.threads = settings.session.threads;
                    let dataset = Dataset::open(path, model.0.graph(), &options)?;
                    remarks.extend(remarks_on(&dataset));
                    origin = dataset.origin();
                    Content::Files(Box::new(dataset))
                }
                None => Content::Spooled(Spool::new()?),
            };
            let limit = limit.unwrap_or(usize::MAX);
            Ok(Self {
                content,
                limit,
                options,
                origin,
                remarks,
                batch_sizes: Vec::new(),
                batched: 0,
            })
        })
    }

    /// Adds the samples of one batch. `labels` are used if there is one for each.
    fn push(
        &mut self,
        py: Python<'_>,
        model: &Model,
        inputs: Vec<Array<'_>>,
        labels: Vec<i64>,
    ) -> PyResult<()> {
        let Content::Spooled(spool) = &mut self.content else {
            return Err(refusal("samples cannot be added to data from files"));
        };
        let inputs = arrays::inputs(&inputs)?;
        call(py, || {
            let tensors: Result<_, _> = inputs.iter().map(|input| input.to_tensor()).collect();
            let batch =
                Dataset::from_tensors_with_options(tensors?, model.0.graph(), &self.options)?;
            // Later batches would say the same, with other numbers.
            if spool.is_empty() {
                self.remarks.extend(remarks_on(&batch));
                self.origin = batch.origin();
            }
            let room = self.limit.saturating_sub(spool.len());
            for (index, sample) in batch.samples().take(room).enumerate() {
                let mut sample = sample?;
                sample.name = format!("sample {}", spool.len());
                sample.label = (labels.len() == batch.len()).then(|| labels[index]);
                spool.push(&sample)?;
            }
            Ok(())
        })
    }

    /// Makes the samples since the last call one batch.
    fn end_batch(&mut self) {
        let size = self.len() - self.batched;
        self.batched += size;
        self.batch_sizes.extend((size > 0).then_some(size));
    }

    fn __len__(&self) -> usize {
        self.len()
    }
}

fn remarks_on(dataset: &Dataset) -> impl Iterator<Item = String> {
    dataset.notes().iter().chain(dataset.warnings()).cloned()
}

impl Data {
    fn whole(&self) -> &dyn Source {
        match &self.content {
            Content::Files(dataset) => &**dataset,
            Content::Spooled(spool) => spool,
        }
    }
}

impl Source for Data {
    fn len(&self) -> usize {
        self.whole().len().min(self.limit)
    }

    fn batch_sizes(&self) -> &[usize] {
        &self.batch_sizes
    }

    fn origin(&self) -> Origin {
        self.origin.clone()
    }

    fn samples(&self) -> Samples<'_> {
        Box::new(self.whole().samples().take(self.limit))
    }
}
