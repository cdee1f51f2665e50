//! Folds a constant gain and shift for each channel, such as batch norm, into a layer's weights.

use super::constants::add_weight;
use super::rewrite::{Patch, Rewrite, Site};
use super::route::Route;
use crate::codes::{codes, store, type_range};
use crate::{Binary, Conv, DType, Graph, Op, Quantization, Tensor, ValueId};

/// `x * gain + shift`, for one channel.
#[derive(Clone, Copy)]
struct Affine {
    gain: f64,
    shift: f64,
}

/// A weight's elements, with its grid if they are codes.
type Weight = (Tensor, Option<Quantization>);

/// Batch norm, or arithmetic with a constant, after a convolution or a linear layer.
pub(super) fn fold(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let operands = match site.op {
        Op::Binary(Binary::Add | Binary::Mul) => 0..2,
        Op::Binary(Binary::Sub | Binary::Div) | Op::BatchNorm { .. } => 0..1,
        _ => return Ok(None),
    };
    for operand in operands {
        let Some(route) = Route::to(rewrite, site.inputs[operand]) else {
            continue;
        };
        let (graph, layer) = (rewrite.graph(), &route.layer);
        let folded = || {
            let (weight_id, weight, grid) = graph
                .stored(layer.inputs[1])
                .filter(|(_, w, _)| !w.is_empty())?;
            let affines = affines(graph, site, operand, route.channel_axis(graph))?;
            let affines: Vec<Affine> = affines
                .into_iter()
                .cycle()
                .take(weight.shape()[0])
                .collect();
            let bias = match layer.inputs.get(2) {
                Some(&bias) => Some(graph.real_constant(bias)?),
                None => None,
            };
            let unscaled = affines.iter().all(|affine| affine.gain == 1.0);
            let weight = if unscaled {
                None
            } else {
                Some(scale_weight(weight, grid, &affines)?)
            };
            Some((rewrite.name(weight_id), weight, shift_bias(bias, &affines)?))
        };
        let Some((weight_name, weight, bias)) = folded() else {
            continue;
        };
        let weight = match weight {
            Some((tensor, grid)) => add_weight(rewrite, &weight_name, tensor, grid)?,
            None => layer.inputs[1],
        };
        let bias = rewrite.constant(&format!("{}.bias", rewrite.name(layer.output())), bias);
        return route
            .rebuild(rewrite, &[layer.inputs[0], weight, bias])
            .map(Some);
    }
    Ok(None)
}

/// Arithmetic with a constant after a layer norm joins its weight and bias.
pub(super) fn fold_into_layer_norm(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let operands = match site.op {
        Op::Binary(Binary::Add | Binary::Mul) => 0..2,
        _ => return Ok(None),
    };
    let folded = |operand: usize| {
        let (graph, norm) = (rewrite.graph(), rewrite.absorbable(site.inputs[operand])?);
        matches!(norm.op, Op::LayerNorm { .. }).then_some(())?;
        // A number alone must not claim a weight for each position of a long axis.
        let last = site.result.shape.len() - 1;
        let given = graph.value(site.inputs[1 - operand]).shape.last();
        (norm.inputs.len() == 3 || given == site.result.shape.last()).then_some(())?;
        let affines = affines(graph, site, operand, Some(last))?;
        let (weight, bias) = match norm.inputs[..] {
            [_, weight, bias] => (
                graph.constant(weight)?.clone(),
                Some(graph.constant(bias)?.clone()),
            ),
            _ => (
                Tensor::new([affines.len()], vec![1f32; affines.len()]).ok()?,
                None,
            ),
        };
        Some((
            norm,
            scale_weight(&weight, None, &affines)?.0,
            shift_bias(bias, &affines)?,
        ))
    };
    let Some((norm, weight, bias)) = operands.into_iter().find_map(folded) else {
        return Ok(None);
    };
    let name = rewrite.name(norm.output());
    let weight = rewrite.constant(&format!("{name}.weight"), weight);
    let bias = rewrite.constant(&format!("{name}.bias"), bias);
    rewrite
        .supersede(&norm, norm.op.clone(), &[norm.inputs[0], weight, bias])
        .map(Some)
}

/// Batch norm of a quantized image, which no weight can absorb without losing that rounding,
/// becomes a depthwise convolution. Its weights are 1 or -1, and their scales hold the gains.
pub(super) fn batch_norm_to_conv(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (graph, rank) = (rewrite.graph(), site.result.shape.len());
    let quantized = graph
        .dequantized(site.inputs[0])
        .is_some_and(|(_, grid)| grid.suits_activations());
    if !matches!(site.op, Op::BatchNorm { .. }) || !quantized || !matches!(rank, 3 | 4) {
        return Ok(None);
    }
    let parts = || {
        let affines = affines(graph, site, 0, Some(1))?;
        let ones = Tensor::new(&[affines.len(), 1, 1, 1][..rank], vec![1i8; affines.len()]).ok()?;
        let weight = scale_weight(
            &ones,
            Some(&Quantization::per_tensor(DType::I8, 1.0, 0)),
            &affines,
        )?;
        Some((weight, shift_bias(None, &affines)?))
    };
    let Some(((codes, grid), bias)) = parts() else {
        return Ok(None);
    };
    let conv = Conv {
        groups: bias.len(),
        ..Conv::uniform(rank - 2, 1, 0)
    };
    let weight = add_weight(
        rewrite,
        &format!("{}.weight", site.result.name),
        codes,
        grid,
    )?;
    let bias = rewrite.constant(&format!("{}.bias", site.result.name), bias);
    rewrite
        .replace(site, Op::Conv(conv), &[site.inputs[0], weight, bias])
        .map(Some)
}

/// What the site does to each channel, along `axis`, of its input number `operand`. Without an
/// axis it must be one gain for all.
fn affines(graph: &Graph, site: &Site, operand: usize, axis: Option<usize>) -> Option<Vec<Affine>> {
    let shape = &site.result.shape;
    if graph.value(site.inputs[operand]).shape != *shape {
        return None;
    }
    let channels = axis
        .map_or(Some(1), |axis| shape[axis].size())
        .filter(|&count| count > 0)?;
    let values = |id: ValueId| -> Option<Vec<f64>> {
        Some(
            graph
                .real_constant(id)?
                .as_slice::<f32>()?
                .iter()
                .map(|&value| value.into())
                .collect(),
        )
    };
    let affines: Vec<Affine> = match site.op {
        Op::BatchNorm { epsilon } if axis == Some(1) => {
            let [weight, bias, mean, variance] =
                [1, 2, 3, 4].map(|input| values(site.inputs[input]));
            let (weight, bias, mean, variance) = (weight?, bias?, mean?, variance?);
            let of = |c: usize| {
                let gain = weight[c] / (variance[c] + epsilon).sqrt();
                Affine {
                    gain,
                    shift: bias[c] - mean[c] * gain,
                }
            };
            (0..channels).map(of).collect()
        }
        Op::Binary(binary) => {
            let other = site.inputs[1 - operand];
            let mut sizes = graph
                .value(other)
                .sizes()?
                .into_iter()
                .rev()
                .zip((0..shape.len()).rev());
            if sizes.any(|(size, along)| size != 1 && Some(along) != axis) {
                return None;
            }
            let of: fn(f64) -> (f64, f64) = match binary {
                Binary::Add | Binary::Sub if axis.is_none() => return None,
                Binary::Add => |value| (1.0, value),
                Binary::Sub => |value| (1.0, -value),
                Binary::Mul => |value| (value, 0.0),
                Binary::Div => |value| (1.0 / value, 0.0),
                _ => return None,
            };
            values(other)?
                .into_iter()
                .cycle()
                .take(channels)
                .map(of)
                .map(|(gain, shift)| Affine { gain, shift })
                .collect()
        }
        _ => return None,
    };
    let finite =
        |affine: &Affine| (affine.gain as f32).is_finite() && (affine.shift as f32).is_finite();
    affines.iter().all(finite).then_some(affines)
}

fn shift_bias(bias: Option<Tensor>, affines: &[Affine]) -> Option<Tensor> {
    let old = bias.as_ref().and_then(Tensor::as_slice::<f32>);
    let new = affines.iter().enumerate().map(|(channel, affine)| {
        (old.map_or(0.0, |old| f64::from(old[channel])) * affine.gain + affine.shift) as f32
    });
    Tensor::from_data([affines.len()], floats(new)).ok()
}

fn scale_weight(
    weight: &Tensor,
    grid: Option<&Quantization>,
    affines: &[Affine],
) -> Option<Weight> {
    if let Some(grid) = grid {
        return scale_codes(weight, grid, affines);
    }
    let rows = weight
        .as_slice::<f32>()?
        .chunks(weight.len() / affines.len())
        .zip(affines);
    let scaled =
        rows.flat_map(|(row, affine)| row.iter().map(|&w| (f64::from(w) * affine.gain) as f32));
    Some((
        Tensor::from_data(weight.shape(), floats(scaled)).ok()?,
        None,
    ))
}

/// A gain's size goes into the channel's scale, and its sign into the codes.
fn scale_codes(weight: &Tensor, grid: &Quantization, affines: &[Affine]) -> Option<Weight> {
    if grid.dtype.size() != 1 || grid.axis.is_some_and(|axis| axis != 0) {
        return None;
    }
    let (range, depth) = (type_range(grid.dtype), weight.len() / affines.len());
    let mut scaled = Quantization {
        axis: Some(0),
        scales: Vec::new(),
        zero_points: Vec::new(),
        ..grid.clone()
    };
    let mut new_codes = Vec::with_capacity(weight.len());
    for (channel, affine) in affines.iter().enumerate() {
        let row = || codes(weight, channel * depth..(channel + 1) * depth);
        let (old_scale, mut zero_point) = grid.channel(channel);
        // Rounded now, as dequantizing would, so that a file can hold it in four bytes.
        let mut scale = f64::from((old_scale * affine.gain.abs()) as f32);
        if scale == 0.0 {
            scale = old_scale;
            new_codes.extend(row().map(|_| zero_point));
        } else if affine.gain > 0.0 {
            new_codes.extend(row());
        } else {
            // Mirror about the zero point if that fits, since kernels are fastest where it stays 0.
            let fits = row().all(|code| range.contains(&(2 * zero_point - code)));
            let mirror = if fits {
                2 * zero_point
            } else {
                range.start() + range.end()
            };
            new_codes.extend(row().map(|code| mirror - code));
            zero_point = mirror - zero_point;
        }
        scaled
            .scales
            .push(Some(scale).filter(|scale| scale.is_finite())?);
        scaled.zero_points.push(zero_point);
    }
    scaled.qmin = new_codes.iter().copied().fold(grid.qmin, i32::min);
    scaled.qmax = new_codes.iter().copied().fold(grid.qmax, i32::max);
    Some((
        Tensor::from_data(weight.shape(), store(grid.dtype, new_codes.into_iter())).ok()?,
        Some(scaled),
    ))
}

/// CPUs differ in the NaN that they produce, and a file must not.
fn floats(values: impl Iterator<Item = f32>) -> crate::Data {
    crate::Data::F32(
        values
            .map(|value| if value.is_nan() { f32::NAN } else { value })
            .collect(),
    )
}
