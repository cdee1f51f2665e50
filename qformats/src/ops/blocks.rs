//! ONNX Runtime's operators on weights that have a scale for each block. They become float operators on
//! dequantized weights, which the lowering takes to operators on blocks where the levels are even.

use qgraph::{Scaling, Spread};

use crate::onnx::translation::*;

pub const TABLE: Table = &[
    ("com.microsoft.MatMulNBits", "dequantize linear", matmul),
    ("com.microsoft.MatMulBnb4", "linear", bitsandbytes),
    (
        "com.microsoft.GatherBlockQuantized",
        "dequantize gather",
        gather,
    ),
];

/// Blocks of `length` positions along one axis of `x`.
pub fn along(call: &Call<'_, '_>, x: ValueId, axis: usize, length: Dim) -> Spread {
    let mut block = vec![Dim::number(1); call.rank(x)];
    block[axis] = length;
    Spread::Blocks(block)
}

fn positive(call: &mut Call<'_, '_>, name: &str, default: i64) -> Result<usize> {
    match call.int(name, default)? {
        number @ 1..=0x7fff_ffff => size(number, name),
        number => refuse(format!("its `{name}` cannot be {number}")),
    }
}

fn bits(call: &mut Call<'_, '_>) -> Result<usize> {
    match positive(call, "bits", 4)? {
        bits @ ..=8 => Ok(bits),
        bits => refuse(format!("bits = {bits} is not supported")),
    }
}

/// A constant of this shape from bytes in which each of its rows starts with a new one.
fn unpacked(
    call: &mut Call<'_, '_>,
    packed: ValueId,
    bits: usize,
    shape: &[usize],
) -> Result<ValueId> {
    let packed = call.tensor(packed, "packed weight")?;
    let (&length, leading) = shape.split_last().unwrap_or((&1, &[]));
    let rows = leading
        .iter()
        .fold(1, |rows: usize, &length| rows.saturating_mul(length));
    let width = packed
        .len()
        .checked_div(rows)
        .filter(|width| width * rows == packed.len());
    let (Some(bytes), Some(width)) = (
        packed.as_slice(),
        width.filter(|width| (1..=width * 8 / bits).contains(&length)),
    ) else {
        return refuse(format!(
            "{}{:?} does not hold {shape:?} numbers of {bits} bits",
            packed.dtype(),
            packed.shape()
        ));
    };
    let codes = bytes
        .chunks(width)
        .flat_map(|row| narrow::unpack(row, bits as u32, length));
    Ok(call.constant(Tensor::new(shape, codes.collect())?))
}

/// The zero points in input 3: packed as the codes are, or floats, or else the middle code.
fn zero_points(call: &mut Call<'_, '_>, bits: usize, shape: &[usize]) -> Result<ValueId> {
    match call.optional(3) {
        None => Ok(call.scalar(1u8 << (bits - 1))),
        Some(id) if call.dtype(id) == DType::U8 => unpacked(call, id, bits, shape),
        Some(id) => call.reshape(id, Dim::shape(shape)),
    }
}

fn matmul(call: &mut Call<'_, '_>) -> Made {
    // It allows a rounding of the input, and demands none.
    call.ignore("accuracy_level");
    call.require("weight_prepacked", 0)?;
    let (outputs, depth) = (positive(call, "N", 0)?, positive(call, "K", 0)?);
    let (block, bits) = (positive(call, "block_size", 0)?, bits(call)?);
    let (codes, counts) = (
        unpacked(call, call.input(1)?, bits, &[outputs, depth])?,
        [outputs, depth.div_ceil(block)],
    );
    let (mut scale, mut zero_point) = (call.input(2)?, zero_points(call, bits, &counts)?);
    let mut spread = along(call, codes, 1, block.into());
    if let Some(groups) = call.optional(4) {
        let groups = call
            .compose()
            .slice(groups, 0, Dim::number(0), depth.into())?;
        for parameter in [&mut scale, &mut zero_point] {
            if call.rank(*parameter) > 0 {
                let table = call.reshape(*parameter, Dim::shape(&counts))?;
                *parameter = call.emit(Op::Gather { axis: 1 }, &[table, groups])?;
            }
        }
        spread = Spread::Broadcast;
    }
    let scaling = Scaling {
        scale,
        zero_point: Some(zero_point),
        spread,
        rounding: Rounding::Onnx,
    };
    let mut operands = vec![call.input(0)?, call.compose().dequantize(codes, &scaling)?];
    operands.extend(call.optional(5));
    one(call.emit(Op::Linear, &operands))
}

fn gather(call: &mut Call<'_, '_>) -> Made {
    let (mut codes, scale, mut zero_point) = (call.input(0)?, call.input(2)?, call.optional(3));
    let [gathered, blocked] = [("gather_axis", 0), ("quantize_axis", 1)]
        .map(|(name, default)| resolve_axis(call.int(name, default)?, call.rank(codes)));
    let (axis, blocked, bits) = (gathered?, blocked?, bits(call)?);
    if call.narrow_input(0).is_none() {
        let mut shape = call.tensor(codes, "table")?.shape().to_vec();
        shape
            .iter_mut()
            .rev()
            .take(1)
            .for_each(|length| *length = *length * 8 / bits);
        codes = unpacked(call, codes, bits, &shape)?;
        zero_point = Some(zero_points(
            call,
            bits,
            call.tensor(scale, "scale")?.shape(),
        )?);
    }
    let length = match call.int("block_size", 128)? {
        0 => call.shape(codes)[blocked].clone(),
        length => Dim::number(length),
    };
    let scaling = Scaling {
        scale,
        zero_point,
        spread: along(call, codes, blocked, length),
        rounding: Rounding::Onnx,
    };
    let table = call.compose().dequantize(codes, &scaling)?;
    one(call.emit(Op::Gather { axis }, &[table, call.input(1)?]))
}

/// The sixteen levels of NormalFloat, which are quantiles of the normal distribution.
const NORMAL_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The magnitudes of bitsandbytes' 4-bit float, in twelfths.
const FLOAT_LEVELS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

fn bitsandbytes(call: &mut Call<'_, '_>) -> Made {
    call.ignore("training_mode");
    let (outputs, depth, block) = (
        positive(call, "N", 0)?,
        positive(call, "K", 0)?,
        positive(call, "block_size", 0)?,
    );
    let levels = match call.int("quant_type", 0)? {
        0 => {
            std::array::from_fn(|code| FLOAT_LEVELS[code % 8] / if code < 8 { 12.0 } else { -12.0 })
        }
        1 => NORMAL_LEVELS,
        other => return refuse(format!("quant_type = {other} is not supported")),
    };
    let (packed, scales) = (
        call.tensor(call.input(1)?, "weight")?,
        call.floats(call.input(2)?, "scale")?,
    );
    let codes = packed
        .bytes()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    let scales = scales
        .iter()
        .flat_map(|scale| std::iter::repeat_n(scale, block));
    let weight = codes
        .zip(scales)
        .map(|(code, scale)| levels[usize::from(code)] * scale);
    let weight = call.constant(Tensor::new(
        [outputs, depth],
        weight.take(outputs.saturating_mul(depth)).collect(),
    )?);
    match call.flag("transB", true)? {
        true => one(call.emit(Op::Linear, &[call.input(0)?, weight])),
        false => one(products::matmul(call, call.input(0)?, weight)),
    }
}
