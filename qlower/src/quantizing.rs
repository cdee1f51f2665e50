//! The quantizer, on a [`Model`] and a [`Source`].

use std::ops::ControlFlow;
use std::{fmt, iter};

use qgraph::Graph;
use qquantize::{Answers, Measure, Quantized, Report};
use qruntime::FloatEnvironment;
use serde::{Deserialize, Serialize};

use crate::data::{self, Source};
use crate::mixing::run_sizes;
use crate::record::Record;
use crate::{Error, Metric, Model, Progress, QuantizeOptions, Result, SessionOptions, State};

impl Model {
    /// Quantizes a float model to 8 bits, with activation ranges measured on `data`.
    ///
    /// Channels are first rescaled where that lessens the noise, and a linear layer over tokens takes
    /// a scale from each row at run time where one range would be too coarse. If the result misses
    /// its target, the precision of the cheapest layers that mend it is raised. The data is read five or
    /// six times, and more often for that. [`Summary::accuracy`](crate::Summary::accuracy) says how it went.
    ///
    /// Samples are streamed. The result does not depend on the backend or the number of threads,
    /// nor on the order of the samples, unless the model's batch [is fixed](Model::fixed_batch)
    /// or it mixes samples. Such a model is fed whole batches: see [`Source::batch_sizes`].
    pub fn quantize(&self, data: &dyn Source, options: &QuantizeOptions) -> Result<Self> {
        self.quantize_with_progress(data, options, &mut |_| ControlFlow::Continue(()))
    }

    /// As [`Model::quantize`], telling `progress` of each step. If that breaks, the work ends
    /// with [`Error::Cancelled`].
    pub fn quantize_with_progress(
        &self,
        data: &dyn Source,
        options: &QuantizeOptions,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Self> {
        let answers = Answers::of(self.graph());
        let model = match data
            .preprocessing()
            .filter(|named| **named != Default::default())
        {
            Some(named) => &self.with_preprocessing(named)?,
            None => self,
        };
        model.check_quantizable()?;
        let sizes = run_sizes(data, &[self.graph()], &options.session);
        model.quantize_by(options, progress, &mut |pass, progress| {
            let batches = &mut batches(data, pass.graph(), sizes.clone());
            pass.measure_knowing(&answers, batches, data.len(), &options.session, progress)
        })
    }

    /// As [`Model::quantize_with_progress`], for data that lies in shards, perhaps on other machines.
    ///
    /// For each pass, `measure` must call [`Pass::measure`] on every shard and
    /// [merge](Statistics::merge) the results. The model is the one that a single process would give.
    /// `progress` hears of the work between passes.
    pub fn quantize_sharded(
        &self,
        measure: &mut dyn FnMut(&Pass) -> Result<Statistics>,
        options: &QuantizeOptions,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Self> {
        self.quantize_by(options, progress, &mut |pass, _| {
            let seen = measure(&Pass(pass.clone())).map_err(carried)?;
            Ok(seen.0)
        })
    }

    /// Quantizes a float model to 8 bits with no data.
    ///
    /// Each layer takes a scale at run time from each pixel, channel, row or sample of its input,
    /// so a result never depends on the rest of its batch. Of the options,
    /// [`QuantizeOptions::per_channel`] and [`QuantizeOptions::keep_float`] apply, and asking for
    /// one that needs data is an error. With data, set [`QuantizeOptions::dynamic`] for [`Model::quantize`].
    pub fn quantize_dynamic(&self, options: &QuantizeOptions) -> Result<Self> {
        self.check_quantizable()?;
        let quantized = qquantize::quantize_dynamic(self.graph(), options)?;
        Ok(self.succeeded_by(recorded(quantized)))
    }

    /// Gives the error that [`Model::quantize`] has for a model that is not float, so that it can
    /// come before any data is opened.
    #[doc(hidden)]
    pub fn check_quantizable(&self) -> Result<()> {
        match self.state() {
            State::Float => Ok(()),
            State::Annotated => Err(Error::AlreadyQuantized),
            State::Integer => Err(Error::AlreadyLowered),
        }
    }

    fn quantize_by<'a>(
        &self,
        options: &QuantizeOptions,
        progress: &mut Report,
        measure: &'a mut Measure<'a>,
    ) -> Result<Self> {
        self.check_quantizable()?;
        let mut quantized = qquantize::quantize_with(self.graph(), measure, options, progress)?;
        let data_warning = quantized.warning.take();
        let mut model = self.succeeded_by(recorded(quantized));
        model.data_warning = data_warning;
        Ok(model)
    }
}

/// Makes a function of a model into a [`Metric`], for quantizing or comparing. Higher is better.
///
/// It is given the float model and quantized ones, which it runs on data of its own. Its error ends
/// the work.
pub fn metric(function: impl Fn(&Model) -> Result<f64> + Send + Sync + 'static) -> Metric {
    Metric::new(move |graph| function(&Model::unchanged(graph.clone())).map_err(carried))
}

/// A request for [`Statistics`] of the calibration data, from [`Model::quantize_sharded`]. It holds
/// the model, so a worker needs nothing else but its samples.
#[derive(Debug)]
pub struct Pass(qquantize::Pass);

impl Pass {
    /// What the pass is for, in a word or two.
    pub fn stage(&self) -> &'static str {
        self.0.stage()
    }

    /// The form of the model that is run, for fitting a [`Dataset`](data::Dataset) to its inputs.
    pub fn graph(&self) -> &Graph {
        self.0.graph()
    }

    /// Goes through `data`, which may be any part of the samples, or none. If `progress` breaks,
    /// the work ends with [`Error::Cancelled`].
    pub fn measure(
        &self,
        data: &dyn Source,
        options: &SessionOptions,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Statistics> {
        let sizes = run_sizes(data, &[self.graph()], options);
        let batches = &mut batches(data, self.graph(), sizes);
        Ok(Statistics(self.0.measure(
            batches,
            data.len(),
            options,
            progress,
        )?))
    }

    /// For sending to a worker with the same version of qlower.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_bytes()?)
    }

    /// Reads what [`Pass::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(qquantize::Pass::from_bytes(bytes)?))
    }
}

/// What a [`Pass`] saw in some samples. Its size does not depend on their number, and those of
/// shards merge to the same bits in any order.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Statistics(qquantize::Statistics);

impl Statistics {
    /// The number of samples seen.
    pub fn samples(&self) -> u64 {
        self.0.samples()
    }

    /// Adds what the same pass saw in other samples.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        Ok(self.0.merge(&other.0)?)
    }

    /// For sending to a process with the same version of qlower.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_bytes()?)
    }

    /// Reads what [`Statistics::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(qquantize::Statistics::from_bytes(bytes)?))
    }
}

impl fmt::Debug for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn batches(
    data: &dyn Source,
    graph: &Graph,
    sizes: Vec<usize>,
) -> impl Iterator<Item = qquantize::Result<qquantize::Batch>> {
    // The source starts only when the pass reads it, and so in the pass's float mode.
    let batches = iter::once_with(move || data::batches_of(data, graph, sizes)).flatten();
    batches.map(|batch| {
        let ours = batch.map_err(carried)?;
        let mut batch = qquantize::Batch::new(ours.inputs);
        (batch.names, batch.labels) = (ours.names, ours.labels);
        Ok(batch)
    })
}

/// Wraps an error so that it comes out of the quantizer as it went in.
fn carried(error: impl Into<Error>) -> qquantize::Error {
    qquantize::Error::Data(Box::<Error>::new(error.into()))
}

fn recorded(quantized: Quantized) -> Graph {
    // Numbers are printed into the record.
    let _environment = FloatEnvironment::standard();
    let mut graph = quantized.graph;
    let record = Record {
        options: Some(quantized.options),
        sqnr_db: quantized.sqnr_db,
        accuracy: quantized.accuracy,
        kept: quantized.kept,
        equalizers: quantized.equalizers,
        rescaled: quantized.rescaled,
        notices: quantized.notices,
    };
    record.write(&mut graph);
    graph
}
