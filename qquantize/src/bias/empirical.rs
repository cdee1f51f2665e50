//! Bias correction from the quantized model itself.
//!
//! Noise that passes a ReLU no longer averages to zero, so the means of a quantized model drift away
//! from the float ones, however well its weights were rounded. A pass measures the means that reach
//! the last layers, and their biases take up the difference. Doing so for every layer in turn would
//! take a pass for each, and measures worse.

use qgraph::{Graph, Op, Tensor, ValueId};

use super::Biases;
use crate::Result;
use crate::activations::per_token::takes_tokens;
use crate::equalize::filters::Filters;
use crate::recipe::{Precisions, Recipe};
use crate::roles::feeds_layer;
use crate::stats::Statistics;
use crate::stats::channels::{Channels, Probe};

/// With fewer samples the means would mostly be those samples' own noise.
const FEWEST_SAMPLES: u64 = 16;

/// The layers whose results no other layer reads, if they can be corrected.
pub(crate) fn last_layers(recipe: &Recipe, precisions: &Precisions, samples: u64) -> Vec<usize> {
    let graph = &recipe.graph;
    if samples < FEWEST_SAMPLES {
        return Vec::new();
    }
    let feeds_layer = feeds_layer(graph);
    let is_last = |&at: &usize| {
        let node = &graph.nodes()[at];
        !precisions.is_float(at)
            && !takes_tokens(graph, node)
            && !feeds_layer[node.output().index()]
    };
    recipe.biases.keys().copied().filter(is_last).collect()
}

/// A lowered model in which the real inputs of some layers can be seen.
pub(crate) struct Gauge {
    pub graph: Graph,
    /// Each layer's position in the recipe's graph, and its input here.
    inputs: Vec<(usize, ValueId)>,
}

impl Gauge {
    pub(crate) fn new(mut graph: Graph, recipe: &Recipe, layers: &[usize]) -> Result<Self> {
        let mut inputs = Vec::new();
        for &layer in layers {
            let name = &recipe
                .graph
                .value(recipe.graph.nodes()[layer].output())
                .name;
            let lowered = graph.find(name).and_then(|id| graph.producer(id));
            let Some((Op::Integer(integer), input)) =
                lowered.map(|node| (&node.op, node.inputs[0]))
            else {
                continue;
            };
            let original = recipe.graph.nodes()[layer].inputs[0];
            // The channels of unfolded windows are not those of the recipe's layer.
            if graph.value(input).shape != recipe.graph.value(original).shape {
                continue;
            }
            inputs.push((
                layer,
                match integer.inputs[0].clone() {
                    Some(grid) => graph.add_node("gauge", "", Op::Dequantize(grid), &[input])?,
                    None => input,
                },
            ));
        }
        Ok(Self { graph, inputs })
    }

    pub(crate) fn requests(&self, recipe: &Recipe) -> Statistics {
        let mut wanted = Statistics::default();
        for (_, input, filters) in self.layers(recipe) {
            wanted.channels.insert(
                (input.index(), filters.axis),
                Probe::new(filters.inputs(), false),
            );
        }
        wanted
    }

    pub(crate) fn correct(&self, recipe: &Recipe, seen: &Channels, biases: &mut Biases) {
        for (layer, input, filters) in self.layers(recipe) {
            let corrected = || {
                let expected = recipe
                    .channels
                    .of(recipe.graph.nodes()[layer].inputs[0], filters.axis)?;
                let pairs = seen.of(input, filters.axis)?.iter().zip(expected);
                let drifts: Vec<f64> = pairs
                    .map(|(seen, expected)| seen.mean - expected.mean)
                    .collect();
                let old = biases.get(&layer)?.as_slice::<f32>()?.iter().enumerate();
                let new = old.map(|(output, &bias)| {
                    let windows = filters.windows(output);
                    let shifts = windows.flat_map(|(channel, taps)| {
                        let drift = drifts[channel];
                        taps.iter().map(move |&weight| f64::from(weight) * drift)
                    });
                    Some((f64::from(bias) - shifts.sum::<f64>()) as f32)
                        .filter(|bias| bias.is_finite())
                });
                Tensor::new([filters.outputs], new.collect::<Option<_>>()?).ok()
            };
            biases.extend(corrected().map(|bias| (layer, bias)));
        }
    }

    fn layers<'a>(
        &self,
        recipe: &'a Recipe,
    ) -> impl Iterator<Item = (usize, ValueId, Filters<'a>)> {
        self.inputs.iter().filter_map(|&(layer, input)| {
            let filters = Filters::of(&recipe.graph, &recipe.graph.nodes()[layer])?;
            Some((layer, input, filters))
        })
    }
}
