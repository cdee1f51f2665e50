//! How much noise matters in each channel that a layer reads or writes.
//!
//! Noise is measured against a channel's own variance, which no gain changes. But weight decay leaves
//! channels that hardly vary and that nothing depends on, and keeping their faint variation would
//! take the grid from all others. So a channel counts only as far as later layers depend on it.

use std::collections::BTreeMap;

use qgraph::{Binary, Graph, Node, Op, Unary, ValueId};
use qobserve::Moments;

use super::filters::{Filters, energy};
use crate::stats::channels::Channels;

/// A channel counts in full if it adds this much to the next layer's variance, against the average.
const RELEVANT: f64 = 0.01;
/// A variation below this share of a channel's mean is lost in its own rounding.
const RESOLUTION: f64 = 1.0 / 256.0;

/// What a unit of noise counts for in the channels of one layer.
#[derive(Clone)]
pub(crate) struct Sensitivity {
    pub outputs: Vec<f64>,
    pub inputs: Vec<f64>,
}

/// What a unit of noise in each channel of a value counts for to the layers that it reaches next.
#[derive(Clone)]
enum Effect {
    Unread,
    Along(usize, Vec<f64>),
    Unknown,
}

/// By node, for the layers whose inputs `channels` knows.
pub(crate) fn of_layers(graph: &Graph, channels: &Channels) -> BTreeMap<usize, Sensitivity> {
    let mut effects = vec![Effect::Unread; graph.values().len()];
    for output in graph.outputs() {
        effects[output.value.index()] = Effect::Unknown;
    }
    let mut layers = BTreeMap::new();
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let result = std::mem::replace(&mut effects[node.output().index()], Effect::Unread);
        let layer = Filters::of(graph, node)
            .and_then(|filters| Some((filters, channels.of(node.inputs[0], filters.axis)?)));
        if let Some((filters, input)) = layer {
            let sensitivity = Sensitivity::of_layer(&filters, input, result.along(filters.axis));
            let effect = Effect::Along(filters.axis, sensitivity.inputs.clone());
            effects[node.inputs[0].index()].join(effect);
            layers.insert(index, sensitivity);
            continue;
        }
        for (position, id) in node.inputs.iter().enumerate() {
            let passed = result.of_operand(graph, node, position, channels);
            effects[id.index()].join(passed.unwrap_or(Effect::Unknown));
        }
    }
    layers
}

impl Sensitivity {
    /// Of batch norm, whose channels do not mix.
    pub(crate) fn of_norm(input: &[Moments]) -> Self {
        let of = |moments: &Moments| worth(moments.variance(), moments.mean, input.len());
        let outputs = Vec::from_iter(input.iter().map(of));
        let inputs = outputs.clone();
        Self { outputs, inputs }
    }

    fn of_layer(filters: &Filters, input: &[Moments], later: Option<&[f64]>) -> Self {
        let (mut outputs, mut inputs) = (Vec::new(), vec![0.0; input.len()]);
        let means = Vec::from_iter(input.iter().map(|moments| moments.mean));
        for (output, variance) in filters.variances(input).into_iter().enumerate() {
            let own = worth(variance, filters.response(output, &means), filters.outputs);
            let worth = later.map_or(own, |later| own.min(later[output] / RELEVANT));
            for (channel, taps) in filters.windows(output) {
                inputs[channel] += worth * energy(taps);
            }
            outputs.push(worth);
        }
        Self { outputs, inputs }
    }
}

/// What a unit of noise counts for in one of so many `channels`.
fn worth(variance: f64, mean: f64, channels: usize) -> f64 {
    match variance > 0.0 {
        true => 1.0 / (variance.max(RESOLUTION * RESOLUTION * mean * mean) * channels as f64),
        false => 0.0,
    }
}

impl Effect {
    fn along(&self, wanted: usize) -> Option<&[f64]> {
        match self {
            Self::Along(axis, units) if *axis == wanted => Some(units),
            _ => None,
        }
    }

    fn join(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Unread, other) => *self = other,
            (Self::Along(axis, ours), Self::Along(other, theirs)) if *axis == other => {
                let pairs = ours.iter_mut().zip(theirs);
                pairs.for_each(|(ours, theirs)| *ours += theirs);
            }
            _ => *self = Self::Unknown,
        }
    }

    /// What this, of a node's result, says of an operand, if the node keeps channels apart. Only
    /// orders of magnitude matter, so an activation function counts as a slope of 1.
    fn of_operand(
        &self,
        graph: &Graph,
        node: &Node,
        position: usize,
        seen: &Channels,
    ) -> Option<Self> {
        let &Self::Along(axis, ref units) = self else {
            return None;
        };
        let shape = |id: ValueId| &graph.value(id).shape;
        let (from, to) = (shape(node.inputs[position]), shape(node.output()));
        let is_aligned = from.len() == to.len() && from[axis] == to[axis];
        let keeps_channels = match &node.op {
            Op::Permute { axes } => return Some(Self::Along(axes[axis], units.clone())),
            Op::Concat { axis: joined } if *joined == axis => {
                let before = node.inputs[..position].iter();
                let start: usize = before
                    .map(|&id| shape(id)[axis].size())
                    .sum::<Option<_>>()?;
                let part = units.get(start..start + from[axis].size()?)?;
                return Some(Self::Along(axis, part.into()));
            }
            Op::Binary(Binary::Mul) if is_aligned => {
                let powers = powers(graph, node.inputs[1 - position], axis, seen)?;
                let scaled = units.iter().zip(powers.iter().cycle());
                return (powers.len() == 1 || powers.len() == units.len()).then(|| {
                    Self::Along(axis, scaled.map(|(unit, power)| unit * power).collect())
                });
            }
            Op::Mean { .. } | Op::Reshape { .. } => from.get(..=axis) == to.get(..=axis),
            Op::Unary(Unary::Exp | Unary::Log | Unary::Sqrt) => false,
            Op::Unary(_)
            | Op::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max | Binary::Prelu)
            | Op::Clamp(_)
            | Op::MaxPool(_)
            | Op::AvgPool { .. }
            | Op::AdaptiveAvgPool { .. }
            | Op::Resize(_)
            | Op::Concat { .. }
            | Op::Slice { .. }
            | Op::Pad { .. }
            | Op::Identity => is_aligned,
            _ => false,
        };
        keeps_channels.then(|| self.clone())
    }
}

/// The mean square of a factor: for each channel, or one for all.
fn powers(graph: &Graph, factor: ValueId, axis: usize, seen: &Channels) -> Option<Vec<f64>> {
    if let Some(constant) = graph.constant(factor) {
        let values = constant.as_slice::<f32>()?.chunks(1);
        return Some(values.map(energy).collect());
    }
    match graph.producer(factor).map(|node| &node.op) {
        Some(Op::Unary(Unary::Sigmoid | Unary::Hardsigmoid | Unary::Tanh)) => Some(vec![1.0]),
        Some(Op::Clamp(gate)) if gate.min >= 0.0 && gate.max <= 1.0 => Some(vec![1.0]),
        _ => Some(
            seen.of(factor, axis)?
                .iter()
                .map(|moments| moments.power)
                .collect(),
        ),
    }
}
