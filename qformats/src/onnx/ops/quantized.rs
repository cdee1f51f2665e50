//! Quantization on stated grids. Each `QLinear` operator becomes its definition: dequantize, the
//! float operator, quantize.

use qgraph::{Binary, DType, Op, Quantization, Rounding, Unary, ValueId};

use super::{Made, Table, Translate, apply, dynamic, elementwise, layers, one, shapes, windows};
use crate::Result;
use crate::onnx::call::{Call, refuse, resolve_axis};
use crate::onnx::tensors::element;

pub(super) const TABLE: Table = &[
    ("QuantizeLinear", "quantize", quantize_linear),
    ("DequantizeLinear", "dequantize", dequantize_linear),
    ("com.microsoft.QuantizeLinear", "quantize", quantize_linear),
    (
        "com.microsoft.DequantizeLinear",
        "dequantize",
        dequantize_linear,
    ),
    ("QLinearConv", "conv", |c| {
        let operands = weighted(c, 0, 8)?;
        between(c, operands, 6, windows::conv)
    }),
    ("QLinearMatMul", "matmul linear", |c| {
        let operands = vec![dequantize(c, 0, -2)?, dequantize(c, 3, -1)?];
        between(c, operands, 6, |c| {
            one(layers::matmul(c, c.input(0)?, c.input(1)?))
        })
    }),
    ("com.microsoft.QGemm", "linear", gemm),
    ("com.microsoft.QLinearAdd", "add", |c| {
        binary(c, Binary::Add)
    }),
    ("com.microsoft.QLinearMul", "mul", |c| {
        binary(c, Binary::Mul)
    }),
    ("com.microsoft.QLinearSigmoid", "sigmoid", |c| {
        unary(c, |c| apply(c, Op::Unary(Unary::Sigmoid)))
    }),
    ("com.microsoft.QLinearLeakyRelu", "leaky_relu", |c| {
        unary(c, elementwise::leaky_relu)
    }),
    ("com.microsoft.QLinearSoftmax", "softmax", |c| {
        c.opset = c.int("opset", c.opset)?;
        unary(c, |c| layers::softmax(c, false))
    }),
    ("com.microsoft.QLinearAveragePool", "avg_pool", |c| {
        c.require("channels_last", 0)?;
        unary(c, windows::average_pool)
    }),
    (
        "com.microsoft.QLinearGlobalAveragePool",
        "adaptive_avg_pool",
        |c| {
            c.require("channels_last", 0)?;
            unary(c, windows::global_average)
        },
    ),
    ("com.microsoft.QLinearConcat", "concat", |c| {
        let operands = (2..c.inputs.len())
            .step_by(3)
            .map(|at| dequantize(c, at, 1));
        let operands = operands.collect::<Result<_>>()?;
        between(c, operands, 0, shapes::concat)
    }),
];

/// The grid of `x` with these scales and the zero points in an input. Several lie along `axis`.
pub(super) fn grid(
    call: &mut Call<'_, '_>,
    x: ValueId,
    dtype: DType,
    mut scales: Vec<f32>,
    zero_points: Option<ValueId>,
    axis: i64,
) -> Result<Quantization> {
    let mut points = match zero_points {
        Some(id) if call.dtype(id) != dtype => {
            return refuse(format!("its zero point is {}, not {dtype}", call.dtype(id)));
        }
        Some(id) => call
            .numbers(id, "zero point")?
            .iter()
            .map(|&n| n as i32)
            .collect(),
        None => vec![0],
    };
    if let [point] = points[..] {
        points = vec![point; scales.len()];
    } else if let [scale] = scales[..] {
        scales = vec![scale; points.len()];
    }
    let several = scales.len() != 1;
    let axis = several
        .then(|| resolve_axis(axis, call.rank(x)))
        .transpose()?;
    let scales = scales.into_iter().map(f64::from).collect();
    Ok(Quantization {
        axis,
        ..Quantization::per_channel(dtype, 0, scales, points).with_rounding(Rounding::Onnx)
    })
}

/// The grid whose scale is the input at `position`, and whose zero point follows it.
fn stated_grid(
    call: &mut Call<'_, '_>,
    x: ValueId,
    dtype: DType,
    position: usize,
    axis: i64,
) -> Result<Quantization> {
    let scales = call.floats(call.input(position)?, "scale")?;
    grid(call, x, dtype, scales, call.optional(position + 1), axis)
}

/// The real values of the input at `position`, which its scale and zero point follow.
fn dequantize(call: &mut Call<'_, '_>, position: usize, axis: i64) -> Result<ValueId> {
    let mut codes = call.input(position)?;
    let mut grid = stated_grid(call, codes, call.dtype(codes), position + 1, axis)?;
    // The exporter widens the 8-bit weights of a 16-bit layer.
    if let Some(cast) = call.builder.graph.producer(codes)
        && cast.op == (Op::Cast { to: DType::I32 })
        && call.dtype(cast.inputs[0]) == DType::I8
        && grid.zero_points.iter().all(|&point| point == 0)
    {
        (codes, grid.dtype) = (cast.inputs[0], DType::I8);
        grid = grid.with_range(i8::MIN.into(), i8::MAX.into());
    }
    call.emit(Op::Dequantize(grid), &[codes])
}

fn quantize_linear(call: &mut Call<'_, '_>) -> Made {
    call.ignore("saturate");
    call.require("block_size", 0)?;
    if call.int("precision", 0)? > 1 {
        return refuse("it can only divide in float32");
    }
    let dtype = match (call.int("output_dtype", 0)?, call.optional(2)) {
        (_, Some(zero_point)) => call.dtype(zero_point),
        (0, None) => DType::U8,
        (number, None) => element(number)?.dtype(),
    };
    let (x, axis) = (call.cast(call.input(0)?, DType::F32)?, call.int("axis", 1)?);
    let grid = stated_grid(call, x, dtype, 1, axis)?;
    one(call.emit(Op::Quantize(grid), &[x]))
}

fn dequantize_linear(call: &mut Call<'_, '_>) -> Made {
    // Every float is computed in f32.
    call.ignore("output_dtype");
    call.require("block_size", 0)?;
    let axis = call.int("axis", 1)?;
    match dynamic::undone(call) {
        Some(rounded) => Ok(vec![rounded]),
        None => one(dequantize(call, 0, axis)),
    }
}

/// Runs `float` on `operands`, and quantizes to the grid whose scale is at `position`.
fn between(
    call: &mut Call<'_, '_>,
    operands: Vec<ValueId>,
    position: usize,
    float: Translate,
) -> Made {
    let typed = call
        .optional(position + 1)
        .map_or_else(|| call.input(0), Ok)?;
    let stated = std::mem::replace(&mut call.inputs, operands.into_iter().map(Some).collect());
    let result = float(call)?[0];
    call.inputs = stated;
    if call.optional(position).is_none() {
        return Ok(vec![result]);
    }
    let grid = stated_grid(call, result, call.dtype(typed), position, 1)?;
    one(call.emit(Op::Quantize(grid), &[result]))
}

fn unary(call: &mut Call<'_, '_>, float: Translate) -> Made {
    let operands = vec![dequantize(call, 0, 1)?];
    between(call, operands, 3, float)
}

fn binary(call: &mut Call<'_, '_>, op: Binary) -> Made {
    let (a, b) = (dequantize(call, 0, 1)?, dequantize(call, 3, 1)?);
    let result = call.binary(op, a, b)?;
    between(call, vec![result], 6, |call| one(call.input(0)))
}

/// The real input, weight and bias of a layer. The bias is on the grid of the products.
fn weighted(call: &mut Call<'_, '_>, channels: i64, bias: usize) -> Result<Vec<ValueId>> {
    let mut operands = vec![dequantize(call, 0, 1)?, dequantize(call, 3, channels)?];
    if let Some(bias) = call.optional(bias) {
        let [input] = call.floats(call.input(1)?, "scale")?[..] else {
            return refuse("its input must have one scale");
        };
        let weight = call.floats(call.input(4)?, "scale")?;
        let scales = weight.iter().map(|scale| scale * input).collect();
        let grid = grid(call, bias, DType::I32, scales, None, -1)?;
        operands.push(call.emit(Op::Dequantize(grid), &[bias])?);
    }
    Ok(operands)
}

fn gemm(call: &mut Call<'_, '_>) -> Made {
    let by_rows = call.flag("transB", false)?;
    let operands = weighted(call, (!by_rows).into(), 6)?;
    let result = layers::product(call, &operands, by_rows, 1.0, 1.0)?;
    // Unlike Gemm's, this factor covers the bias.
    let result = match call.float("alpha", 1.0)? {
        1.0 => result,
        alpha => call.with_number(Binary::Mul, result, alpha)?,
    };
    between(call, vec![result], 7, |call| one(call.input(0)))
}
