//! Activations and other functions of one tensor.

use qgraph::{Clamp, Op, Unary};

use super::{Made, Table, apply};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("relu", |call| apply(call, Op::Clamp(Clamp::RELU))),
    ("relu6", |call| apply(call, Op::Clamp(Clamp::RELU6))),
    ("hardtanh", |call| {
        clamp(call, ("min_val", -1.0), ("max_val", 1.0))
    }),
    (
        "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor",
        |call| clamp(call, ("min", f32::NEG_INFINITY), ("max", f32::INFINITY)),
    ),
    ("sigmoid", |call| unary(call, Unary::Sigmoid)),
    ("tanh", |call| unary(call, Unary::Tanh)),
    ("silu", |call| unary(call, Unary::Silu)),
    ("hardswish", |call| unary(call, Unary::Hardswish)),
    ("hardsigmoid", |call| unary(call, Unary::Hardsigmoid)),
    ("gelu", |call| {
        unary(
            call,
            if call.text("approximate") == Some("tanh") {
                Unary::GeluTanh
            } else {
                Unary::Gelu
            },
        )
    }),
    ("leaky_relu", |call| {
        unary(
            call,
            Unary::LeakyRelu(call.float("negative_slope")?.unwrap_or(0.01) as f32),
        )
    }),
    ("neg negative", |call| unary(call, Unary::Neg)),
    ("abs absolute", |call| unary(call, Unary::Abs)),
    ("exp", |call| unary(call, Unary::Exp)),
    ("sqrt", |call| unary(call, Unary::Sqrt)),
    ("softmax.int _softmax", |call| softmax(call, false)),
    ("log_softmax.int _log_softmax", |call| softmax(call, true)),
];

fn unary(call: &mut Call<'_, '_>, function: Unary) -> Result<Made> {
    let input = call.operand(call.first())?;
    call.emit(Op::Unary(function), &[input]).map(Made::Value)
}

fn clamp(call: &mut Call<'_, '_>, min: (&str, f32), max: (&str, f32)) -> Result<Made> {
    let mut limit = |(name, default): (&str, f32)| match call.numbers(name)?.as_deref() {
        None => Ok(default),
        Some(&[number]) => Ok(number as f32),
        Some(_) => Err(Error::unsupported("with a limit for each element")),
    };
    let (min, max) = (limit(min)?, limit(max)?);
    // Where the limits cross, PyTorch gives the upper one.
    let min = if min > max { max } else { min };
    let input = call.operand(call.first())?;
    call.emit(Op::Clamp(Clamp { min, max }), &[input])
        .map(Made::Value)
}

fn softmax(call: &mut Call<'_, '_>, log: bool) -> Result<Made> {
    let input = call.operand(call.first())?;
    let axis = call.axis("dim", call.shape(input).len()).required()?;
    call.emit(Op::Softmax { axis, log }, &[input])
        .map(Made::Value)
}
