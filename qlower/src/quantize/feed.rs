//! Calibration data, cut into the runs of a model.

use qgraph::{Graph, Tensor};
use qobserve::{MinMax, Observer};
use xxhash_rust::xxh64::Xxh64;

use crate::data::{self, Batch, Source};
use crate::{Error, Result};

/// One sample, or as many as a fixed batch holds.
pub(super) struct Round {
    /// `None` for a short batch whose padding could not be told from its samples.
    pub inputs: Option<Vec<Tensor>>,
    /// Whether NaN fills the batch.
    pub padded: bool,
    /// One for each real sample.
    pub labels: Vec<Option<i64>>,
    /// The number of samples up to and including these.
    pub end: usize,
}

pub(super) fn rounds<'a>(
    data: &'a dyn Source,
    graph: &'a Graph,
) -> impl Iterator<Item = Result<Round>> {
    let mut end = 0;
    data::batches(data, graph, 1).map(move |batch| {
        let batch = batch?;
        check_finite(graph, &batch, end)?;
        end += batch.names.len();
        Ok(Round {
            padded: batch.padding > 0,
            inputs: match batch.padding {
                0 => Some(batch.inputs),
                _ => padded_with_nan(&batch)?,
            },
            labels: batch.labels,
            end,
        })
    })
}

/// A hash of a run's inputs that is the same on every machine.
pub(super) fn fingerprint(inputs: &[Tensor]) -> u64 {
    let mut hasher = Xxh64::new(0);
    for input in inputs {
        input
            .shape()
            .iter()
            .for_each(|&size| hasher.update(&(size as u64).to_le_bytes()));
        hasher.update(input.bytes());
    }
    hasher.digest()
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
