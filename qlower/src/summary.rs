//! What there is to know about a model, as plain data. Names are the file's own, unescaped.

use std::fmt;

use qgraph::{DType, Dim, FloatReason, Graph, Node, Op, Value};
use serde::Serialize;

use crate::{Model, State};

/// A model's sizes and layers. Multiply-adds are counted with every free size taken as 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Whether it is float, annotated or lowered.
    pub state: State,
    /// What it takes.
    pub inputs: Vec<Port>,
    /// What it gives.
    pub outputs: Vec<Port>,
    /// The size of the file that it, or the model that it was made from, was loaded from.
    pub source_bytes: Option<u64>,
    /// Its size as a `.qmodel`, if it can be saved as one.
    pub file_bytes: Option<u64>,
    /// The size of its constants.
    pub weight_bytes: u64,
    /// The multiply-adds of one run.
    pub macs: u64,
    /// The share of those that run in integers, from 0 to 1.
    pub integer_mac_share: f64,
    /// Every operator, in the order in which they run.
    pub layers: Vec<Layer>,
    /// The operators that compute in float.
    pub float_layers: Vec<FloatLayer>,
    /// Anything else that its user should know.
    pub notices: Vec<String>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<Extent>,
}

/// The length of an axis. In JSON it is a number or a string.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Extent {
    /// Always this.
    Fixed(usize),
    /// Known only from the inputs of a run: a symbol, or an expression in symbols.
    Free(String),
}

/// One operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The path of the source model's module, or else the name of its result.
    pub name: String,
    /// The operator's name.
    pub op: &'static str,
    /// Whether it is an integer operator.
    pub integer: bool,
    /// Its multiply-adds.
    pub macs: u64,
    /// The size of the constants that it reads.
    pub weight_bytes: u64,
    /// The shape of its result.
    pub output_shape: Vec<Extent>,
}

/// An operator that computes in float.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FloatLayer {
    /// As [`Layer::name`].
    pub name: String,
    /// The operator's name.
    pub op: &'static str,
    /// Its multiply-adds.
    pub macs: u64,
    /// Why it is not an integer operator.
    pub reason: String,
    /// What can be done about that.
    pub advice: String,
    /// Whether it is meant to be, as layer norm and softmax are.
    pub by_design: bool,
}

impl Summary {
    pub(crate) fn new(model: &Model, source_bytes: Option<u64>, notices: Vec<String>) -> Self {
        let graph = model.graph();
        let nodes = graph.nodes().iter().zip(graph.multiply_adds());
        let layers: Vec<Layer> = nodes.map(|(node, macs)| layer(graph, node, macs)).collect();
        let float_layers = graph.float_layers().into_iter().map(|float| {
            let layer = &layers[float.node];
            FloatLayer {
                name: layer.name.clone(),
                op: layer.op,
                macs: layer.macs,
                reason: float.reason.to_string(),
                advice: float.reason.advice().into(),
                by_design: float.reason == FloatReason::ByDesign,
            }
        });
        Self {
            state: model.state(),
            inputs: model.inputs(),
            outputs: model.outputs(),
            source_bytes,
            file_bytes: qformats::qmodel::write(graph, std::io::sink()).ok(),
            weight_bytes: graph.values().iter().map(constant_bytes).sum(),
            macs: layers
                .iter()
                .map(|layer| layer.macs)
                .fold(0, u64::saturating_add),
            integer_mac_share: graph.integer_mac_share(),
            float_layers: float_layers.collect(),
            layers,
            notices,
        }
    }
}

impl Port {
    pub(crate) fn new(name: &str, value: &Value) -> Self {
        Self {
            name: name.into(),
            dtype: value.dtype,
            shape: extents(&value.shape),
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Free(expression) => expression.fmt(f),
        }
    }
}

fn layer(graph: &Graph, node: &Node, macs: u64) -> Layer {
    let inputs = node.inputs.iter().map(|&id| graph.value(id));
    Layer {
        name: graph.label(node).into(),
        op: node.op.name(),
        integer: matches!(node.op, Op::Integer(_)),
        macs,
        weight_bytes: inputs.map(constant_bytes).sum(),
        output_shape: extents(&graph.value(node.output()).shape),
    }
}

fn constant_bytes(value: &Value) -> u64 {
    let constant = value.constant.as_ref();
    constant.map_or(0, |tensor| tensor.bytes().len() as u64)
}

fn extents(shape: &[Dim]) -> Vec<Extent> {
    let extent = |dim: &Dim| match dim.size() {
        Some(size) => Extent::Fixed(size),
        None => Extent::Free(dim.to_string()),
    };
    shape.iter().map(extent).collect()
}
