//! A graph's shapes without its weights.

use qgraph::ops::Type;
use qgraph::{Bindings, DType, Dim, Graph, Op, Value, ValueId};

use crate::{Input, Result};

/// What a kernel is tuned for along a symbolic axis other than the batch.
const TYPICAL_SIZE: usize = 224;

/// Checks a run's inputs, and gives every value's shape for them.
pub(crate) struct Sizes {
    /// The graph's inputs and guards alone.
    signature: Graph,
    /// For each of the graph's values.
    sources: Vec<Source>,
}

/// Where a value's shape comes from.
enum Source {
    /// It is an input or a constant, or no symbol bears on it.
    Stated(Vec<Dim>),
    /// Its operator has to be checked against the sizes of each run.
    Computed {
        layer: String,
        op: Op,
        inputs: Vec<(ValueId, DType)>,
    },
}

/// Concrete shapes for some or all of a graph's values.
pub(crate) struct Shapes {
    values: Vec<Vec<Dim>>,
    bindings: Bindings,
}

impl Sizes {
    pub fn new(graph: &Graph) -> Result<Self> {
        let mut signature = Graph::new();
        for &id in graph.inputs() {
            let input = graph.value(id);
            signature.add_input(&input.name, input.dtype, input.shape.clone())?;
        }
        graph.guards().clone_into(signature.guards_mut());
        let source = |id: ValueId| {
            let stated = || Source::Stated(graph.value(id).shape.clone());
            let Some(node) = graph.producer(id) else {
                return stated();
            };
            let mut op = match node.op.inner() {
                op if op.as_custom().is_some() || !op.subgraphs().is_empty() => return stated(),
                Op::Quantize(_) | Op::Dequantize(_) | Op::Size { .. } => Op::Identity,
                op => op.clone(),
            };
            let is_fixed = |&id: &ValueId| graph.value(id).sizes().is_some();
            if node.inputs.iter().all(is_fixed)
                && op.dims_mut().iter().all(|dim| dim.as_number().is_some())
            {
                return stated();
            }
            let typed = |(at, &id): (usize, &ValueId)| match &node.op {
                Op::Integer(integer) if integer.inputs[at].is_some() => (id, DType::F32),
                _ => (id, graph.value(id).dtype),
            };
            Source::Computed {
                layer: graph.label(node).into(),
                op,
                inputs: node.inputs.iter().enumerate().map(typed).collect(),
            }
        };
        Ok(Self {
            signature,
            sources: graph.value_ids().map(source).collect(),
        })
    }

    /// Checks the inputs against the graph's, and against the guards.
    pub fn check(&self, inputs: &[Input<'_>]) -> Result<()> {
        check_inputs(inputs, self.signature.values())?;
        if !self.signature.guards().is_empty() {
            self.signature.check_guards(&self.bindings(inputs)?)?;
        }
        Ok(())
    }

    pub fn signature(&self) -> &Graph {
        &self.signature
    }

    /// Every value's shape for inputs of these; refused if some operator does not fit them.
    pub fn bind(&self, inputs: &[Vec<usize>]) -> Result<Shapes> {
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        self.with(self.signature.bindings(&inputs)?)
    }

    /// The symbols' values for these inputs, which have been checked.
    pub fn bindings(&self, inputs: &[Input<'_>]) -> Result<Bindings> {
        Ok((self.signature).bindings(&Vec::from_iter(inputs.iter().map(|input| input.shape)))?)
    }

    /// As [`Sizes::bind`] for a subgraph, whose symbols are those of the graph around it.
    pub fn bind_within(&self, outer: &Shapes) -> Result<Shapes> {
        self.with(outer.bindings.clone())
    }

    fn with(&self, bindings: Bindings) -> Result<Shapes> {
        let values = Vec::with_capacity(self.sources.len());
        let mut shapes = Shapes { values, bindings };
        for source in &self.sources {
            let shape = match source {
                Source::Stated(shape) => shape.iter().map(|dim| shapes.bind(dim)).collect(),
                Source::Computed { layer, op, inputs } => {
                    shapes
                        .infer(op, inputs)
                        .map_err(|reason| qgraph::Error::Node {
                            layer: layer.clone(),
                            op: op.name().into(),
                            reason: reason.to_string(),
                        })
                }
            };
            shapes.values.push(shape?);
        }
        Ok(shapes)
    }
}

/// Checks the number of inputs, their types, and that their elements fill their shapes.
pub(crate) fn check_inputs(inputs: &[Input<'_>], wanted: &[Value]) -> Result<()> {
    if inputs.len() != wanted.len() {
        let names: Vec<_> = wanted.iter().map(|input| &input.name).collect();
        let message = format!(
            "the model takes the inputs {names:?}, but got {} of them",
            inputs.len()
        );
        return Err(qgraph::Error::Invalid(message).into());
    }
    for (
        &Input {
            dtype,
            shape,
            bytes,
        },
        wanted,
    ) in inputs.iter().zip(wanted)
    {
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

impl Shapes {
    /// The shapes that the graph states, unchecked.
    pub fn stated(graph: &Graph, bindings: Bindings) -> Self {
        let values = graph.values().iter().map(|value| value.shape.clone());
        Self {
            values: values.collect(),
            bindings,
        }
    }

    fn bind(&self, dim: &Dim) -> qgraph::Result<Dim> {
        dim.substitute(&|symbol| self.bindings.get(symbol).map(|&size| size.into()))
    }

    /// Puts numbers in the place of an operator's symbols.
    pub fn bind_all(&self, op: &mut Op) -> qgraph::Result<()> {
        (op.dims_mut().into_iter()).try_for_each(|dim| self.bind(dim).map(|bound| *dim = bound))
    }

    fn infer(&self, op: &Op, inputs: &[(ValueId, DType)]) -> qgraph::Result<Vec<Dim>> {
        let mut op = op.clone();
        self.bind_all(&mut op)?;
        let types = inputs.iter().map(|&(id, dtype)| Type {
            dtype,
            shape: &self.values[id.index()],
        });
        Ok(op.infer(&Vec::from_iter(types))?.1)
    }

    pub fn size(&self, dim: &Dim) -> Result<usize> {
        self.bind(dim)?.size().ok_or_else(|| unknown(dim))
    }

    pub fn of(&self, value: ValueId) -> Result<Vec<usize>> {
        let shape = &self.values[value.index()];
        shape.iter().map(|dim| self.size(dim)).collect()
    }
}

fn unknown(dim: &Dim) -> crate::Error {
    qgraph::Error::Invalid(format!(
        "the inputs' shapes give no value to the size {dim}"
    ))
    .into()
}
