//! Cutting the padding off a sample, so that it takes no part in what is measured.
//!
//! The model itself says what is padding: the positions at either end to which no query attends.

use std::ops::Range;

use qgraph::{DType, Dim, Graph, Op, Reduction, Tensor};
use qruntime::{Input, Session};

use crate::{Result, SessionOptions};

/// Masks add -10000 or less to a score.
const MASKED: f32 = -5000.0;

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
        for node in graph.nodes() {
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
            let highest = Op::Reduce {
                reduction: Reduction::Max,
                axes: Vec::from_iter((0..operand.shape.len()).filter(|&other| other != axis)),
                keep_dims: false,
            };
            let highest = scores.add_node("highest", "", highest, &node.inputs)?;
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
            let (length, mut trimmed) = (Dim::symbol(&output.name), inputs.clone());
            for (&id, input) in graph.inputs().iter().zip(&mut trimmed) {
                let axes = graph.value(id).shape.iter().enumerate();
                for (axis, _) in axes.filter(|(_, size)| **size == length) {
                    *input = narrowed(input, axis, start..end)?;
                }
            }
            if takes(self.graph, &trimmed) {
                *inputs = trimmed;
            }
        }
        Ok(())
    }
}

fn takes(graph: &Graph, inputs: &[Tensor]) -> bool {
    let sizes = graph.bindings(&Vec::from_iter(inputs.iter().map(Tensor::shape)));
    sizes.is_ok_and(|sizes| graph.check_guards(&sizes).is_ok() && graph.bind(&sizes).is_ok())
}

fn narrowed(tensor: &Tensor, axis: usize, kept: Range<usize>) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    let (length, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    shape[axis] = kept.len();
    let indices = (0..tensor.len()).filter(|at| kept.contains(&(at / inner % length)));
    Ok(Tensor::from_data(shape, tensor.data().gather(indices))?)
}
