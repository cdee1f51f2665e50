//! Passes of the float model over the calibration data.

use std::ops::ControlFlow;

use qgraph::{Graph, Tensor, ValueId};
use qobserve::{MinMax, Observer};
use qruntime::{Input, Observation, Session};

use super::Progress;
use crate::data::{self, Batch, Source};
use crate::{Error, Result, SessionOptions};

pub(super) struct Feed<'a> {
    pub graph: &'a Graph,
    pub data: &'a dyn Source,
    pub options: &'a SessionOptions,
    pub progress: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
}

/// How the samples filled the batches of a pass.
#[derive(Default)]
pub(super) struct Pass {
    pub full_batches: usize,
    /// Samples in short batches whose padding could not have been told from them.
    pub unused_samples: usize,
}

impl Feed<'_> {
    /// Shows `observe` the `watched` values of every sample, and whether NaN in them may be padding.
    pub(super) fn run(
        &mut self,
        stage: &'static str,
        watched: &[ValueId],
        observe: &mut dyn FnMut(Observation, bool) -> Result<()>,
    ) -> Result<Pass> {
        self.report(stage, 0)?;
        let session = Session::observing(self.graph, self.options, watched)?;
        let mut run = |inputs: &[Tensor], padded: bool| {
            let inputs: Vec<Input> = inputs.iter().map(Input::from).collect();
            let mut outcome = Ok(());
            session.run_observed(&inputs, &mut |seen| {
                if outcome.is_ok() {
                    outcome = observe(seen, padded);
                }
            })?;
            outcome
        };
        let (mut samples, mut pass) = (0, Pass::default());
        for batch in data::batches(self.data, self.graph, 1) {
            let batch = batch?;
            check_finite(self.graph, &batch, samples)?;
            samples += batch.names.len();
            if batch.padding == 0 {
                pass.full_batches += 1;
                run(&batch.inputs, false)?;
            } else if let Some(inputs) = padded_with_nan(&batch)? {
                run(&inputs, true)?;
            } else {
                pass.unused_samples += batch.names.len();
            }
            self.report(stage, samples)?;
        }
        match samples {
            0 => Err(Error::NoSamples),
            _ => Ok(pass),
        }
    }

    fn report(&mut self, stage: &'static str, done: usize) -> Result<()> {
        let total = Some(self.data.len());
        match (self.progress)(&Progress { stage, done, total }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }
}

/// Refuses infinity and NaN. `first` is the position in the data of the batch's first sample.
fn check_finite(graph: &Graph, batch: &Batch, first: usize) -> Result<()> {
    for (&id, tensor) in graph.inputs().iter().zip(&batch.inputs) {
        let values: &[f32] = tensor.as_slice().unwrap_or_default();
        let mut extremes = MinMax::default();
        extremes.observe(values);
        if extremes.non_finite() > 0
            && let Some(position) = values.iter().position(|value| !value.is_finite())
        {
            let row = row_length(batch, tensor).map_or(0, |length| position / length);
            return Err(Error::NonFiniteSample {
                input: graph.value(id).name.clone(),
                index: first + row,
                sample: batch.names.get(row).cloned().unwrap_or_default(),
                value: values[position],
            });
        }
    }
    Ok(())
}

/// The batch with NaN as its padding, if all its inputs can hold that.
///
/// Inside a model whose batch cannot be freed, nothing tells which elements belong to which
/// sample. But NaN spreads to exactly those that the padding has a part in, and no statistic
/// counts NaN.
fn padded_with_nan(batch: &Batch) -> Result<Option<Vec<Tensor>>> {
    let mut inputs = batch.inputs.clone();
    for tensor in &mut inputs {
        let Some(length) = row_length(batch, tensor) else {
            continue;
        };
        let Some(mut values) = tensor.as_slice::<f32>().map(<[_]>::to_vec) else {
            return Ok(None);
        };
        values[length * batch.names.len()..].fill(f32::NAN);
        *tensor = Tensor::new(tensor.shape(), values)?;
    }
    Ok(Some(inputs))
}

/// The elements that each sample has in `input`, unless all samples share it.
fn row_length(batch: &Batch, input: &Tensor) -> Option<usize> {
    let rows = batch.names.len() + batch.padding;
    (input.shape().first() == Some(&rows)).then(|| input.len() / rows)
}
