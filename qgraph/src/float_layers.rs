//! What runs in float, why, and what to do about it.

use std::fmt;

use crate::ops::Role;
use crate::passes::operands::operands;
use crate::{DType, Graph, Hint, Node, Op, ValueId};

/// A node that does float arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatLayer {
    /// Its position in [`Graph::nodes`].
    pub node: usize,
    /// Why it is not in integers.
    pub reason: FloatReason,
    /// Its [multiply-adds](Graph::multiply_adds) in float.
    pub multiply_adds: u64,
}

/// Why a layer is not in integers. It prints as a clause about the layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FloatReason {
    /// Nothing in the graph is quantized.
    ModelNotQuantized,
    /// The graph has quantize/dequantize pairs that [`lower`](crate::lower) would fuse.
    NotLowered,
    /// No dequantize node feeds the layer.
    InputNotQuantized,
    /// Something other than one 8-bit, per-tensor quantize node reads the result.
    ResultNotQuantized,
    /// The weight is a float constant.
    WeightNotQuantized,
    /// The weight is computed from the model's inputs, or by an operator that is not folded.
    WeightNotConstant,
    /// Likewise for the bias.
    BiasNotConstant,
    /// The input has fixed scales by channel or 32 bits, or run-time scales that differ within a sum.
    InputGrid,
    /// The weight is quantized along an axis other than the outputs, or more finely than its input allows.
    WeightGrid,
    /// Some input could take a sum beyond 32 bits.
    Overflow {
        /// The number of products in each sum.
        depth: usize,
    },
    /// The operator has only a float kernel.
    NoIntegerKernel,
    /// A product of two activations that are not scaled to words at run time.
    OperandsNotScaled,
    /// Layer norm, softmax, masks, or the arithmetic around them or between layers that quantize
    /// their input at run time. It has few operations, and 8 bits would cost much accuracy.
    ByDesign,
    /// It is in the body of a user's operator, and is not quantized there, or the border of one parts
    /// it from its quantize and dequantize nodes.
    UserOperator,
    /// It is a user's operator with a float result and no body.
    Opaque,
    /// The quantizer was told to leave it, by name or through a target of accuracy. The graph alone
    /// does not show this, so [`Graph::float_layers`] never gives it.
    Requested,
    /// It would be in integers but for such a layer before or after it. This too is never given by
    /// [`Graph::float_layers`].
    BesideRequested,
    /// The quantizer left it, as a scale taken at run time would spoil its result. Nor is this given.
    NeedsFixedScale,
}

impl fmt::Display for FloatReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ModelNotQuantized => "the model is not quantized",
            Self::NotLowered => "the model is quantized but not lowered",
            Self::InputNotQuantized => "its input is not quantized",
            Self::ResultNotQuantized => "its result is needed in float",
            Self::WeightNotQuantized => "its weight is not quantized",
            Self::WeightNotConstant => "its weight is computed at run time",
            Self::BiasNotConstant => "its bias is computed at run time",
            Self::InputGrid => {
                "its input has neither one 8-bit scale nor run-time scales that suit the layer"
            }
            Self::WeightGrid => {
                "its weight is not 8-bit (or within 16383 of 0, beside a 16-bit input) with one \
                 scale, or one for each output"
            }
            Self::Overflow { depth } => {
                return write!(f, "a sum of {depth} products could overflow 32 bits");
            }
            Self::NoIntegerKernel => "this operator has no integer kernel",
            Self::OperandsNotScaled => {
                "it multiplies two activations, which are not scaled at run time"
            }
            Self::Requested => "it was kept in float, by name or to meet a target of accuracy",
            Self::BesideRequested => "it lies beside a layer that was kept in float, and is cheap",
            Self::NeedsFixedScale => "a scale taken at run time would spoil its result",
            Self::ByDesign => "it stays in float by design, for accuracy",
            Self::UserOperator => "the border of a user's operator keeps it from being quantized",
            Self::Opaque => "it is a user's operator without a body",
        })
    }
}

impl FloatReason {
    /// What the user can do about it.
    pub fn advice(&self) -> String {
        let quantize = Hint::Call("quantize");
        String::from(match self {
            Self::ModelNotQuantized => return format!("run `{quantize}` with calibration data"),
            Self::NotLowered => return format!("run `{}`", Hint::Call("lower")),
            Self::InputNotQuantized => {
                "nothing, if it is cheap; otherwise have the quantizer annotate its input"
            }
            Self::ResultNotQuantized => {
                "nothing, if it is cheap; otherwise have the quantizer annotate its result"
            }
            Self::WeightNotQuantized => {
                return format!(
                    "have the quantizer annotate this layer, or run `{quantize}` on the float model"
                );
            }
            Self::WeightNotConstant => {
                "make the weight a plain parameter before exporting, for example by removing its parametrizations"
            }
            Self::BiasNotConstant => "make the bias a plain parameter, or add it after the layer",
            Self::InputGrid => "quantize activations per tensor, to int8 or uint8",
            Self::WeightGrid => {
                "quantize weights to 8 bits, per tensor or along the output channels"
            }
            Self::Overflow { .. } => {
                "split the layer along its inputs, or give its weights fewer bits"
            }
            Self::NoIntegerKernel => {
                return format!(
                    "nothing, if it is cheap: `{}` shows its time",
                    Hint::Profile
                );
            }
            Self::OperandsNotScaled => {
                return format!(
                    "nothing, if it is cheap; `{quantize}` on the float model takes it to integers"
                );
            }
            Self::ByDesign => "nothing",
            Self::UserOperator => {
                "inline the operator, quantize or lower the model, and then fuse it again"
            }
            Self::Opaque => {
                "nothing, if its kernel is fast enough; otherwise give it a body in Q/DQ form"
            }
            Self::Requested | Self::BesideRequested => {
                "nothing; without that option it is smaller and faster"
            }
            Self::NeedsFixedScale => "calibrate on varied data, and leave the scales fixed",
        })
    }
}

impl Graph {
    /// Every node that does float arithmetic, in order. Nodes that only move or convert elements
    /// are not among them. A user's operator is, once, if any node of its body is.
    pub fn float_layers(&self) -> Vec<FloatLayer> {
        let has_bodies = self.nodes().iter().any(|node| node.op.body().is_some());
        match has_bodies.then(|| crate::inline(self)) {
            Some(Ok(inlined)) => self.float_layers_by_owner(&inlined),
            _ => self.own_float_layers(),
        }
    }

    /// The float layers of this graph's inlined form, each under the node that it came from.
    fn float_layers_by_owner(&self, inlined: &Self) -> Vec<FloatLayer> {
        fn size(node: &Node) -> usize {
            (node.op.body()).map_or(1, |body| body.graph().nodes().iter().map(size).sum())
        }
        let nodes = self.nodes().iter().enumerate();
        let owners = Vec::from_iter(nodes.flat_map(|(index, node)| vec![index; size(node)]));
        let is_lowered = self.has_op(Op::is_integer);
        let mut layers: Vec<FloatLayer> = Vec::new();
        for mut layer in inlined.own_float_layers() {
            layer.node = owners[layer.node];
            let is_inside = self.nodes()[layer.node].op.body().is_some();
            layer.reason = match layer.reason {
                FloatReason::NotLowered if is_lowered => FloatReason::UserOperator,
                FloatReason::WeightNotQuantized
                | FloatReason::InputNotQuantized
                | FloatReason::ResultNotQuantized
                    if is_inside =>
                {
                    FloatReason::UserOperator
                }
                reason => reason,
            };
            match layers.last_mut().filter(|last| last.node == layer.node) {
                None => layers.push(layer),
                Some(last) => {
                    if last.reason == FloatReason::ByDesign
                        || layer.multiply_adds > last.multiply_adds
                    {
                        last.reason = layer.reason;
                    }
                    last.multiply_adds = last.multiply_adds.saturating_add(layer.multiply_adds);
                }
            }
        }
        layers
    }

    fn own_float_layers(&self) -> Vec<FloatLayer> {
        let has = |graph: &Self, wanted: fn(&Op) -> bool| graph.has_op(wanted);
        let integer = Op::is_integer;
        let of_all = if has(self, integer) {
            None
        } else if !has(self, |op| {
            matches!(op, Op::Dequantize(_) | Op::DynamicQuantize(_))
        }) {
            Some(FloatReason::ModelNotQuantized)
        } else {
            crate::scale_wide_inputs(self)
                .and_then(|graph| crate::lower(&graph))
                .is_ok_and(|lowered| has(&lowered, integer))
                .then_some(FloatReason::NotLowered)
        };
        let (by_design, sizes) = (self.float_by_design(), self.typical_bindings());
        let in_float = |node: &Node| self.work(node, &sizes, &|op| !integer(op));
        let computes = |node: &Node| {
            (self.value(node.output()).dtype == DType::F32 || !node.op.subgraphs().is_empty())
                && !matches!(
                    node.op.role(),
                    Role::Movement | Role::Conversion | Role::Integer
                )
        };
        let layers = self
            .nodes()
            .iter()
            .enumerate()
            .filter(|(_, node)| computes(node));
        layers
            .map(|(index, node)| FloatLayer {
                node: index,
                multiply_adds: in_float(node),
                reason: of_all.unwrap_or_else(|| {
                    if by_design[node.output().index()]
                        || (!node.op.subgraphs().is_empty() && in_float(node) == 0)
                    {
                        FloatReason::ByDesign
                    } else {
                        self.reason(node)
                    }
                }),
            })
            .collect()
    }

    /// By value: whether light float arithmetic joins it to an operator that is meant to have floats.
    fn float_by_design(&self) -> Vec<bool> {
        let mut marked = vec![false; self.values().len()];
        let light = |node: &Node| {
            node.op != Op::MatMul
                && node.op.subgraphs().is_empty()
                && (node.op.role().takes_codes() || node.op.role() == Role::Float)
        };
        let wants_floats = |node: &Node| match &node.op {
            Op::Integer(integer) => integer.dynamic.is_some(),
            op => matches!(op, Op::LayerNorm { .. }) || op.blocks().is_some(),
        };
        for node in self.nodes() {
            let follows = light(node) && node.inputs.iter().any(|id| marked[id.index()]);
            let softmax = node.op.as_softmax().is_some();
            marked[node.output().index()] = follows || softmax || wants_floats(node);
        }
        // What only leads to a softmax, as a classifier's last steps do, might as well be integer.
        let mut leads = vec![false; marked.len()];
        for node in self.nodes().iter().rev() {
            let result = node.output().index();
            let attends = matches!(node.op, Op::SafeSoftmax { .. } | Op::ExactSoftmax { .. });
            if wants_floats(node) || attends || (light(node) && leads[result]) {
                node.inputs.iter().for_each(|id| leads[id.index()] = true);
            }
            marked[result] = light(node) && (marked[result] || leads[result]);
        }
        // A residual sum has a float operand where a layer that is scaled at run time reads it too.
        for node in self.nodes().iter().filter(|node| light(node)) {
            let shares = |&id: &ValueId| leads[id.index()] && self.constant(id).is_none();
            marked[node.output().index()] |= node.inputs.iter().any(shares);
        }

        marked
    }

    fn reason(&self, node: &Node) -> FloatReason {
        match operands(self, &node.op, &node.inputs) {
            _ if node.op.role() == Role::Custom => FloatReason::Opaque,
            Err(reason) => reason,
            Ok(_) if node.op.role() == Role::Layer => FloatReason::NotLowered,
            Ok(_) => FloatReason::ResultNotQuantized,
        }
    }
}
