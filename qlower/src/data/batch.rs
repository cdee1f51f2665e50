//! Stacks samples into what a model takes at once.

use std::iter;

use qgraph::{Graph, Tensor};

use super::inputs::Slot;
use super::{Error, Sample, Source, tensors};

/// Samples stacked along the first axis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// A tensor for each of the model's inputs, in order.
    pub inputs: Vec<Tensor>,
    /// The name of each real sample.
    pub names: Vec<String>,
    /// The label of each real sample.
    pub labels: Vec<Option<i64>>,
    /// How many repeats follow the real samples to fill a fixed batch.
    pub padding: usize,
}

impl Batch {
    /// The rows of a result that belong to real samples; `None` unless it has a row for each sample.
    pub fn without_padding(&self, result: &Tensor) -> Option<Tensor> {
        let (&rows, inner) = result.shape().split_first()?;
        let real = self.names.len();
        if rows != real + self.padding {
            return None;
        }
        let elements = result.len().checked_div(rows)? * real;
        tensors::cut(result, 0..elements, [&[real], inner].concat())
    }
}

/// One pass over `source` in batches of `size` samples, or fewer where their shapes change.
///
/// A model with a [fixed batch](crate::Model::fixed_batch) gets exactly that many instead: a short batch is
/// filled with repeats of its own samples.
pub fn batches<'a>(
    source: &'a dyn Source,
    graph: &Graph,
    size: usize,
) -> impl Iterator<Item = Result<Batch, Error>> + use<'a> {
    let slots = Slot::all(graph);
    let fixed = graph.samples_per_run();
    let size = fixed.unwrap_or(size);
    let mut samples = source.samples().peekable();
    iter::from_fn(move || {
        let mut group = match samples.next()? {
            Ok(first) => vec![first],
            Err(error) => return Some(Err(error)),
        };
        while group.len() < size {
            let joins = |next: &Result<_, _>| matches!(next, Ok(s) if alike(&slots, &group[0], s));
            match samples.next_if(joins) {
                Some(Ok(sample)) => group.push(sample),
                _ => break,
            }
        }
        let rows = fixed.unwrap_or(0).max(group.len());
        Some(stack(&slots, group, rows))
    })
}

fn alike(slots: &[Slot], a: &Sample, b: &Sample) -> bool {
    let mut pairs = slots.iter().zip(a.inputs.iter().zip(&b.inputs));
    a.inputs.len() == b.inputs.len()
        && pairs.all(|(slot, (a, b))| {
            (a.dtype(), a.shape()) == (b.dtype(), b.shape())
                && (slot.batched || a.bytes() == b.bytes())
        })
}

fn stack(slots: &[Slot], group: Vec<Sample>, rows: usize) -> Result<Batch, Error> {
    let first = &group[0];
    let misfit = || {
        let problem = format!(
            "a sample needs a tensor with a first axis of length 1 for each of {}",
            super::inputs::list(slots),
        );
        Error::unusable(&first.name, problem)
    };
    if first.inputs.len() != slots.len() {
        return Err(misfit());
    }
    let mut inputs = Vec::new();
    for (index, (slot, tensor)) in slots.iter().zip(&first.inputs).enumerate() {
        if !slot.batched {
            inputs.push(tensor.clone());
            continue;
        }
        let samples = group.iter().cycle().take(rows);
        let parts: Vec<_> = samples.map(|sample| sample.inputs[index].clone()).collect();
        let stacked = tensors::concatenate(&parts).filter(|_| tensor.shape().first() == Some(&1));
        inputs.push(stacked.ok_or_else(misfit)?);
    }
    let padding = rows - group.len();
    let (names, labels) = group.into_iter().map(|s| (s.name, s.label)).unzip();
    Ok(Batch {
        inputs,
        names,
        labels,
        padding,
    })
}
