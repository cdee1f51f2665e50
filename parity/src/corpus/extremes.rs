//! Denormals, signed zeros, infinities and NaN, in the data and in the model itself.

use anyhow::Result;
use qlower::qgraph::{Binary, Clamp, DType, Op, Pool, Quantization, Rounding, Unary};
use qlower::{RangeMethod, Tensor};

use super::net::Net;
use super::operators::{BINARY, UNARY};
use super::random::SPECIAL;
use super::{Case, Random};
use crate::form::Form;

pub fn cases() -> Result<Vec<Case>> {
    [special_pairs, denormal_model, overflow]
        .iter()
        .map(|case| case())
        .collect()
}

/// Each special value meets each other, as an input and as a constant that the passes fold.
fn special_pairs() -> Result<Case> {
    let mut net = Net::new("special-pairs");
    let signed = SPECIAL
        .iter()
        .flat_map(|value| [0, 1 << 31].map(|sign| value.to_bits() | sign));
    let special = Vec::from_iter(signed.map(f32::from_bits));
    let count = special.len();
    let row = Tensor::new([1, 1, count], special)?;
    let column = row.reshape([1, count, 1])?;
    let constants = [&row, &column].map(|tensor| net.graph.add_constant("special", tensor.clone()));
    let (x, y) = (
        net.input_of(row.clone(), row)?,
        net.input_of(column.clone(), column)?,
    );
    for operator in BINARY {
        net.node(Op::Binary(operator), &[x, y])?;
        let folded = net.node(Op::Binary(operator), &constants)?;
        net.node(Op::Binary(Binary::Mul), &[folded, x])?;
    }
    for function in UNARY {
        net.node(Op::Unary(function), &[x])?;
    }
    net.relu(x)?;
    net.cast(x, DType::I32)?;
    net.node(Op::MaxPool(Pool::uniform(1, 2, 1, 0)), &[x])?;
    for (scale, rounding) in [(0.3, Rounding::PyTorch), (1e-38, Rounding::Onnx)] {
        let grid = Quantization::per_tensor(DType::I8, scale, 3).with_rounding(rounding);
        let codes = net.node(Op::Quantize(grid.clone()), &[x])?;
        net.node(Op::Dequantize(grid), &[codes])?;
    }
    net.finish(&[Form::Float], RangeMethod::MinMax)
}

/// Denormal weights, settings and ranges: any stage that flushed them would write another file.
fn denormal_model() -> Result<Case> {
    let mut net = Net::new("denormal-model");
    let x = net.input(&[4, 3, 3])?;
    let gain = net.constant(&[4, 1, 1], |random| random.between(1e-39, 1e-38))?;
    let faint = net.square(x, 4, 1, 1)?;
    let faint = net.node(Op::Binary(Binary::Mul), &[faint, gain])?;
    let (min, max) = (-3e-39, 5e-39);
    let faint = net.node(Op::Clamp(Clamp { min, max }), &[faint])?;
    let (before, after) = (vec![0, 0, 1, 1], vec![0; 4]);
    let faint = net.node(
        Op::Pad {
            before,
            after,
            value: 2e-39,
        },
        &[faint],
    )?;
    let flat = net.reshape(faint, &[64])?;
    let weight = net.constant(&[5, 64], |random| random.ordinary() * 1e37)?;
    net.node(Op::Linear, &[flat, weight])?;
    net.node(Op::Unary(Unary::LeakyRelu(3e-39)), &[x])?;
    net.finish(Form::USUAL, RangeMethod::SquaredError)
}

/// The model makes infinities and NaN out of finite data, so the observers meet them.
fn overflow() -> Result<Case> {
    let mut net = Net::new("overflow");
    net.calibration_samples = &[Random::ordinary, Random::tiny, |random| {
        random.ordinary() * 1e30
    }];
    let (x, y) = (net.input(&[37])?, net.input(&[37])?);
    for operator in [Binary::Div, Binary::Mul] {
        let unbounded = net.node(Op::Binary(operator), &[x, y])?;
        net.linear(unbounded, 3)?;
    }
    net.finish(Form::USUAL, RangeMethod::SquaredError)
}
