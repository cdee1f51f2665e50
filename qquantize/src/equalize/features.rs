//! Raw features: inputs that reach a layer in their own units, such as a year beside a ratio.
//!
//! With data, they are centred and scaled. With none, the layer's parameters tell of them: training
//! gives a feature weights in inverse proportion to its spread, and the bias takes its mean away.

use qgraph::{DType, Graph, Node, Op};
use qobserve::Moments;

use super::bundles::Bundle;
use super::filters::{Filters, energy};
use crate::recipe::{Precision, Precisions, Why};
use crate::roles::{Role, role};

/// A channel is centred if its mean is this many standard deviations from zero.
const OFFSET: f64 = 8.0;
/// Without data, features are rescaled if the ratio of their weights, times the bias, exceeds this.
const UNEVEN: f64 = 32.0;
/// A layer's results are about 1 in size. So with a larger bias than this, the errors of 8-bit
/// weights times the features' means would drown them,
const BIAS_FOR_8_BITS: f64 = 2.0;
/// and with a larger one than this, so would those of 16 bits.
const BIAS_FOR_16_BITS: f64 = 128.0;
/// The gain of a feature that has no weight.
const LEAST_GAIN: f64 = 1e-9;

/// By value: whether it holds raw features, perhaps joined with others.
pub(crate) fn raw(graph: &Graph) -> Vec<bool> {
    let is_float = |id| graph.value(id).dtype == DType::F32 && graph.constant(id).is_none();
    let mut raw = vec![false; graph.values().len()];
    graph.inputs().iter().for_each(|id| raw[id.index()] = true);
    for node in graph.nodes() {
        let floats = node.inputs.iter().filter(|&&id| is_float(id));
        let mut floats = floats.map(|id| raw[id.index()]).peekable();
        raw[node.output().index()] = match (&node.op, role(graph, node)) {
            (Op::Cast { .. }, _) => raw[node.inputs[0].index()],
            (Op::Concat { .. }, Role::Selection) => floats.any(|raw| raw),
            (Op::Where, _) | (_, Role::Selection | Role::Arithmetic) => {
                floats.peek().is_some() && floats.all(|raw| raw)
            }
            _ => false,
        };
    }
    raw
}

/// What to subtract from each channel of a bundle, if its readers' biases can add it again. They
/// cannot with padding, whose zeros would then stand for the mean.
pub(crate) fn offsets(graph: &Graph, bundle: &Bundle, input: &[Moments]) -> Option<Vec<f32>> {
    let is_padded = |&reader: &usize| match &graph.nodes()[reader].op {
        Op::Conv(conv) => (conv.pad_before.iter().chain(&conv.pad_after)).any(|&pad| pad > 0),
        _ => false,
    };
    let offset = |moments: &Moments| match moments.mean.abs() > OFFSET * moments.variance().sqrt() {
        true => moments.mean as f32,
        false => 0.0,
    };
    let offsets: Vec<f32> = input.iter().map(offset).collect();
    let any = offsets.iter().any(|&offset| offset != 0.0);
    (any && !bundle.readers.iter().any(is_padded)).then_some(offsets)
}

/// Gains that give every feature weights of the same size, if those differ much.
pub(crate) fn gains_from_weights(graph: &Graph, bundle: &Bundle) -> Option<Vec<f32>> {
    let (mut energies, mut bias) = (vec![0.0; bundle.gains], 1.0f64);
    for node in bundle.readers.iter().map(|&at| &graph.nodes()[at]) {
        let filters = Filters::of(graph, node).filter(|filters| filters.groups == 1)?;
        for (channel, taps) in (0..filters.outputs).flat_map(|output| filters.windows(output)) {
            energies[channel] += energy(taps);
        }
        bias = bias.max(bias_size(graph, node));
    }
    let sizes = || energies.iter().map(|energy| energy.sqrt());
    let largest = sizes().fold(0.0, f64::max);
    let ratio = largest / sizes().filter(|&size| size > 0.0).fold(largest, f64::min);
    let gain = |size: f64| (size / largest).max(LEAST_GAIN) as f32;
    (ratio > 2.0 && ratio * bias > UNEVEN).then(|| sizes().map(gain).collect())
}

/// What a layer needs in place of `usual`, if it reads raw features of which data says nothing.
pub(crate) fn raised(
    usual: Precision,
    graph: &Graph,
    precisions: &Precisions,
    layer: &Node,
) -> Precision {
    let producer = graph.value(layer.inputs[0]).producer;
    let is_rescaled = producer.is_some_and(|at| precisions.of(at) == Precision::EQUALIZER);
    match (bias_size(graph, layer), usual) {
        (BIAS_FOR_16_BITS.., _) => Precision::Float(Why::NeedsFixedScale),
        (BIAS_FOR_8_BITS.., _) => Precision::Int16 { weights_too: true },
        (_, Precision::Dynamic(_)) if is_rescaled => Precision::Int16 { weights_too: false },
        _ => usual,
    }
}

/// The root mean square.
fn bias_size(graph: &Graph, layer: &Node) -> f64 {
    (Filters::of(graph, layer).and_then(|filters| filters.bias))
        .map_or(0.0, |bias| (energy(bias) / bias.len() as f64).sqrt())
}
