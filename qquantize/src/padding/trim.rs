//! Cutting the padding off a sample, so that it takes no part in what is measured.
//!
//! The model itself says what is padding: the positions at either end to which no query attends.

use std::ops::Range;

use qgraph::{DType, Dim, Graph, Op, Reduction, Tensor, ValueId};
use qruntime::{Input, Session};

use crate::{Result, SessionOptions};

/// Masks add -10000 or less to a score.
const MASKED: f32 = -5000.0;
/// The most operators between a product and its softmax.
const MOST_STEPS: usize = 8;
const MOST_SCORES: usize = 1 << 22;
const SHORTEST: usize = 128;

/// Shortens the inputs of a graph along each dynamic axis that it attends over.
pub struct Trimmer<'a> {
    graph: &'a Graph,
    /// For each such axis the highest score of each key, named after the axis's symbol.
    scores: Option<(Graph, Session)>,
}

impl<'a> Trimmer<'a> {
    /// It leaves the inputs of a graph without attention as they are.
    pub fn new(graph: &'a Graph, options: &SessionOptions) -> Result<Self> {
        let mut scores = graph.without_outputs();
        // What the mask of a cache closes is no padding.
        for node in graph.nodes().iter().filter(|_| graph.state().is_empty()) {
            let Some((axis, _)) = node.op.as_softmax() else {
                continue;
            };
            let operand = graph.value(node.inputs[0]);
            let keys = &operand.shape[axis];
            let Some(symbol) = keys.as_symbol() else {
                continue;
            };
            let is_known = scores.outputs().iter().any(|known| known.name == symbol);
            if is_known || operand.dtype != DType::F32 || Some(keys) == graph.sample_axis() {
                continue;
            }
            let mask = without_products(&mut scores, node.inputs[0], MOST_STEPS)?;
            let shape = &scores.value(mask).shape;
            let own = (axis + shape.len()).checked_sub(operand.shape.len());
            let Some(axis) = own.filter(|&own| shape[own] == *keys) else {
                continue;
            };
            let highest = Op::Reduce {
                reduction: Reduction::Max,
                axes: Vec::from_iter((0..shape.len()).filter(|&other| other != axis)),
                keep_dims: false,
            };
            let highest = scores.add_node("highest", "", highest, &[mask])?;
            scores.add_output(symbol, highest)?;
        }
        if scores.outputs().is_empty() {
            return Ok(Self {
                graph,
                scores: None,
            });
        }
        let scores = qgraph::prune(&scores)?;
        let session = Session::new(&scores, options)?;
        Ok(Self {
            graph,
            scores: Some((scores, session)),
        })
    }

    /// Inputs stay as they are if the model would refuse shorter ones.
    pub fn trim(&self, inputs: &mut Vec<Tensor>) -> Result<()> {
        let Some((graph, session)) = &self.scores else {
            return Ok(());
        };
        let results = session.run(&Vec::from_iter(inputs.iter().map(Input::from)))?;
        for (output, highest) in graph.outputs().iter().zip(&results) {
            let highest = highest.as_slice::<f32>().unwrap_or_default();
            let is_masked = |score: &&f32| **score <= MASKED;
            let start = highest.iter().take_while(is_masked).count();
            let end = highest.len() - highest.iter().rev().take_while(is_masked).count();
            if start >= end || end - start == highest.len() {
                continue;
            }
            cut(self.graph, inputs, &Dim::symbol(&output.name), start..end);
        }
        Ok(())
    }
}

/// `id` as it would be if every product of two computed matrices were 0. What is left of scores is their mask, which
/// is far smaller than they are.
fn without_products(graph: &mut Graph, id: ValueId, steps: usize) -> Result<ValueId> {
    let Some(node) = graph.producer(id).filter(|_| steps > 0).cloned() else {
        return Ok(id);
    };
    if node.op.inner() == &Op::MatMul && graph.value(id).dtype == DType::F32 {
        return Ok(graph.add_constant("zero", Tensor::scalar(0f32)));
    }
    if !node.op.is_elementwise() {
        return Ok(id);
    }
    let inputs = node
        .inputs
        .iter()
        .map(|&input| without_products(graph, input, steps - 1));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    match inputs == node.inputs {
        true => Ok(id),
        false => Ok(graph.add_node("mask", "", node.op, &inputs)?),
    }
}

/// Cuts sequences that are so long that the scores of one attention would take much memory, and gives their new length.
#[doc(hidden)]
pub fn shorten(graph: &Graph, inputs: &mut Vec<Tensor>) -> Option<usize> {
    let sizes = graph
        .bindings(&Vec::from_iter(inputs.iter().map(Tensor::shape)))
        .ok()?;
    let bound = |size: &Dim| {
        size.substitute(&|name| sizes.get(name).map(|&size| size.into()))
            .ok()?
            .size()
    };
    let (length, kept) = graph.values().iter().find_map(|value| {
        let [others @ .., queries, keys] = &value.shape[..] else {
            return None;
        };
        let kept = (MOST_SCORES / bound(&Dim::product(others).ok()?)?.max(1))
            .isqrt()
            .max(SHORTEST);
        (queries == keys && keys.as_symbol().is_some() && bound(keys)? > kept)
            .then_some((keys, kept))
    })?;
    cut(graph, inputs, length, 0..kept).then_some(kept)
}

/// Keeps these positions along each axis of this length, unless the model would refuse that.
fn cut(graph: &Graph, inputs: &mut Vec<Tensor>, length: &Dim, kept: Range<usize>) -> bool {
    let mut shorter = inputs.clone();
    for (&id, input) in graph.inputs().iter().zip(&mut shorter) {
        let axes = graph.value(id).shape.iter().enumerate();
        for (axis, _) in axes.filter(|(_, size)| *size == length) {
            *input = narrowed(input, axis, kept.clone());
        }
    }
    let is_taken = takes(graph, &shorter);
    if is_taken {
        *inputs = shorter;
    }
    is_taken
}

fn takes(graph: &Graph, inputs: &[Tensor]) -> bool {
    let sizes = graph.bindings(&Vec::from_iter(inputs.iter().map(Tensor::shape)));
    sizes.is_ok_and(|sizes| graph.check_guards(&sizes).is_ok() && graph.bind(&sizes).is_ok())
}

fn narrowed(tensor: &Tensor, axis: usize, kept: Range<usize>) -> Tensor {
    let mut shape = tensor.shape().to_vec();
    let (length, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    shape[axis] = kept.len();
    let indices = (0..tensor.len()).filter(|at| kept.contains(&(at / inner % length)));
    Tensor::from_data(shape, tensor.data().gather(indices))
        .expect("the kept elements fill the shape")
}
