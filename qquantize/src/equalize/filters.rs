//! The weights of a convolution or a linear layer, seen alike.

use qgraph::{Graph, Node, Op};
use qobserve::Moments;

use crate::roles::{Role, role};

/// A row of weights for each output, with `taps` of them for each channel of the output's group.
#[derive(Clone, Copy)]
pub(crate) struct Filters<'a> {
    pub values: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub outputs: usize,
    pub groups: usize,
    pub group_inputs: usize,
    pub taps: usize,
    /// Where the input and the result have their channels.
    pub axis: usize,
}

impl<'a> Filters<'a> {
    /// `None` unless the node is a layer with constant weights.
    pub(crate) fn of(graph: &'a Graph, node: &Node) -> Option<Self> {
        (role(graph, node) == Role::Layer).then_some(())?;
        let weight = graph.constant(node.inputs[1])?;
        let (groups, axis) = match &node.op {
            Op::Conv(conv) => (conv.groups, 1),
            _ => (1, graph.value(node.output()).shape.len() - 1),
        };
        Some(Self {
            values: weight.as_slice()?,
            bias: (node.inputs.get(2)).and_then(|&id| graph.constant(id)?.as_slice()),
            outputs: weight.shape()[0],
            groups,
            group_inputs: weight.shape()[1],
            taps: weight.shape()[2..].iter().product(),
            axis,
        })
    }

    pub(crate) fn inputs(&self) -> usize {
        self.groups * self.group_inputs
    }

    /// The length of a row.
    pub(crate) fn depth(&self) -> usize {
        self.group_inputs * self.taps
    }

    /// The input channels that an output reads.
    pub(crate) fn channels_of(&self, output: usize) -> std::ops::Range<usize> {
        let first = output / (self.outputs / self.groups) * self.group_inputs;
        first..first + self.group_inputs
    }

    /// An output's weights, as the taps of one input channel after another.
    pub(crate) fn windows(
        &self,
        output: usize,
    ) -> impl Iterator<Item = (usize, &'a [f32])> + use<'a> {
        let row = &self.values[output * self.depth()..][..self.depth()];
        self.channels_of(output).zip(row.chunks_exact(self.taps))
    }

    /// An output's value where each input channel holds one number throughout.
    pub(crate) fn response(&self, output: usize, input: &[f64]) -> f64 {
        let sum = |taps: &[f32]| taps.iter().map(|&w| f64::from(w)).sum::<f64>();
        let terms = self
            .windows(output)
            .map(|(channel, taps)| sum(taps) * input[channel]);
        terms.sum::<f64>() + self.bias.map_or(0.0, |bias| bias[output].into())
    }

    /// The variance of each output, if the inputs were unrelated.
    pub(crate) fn variances(&self, input: &[Moments]) -> Vec<f64> {
        let input: Vec<f64> = input.iter().map(Moments::variance).collect();
        let of = |output| {
            self.windows(output)
                .map(|(channel, taps)| energy(taps) * input[channel])
                .sum()
        };
        (0..self.outputs).map(of).collect()
    }
}

pub(crate) fn energy(taps: &[f32]) -> f64 {
    taps.iter().map(|&w| f64::from(w) * f64::from(w)).sum()
}
