//! Calibration data, cut into the runs of a model.

use qgraph::{Dim, Graph, Tensor};
use qobserve::{MinMax, Observer};
use xxhash_rust::xxh64::Xxh64;

use crate::{Error, Result};

/// The inputs of one run: a single sample, or as many as the model's batch is fixed at.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// A tensor for each of the model's inputs, in order.
    pub inputs: Vec<Tensor>,
    /// The name of each real sample, for messages.
    pub names: Vec<String>,
    /// The right class of each real sample, where it is known.
    pub labels: Vec<Option<i64>>,
    /// How many rows follow the real samples to fill a fixed batch.
    pub padding: usize,
}

impl Batch {
    /// A full batch without labels. The first axis of the input of the highest rank counts its samples.
    pub fn new(inputs: Vec<Tensor>) -> Self {
        let main = inputs.iter().rev().max_by_key(|input| input.shape().len());
        let rows = main
            .and_then(|main| main.shape().first().copied())
            .unwrap_or(1);
        Self {
            inputs,
            names: (0..rows).map(|row| format!("row {row}")).collect(),
            labels: vec![None; rows],
            padding: 0,
        }
    }
}

pub(crate) type Batches<'a> = &'a mut dyn Iterator<Item = Result<Batch>>;

/// The number of samples that the model must be given at once, unless it takes any number. The rule
/// is the one by which `qlower::data` fills its batches.
pub(crate) fn fixed_batch(graph: &Graph) -> Option<usize> {
    let inputs = graph.inputs().iter().map(|&id| graph.value(id));
    let main = inputs.rev().max_by_key(|value| value.shape.len());
    main.and_then(|main| main.shape.first())
        .map_or(Some(1), Dim::size)
}

/// A [`Batch`] that has been checked.
pub(crate) struct Round {
    /// `None` for a short batch whose padding could not be told from its samples.
    pub inputs: Option<Vec<Tensor>>,
    /// Whether NaN fills the batch.
    pub padded: bool,
    /// One for each real sample.
    pub labels: Vec<Option<i64>>,
    /// The number of samples up to and including these.
    pub end: usize,
}

pub(crate) fn rounds<'a>(
    batches: Batches<'a>,
    graph: &'a Graph,
) -> impl Iterator<Item = Result<Round>> {
    let mut end = 0;
    batches.map(move |batch| {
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
pub(crate) fn fingerprint(inputs: &[Tensor]) -> u64 {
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
