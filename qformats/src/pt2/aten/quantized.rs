//! The quantize and dequantize operators that PT2E inserts.

use qgraph::{DType, Dim, Op, Quantization, Rounding, Scope};

use super::{Made, Table, apply, dynamic};
use crate::element::Element;
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    (
        "quantize",
        "quantize_per_tensor quantize_per_tensor.tensor quantize_per_tensor.tensor2",
        |call| per_tensor(call, Direction::ToCodes),
    ),
    (
        "dequantize",
        "dequantize_per_tensor dequantize_per_tensor.tensor dequantize_per_tensor.tensor2",
        |call| per_tensor(call, Direction::ToFloats),
    ),
    ("quantize", "quantize_per_channel", |call| {
        per_channel(call, Direction::ToCodes)
    }),
    ("dequantize", "dequantize_per_channel", |call| {
        per_channel(call, Direction::ToFloats)
    }),
    (
        "quantize",
        "quantize_per_token quantize_per_channel_group",
        |call| per_run(call, Direction::ToCodes),
    ),
    (
        "dequantize",
        "dequantize_per_token dequantize_per_channel_group",
        |call| per_run(call, Direction::ToFloats),
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    ToCodes,
    ToFloats,
}

impl Direction {
    fn on(self, grid: Quantization) -> Op {
        match self {
            Self::ToCodes => Op::Quantize(grid),
            Self::ToFloats => Op::Dequantize(grid),
        }
    }
}

fn per_tensor(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
    if let Some(made) = dynamic::convert(call, ["scale", "zero_point"], Scope::Tensor, direction)? {
        return Ok(made);
    }
    let grid = grid(call, "scale", "zero_point", None)?;
    apply(call, direction.on(grid))
}

fn per_channel(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
    let rank = call.input_shape()?.len();
    let axis = call.axis("axis", rank).required()?;
    let grid = grid(call, "scales", "zero_points", Some(axis))?;
    apply(call, direction.on(grid))
}

/// One scale for each run of consecutive elements: a token, or a group of weights.
fn per_run(call: &mut Call<'_, '_>, direction: Direction) -> Result<Made> {
    if call.argument("group_size").is_none()
        && let Some(made) =
            dynamic::convert(call, ["scales", "zero_points"], Scope::Row, direction)?
    {
        return Ok(made);
    }
    let grid = grid(call, "scales", "zero_points", Some(0))?;
    let input = call.input()?;
    let (shape, runs) = (call.shape(input), Dim::from(grid.scales.len()));
    let length = Dim::product(&shape)?
        .exact_div(&runs)
        .filter(|length| length.size().is_some());
    let length = length
        .ok_or_else(|| Error::unsupported("where the scales do not divide a fixed shape evenly"))?;
    let rows = call.reshape(input, vec![runs, length])?;
    let result = call.emit(direction.on(grid), &[rows])?;
    call.reshape(result, shape).map(Made::Value)
}

fn grid(
    call: &mut Call<'_, '_>,
    scales: &str,
    zero_points: &str,
    axis: Option<usize>,
) -> Result<Quantization> {
    let dtype = match call.element("dtype")? {
        Element::I8 => DType::I8,
        Element::U8 => DType::U8,
        Element::I32 => DType::I32,
        other => {
            return Err(Error::unsupported(format!(
                "with {} codes; use int8 or uint8",
                other.name()
            )));
        }
    };
    let scales = call.numbers(scales).required()?;
    let zero_points = match call.numbers(zero_points)? {
        Some(numbers) => numbers.into_iter().map(code).collect::<Result<_>>()?,
        None => vec![0; scales.len()],
    };
    let mut limit = |name| match call.numbers(name).required()?[..] {
        [number] => code(number),
        _ => Err(Error::unsupported(format!("`{name}` must be one number"))),
    };
    Ok(Quantization {
        scales,
        zero_points,
        axis,
        qmin: limit("quant_min")?,
        qmax: limit("quant_max")?,
        dtype,
        rounding: Rounding::PyTorch,
    })
}

fn code(number: f64) -> Result<i32> {
    let code = number as i32;
    if f64::from(code) == number {
        Ok(code)
    } else {
        Err(Error::unsupported(format!(
            "{number} is not an integer code"
        )))
    }
}
