//! Between real values and positions on a grid. A position is a code that need not be whole.

use std::borrow::Cow;

use qgraph::{DType, Data, Op, Quantization, Tensor};
use qkernels::tiled::ROUNDER;

/// The elements of a tensor of any type.
pub(super) fn floats(tensor: &Tensor) -> Cow<'_, [f32]> {
    match tensor.data() {
        Data::F32(values) => Cow::Borrowed(values),
        Data::I8(values) => values.iter().map(|&v| f32::from(v)).collect(),
        Data::U8(values) => values.iter().map(|&v| f32::from(v)).collect(),
        Data::I32(values) => values.iter().map(|&v| v as f32).collect(),
        Data::I64(values) => values.iter().map(|&v| v as f32).collect(),
        Data::Bool(values) => values.iter().map(|&v| f32::from(v)).collect(),
    }
}

/// One element, without converting the others.
pub(super) fn element(tensor: &Tensor, index: usize) -> f32 {
    match tensor.data() {
        Data::F32(values) => values[index],
        Data::I8(values) => values[index].into(),
        Data::U8(values) => values[index].into(),
        Data::I32(values) => values[index] as f32,
        Data::I64(values) => values[index] as f32,
        Data::Bool(values) => values[index].into(),
    }
}

/// The grid of an operator's result, if that is codes.
pub(super) fn result_grid(op: &Op) -> Option<&Quantization> {
    match op {
        Op::Quantize(grid) => Some(grid),
        Op::Integer(integer) => integer.output.as_ref(),
        _ => None,
    }
}

/// The values of the lowest and the highest code of a per-tensor grid.
pub(super) fn bounds(grid: &Quantization) -> [f64; 2] {
    let (scale, zero_point) = grid.channel(0);
    [grid.qmin, grid.qmax].map(|code| (f64::from(code) - f64::from(zero_point)) * scale)
}

/// The real values of codes or positions. Without a grid, they are real already.
pub(super) fn real(positions: &Tensor, grid: Option<&Quantization>) -> Tensor {
    let Some(grid) = grid else {
        return positions.clone();
    };
    by_channel(positions, grid.axis, |channel| {
        let (scale, zero_point) = grid.channel(channel);
        move |position| (position - zero_point as f32) * scale as f32
    })
}

/// The inverse of [`real`], which neither rounds nor clips.
pub(super) fn positions(real: &Tensor, grid: Option<&Quantization>) -> Tensor {
    let Some(grid) = grid else {
        return real.clone();
    };
    by_channel(real, grid.axis, |channel| {
        let (scale, zero_point) = grid.channel(channel);
        move |value| value / scale as f32 + zero_point as f32
    })
}

/// The nearest codes of `dtype`, within the codes of `grid`. Anything but positions stays as it is.
pub(super) fn rounded(positions: &Tensor, dtype: DType, grid: Option<&Quantization>) -> Tensor {
    let Some(values) = positions.as_slice::<f32>() else {
        return positions.clone();
    };
    let (low, high) = grid.map_or((i32::MIN, i32::MAX), |grid| (grid.qmin, grid.qmax));
    let codes = (values.iter()).map(|value| value.round_ties_even().clamp(low as f32, high as f32));
    // Unlike a call to round, this is vectorized. NaN gives 0.
    let bytes = values.iter().map(|value| {
        (value.clamp(low as f32, high as f32) + ROUNDER).to_bits() as u8 * u8::from(!value.is_nan())
    });
    let data = match dtype {
        DType::I8 => Data::I8(bytes.map(u8::cast_signed).collect()),
        DType::U8 => Data::U8(bytes.collect()),
        DType::I32 => Data::I32(codes.map(|code| code as i32).collect()),
        _ => return positions.clone(),
    };
    Tensor::from_data(positions.shape(), data).expect("the number of elements is the same")
}

pub(super) fn clamped(real: &Tensor, [low, high]: [f32; 2]) -> Tensor {
    match [low, high] == [f32::NEG_INFINITY, f32::INFINITY] {
        true => real.clone(),
        false => by_channel(real, None, |_| |value: f32| value.clamp(low, high)),
    }
}

/// How many neighbours in memory share a channel, and how many channels there are.
pub(super) fn channel_runs(shape: &[usize], axis: Option<usize>) -> (usize, usize) {
    let (inner, channels) = axis.map_or((shape, 1), |axis| (&shape[axis + 1..], shape[axis]));
    (inner.iter().product::<usize>().max(1), channels.max(1))
}

/// Applies to each element the function that `of_channel` gives for its position on `axis`.
pub(super) fn by_channel<F: Fn(f32) -> f32>(
    tensor: &Tensor,
    axis: Option<usize>,
    of_channel: impl Fn(usize) -> F,
) -> Tensor {
    let mut values = floats(tensor).into_owned();
    let (run, channels) = channel_runs(tensor.shape(), axis);
    for (values, channel) in values.chunks_mut(run).zip((0..channels).cycle()) {
        let function = of_channel(channel);
        values
            .iter_mut()
            .for_each(|value| *value = function(*value));
    }
    Tensor::new(tensor.shape(), values).expect("the number of elements is the same")
}
