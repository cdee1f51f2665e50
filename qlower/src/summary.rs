//! What there is to know about a model, as plain data. Names are the file's own, unescaped.

#[cfg(feature = "quantize")]
mod warning;

use std::collections::BTreeMap;
use std::fmt;

use qgraph::{Attributes, DType, Dim, FloatReason, Graph, Node, Op, RangeRule, Value};
use serde::Serialize;

use crate::record::Record;
#[cfg(feature = "quantize")]
use crate::{Accuracy, QuantizeOptions};
use crate::{Model, State};

/// A model's sizes and layers. Multiply-adds are counted with every free size taken as 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Whether it is float, annotated or lowered.
    pub state: State,
    /// What it takes.
    pub inputs: Vec<Port>,
    /// The conditions that the free sizes of the inputs must meet, such as `x_dim1 <= 16`.
    pub guards: Vec<String>,
    /// What it gives.
    pub outputs: Vec<Port>,
    /// How images become the input, if the model stores that.
    pub preprocessing: Option<crate::data::Preprocessing>,
    /// The names of its classes, if it stores them.
    pub classes: Option<crate::Classes>,
    /// Its user's own metadata.
    pub metadata: BTreeMap<String, String>,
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
    /// The users' operators at any depth, by name.
    pub user_operators: Vec<UserOperator>,
    /// The options with which qlower quantized it, if it did.
    #[cfg(feature = "quantize")]
    pub options: Option<QuantizeOptions>,
    /// The signal-to-noise ratio of its worst float output against the float model, in decibels, as
    /// measured on the calibration data when it was quantized. 200 stands for no noise at all.
    pub sqnr_db: Option<f64>,
    /// How each output did then, and which layers were raised. `None` if it was not measured.
    #[cfg(feature = "quantize")]
    pub accuracy: Option<Accuracy>,
    /// Anything else that its user should know.
    pub notices: Vec<String>,
    #[serde(skip)]
    data_warning: Option<String>,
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
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The path of the source model's module, or else the name of its result.
    pub name: String,
    /// The operator's name.
    pub op: String,
    /// Whether it is an integer operator, or a user's that has one and computes nothing in float.
    pub integer: bool,
    /// For an integer layer or product: the bits of its input and its weights, and what shares a scale
    /// if that is taken at run time, such as `a8w8`, `a16w8 by row` or `a8w4 by block`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<String>,
    /// Its multiply-adds.
    pub macs: u64,
    /// The size of the constants that it reads.
    pub weight_bytes: u64,
    /// The shape of its result.
    pub output_shape: Vec<Extent>,
    /// The attributes, if it is a user's operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Attributes>,
    /// The operators of its body, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Vec<String>>,
}

/// The nodes that have one name of a user's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UserOperator {
    /// That name.
    pub name: String,
    /// How many there are, those in the bodies of others included.
    pub nodes: usize,
    /// How many of them have no body, and so need a kernel.
    pub opaque: usize,
}

/// An operator that computes in float.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FloatLayer {
    /// As [`Layer::name`].
    pub name: String,
    /// The operator's name.
    pub op: String,
    /// Its multiply-adds in float.
    pub macs: u64,
    /// Why it is not an integer operator.
    pub reason: String,
    /// What can be done about that.
    pub advice: String,
    /// Whether it is meant to be, as layer norm and softmax are.
    pub by_design: bool,
}

impl Summary {
    pub(crate) fn new(model: &Model, source_bytes: Option<u64>, mut notices: Vec<String>) -> Self {
        let graph = model.graph();
        let record = Record::of(graph);
        let nodes = graph.nodes().iter().zip(graph.multiply_adds());
        let mut layers: Vec<Layer> = nodes.map(|(node, macs)| layer(graph, node, macs)).collect();
        let float_layers = graph.float_layers().into_iter().map(|float| {
            let layer = &mut layers[float.node];
            layer.integer = false;
            let result = &graph.value(graph.nodes()[float.node].output()).name;
            let reason = match float.reason {
                _ if record.kept.contains(result) => FloatReason::Requested,
                _ if record.unscalable.contains(result) => FloatReason::NeedsFixedScale,
                _ if record.equalizers.contains(result) => FloatReason::ByDesign,
                FloatReason::InputNotQuantized | FloatReason::ResultNotQuantized
                    if !record.kept.is_empty() =>
                {
                    FloatReason::BesideRequested
                }
                FloatReason::InputNotQuantized | FloatReason::ResultNotQuantized
                    if float.multiply_adds == 0
                        && (record.has_raised_layers() || !record.unscalable.is_empty()) =>
                {
                    FloatReason::ByDesign
                }
                reason => reason,
            };
            FloatLayer {
                name: layer.name.clone(),
                op: layer.op.clone(),
                macs: float.multiply_adds,
                reason: reason.to_string(),
                advice: reason.advice(),
                by_design: reason == FloatReason::ByDesign,
            }
        });
        let float_layers = float_layers.collect();
        notices.extend(record.notices);
        Self {
            state: model.state(),
            inputs: model.inputs(),
            outputs: model.outputs(),
            guards: graph.guards().iter().map(ToString::to_string).collect(),
            preprocessing: model.preprocessing(),
            classes: model.classes(),
            metadata: model.metadata(),
            source_bytes,
            file_bytes: qformats::qmodel::write(graph, std::io::sink()).ok(),
            weight_bytes: graph
                .values()
                .iter()
                .map(constant_bytes)
                .chain(graph.nodes().iter().map(bytes_in_body))
                .sum(),
            macs: layers
                .iter()
                .map(|layer| layer.macs)
                .fold(0, u64::saturating_add),
            integer_mac_share: graph.integer_mac_share(),
            float_layers,
            user_operators: user_operators(graph),
            #[cfg(feature = "quantize")]
            options: record.options,
            sqnr_db: record.sqnr_db,
            #[cfg(feature = "quantize")]
            accuracy: record.accuracy,
            layers,
            notices,
            data_warning: model.data_warning.clone(),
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
        op: node.op.name().into(),
        integer: within(node).any(|node| node.op.is_integer()),
        precision: precision(node),
        macs,
        weight_bytes: inputs.map(constant_bytes).sum::<u64>() + bytes_in_body(node),
        output_shape: extents(&graph.value(node.output()).shape),
        attributes: node
            .op
            .as_custom()
            .map(|custom| custom.attributes().clone()),
        body: node.op.body().map(|body| {
            body.graph()
                .nodes()
                .iter()
                .map(|node| node.op.name().into())
                .collect()
        }),
    }
}

fn precision(node: &Node) -> Option<String> {
    let integer = match &node.op {
        Op::Integer(integer) => integer,
        Op::BlockLinear(blocks) => return Some(format!("a8w{} by block", blocks.bits)),
        Op::BlockGather(blocks) => return Some(format!("w{} by block", blocks.bits)),
        _ => return None,
    };
    let weights = match (&integer.op, integer.inputs.get(1)) {
        (Op::MatMul, _) => return Some("a16 by row".into()),
        (Op::Conv(_) | Op::Linear, Some(Some(grid))) if grid.dtype.size() > 1 => 16,
        (Op::Conv(_) | Op::Linear, _) => 8,
        _ => return None,
    };
    let Some(dynamic) = integer.dynamic else {
        return Some(format!("a8w{weights}"));
    };
    let inputs = match dynamic.rule {
        RangeRule::Int16 { .. } => 16,
        _ => 8,
    };
    Some(format!("a{inputs}w{weights} by {:?}", dynamic.scope).to_lowercase())
}

/// A node, and those of its bodies at any depth.
fn within(node: &Node) -> impl Iterator<Item = &Node> {
    let inner = node.op.bodies().iter().flat_map(|body| body.graph().walk());
    [node].into_iter().chain(inner.map(|(_, node)| node))
}

/// The size of the constants that only a node's body has.
fn bytes_in_body(node: &Node) -> u64 {
    let bodies = within(node).flat_map(|node| node.op.bodies());
    let values = bodies.flat_map(|body| {
        let values = body.graph().value_ids().zip(body.graph().values());
        values
            .filter(|(id, _)| !body.operands().contains(id))
            .map(|(_, value)| value)
    });
    values.map(constant_bytes).sum()
}

fn user_operators(graph: &Graph) -> Vec<UserOperator> {
    let mut counts: BTreeMap<&str, [usize; 2]> = BTreeMap::new();
    for custom in graph.walk().filter_map(|(_, node)| node.op.as_custom()) {
        let [nodes, opaque] = counts.entry(custom.name()).or_default();
        *nodes += 1;
        *opaque += usize::from(custom.body().is_none());
    }
    let operator = |(name, [nodes, opaque]): (&str, [usize; 2])| UserOperator {
        name: name.into(),
        nodes,
        opaque,
    };
    counts.into_iter().map(operator).collect()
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
