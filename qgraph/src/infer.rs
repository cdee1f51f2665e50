//! The type and shape of each operator's result, and what it demands of its inputs.

pub(crate) mod integer;
mod types;
mod window;

use crate::error::{Result, ensure, invalid};
use crate::tensor::element_count;
use crate::{Clamp, DType, Dim, Op, Unary, Value};

const MAX_RANK: usize = 32;

pub(crate) fn infer(op: &Op, inputs: &[&Value]) -> Result<(DType, Vec<Dim>)> {
    let shapes: Vec<&[Dim]> = inputs.iter().map(|value| value.shape.as_slice()).collect();
    let dtypes: Vec<DType> = inputs.iter().map(|value| value.dtype).collect();
    let shape = result_shape(op, &shapes)?;
    check_shape(&shape)?;
    let dtype = types::result_dtype(op, &dtypes)?;
    if let Op::Integer(integer) = op {
        integer::check(integer, inputs, &shape)?;
    }
    Ok((dtype, shape))
}

pub(crate) fn check_shape(shape: &[Dim]) -> Result<()> {
    ensure!(
        shape.len() <= MAX_RANK,
        "a tensor has {} axes, and {MAX_RANK} is the limit",
        shape.len()
    );
    ensure!(
        !shape.iter().any(is_negative),
        "the shape {shape:?} has a negative size"
    );
    shape.iter().try_for_each(Dim::check)?;
    element_count(shape.iter().filter_map(Dim::size))
        .map(drop)
        .map_err(|_| invalid!("the shape {shape:?} is too large"))
}

fn is_negative(dim: &Dim) -> bool {
    dim.as_number().is_some_and(|number| number < 0)
}

pub(crate) fn result_shape(op: &Op, inputs: &[&[Dim]]) -> Result<Vec<Dim>> {
    let only = || exactly(inputs).map(|[x]| x);
    match op {
        Op::Conv(conv) => weighted(inputs).and_then(|[x, weight]| window::conv(conv, x, weight)),
        Op::Linear => match weighted(inputs)? {
            [[rows @ .., depth], [outputs, weight_depth]] if depth == weight_depth => {
                Ok(rows.iter().chain([outputs]).cloned().collect())
            }
            [x, weight] => Err(invalid!(
                "the input {x:?} does not fit the weight {weight:?}"
            )),
        },
        Op::MatMul => match exactly(inputs)? {
            [[a @ .., rows, depth], [b @ .., b_depth, columns]] if depth == b_depth => {
                Ok([broadcast(a, b)?, vec![rows.clone(), columns.clone()]].concat())
            }
            [a, b] => Err(invalid!(
                "{a:?} and {b:?} are not matrices that can be multiplied"
            )),
        },
        Op::BatchNorm { epsilon } => {
            let [x, statistics @ ..] = exactly::<5>(inputs)?;
            check_epsilon(*epsilon)?;
            ensure!(
                statistics.iter().all(|&shape| x.get(1..2) == Some(shape)),
                "the parameters {statistics:?} do not match the channels of {x:?}"
            );
            Ok(x.to_vec())
        }
        Op::LayerNorm { epsilon } => {
            check_epsilon(*epsilon)?;
            let [x, parameters @ ..] = match inputs {
                &[x] => [
                    x,
                    &x[x.len().saturating_sub(1)..],
                    &x[x.len().saturating_sub(1)..],
                ],
                _ => exactly(inputs)?,
            };
            ensure!(
                !x.is_empty() && parameters == [&x[x.len() - 1..]; 2],
                "the parameters {parameters:?} do not match the last axis of {x:?}"
            );
            Ok(x.to_vec())
        }
        Op::Where => {
            exactly(inputs).and_then(|[condition, a, b]| broadcast(condition, &broadcast(a, b)?))
        }
        Op::Binary(_) | Op::Compare(_) => exactly(inputs).and_then(|[a, b]| broadcast(a, b)),
        Op::Clamp(clamp) => check_clamp(clamp).and(only().map(Vec::from)),
        Op::Unary(Unary::LeakyRelu(slope) | Unary::Elu(slope)) if !slope.is_finite() => {
            Err(invalid!("the slope is {slope}"))
        }
        Op::Unary(_) | Op::Cast { .. } | Op::Identity => only().map(Vec::from),
        Op::Softmax { axis, .. }
        | Op::SafeSoftmax { axis }
        | Op::ExactSoftmax { axis }
        | Op::CumSum { axis } => length(only()?, *axis).and(only().map(Vec::from)),
        Op::MaxPool(pool) | Op::AvgPool { pool, .. } => window::pool(pool, only()?),
        Op::AdaptiveAvgPool { size } => window::adaptive(size, only()?),
        Op::Mean { axes, keep_dims }
        | Op::Reduce {
            axes, keep_dims, ..
        } => reduce(only()?, axes, *keep_dims),
        Op::ArgMax { axis } => {
            ensure!(
                length(only()?, *axis)?.size() != Some(0),
                "axis {axis} is empty"
            );
            reduce(only()?, &[*axis], false)
        }
        Op::Resize(resize) => window::resize(resize, only()?),
        Op::DepthToSpace { block } => window::depth_to_space(block, only()?),
        Op::Gather { axis } => {
            let [x, indices] = exactly(inputs)?;
            length(x, *axis)?;
            Ok([&x[..*axis], indices, &x[axis + 1..]].concat())
        }
        Op::Range { count, .. } => exactly(inputs).map(|[]| vec![count.clone()]),
        Op::DynamicQuantize(dynamic) => dynamic.check(only()?).and(only().map(Vec::from)),
        Op::Concat { axis } => concat(inputs, *axis),
        Op::Reshape { shape } => {
            let x = only()?;
            check_shape(shape)?;
            let difference = Dim::product(x)?.sub(&Dim::product(shape)?)?;
            // With symbols it may hold for some sizes only; binding them checks again.
            ensure!(
                difference.as_number().is_none_or(|n| n == 0),
                "{x:?} cannot be reshaped to {shape:?}"
            );
            Ok(shape.clone())
        }
        Op::Permute { axes } => {
            let x = only()?;
            ensure!(
                axes.len() == x.len() && (0..x.len()).all(|axis| axes.contains(&axis)),
                "{axes:?} is not an order for the axes of {x:?}"
            );
            Ok(axes.iter().map(|&axis| x[axis].clone()).collect())
        }
        Op::Slice {
            axis,
            start,
            end,
            step,
        } => slice(only()?, *axis, start, end, *step),
        Op::Expand { shape } => {
            let x = only()?;
            ensure!(
                broadcast(x, shape)? == *shape,
                "{x:?} cannot be expanded to {shape:?}"
            );
            Ok(shape.clone())
        }
        Op::Pad { before, after, .. } => {
            let x = only()?;
            ensure!(
                before.len() == x.len() && after.len() == x.len(),
                "the padding {before:?}, {after:?} does not cover each axis of {x:?}"
            );
            (0..x.len())
                .map(|i| x[i].add(&before[i].into())?.add(&after[i].into()))
                .collect()
        }
        Op::Quantize(grid) | Op::Dequantize(grid) => grid.check(only()?).and(only().map(Vec::from)),
        Op::Integer(integer) => result_shape(&integer.op, inputs),
        Op::Custom(custom) => Ok(custom.result_type().1.to_vec()),
    }
}

fn exactly<'a, const N: usize>(inputs: &[&'a [Dim]]) -> Result<[&'a [Dim]; N]> {
    inputs
        .try_into()
        .map_err(|_| invalid!("it has {} inputs instead of {N}", inputs.len()))
}

/// The input and the weight, after checking the bias if there is one.
fn weighted<'a>(inputs: &[&'a [Dim]]) -> Result<[&'a [Dim]; 2]> {
    let &[x, weight, bias] = inputs else {
        return exactly(inputs);
    };
    ensure!(
        weight.get(..1) == Some(bias),
        "the bias {bias:?} does not fit the weight {weight:?}"
    );
    Ok([x, weight])
}

pub(crate) fn length(shape: &[Dim], axis: usize) -> Result<&Dim> {
    shape
        .get(axis)
        .ok_or_else(|| invalid!("the shape {shape:?} has no axis {axis}"))
}

fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!(
        epsilon.is_finite() && epsilon >= 0.0,
        "epsilon is {epsilon}"
    );
    Ok(())
}

fn check_clamp(Clamp { min, max }: &Clamp) -> Result<()> {
    ensure!(min <= max, "the limits {min} and {max} are not a range");
    Ok(())
}

fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if dim.size() == Some(1) {
            dim.clone_from(other);
        }
        ensure!(
            dim == other || other.size() == Some(1),
            "the shapes {a:?} and {b:?} do not broadcast"
        );
    }
    Ok(shape)
}

fn reduce(x: &[Dim], axes: &[usize], keep_dims: bool) -> Result<Vec<Dim>> {
    ensure!(
        axes.is_sorted_by(|a, b| a < b) && axes.last().is_some_and(|&last| last < x.len()),
        "{axes:?} are not axes of {x:?} in rising order"
    );
    let result = |(axis, dim): (usize, &Dim)| {
        if axes.contains(&axis) {
            keep_dims.then(|| Dim::number(1))
        } else {
            Some(dim.clone())
        }
    };
    Ok(x.iter().enumerate().filter_map(result).collect())
}

fn concat(inputs: &[&[Dim]], axis: usize) -> Result<Vec<Dim>> {
    let (first, rest) = inputs
        .split_first()
        .ok_or_else(|| invalid!("it has no inputs"))?;
    let mut total = length(first, axis)?.clone();
    for other in rest {
        ensure!(
            other.len() == first.len()
                && (0..first.len()).all(|i| i == axis || other[i] == first[i]),
            "{first:?} and {other:?} cannot be joined along axis {axis}"
        );
        total = total.add(&other[axis])?;
    }
    let mut shape = first.to_vec();
    shape[axis] = total;
    Ok(shape)
}

fn slice(x: &[Dim], axis: usize, start: &Dim, end: &Dim, step: usize) -> Result<Vec<Dim>> {
    let (span, beyond) = (end.sub(start)?, length(x, axis)?.sub(end)?);
    ensure!(
        ![start, &span, &beyond].into_iter().any(is_negative),
        "{start}..{end} is outside axis {axis} of {x:?}"
    );
    let mut shape = x.to_vec();
    shape[axis] = span
        .plus(-1)?
        .floor_div(step.try_into().unwrap_or(i64::MAX))?
        .plus(1)?;
    Ok(shape)
}
