//! Zero points for inputs that are scaled at run time, from what the graph says of their signs.

use std::collections::BTreeMap;

use qgraph::{Binary, Dynamic, Graph, Node, Op, RangeRule, Scope, Tensor, Unary, Value};

use crate::roles::{Role, role};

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

/// By node: how each layer's input would be quantized at run time.
pub(crate) fn everywhere(graph: &Graph) -> BTreeMap<usize, Dynamic> {
    let signs = signs(graph);
    let nodes = graph.nodes().iter().enumerate();
    nodes
        .filter(|(_, node)| role(graph, node) == Role::Layer)
        .map(|(index, node)| {
            let zero_point = signs[node.inputs[0].index()].zero_point();
            (index, input_of(node, zero_point))
        })
        .collect()
}

/// The widest scope that keeps a sample's result apart from the rest of its batch.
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
        | Op::SafeSoftmax { .. } => Signs::NonNegative,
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
