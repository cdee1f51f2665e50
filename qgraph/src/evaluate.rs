//! Operators on constants, where the result is exactly defined and needs no kernel.

use crate::codes::{codes, store};
use crate::{Binary, DType, Data, Graph, Op, Quantization, Tensor, Unary, ValueId};

/// The result, of `shape`, of an operator that has been checked against `inputs`.
pub(crate) fn evaluate(op: &Op, inputs: &[&Tensor], shape: &[usize]) -> Option<Tensor> {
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
        Op::Binary(binary) => {
            let (a, b) = (x.as_slice::<f32>()?, inputs[1].as_slice::<f32>()?);
            let pairs = broadcast(x, shape).zip(broadcast(inputs[1], shape));
            let apply: fn(f32, f32) -> f32 = match binary {
                Binary::Add => |a, b| a + b,
                Binary::Sub => |a, b| a - b,
                Binary::Mul => |a, b| a * b,
                Binary::Div => |a, b| a / b,
                _ => return None,
            };
            floats(pairs.map(|(i, j)| apply(a[i], b[j])))
        }
        Op::Quantize(grid) => {
            let values = channels(grid, shape).zip(x.as_slice::<f32>()?);
            store(
                grid.dtype,
                values.map(|(channel, &value)| grid.code(channel, value)),
            )
        }
        Op::Dequantize(grid) => floats(
            channels(grid, shape)
                .zip(codes(x, 0..x.len()))
                .map(|(channel, code)| grid.real(channel, code)),
        ),
        _ => return None,
    };
    Tensor::from_data(shape, data).ok()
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

fn channels(grid: &Quantization, shape: &[usize]) -> impl Iterator<Item = usize> {
    positions(
        shape,
        (0..shape.len())
            .map(|axis| usize::from(grid.axis == Some(axis)))
            .collect(),
    )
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
    let whole: Vec<i64> = match x.data() {
        Data::F32(_) if to == DType::F32 => return x.data().clone(),
        Data::F32(values) if to == DType::Bool => {
            values.iter().map(|&v| (v != 0.0).into()).collect()
        }
        Data::F32(values) => values.iter().map(|&value| value as i64).collect(),
        Data::I64(values) => values.clone(),
        Data::Bool(values) => values.iter().map(|&value| value.into()).collect(),
        Data::I8(_) | Data::U8(_) | Data::I32(_) => codes(x, 0..x.len()).map(i64::from).collect(),
    };
    match to {
        DType::F32 => floats(whole.iter().map(|&value| value as f32)),
        DType::I64 => Data::I64(whole),
        DType::Bool => Data::Bool(whole.iter().map(|&value| value != 0).collect()),
        DType::I8 | DType::U8 | DType::I32 => store(to, whole.iter().map(|&value| value as i32)),
    }
}
