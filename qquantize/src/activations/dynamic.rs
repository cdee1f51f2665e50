//! Inputs that are scaled at run time: their scopes, and zero points from what the graph says of their signs.

use std::collections::BTreeMap;

use qgraph::{Binary, Dynamic, Graph, Node, Op, RangeRule, Scope, Tensor, Unary, Value};

use crate::recipe::Precision;
use crate::roles::{Role, feeds_layer, role};

/// What is known of a value's signs, from the most to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Signs {
    NonNegative,
    /// Never far below zero, as after GELU.
    MostlyPositive,
    Any,
}

impl Signs {
    /// Only 0 can clip, so the others are a matter of precision alone.
    fn zero_point(self) -> u8 {
        match self {
            Self::NonNegative => 0,
            Self::MostlyPositive => 16,
            Self::Any => 128,
        }
    }
}

/// A layer with fewer weights has few errors to average, and costs little in 16 bits.
const SMALL_LAYER: usize = 4096;
/// So has one with fewer weights in each sum.
const SHORT_SUM: usize = 16;

/// By node: the precision that each layer needs where no data says that less will do.
pub(crate) fn everywhere(graph: &Graph, repeats: bool) -> BTreeMap<usize, Precision> {
    let (signs, feeds_layer) = (signs(graph), feeds_layer(graph));
    let precision = |node: &Node| {
        let is_small = graph
            .constant(node.inputs[1])
            .is_some_and(|weight| weight.len() < SMALL_LAYER.max(SHORT_SUM * weight.shape()[0]));
        let is_signal = matches!(&node.op, Op::Conv(conv) if conv.stride.len() == 1);
        match finest_scope(graph, node) {
            Scope::Channel => Precision::Int16 { weights_too: true },
            _ if is_small => Precision::Int16 { weights_too: true },
            // A head's errors go straight into the result, and its input often has a few huge channels.
            _ if !repeats && !feeds_layer[node.output().index()] => {
                Precision::Int16 { weights_too: false }
            }
            // One scale must hold the loud and the quiet parts of a signal.
            Scope::Sample if is_signal => Precision::Int16 { weights_too: false },
            scope @ Scope::Pixel => Precision::Dynamic(Dynamic {
                scope,
                rule: RangeRule::MinMax,
            }),
            _ => Precision::Dynamic(input_of(node, signs[node.inputs[0].index()].zero_point())),
        }
    };
    let nodes = graph.nodes().iter().enumerate();
    nodes
        .filter(|(_, node)| role(graph, node) == Role::Layer)
        .map(|(index, node)| (index, precision(node)))
        .collect()
}

/// The smallest sets of a layer's inputs that can share a scale: each holds all that meet in one sum.
pub(crate) fn finest_scope(graph: &Graph, layer: &Node) -> Scope {
    [Scope::Channel, Scope::Pixel, Scope::Row]
        .into_iter()
        .find(|&scope| suits(graph, layer, scope))
        .unwrap_or(Scope::Sample)
}

pub(crate) fn suits(graph: &Graph, layer: &Node, scope: Scope) -> bool {
    let rule = RangeRule::Int16 { limit: 1 };
    Dynamic { scope, rule }.suits(&layer.op, &graph.value(layer.inputs[1]).shape)
}

/// A fixed zero point, in the widest scope that keeps a sample's result apart from the rest of its batch.
pub(crate) fn input_of(layer: &Node, zero_point: u8) -> Dynamic {
    Dynamic {
        scope: match layer.op {
            Op::Linear => Scope::Row,
            _ => Scope::Sample,
        },
        rule: RangeRule::Fixed { zero_point },
    }
}

/// By value.
pub(crate) fn signs(graph: &Graph) -> Vec<Signs> {
    let of_constant =
        |value: &Value| match value.constant.as_ref().and_then(Tensor::as_slice::<f32>) {
            Some(numbers) if numbers.iter().all(|&number| number >= 0.0) => Signs::NonNegative,
            _ => Signs::Any,
        };
    let mut signs: Vec<Signs> = graph.values().iter().map(of_constant).collect();
    for node in graph.nodes() {
        let operands: Vec<Signs> = node.inputs.iter().map(|id| signs[id.index()]).collect();
        signs[node.output().index()] = of_result(graph, node, &operands);
    }
    signs
}

fn of_result(graph: &Graph, node: &Node, operands: &[Signs]) -> Signs {
    let least_known = operands.iter().copied().max().unwrap_or(Signs::Any);
    match &node.op {
        Op::Clamp(clamp) if clamp.max < 0.0 => Signs::Any,
        Op::Clamp(clamp) if clamp.min >= 0.0 => Signs::NonNegative,
        Op::Pad { value, .. } if *value < 0.0 => Signs::Any,
        Op::Unary(
            Unary::Sigmoid
            | Unary::Hardsigmoid
            | Unary::Abs
            | Unary::Exp
            | Unary::Sqrt
            | Unary::Softplus,
        )
        | Op::Softmax { log: false, .. }
        | Op::SafeSoftmax { .. }
        | Op::ExactSoftmax { .. } => Signs::NonNegative,
        Op::Unary(Unary::Silu | Unary::Hardswish | Unary::Gelu | Unary::GeluTanh) => {
            Signs::MostlyPositive
        }
        // A product of two that dip below zero can go far below it.
        Op::Binary(Binary::Mul) if operands.contains(&Signs::NonNegative) => least_known,
        Op::Binary(Binary::Add) | Op::Concat { .. } => least_known,
        // Averaging shrinks the peaks, and leaves the negative part as large as it was.
        Op::Mean { .. } | Op::AdaptiveAvgPool { .. } if least_known == Signs::NonNegative => {
            least_known
        }
        Op::AvgPool { .. } | Op::Resize(_) => least_known,
        _ if role(graph, node) == Role::Selection => operands[0],
        _ => Signs::Any,
    }
}
