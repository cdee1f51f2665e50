//! Bias correction: rounded weights shift each output's mean, and the bias shifts it back.

use std::collections::BTreeMap;

use qgraph::{Graph, Node, Tensor, ValueId};

use super::Biases;
use crate::equalize::filters::Filters;
use crate::stats::channels::Channels;
use crate::weights::nearest::Weight;

/// For the layers whose inputs `channels` knows.
pub(crate) fn corrected(
    graph: &Graph,
    weights: &BTreeMap<ValueId, Weight>,
    channels: &Channels,
) -> Biases {
    let of = |node: &Node| {
        let filters = Filters::of(graph, node)?;
        let (weight, input) = (
            weights.get(&node.inputs[1])?,
            channels.of(node.inputs[0], filters.axis)?,
        );
        let old = node
            .inputs
            .get(2)
            .and_then(|&id| graph.constant(id)?.as_slice::<f32>());
        let rows = weight.codes.as_slice::<i8>()?.chunks_exact(filters.depth());
        let biases = rows.enumerate().map(|(output, codes)| {
            let scale = weight.grid.channel(output).0;
            let windows = filters
                .windows(output)
                .zip(codes.chunks_exact(filters.taps));
            let shifts = windows.map(|((channel, exact), codes)| {
                let exact: f64 = exact.iter().map(|&w| f64::from(w)).sum();
                let codes: i32 = codes.iter().map(|&code| i32::from(code)).sum();
                (f64::from(codes) * scale - exact) * input[channel].mean
            });
            (old.map_or(0.0, |old| f64::from(old[output])) - shifts.sum::<f64>()) as f32
        });
        let biases: Vec<f32> = biases.collect();
        biases.iter().all(|bias| bias.is_finite()).then_some(())?;
        Tensor::new([filters.outputs], biases).ok()
    };
    let nodes = graph.nodes().iter().enumerate();
    nodes
        .filter_map(|(index, node)| Some((index, of(node)?)))
        .collect()
}
