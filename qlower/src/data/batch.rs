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
    /// The name of each sample.
    pub names: Vec<String>,
    /// The label of each sample.
    pub labels: Vec<Option<i64>>,
}

impl Batch {
    /// Whether a result has a row for each sample.
    pub fn has_rows(&self, result: &Tensor) -> bool {
        result.shape().first() == Some(&self.names.len())
    }
}

/// One pass over `source` in batches of `size` samples, or fewer where their shapes change.
///
/// For a model with a [fixed batch](crate::Model::fixed_batch), that takes the place of `size`.
/// A short batch is left short, and only a [looping](crate::Session::looping) session takes it.
pub fn batches<'a>(
    source: &'a dyn Source,
    graph: &Graph,
    size: usize,
) -> impl Iterator<Item = Result<Batch, Error>> + use<'a> {
    batches_of(source, graph, vec![size])
}

/// The same with a size for each batch, the last of which is repeated.
pub(crate) fn batches_of<'a>(
    source: &'a dyn Source,
    graph: &Graph,
    sizes: Vec<usize>,
) -> impl Iterator<Item = Result<Batch, Error>> + use<'a> {
    let (slots, fixed) = (Slot::all(graph), graph.samples_per_run());
    let (mut sizes, mut size) = (sizes.into_iter(), 1);
    let mut samples = source.samples().peekable();
    iter::from_fn(move || {
        size = fixed.or_else(|| sizes.next()).unwrap_or(size);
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
        Some(stack(&slots, group))
    })
}

/// The inputs of a run on `rows` samples: those of `batch` from `first` on, and round again.
pub(crate) fn cycled(batch: &Batch, graph: &Graph, first: usize, rows: usize) -> Vec<Tensor> {
    let cycle = |input: &Tensor| {
        let row = |row| tensors::rows(input, row % batch.names.len(), 1);
        tensors::concatenate(&(first..first + rows).map(row).collect::<Option<Vec<_>>>()?)
    };
    let inputs = Slot::all(graph).into_iter().zip(&batch.inputs);
    inputs
        .map(|(slot, input)| {
            (slot.batched.then(|| cycle(input)).flatten()).unwrap_or(input.clone())
        })
        .collect()
}

/// Whether the guards let `count` samples like the first of `source` run at once.
#[doc(hidden)]
pub fn guards_admit(source: &dyn Source, graph: &Graph, count: usize) -> bool {
    let sizes = || {
        let first = source.samples().next()?.ok()?;
        let shape = |(slot, input): (Slot, &Tensor)| match input.shape() {
            [_, inner @ ..] if slot.batched => [&[count], inner].concat(),
            shape => shape.to_vec(),
        };
        let shapes = Vec::from_iter(Slot::all(graph).into_iter().zip(&first.inputs).map(shape));
        graph
            .bindings(&Vec::from_iter(shapes.iter().map(Vec::as_slice)))
            .ok()
    };
    graph.guards().is_empty() || sizes().is_none_or(|sizes| graph.check_guards(&sizes).is_ok())
}

fn alike(slots: &[Slot], a: &Sample, b: &Sample) -> bool {
    let mut pairs = slots.iter().zip(a.inputs.iter().zip(&b.inputs));
    a.inputs.len() == b.inputs.len()
        && pairs.all(|(slot, (a, b))| {
            (a.dtype(), a.shape()) == (b.dtype(), b.shape())
                && (slot.batched || a.bytes() == b.bytes())
        })
}

fn stack(slots: &[Slot], group: Vec<Sample>) -> Result<Batch, Error> {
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
        let parts: Vec<_> = group
            .iter()
            .map(|sample| sample.inputs[index].clone())
            .collect();
        let stacked = tensors::concatenate(&parts).filter(|_| tensor.shape().first() == Some(&1));
        inputs.push(stacked.ok_or_else(misfit)?);
    }
    let (names, labels) = group.into_iter().map(|s| (s.name, s.label)).unzip();
    Ok(Batch {
        inputs,
        names,
        labels,
    })
}
