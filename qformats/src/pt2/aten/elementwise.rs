//! Activations and other functions of one tensor.

use qgraph::{Binary, Clamp, Compare, DType, Dim, Op, Unary, ValueId};

use super::{Made, Table, apply, views};
use crate::Result;
use crate::pt2::call::{Call, Required};
use crate::pt2::schema::Argument;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub(super) const TABLE: Table = &[
    ("relu", "relu", |call| apply(call, Op::Clamp(Clamp::RELU))),
    ("relu6", "relu6", |call| {
        apply(call, Op::Clamp(Clamp::RELU6))
    }),
    ("clamp", "hardtanh", |call| {
        clamp(call, ("min_val", -1.0), ("max_val", 1.0))
    }),
    (
        "clamp",
        "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor",
        |call| clamp(call, ("min", f32::NEG_INFINITY), ("max", f32::INFINITY)),
    ),
    ("sigmoid", "sigmoid", |call| unary(call, Unary::Sigmoid)),
    ("tanh", "tanh", |call| unary(call, Unary::Tanh)),
    ("silu", "silu", |call| unary(call, Unary::Silu)),
    ("hardswish", "hardswish", |call| {
        unary(call, Unary::Hardswish)
    }),
    ("hardsigmoid", "hardsigmoid", |call| {
        unary(call, Unary::Hardsigmoid)
    }),
    ("gelu gelu_tanh", "gelu", |call| {
        unary(
            call,
            if call.text("approximate") == Some("tanh") {
                Unary::GeluTanh
            } else {
                Unary::Gelu
            },
        )
    }),
    ("leaky_relu", "leaky_relu", |call| {
        unary(
            call,
            Unary::LeakyRelu(call.float("negative_slope")?.unwrap_or(0.01) as f32),
        )
    }),
    ("neg", "neg negative", |call| unary(call, Unary::Neg)),
    ("abs", "abs absolute", |call| unary(call, Unary::Abs)),
    ("exp", "exp", |call| unary(call, Unary::Exp)),
    ("sqrt", "sqrt", |call| unary(call, Unary::Sqrt)),
    ("erf", "erf", |call| unary(call, Unary::Erf)),
    ("log", "log", |call| unary(call, Unary::Log)),
    ("sin", "sin", |call| unary(call, Unary::Sin)),
    ("cos", "cos", |call| unary(call, Unary::Cos)),
    ("floor", "floor", |call| unary(call, Unary::Floor)),
    ("round", "round", |call| unary(call, Unary::Round)),
    ("floor", "ceil", |call| {
        chain(call, &[Unary::Neg, Unary::Floor, Unary::Neg])
    }),
    ("floor", "trunc", |call| {
        let x = call.operand_as("self", DType::F32)?;
        let whole = truncate(call, x)?;
        call.result(whole)
    }),
    ("less", "sign", sign),
    ("log", "log1p", |call| {
        let (x, one) = (call.operand("self")?, call.scalar(1.0));
        let sum = call.binary(Binary::Add, x, one)?;
        call.emit(Op::Unary(Unary::Log), &[sum]).map(Made::Value)
    }),
    ("log", "log2", |call| {
        scaled(call, 1.0, Unary::Log, std::f64::consts::LOG2_E)
    }),
    ("log", "log10", |call| {
        scaled(call, 1.0, Unary::Log, std::f64::consts::LOG10_E)
    }),
    ("elu", "elu", |call| {
        let [alpha, scale, input_scale] = ["alpha", "scale", "input_scale"]
            .map(|name| call.float(name).map(|number| number.unwrap_or(1.0)));
        let input_scale = input_scale?;
        scaled(
            call,
            input_scale,
            Unary::Elu((alpha? * input_scale) as f32),
            scale? / input_scale,
        )
    }),
    ("elu", "selu", |call| {
        scaled(call, 1.0, Unary::Elu(SELU_ALPHA as f32), SELU_SCALE)
    }),
    ("softplus", "softplus", softplus),
    ("softplus tanh", "mish", |call| {
        let x = call.operand("self")?;
        let gate = call.emit(Op::Unary(Unary::Softplus), &[x])?;
        let gate = call.emit(Op::Unary(Unary::Tanh), &[gate])?;
        call.binary(Binary::Mul, x, gate).map(Made::Value)
    }),
    ("sigmoid", "glu", glu),
    ("prelu", "prelu", prelu),
    ("prelu", "_prelu_kernel", |call| {
        let (x, slope) = (call.input()?, call.tensor("weight")?);
        call.binary(Binary::Prelu, x, slope).map(Made::Value)
    }),
    ("safe_softmax", "_safe_softmax", |call| {
        let rank = call.input_shape()?.len();
        apply(
            call,
            Op::SafeSoftmax {
                axis: call.axis("dim", rank).required()?,
            },
        )
    }),
    ("softmax", "softmax.int _softmax", |call| {
        softmax(call, false)
    }),
    ("log_softmax", "log_softmax.int _log_softmax", |call| {
        softmax(call, true)
    }),
];

fn unary(call: &mut Call<'_, '_>, function: Unary) -> Result<Made> {
    chain(call, &[function])
}

/// Applies functions in turn. Only those that keep whole numbers whole have integer results.
fn chain(call: &mut Call<'_, '_>, functions: &[Unary]) -> Result<Made> {
    let mut x = call.operand(call.first())?;
    let dtype = call.dtype(x);
    for &function in functions {
        x = match function {
            Unary::Floor | Unary::Round if dtype != DType::F32 => x,
            Unary::Neg | Unary::Abs if dtype != DType::F32 => {
                let zero = call.number(0.0, dtype)?;
                let negated = call.binary(Binary::Sub, zero, x)?;
                if function == Unary::Neg {
                    negated
                } else {
                    call.binary(Binary::Max, x, negated)?
                }
            }
            _ => call.emit(Op::Unary(function), &[x])?,
        };
    }
    call.result(x)
}

/// `function(x * before) * after`.
fn scaled(call: &mut Call<'_, '_>, before: f64, function: Unary, after: f64) -> Result<Made> {
    let (x, before, after) = (
        call.operand("self")?,
        call.scalar(before),
        call.scalar(after),
    );
    let x = call.binary(Binary::Mul, x, before)?;
    let y = call.emit(Op::Unary(function), &[x])?;
    call.binary(Binary::Mul, y, after).map(Made::Value)
}

fn softplus(call: &mut Call<'_, '_>) -> Result<Made> {
    /// Above this, softplus is its argument in f32 anyway.
    const EXACT: f64 = 20.0;
    let beta = call.float("beta")?.unwrap_or(1.0);
    let curve = scaled(call, beta, Unary::Softplus, 1.0 / beta)?;
    let (&Made::Value(y), Some(threshold @ ..EXACT)) = (&curve, call.float("threshold")?) else {
        return Ok(curve);
    };
    let (x, beta, threshold) = (
        call.operand("self")?,
        call.scalar(beta),
        call.scalar(threshold),
    );
    let argument = call.binary(Binary::Mul, x, beta)?;
    let linear = call.emit(Op::Compare(Compare::Less), &[threshold, argument])?;
    call.emit(Op::Where, &[linear, x, y]).map(Made::Value)
}

/// Rounds floats towards zero.
pub(super) fn truncate(call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
    let size = call.emit(Op::Unary(Unary::Abs), &[x])?;
    let whole = call.emit(Op::Unary(Unary::Floor), &[size])?;
    let negated = call.emit(Op::Unary(Unary::Neg), &[whole])?;
    let negative = call.emit(Op::Compare(Compare::Less), &[x, size])?;
    call.emit(Op::Where, &[negative, negated, whole])
}

fn sign(call: &mut Call<'_, '_>) -> Result<Made> {
    let x = call.operand("self")?;
    let zero = call.number(0.0, call.dtype(x))?;
    let mut count = |pair: [ValueId; 2]| {
        let holds = call.emit(Op::Compare(Compare::Less), &pair)?;
        call.cast(holds, call.dtype(x))
    };
    let (positive, negative) = (count([zero, x])?, count([x, zero])?);
    let sign = call.binary(Binary::Sub, positive, negative)?;
    call.result(sign)
}

fn glu(call: &mut Call<'_, '_>) -> Result<Made> {
    let x = call.input()?;
    let shape = call.shape(x);
    let axis = call
        .axis("dim", shape.len())?
        .unwrap_or(shape.len().saturating_sub(1));
    let half = views::length(&shape, axis)?.floor_div(2)?;
    call.compose(|graph| {
        let values = graph.slice(x, axis, 0.into(), half.clone())?;
        let gate = graph.slice(x, axis, half.clone(), half.add(&half)?)?;
        let gate = graph.node(Op::Unary(Unary::Sigmoid), &[gate])?;
        graph.binary(Binary::Mul, values, gate)
    })
    .map(Made::Value)
}

fn prelu(call: &mut Call<'_, '_>) -> Result<Made> {
    let (x, slope) = (call.input()?, call.tensor("weight")?);
    let mut column = vec![Dim::number(1); call.shape(x).len().saturating_sub(1)];
    if let Some(channels) = column.first_mut() {
        *channels = Dim::product(&call.shape(slope))?;
    }
    let slope = call.reshape(slope, column)?;
    call.binary(Binary::Prelu, x, slope).map(Made::Value)
}

fn clamp(call: &mut Call<'_, '_>, min: (&str, f32), max: (&str, f32)) -> Result<Made> {
    let mut x = call.operand(call.first())?;
    let varies = |name| {
        matches!(
            call.argument(name),
            Some(Argument::Tensor(_) | Argument::Size(_))
        )
    };
    if call.dtype(x) != DType::F32 || varies(min.0) || varies(max.0) {
        for (name, op) in [(min.0, Binary::Max), (max.0, Binary::Min)] {
            if call.argument(name).is_some() {
                let limit = call.operand(name)?;
                x = call.binary(op, x, limit)?;
            }
        }
        return call.result(x);
    }
    let limit = |(name, default): (&str, f32)| {
        call.float(name)
            .map(|given| given.map_or(default, |number| number as f32))
    };
    let (min, max) = (limit(min)?, limit(max)?);
    // Where the limits cross, PyTorch gives the upper one.
    let min = if min > max { max } else { min };
    call.emit(Op::Clamp(Clamp { min, max }), &[x])
        .map(Made::Value)
}

fn softmax(call: &mut Call<'_, '_>, log: bool) -> Result<Made> {
    let input = call.operand(call.first())?;
    let axis = call.axis("dim", call.shape(input).len()).required()?;
    call.emit(Op::Softmax { axis, log }, &[input])
        .map(Made::Value)
}
