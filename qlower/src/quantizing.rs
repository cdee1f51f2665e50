//! The quantizer, on a [`Model`] and a [`Source`].

use std::iter;
use std::ops::ControlFlow;

use qgraph::Graph;
use qquantize::{Answers, Measure, Pass, Report, Statistics};

use crate::data::{self, Source};
use crate::mixing::run_sizes;
use crate::record::Record;
use crate::stream::Stream;
use crate::{Error, Metric, Model, QuantizeOptions, Result, SessionOptions, State};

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
        self.clone()
            .quantize_with_progress(data, options, &mut |_| ControlFlow::Continue(()))
    }

    /// As [`Model::quantize`], telling `progress` of each step. If that breaks, the work ends
    /// with [`Error::Cancelled`]. Weights that no clone shares are freed once they are replaced.
    #[doc(hidden)]
    pub fn quantize_with_progress(
        mut self,
        data: &dyn Source,
        options: &QuantizeOptions,
        progress: &mut Report,
    ) -> Result<Self> {
        let answers = Answers::of(self.graph());
        let named = data.preprocessing();
        if let Some(named) = named.filter(|named| **named != Default::default()) {
            self = self.with_preprocessing(named)?;
        }
        self.check_quantizable()?;
        let sizes = run_sizes(data, &[self.graph()], &options.session);
        self.quantize_by(options, progress, &mut |pass, progress| {
            let batches = &mut batches(data, pass.graph(), sizes.clone(), &options.session)
                .map_err(carried)?;
            pass.measure_knowing(&answers, batches, data.len(), &options.session, progress)
        })
    }

    /// As [`Model::quantize`], for data that lies in shards, perhaps on other machines.
    ///
    /// For each pass, `measure` must call [`measure_shard`] on every shard and
    /// [merge](Statistics::merge) the results. The model is the one that a single process would give.
    /// `progress` hears of the work between passes.
    pub fn quantize_sharded(
        &self,
        measure: &mut dyn FnMut(&Pass) -> Result<Statistics>,
        options: &QuantizeOptions,
        progress: &mut Report,
    ) -> Result<Self> {
        self.clone().quantize_by(options, progress, &mut |pass, _| {
            measure(pass).map_err(carried)
        })
    }

    /// Quantizes a float model to 8 bits with no data.
    ///
    /// Each layer takes a scale at run time from each pixel, channel, row or sample of its input,
    /// so a result never depends on the rest of its batch. Of the options,
    /// [`QuantizeOptions::per_channel`], [`QuantizeOptions::weights`] and [`QuantizeOptions::keep_float`] apply, and asking for
    /// one that needs data is an error. With data, set [`QuantizeOptions::dynamic`] for [`Model::quantize`].
    pub fn quantize_dynamic(&self, options: &QuantizeOptions) -> Result<Self> {
        self.check_quantizable()?;
        let quantized = qquantize::quantize_dynamic(self.graph(), options)?;
        Ok(self.succeeded_by(Record::written(quantized)))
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
        self,
        options: &QuantizeOptions,
        progress: &mut Report,
        measure: &'a mut Measure<'a>,
    ) -> Result<Self> {
        self.check_quantizable()?;
        let source = self.holding(Graph::new());
        let mut quantized =
            qquantize::quantize_with(self.into_graph(), measure, options, progress)?;
        let data_warning = quantized.warning.take();
        let mut model = source.succeeded_by(Record::written(quantized));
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

/// One worker's part of [`Model::quantize_sharded`]: goes through `data`, which may be any part of the
/// samples, or none. If `progress` breaks, the work ends with [`Error::Cancelled`].
pub fn measure_shard(
    pass: &Pass,
    data: &dyn Source,
    options: &SessionOptions,
    progress: &mut Report,
) -> Result<Statistics> {
    let sizes = run_sizes(data, &[pass.graph()], options);
    let batches = &mut batches(data, pass.graph(), sizes, options)?;
    Ok(pass.measure(batches, data.len(), options, progress)?)
}

fn batches<'a>(
    data: &'a dyn Source,
    graph: &'a Graph,
    sizes: Vec<usize>,
    options: &SessionOptions,
) -> Result<impl Iterator<Item = qquantize::Result<qquantize::Batch>> + use<'a>> {
    let (mut stream, fixed) = (Stream::new(graph, options)?, graph.samples_per_run());
    // The source starts only when the pass reads it, and so in the pass's float mode.
    let batches = iter::once_with(move || data::batches_of(data, graph, sizes)).flatten();
    Ok(batches.map(move |batch| {
        let ours = batch.map_err(carried)?;
        let mut batch = qquantize::Batch::new(match Some(ours.names.len()) < fixed {
            true => ours.inputs,
            false => stream.complete(ours.inputs).map_err(carried)?,
        });
        (batch.names, batch.labels) = (ours.names, ours.labels);
        Ok(batch)
    }))
}

/// Wraps an error so that it comes out of the quantizer as it went in.
fn carried(error: impl Into<Error>) -> qquantize::Error {
    qquantize::Error::Data(Box::<Error>::new(error.into()))
}
