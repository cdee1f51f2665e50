//! Operators on constants, where the result is exactly defined and needs no kernel.

mod elementwise;

use crate::codes::{codes, store};
use crate::{DType, Data, Graph, Op, Quantization, Reduction, Tensor, Unary, ValueId};

/// The result, of `shape`, of an operator that has been checked against `inputs`.
pub(crate) fn evaluate(op: &Op, inputs: &[&Tensor], shape: &[usize]) -> Option<Tensor> {
    if let Op::Range { start, step, .. } = op {
        let (start, count) = (start.as_number()?, shape[0] as i64);
        let numbers = (0..count).map(|i| start.wrapping_add(i.wrapping_mul(*step)));
        return Tensor::new(shape, numbers.collect()).ok();
    }
    let x = *inputs.first()?;
    let map =
        |f: &dyn Fn(f32) -> f32| Some(floats(x.as_slice::<f32>()?.iter().map(|&value| f(value))));
    let data = match op {
        Op::Reshape { .. } | Op::Identity => return x.reshape(shape).ok(),
        Op::Permute { axes } => {
            let strides = strides(x.shape());
            x.data().gather(positions(
                shape,
                axes.iter().map(|&axis| strides[axis]).collect(),
            ))
        }
        Op::Slice {
            axis, start, step, ..
        } => {
            let mut strides = strides(x.shape());
            let first = start.size()? * strides[*axis];
            strides[*axis] *= (*step).min(x.shape()[*axis]);
            x.data()
                .gather(positions(shape, strides).map(|position| first + position))
        }
        Op::Expand { .. } => x.data().gather(broadcast(x, shape)),
        Op::Concat { axis } => concat(inputs, *axis, shape),
        Op::Cast { to } => cast(x, *to),
        Op::Clamp(clamp) => map(&|value| clamp.for_kernels().apply(value))?,
        Op::Unary(Unary::Neg) => map(&|value| -value)?,
        Op::Unary(Unary::Abs) => map(&f32::abs)?,
        Op::Unary(Unary::Sqrt) => map(&f32::sqrt)?,
        Op::Unary(Unary::Floor) => map(&f32::floor)?,
        Op::Binary(op) => elementwise::binary(*op, x, inputs[1], shape)?,
        Op::Compare(op) => elementwise::compare(*op, x, inputs[1], shape),
        Op::Reduce {
            reduction: Reduction::Sum,
            axes,
            ..
        } => sum(x, axes)?,
        Op::Where => elementwise::choose(x, inputs[1], inputs[2], shape)?,
        Op::Gather { axis } => {
            let (length, picked) = (x.shape()[*axis], indices(inputs[1], x.shape()[*axis])?);
            let inner = strides(x.shape())[*axis];
            let source = |i: usize| {
                let (outer, index) = (i / inner / picked.len(), picked[i / inner % picked.len()]);
                (outer * length + index) * inner + i % inner
            };
            x.data().gather((0..shape.iter().product()).map(source))
        }
        Op::Pad { before, value, .. } => pad(
            x,
            before,
            shape,
            &cast(&Tensor::scalar(*value), x.dtype()),
            None,
        ),
        Op::Quantize(grid) => {
            let values = along(grid.axis, shape).zip(x.as_slice::<f32>()?);
            store(
                grid.dtype,
                values.map(|(channel, &value)| grid.code(channel, value)),
            )
        }
        Op::Dequantize(grid) => floats(
            along(grid.axis, shape)
                .zip(codes(x, 0..x.len()))
                .map(|(channel, code)| grid.real(channel, code)),
        ),
        _ => return None,
    };
    Tensor::from_data(shape, data).ok()
}

/// The positions that indices name on an axis, if all lie on it.
pub(crate) fn indices(tensor: &Tensor, length: usize) -> Option<Vec<usize>> {
    let length = length as i64;
    let position = |index: i64| {
        (-length..length)
            .contains(&index)
            .then(|| index.rem_euclid(length) as usize)
    };
    whole_numbers(tensor).into_iter().map(position).collect()
}

/// `x` within `shape`, amid the one element of `fill`, or that of each position on axis `channels`.
pub(crate) fn pad(
    x: &Tensor,
    before: &[usize],
    shape: &[usize],
    fill: &Data,
    channels: Option<usize>,
) -> Data {
    let mut sources: Vec<usize> = along(channels, shape)
        .map(|channel| x.len() + channel)
        .collect();
    let steps = strides(shape);
    let first: usize = before
        .iter()
        .zip(&steps)
        .map(|(pad, step)| pad * step)
        .sum();
    for (source, position) in positions(x.shape(), steps).enumerate() {
        sources[first + position] = source;
    }
    let mut elements = x.data().clone();
    elements.append(fill);
    elements.gather(sources.into_iter())
}

impl Graph {
    /// A constant's elements with no grid, or the codes and grid of a dequantized constant.
    pub(crate) fn stored(&self, id: ValueId) -> Option<(ValueId, &Tensor, Option<&Quantization>)> {
        let (id, grid) = self
            .dequantized(id)
            .map_or((id, None), |(codes, grid)| (codes, Some(grid)));
        Some((id, self.constant(id)?, grid))
    }

    /// The elements of a constant or of a dequantized constant.
    pub(crate) fn real_constant(&self, id: ValueId) -> Option<Tensor> {
        match self.stored(id)? {
            (_, tensor, None) => Some(tensor.clone()),
            (_, codes, Some(grid)) => {
                evaluate(&Op::Dequantize(grid.clone()), &[codes], codes.shape())
            }
        }
    }
}

/// CPUs differ in the NaN that they produce, and a file must not.
pub(crate) fn floats(values: impl Iterator<Item = f32>) -> Data {
    Data::F32(
        values
            .map(|value| if value.is_nan() { f32::NAN } else { value })
            .collect(),
    )
}

fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().product())
        .collect()
}

/// For each element of `shape` in row-major order, its index times `strides`.
fn positions(shape: &[usize], strides: Vec<usize>) -> impl Iterator<Item = usize> {
    let (mut index, mut position) = (vec![0; shape.len()], 0);
    (0..shape.iter().product()).map(move |_| {
        let current = position;
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            position += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            position -= strides[axis] * std::mem::take(&mut index[axis]);
        }
        current
    })
}

fn broadcast(tensor: &Tensor, shape: &[usize]) -> impl Iterator<Item = usize> {
    let mut steps = vec![0; shape.len() - tensor.shape().len()];
    let own = tensor.shape().iter().zip(strides(tensor.shape()));
    steps.extend(own.map(|(&size, stride)| if size == 1 { 0 } else { stride }));
    positions(shape, steps)
}

/// Each element's position on one axis; 0 if there is none.
fn along(channels: Option<usize>, shape: &[usize]) -> impl Iterator<Item = usize> {
    positions(
        shape,
        (0..shape.len())
            .map(|axis| usize::from(channels == Some(axis)))
            .collect(),
    )
}

fn sum(x: &Tensor, axes: &[usize]) -> Option<Data> {
    let mut kept = x.shape().to_vec();
    axes.iter().for_each(|&axis| kept[axis] = 1);
    let (mut sums, mut steps) = (vec![0.0; kept.iter().product()], strides(&kept));
    axes.iter().for_each(|&axis| steps[axis] = 0);
    for (target, &value) in positions(x.shape(), steps).zip(x.as_slice::<f32>()?) {
        sums[target] += f64::from(value);
    }
    Some(floats(sums.into_iter().map(|sum: f64| sum as f32)))
}

fn concat(inputs: &[&Tensor], axis: usize, shape: &[usize]) -> Data {
    let mut joined = inputs[0].data().gather(0..0);
    let blocks = if shape.contains(&0) {
        0
    } else {
        shape[..axis].iter().product()
    };
    let filled: Vec<_> = inputs.iter().filter(|input| !input.is_empty()).collect();
    for block in 0..blocks {
        for input in &filled {
            let length = input.len() / blocks;
            joined.append(&input.data().gather(block * length..(block + 1) * length));
        }
    }
    joined
}

fn cast(x: &Tensor, to: DType) -> Data {
    match (x.data(), to) {
        (Data::F32(_), DType::F32) => x.data().clone(),
        (Data::F32(values), DType::Bool) => Data::Bool(values.iter().map(|&v| v != 0.0).collect()),
        _ => convert(whole_numbers(x), to),
    }
}

fn whole_numbers(x: &Tensor) -> Vec<i64> {
    match x.data() {
        Data::F32(values) => values.iter().map(|&value| value as i64).collect(),
        Data::I64(values) => values.clone(),
        Data::Bool(values) => values.iter().map(|&value| value.into()).collect(),
        Data::I8(_) | Data::U8(_) | Data::I32(_) => codes(x, 0..x.len()).map(i64::from).collect(),
    }
}

fn convert(whole: Vec<i64>, to: DType) -> Data {
    match to {
        DType::F32 => floats(whole.iter().map(|&value| value as f32)),
        DType::I64 => Data::I64(whole),
        DType::Bool => Data::Bool(whole.iter().map(|&value| value != 0).collect()),
        DType::I8 | DType::U8 | DType::I32 => store(to, whole.iter().map(|&value| value as i32)),
    }
}
