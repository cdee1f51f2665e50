//! A graph's shapes without its weights.

use qgraph::{Bindings, DType, Dim, Graph, Op, ValueId};

use crate::{Input, Result};

/// What a kernel is tuned for along a symbolic axis other than the batch.
const TYPICAL_SIZE: usize = 224;

/// Checks a run's inputs, and gives every value's shape for them.
pub(crate) struct Sizes {
    /// The graph's inputs alone.
    signature: Graph,
    /// The graph value for value, all in f32 and with each constant as an input.
    skeleton: Graph,
}

/// Concrete shapes for some or all of a graph's values.
pub(crate) struct Shapes<'a> {
    pub graph: &'a Graph,
    pub bindings: &'a Bindings,
}

impl Sizes {
    pub fn new(graph: &Graph) -> Result<Self> {
        let (mut signature, mut skeleton) = (Graph::new(), Graph::new());
        for &id in graph.inputs() {
            let input = graph.value(id);
            signature.add_input(&input.name, input.dtype, input.shape.clone())?;
        }
        for (id, value) in graph.value_ids().zip(graph.values()) {
            let Some(node) = graph.producer(id) else {
                skeleton.add_input(&value.name, DType::F32, value.shape.clone())?;
                continue;
            };
            let op = match node.op.inner() {
                Op::Quantize(_) | Op::Dequantize(_) | Op::Cast { .. } => Op::Identity,
                op => op.clone(),
            };
            skeleton.add_node(&value.name, &node.module, op, &node.inputs)?;
        }
        Ok(Self {
            signature,
            skeleton,
        })
    }

    /// Checks the number of inputs, their types, and that their elements fill their shapes.
    pub fn check(&self, inputs: &[Input<'_>]) -> Result<()> {
        let wanted = self.signature.values();
        if inputs.len() != wanted.len() {
            let names: Vec<_> = wanted.iter().map(|input| &input.name).collect();
            let message = format!(
                "the model takes the inputs {names:?}, but got {} of them",
                inputs.len()
            );
            return Err(qgraph::Error::Invalid(message).into());
        }
        for (input, wanted) in inputs.iter().zip(wanted) {
            let Input {
                dtype,
                shape,
                bytes,
            } = *input;
            let found = bytes.len() / dtype.size();
            let needed = shape
                .iter()
                .fold(1usize, |count, &len| count.saturating_mul(len));
            let reason = if dtype != wanted.dtype {
                format!("its type is {dtype}, but the model takes {}", wanted.dtype)
            } else if found != needed {
                format!("its shape {shape:?} holds {needed} elements, but there are {found}")
            } else {
                continue;
            };
            let name = wanted.name.clone();
            return Err(qgraph::Error::Input { name, reason }.into());
        }
        Ok(())
    }

    /// The skeleton with sizes for its symbols; refused if some operator does not fit them.
    pub fn bind(&self, shapes: &[Vec<usize>]) -> Result<(Graph, Bindings)> {
        let shapes: Vec<_> = shapes.iter().map(Vec::as_slice).collect();
        let bindings = self.signature.bindings(&shapes)?;
        Ok((self.skeleton.bind(&bindings)?, bindings))
    }
}

/// Sizes to tune kernels for before any input is known: one sample of a usual size.
pub(crate) fn typical_bindings(graph: &Graph) -> Bindings {
    let mut bindings = Bindings::new();
    for &id in graph.inputs() {
        for (axis, dim) in graph.value(id).shape.iter().enumerate() {
            for symbol in dim.symbols() {
                let size = if axis == 0 { 1 } else { TYPICAL_SIZE };
                bindings.entry(symbol.into()).or_insert(size);
            }
        }
    }
    bindings
}

impl Shapes<'_> {
    pub fn size(&self, dim: &Dim) -> Result<usize> {
        let bound = dim.substitute(&|symbol| self.bindings.get(symbol).map(|&size| size.into()))?;
        let unknown = || {
            qgraph::Error::Invalid(format!(
                "the inputs' shapes give no value to the size {dim}"
            ))
        };
        Ok(bound.size().ok_or_else(unknown)?)
    }

    pub fn of(&self, value: ValueId) -> Result<Vec<usize>> {
        self.graph
            .value(value)
            .shape
            .iter()
            .map(|dim| self.size(dim))
            .collect()
    }
}
