//! Rounding weights to symmetric int8.

use std::collections::BTreeMap;

use qgraph::{DType, Graph, Node, Quantization, Tensor, ValueId};
use qobserve::{MinMax, Observer, Scheme};

use crate::progress::Report;
use crate::recipe::Precisions;
use crate::roles::{Role, is_embedding, role};
use crate::{Error, QuantizeOptions, Result, parallel};

/// The largest code. Leaving out -128 keeps the grid symmetric.
pub(crate) const LIMIT: i8 = 127;
/// The smallest scale, against the layer's largest weight. The floor keeps the multipliers of dead
/// channels from being denormal, which is slow; being relative, it spares layers of tiny weights.
const MIN_RELATIVE_SCALE: f32 = 1.0 / (1u64 << 48) as f32;

/// A weight's codes and their meaning.
pub(crate) struct Weight {
    pub codes: Tensor,
    pub grid: Quantization,
}

/// Which of a node's operands is stored in 8 bits: a layer's weight, or an embedding's table.
pub(crate) fn position(graph: &Graph, node: &Node) -> Option<usize> {
    match role(graph, node) {
        Role::Layer => Some(1),
        _ => is_embedding(graph, node).then_some(0),
    }
}

/// The nodes that `counts` takes and that have a weight or a table, with its position.
fn holders(graph: &Graph, counts: impl Fn(usize) -> bool) -> impl Iterator<Item = (&Node, usize)> {
    let nodes = graph
        .nodes()
        .iter()
        .enumerate()
        .filter(move |(index, _)| counts(*index));
    nodes.filter_map(|(_, node)| Some((node, position(graph, node)?)))
}

/// Refuses infinity and NaN in a weight or a bias.
pub(crate) fn check(graph: &Graph, precisions: &Precisions) -> Result<()> {
    for (node, weight) in holders(graph, |at| !precisions.is_float(at)) {
        let mut parameters = node.inputs[weight..]
            .iter()
            .filter_map(|&id| graph.constant(id)?.as_slice());
        if parameters.any(|values| extremes(values).non_finite() > 0) {
            let layer = graph.label(node).into();
            return Err(Error::NonFiniteWeight { layer });
        }
    }
    Ok(())
}

/// Rounds every weight and table, by its id.
pub(crate) fn round(
    graph: &Graph,
    precisions: &Precisions,
    options: &QuantizeOptions,
    report: &mut Report,
) -> Result<BTreeMap<ValueId, Weight>> {
    let ids =
        holders(graph, |at| precisions.has_bytes(at)).map(|(node, position)| node.inputs[position]);
    let tensors: BTreeMap<ValueId, &Tensor> = ids
        .filter_map(|id| Some((id, graph.constant(id)?)))
        .collect();
    let tensors = Vec::from_iter(tensors);
    let round =
        |&(id, tensor): &(ValueId, &Tensor)| Ok((id, round_one(tensor, options.per_channel)?));
    let rounded = parallel::map(
        &tensors,
        options.threads(),
        round,
        "rounding weights",
        report,
    )?;
    rounded.into_iter().collect()
}

fn round_one(tensor: &Tensor, per_channel: bool) -> Result<Weight> {
    let (shape, values) = (tensor.shape(), tensor.as_slice().unwrap_or_default());
    let mut scheme = Scheme::symmetric((-LIMIT).into(), LIMIT.into())?;
    if largest(values) > 0.0 {
        scheme = scheme.with_min_scale(smallest_scale(values));
    }
    let channels = if per_channel { shape[0] } else { 1 };
    let depth = values.len() / channels;
    let mut codes = vec![0i8; values.len()];
    let mut scales = Vec::with_capacity(channels);
    for (values, codes) in values.chunks(depth).zip(codes.chunks_mut(depth)) {
        let scale = extremes(values).params(&scheme).scale;
        qkernels::quantize_per_tensor(values, scale, 0, -LIMIT..=LIMIT, codes)?;
        scales.push(scale);
    }
    let (filter, taps) = (values.len() / shape[0], shape[2..].iter().product());
    let filters = values.chunks(filter).zip(codes.chunks_mut(filter));
    for ((values, codes), &scale) in filters.zip(scales.iter().cycle()) {
        balance(values, scale, taps, codes);
    }
    let grid = match per_channel {
        true => Quantization::per_channel(DType::I8, 0, scales, vec![0; channels]),
        false => Quantization::per_tensor(DType::I8, scales[0], 0),
    };
    Ok(Weight {
        codes: Tensor::new(shape, codes)?,
        grid: grid.with_range((-LIMIT).into(), LIMIT.into()),
    })
}

/// Rounds a few weights of one output channel the other way, so that the errors cancel: within each
/// window of `taps` weights, and then over all of them.
///
/// A layer's inputs are mostly positive, and neighbouring pixels are alike, so the sum of the
/// errors reaches the result almost whole. The weights that move are those nearest to a tie.
fn balance(values: &[f32], scale: f64, taps: usize, codes: &mut [i8]) {
    let steps_per_unit = 1.0 / scale;
    let error = |(&code, &value): (&i8, &f32)| f64::from(code) - f64::from(value) * steps_per_unit;
    let mut errors: Vec<f64> = codes.iter().zip(values).map(error).collect();

    let mut windows = Vec::with_capacity(values.len() / taps);
    for (codes, errors) in codes.chunks_mut(taps).zip(errors.chunks_mut(taps)) {
        let mut excess: f64 = errors.iter().sum();
        while excess.abs() > 0.5 && round_other_way(codes, errors, excess.signum()) {
            excess -= excess.signum();
        }
        windows.push((excess, codes, errors));
    }

    let excess: f64 = windows.iter().map(|window| window.0).sum();
    let (sign, moves) = (excess.signum(), excess.abs().round_ties_even() as usize);
    windows.retain(|window| window.0 * sign > 0.0);
    windows.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
    for (_, codes, errors) in windows.into_iter().take(moves) {
        round_other_way(codes, errors, sign);
    }
}

/// Moves the code that errs most in the direction of `sign` to the other side of its weight.
fn round_other_way(codes: &mut [i8], errors: &mut [f64], sign: f64) -> bool {
    let step = sign as i8;
    let movable =
        (0..codes.len()).filter(|&at| errors[at] * sign > 0.0 && codes[at] != -step * LIMIT);
    let Some(at) = movable.max_by(|&a, &b| errors[a].abs().total_cmp(&errors[b].abs())) else {
        return false;
    };
    codes[at] -= step;
    errors[at] -= sign;
    true
}

pub(super) fn largest(values: &[f32]) -> f32 {
    extremes(values).range().unwrap_or_default().magnitude()
}

/// The floor under the scales of a layer with these weights.
pub(super) fn smallest_scale(values: &[f32]) -> f32 {
    (largest(values) * MIN_RELATIVE_SCALE).max(f32::MIN_POSITIVE)
}

fn extremes(values: &[f32]) -> MinMax {
    let mut extremes = MinMax::default();
    extremes.observe(values);
    extremes
}
