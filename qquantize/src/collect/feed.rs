//! Calibration data, cut into the runs of a model.

use std::fmt;

use qgraph::{Data, Graph, Tensor};
use qobserve::{MinMax, Observer};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::Xxh64;

use crate::{Error, Result};

/// The inputs of one run: a single sample, or a whole batch if the model's is fixed or it mixes samples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// A tensor for each of the model's inputs, in order.
    pub inputs: Vec<Tensor>,
    /// The name of each sample, for messages.
    pub names: Vec<String>,
    /// The right class of each sample, where it is known.
    pub labels: Vec<Option<i64>>,
}

impl Batch {
    /// A batch without labels. The first axis of the input of the highest rank counts its samples.
    pub fn new(inputs: Vec<Tensor>) -> Self {
        let main = inputs.iter().rev().max_by_key(|input| input.shape().len());
        let rows = main
            .and_then(|main| main.shape().first().copied())
            .unwrap_or(1);
        Self {
            inputs,
            names: (0..rows).map(|row| format!("row {row}")).collect(),
            labels: vec![None; rows],
        }
    }
}

pub(crate) type Batches<'a> = &'a mut dyn Iterator<Item = Result<Batch>>;

/// A [`Batch`] and its place in the data.
pub(crate) struct Round {
    pub batch: Batch,
    /// Whether it falls short of the model's fixed batch, and so cannot be run.
    pub is_short: bool,
    /// The number of samples up to and including these.
    pub end: usize,
}

/// One number of the data.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    input: String,
    /// The sample's position in the data, from 0.
    pub index: usize,
    sample: String,
    value: f32,
}

pub(crate) fn rounds<'a>(
    batches: Batches<'a>,
    graph: &Graph,
) -> impl Iterator<Item = Result<Round>> + use<'a> {
    let (mut end, fixed) = (0, graph.samples_per_run().unwrap_or(0));
    batches.map(move |batch| {
        let batch = batch?;
        end += batch.names.len();
        Ok(Round {
            is_short: batch.names.len() < fixed,
            end,
            batch,
        })
    })
}

impl Round {
    /// Whether an input has a part for each sample.
    pub(crate) fn has_rows(&self, input: &Tensor) -> bool {
        row_length(&self.batch, input).is_some()
    }

    /// Where the data is not finite. NaN goes first and minus infinity last, as masks hold that.
    pub(crate) fn first_non_finite(&self, graph: &Graph) -> Option<Place> {
        let all_finite = |tensor: &Tensor| {
            let mut extremes = MinMax::default();
            extremes.observe(tensor.as_slice().unwrap_or_default());
            extremes.non_finite() == 0
        };
        let badness = |value: f32| match value {
            _ if value.is_nan() => 3.0,
            f32::INFINITY => 2.0,
            f32::NEG_INFINITY => 1.0,
            _ => 0.0,
        };
        (!self.batch.inputs.iter().all(all_finite)).then(|| self.most(graph, badness))?
    }

    /// The finite number that is furthest from zero.
    pub(crate) fn largest(&self, graph: &Graph) -> Option<Place> {
        self.most(graph, |x| if x.is_finite() { x.abs() } else { 0.0 })
    }

    /// The first number with the highest score.
    fn most(&self, graph: &Graph, score: impl Fn(f32) -> f32) -> Option<Place> {
        let inputs = graph.inputs().iter().zip(&self.batch.inputs);
        let numbers = inputs.flat_map(|(&id, tensor)| {
            let values = as_floats(tensor).into_iter().enumerate();
            values.map(move |(position, value)| (id, tensor, position, value))
        });
        let (id, tensor, position, value) =
            numbers.min_by(|a, b| score(b.3).total_cmp(&score(a.3)))?;
        let row = row_length(&self.batch, tensor).map_or(0, |length| position / length);
        Some(Place {
            input: graph.value(id).name.clone(),
            index: self.end - self.batch.names.len() + row,
            sample: self.batch.names.get(row).cloned().unwrap_or_default(),
            value,
        })
    }
}

impl Place {
    pub(crate) fn into_refusal(self) -> Error {
        Error::NonFiniteSample {
            input: self.input,
            index: self.index,
            sample: self.sample,
            value: self.value,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            input,
            index,
            sample,
            value,
        } = self;
        write!(
            f,
            "sample {index} ({sample:?}), with {value:?} in the input {input:?}"
        )
    }
}

fn as_floats(tensor: &Tensor) -> Vec<f32> {
    match tensor.data() {
        Data::F32(values) => values.to_vec(),
        Data::I64(values) => values.iter().map(|&value| value as f32).collect(),
        Data::I32(values) => values.iter().map(|&value| value as f32).collect(),
        Data::U8(values) => values.iter().map(|&value| value.into()).collect(),
        Data::I8(values) => values.iter().map(|&value| value.into()).collect(),
        Data::Bool(_) => Vec::new(),
    }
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

/// The elements that each sample has in `input`, unless all samples share it.
fn row_length(batch: &Batch, input: &Tensor) -> Option<usize> {
    let rows = batch.names.len();
    (input.shape().first() == Some(&rows)).then(|| input.len() / rows)
}
