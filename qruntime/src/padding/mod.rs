//! Runs each sequence without the padding at its end, where [no output depends on that](proof).

mod proof;

use std::collections::BTreeMap;

use qgraph::{DType, Graph, Op, Tensor};
use qkernels::float::StridedCopy;

use crate::layout::{Layout, row_major};
use crate::tensors::Output;
use crate::{Input, Options, Result, Session};
use proof::{Mask, Proof};

/// A mask that adds this to a score leaves it no weight, beside one to which it adds at least [`OPEN`].
pub(crate) const CLOSED: f32 = -1e30;
pub(crate) const OPEN: f32 = -1e29;

pub(crate) struct Padding {
    /// Gives each mask as floats.
    masks: Session,
    /// For each of those: the axis along which it multiplies terms, unless it is added to keys.
    term_axes: Vec<Option<usize>>,
    /// For each input, whether each axis has the sequence's length.
    sequence_axes: Vec<Vec<bool>>,
    /// The same for each output, which is zero where it is cut.
    output_axes: Vec<Vec<bool>>,
    least: usize,
    step: usize,
}

impl Padding {
    pub fn of(graph: &Graph, options: &Options) -> Option<Self> {
        let shapes = Vec::from_iter(graph.inputs().iter().map(|&id| &graph.value(id).shape));
        let mut symbols = shapes
            .iter()
            .flat_map(|shape| shape.iter().skip(1))
            .filter_map(|size| size.as_symbol());
        let length = symbols.next().filter(|_| {
            graph
                .nodes()
                .iter()
                .any(|node| node.op.as_softmax().is_some())
        })?;
        let proof = Proof::of(graph, length)?;

        let (mut masks, mut term_axes) = (graph.without_outputs(), Vec::new());
        masks.guards_mut().clear();
        let (zero, mut known) = (masks.add_constant("zero", Tensor::scalar(0f32)), Vec::new());
        for mask in &proof.masks {
            let (op, inputs, axis) = match *mask {
                Mask::Terms(id, axis) => (Op::Cast { to: DType::F32 }, vec![id], Some(axis)),
                Mask::Keys(id, scores) => {
                    let node = graph.producer(id)?;
                    let mut inputs = node.inputs.clone();
                    inputs[scores] = zero;
                    (node.op.clone(), inputs, None)
                }
            };
            // Each layer usually has the same.
            if !known.contains(&(inputs.clone(), axis)) {
                let mask = masks.add_node("mask", "", op, &inputs).ok()?;
                let last = masks
                    .value(mask)
                    .shape
                    .last()
                    .and_then(|size| size.as_symbol());
                (axis.is_some() || last == Some(length)).then_some(())?;
                masks
                    .add_output(&format!("mask {}", known.len()), mask)
                    .ok()?;
                term_axes.push(axis);
                known.push((inputs, axis));
            }
        }
        let axes = |shape: &&Vec<qgraph::Dim>| {
            shape
                .iter()
                .map(|size| size.as_symbol() == Some(length))
                .collect()
        };
        Some(Self {
            masks: Session::new(
                &qgraph::prune(&masks).ok()?,
                &options.clone().with_threads(1),
            )
            .ok()?,
            term_axes,
            sequence_axes: shapes.iter().map(axes).collect(),
            output_axes: graph
                .outputs()
                .iter()
                .map(|output| axes(&&graph.value(output.value).shape))
                .collect(),
            least: proof.least,
            step: proof.step,
        })
    }

    /// The outputs, for which `run` is given shorter inputs. With `by_sample`, those of one length run together.
    pub fn run(
        &self,
        inputs: &[Input<'_>],
        by_sample: bool,
        run: impl Fn(&[Input<'_>]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let mut sizes = inputs
            .iter()
            .flat_map(|input| input.shape)
            .zip(self.sequence_axes.iter().flatten());
        let full = sizes
            .find(|(_, is_sequence)| **is_sequence)
            .map_or(0, |(&size, _)| size);
        let batch = inputs[0].shape.first().copied().filter(|&len| {
            by_sample && inputs.iter().all(|input| input.shape.first() == Some(&len))
        });
        if full <= self.step || inputs.iter().any(|input| input.bytes.is_empty()) {
            return run(inputs);
        }
        let Some(batch @ 2..) = batch else {
            return match self.needed(inputs, full) {
                length if length < full => {
                    let results = run(&borrowed(&self.cut(inputs, None, length)?))?;
                    let filled = results.iter().zip(&self.output_axes).map(|(result, axes)| {
                        let shape = with_length(result.shape(), axes, full);
                        let mut output = Output::new(result.dtype(), shape.clone())?;
                        corner(result.dtype(), result.shape(), &shape)
                            .run(result.bytes(), output.bytes());
                        output.finish()
                    });
                    filled.collect()
                }
                _ => run(inputs),
            };
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for sample in 0..batch {
            let alone = self.cut(inputs, Some(&[sample]), full)?;
            groups
                .entry(self.needed(&borrowed(&alone), full))
                .or_default()
                .push(sample);
        }
        let mut outputs = Vec::new();
        for (&length, samples) in &groups {
            let results = run(&borrowed(&self.cut(inputs, Some(samples), length)?))?;
            for (position, (result, axes)) in results.iter().zip(&self.output_axes).enumerate() {
                let [from, to] = [length, full]
                    .map(|length| with_length(&result.shape()[1..], &axes[1..], length));
                if position == outputs.len() {
                    outputs.push(Output::new(result.dtype(), [&[batch], &to[..]].concat())?);
                }
                let (copy, whole) = (
                    corner(result.dtype(), &from, &to),
                    outputs[position].bytes(),
                );
                let rows = result
                    .bytes()
                    .chunks((result.bytes().len() / samples.len()).max(1));
                for (sample, row) in samples.iter().zip(rows) {
                    let start = sample * (whole.len() / batch);
                    copy.run(row, &mut whole[start..]);
                }
            }
        }
        outputs.into_iter().map(Output::finish).collect()
    }

    /// The length that gives the same outputs as the `full` one.
    fn needed(&self, inputs: &[Input<'_>], full: usize) -> usize {
        let open = || {
            // The model itself will tell of any error.
            let (masks, mut end) = (self.masks.run(inputs).ok()?, self.least);
            for (mask, axis) in masks.iter().zip(&self.term_axes) {
                let values = mask.as_slice::<f32>()?;
                let inner: usize = axis.map_or(1, |axis| mask.shape()[axis + 1..].iter().product());
                for row in values.chunks((full * inner).max(1)) {
                    let last = match axis {
                        Some(_) => {
                            row.iter().rposition(|&factor| factor != 0.0).unwrap_or(0) / inner
                        }
                        None if !row.iter().any(|&added| added >= OPEN) => return None,
                        None => row
                            .iter()
                            .rposition(|&added| added > CLOSED || added.is_nan())?,
                    };
                    end = end.max(last + 1);
                }
            }
            Some(end)
        };
        open().map_or(full, |end| end.next_multiple_of(self.step).min(full))
    }

    /// These samples of each input, or all of it, up to `length`.
    fn cut(
        &self,
        inputs: &[Input<'_>],
        samples: Option<&[usize]>,
        length: usize,
    ) -> Result<Vec<Tensor>> {
        let cut = |(input, is_sequence): (&Input<'_>, &Vec<bool>)| {
            let mut shape = with_length(input.shape, is_sequence, length);
            let Some(samples) = samples else {
                let mut whole = Output::new(input.dtype, shape.clone())?;
                corner(input.dtype, input.shape, &shape).run(input.bytes, whole.bytes());
                return whole.finish();
            };
            shape[0] = 1;
            let (copy, from) = (
                corner(input.dtype, input.shape, &shape),
                input.bytes.len() / input.shape[0],
            );
            let to = shape.iter().product::<usize>() * input.dtype.size();
            shape[0] = samples.len();
            let mut chosen = Output::new(input.dtype, shape)?;
            for (sample, row) in samples.iter().zip(chosen.bytes().chunks_mut(to)) {
                copy.run(&input.bytes[sample * from..], row);
            }
            chosen.finish()
        };
        inputs.iter().zip(&self.sequence_axes).map(cut).collect()
    }
}

fn with_length(shape: &[usize], is_sequence: &[bool], length: usize) -> Vec<usize> {
    let sizes = shape.iter().zip(is_sequence);
    sizes
        .map(|(&size, &is_sequence)| if is_sequence { length } else { size })
        .collect()
}

/// Copies the start of each axis, as far as both shapes have it.
fn corner(dtype: DType, from: &[usize], to: &[usize]) -> StridedCopy {
    let both = Vec::from_iter(from.iter().zip(to).map(|(&a, &b)| a.min(b)));
    let [from, to] = [from, to].map(|shape| Layout::dense(shape, &row_major(shape.len())).strides);
    StridedCopy::new(&both, &from, &to, dtype.size())
}

fn borrowed(tensors: &[Tensor]) -> Vec<Input<'_>> {
    tensors.iter().map(Input::from).collect()
}
