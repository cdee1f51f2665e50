//! Scales by pixel and by channel, 16-bit layers, and the mobile networks that need them.

use anyhow::Result;
use qlower::qgraph::{
    Binary, Conv, DType, Dynamic, Op, Quantization, RangeRule, Scope, Unary, ValueId,
};
use qlower::{RangeMethod, Tensor};

use super::dynamic::quantized_weight;
use super::net::Net;
use super::{Case, Random};
use crate::form::Form;

const CHANNELS: usize = 19;

pub fn cases() -> Result<Vec<Case>> {
    [scales, block, uneven].iter().map(|case| case()).collect()
}

/// Each scope with each width of input and weight that it takes, and with each way for a layer to end.
fn scales() -> Result<Case> {
    let mut net = Net::new("run-time-scales");
    let x = net.input(&[CHANNELS, 5, 6])?;
    let conv = |groups, padding| {
        Op::Conv(Conv {
            groups,
            ..Conv::uniform(2, 1, padding)
        })
    };
    let layers: [(Scope, Op, &[usize]); 4] = [
        (Scope::Sample, conv(1, 1), &[CHANNELS, CHANNELS, 3, 3]),
        (Scope::Pixel, conv(1, 0), &[CHANNELS, CHANNELS, 1, 1]),
        (Scope::Channel, conv(CHANNELS, 1), &[CHANNELS, 1, 3, 3]),
        (Scope::Row, Op::Linear, &[6, 6]),
    ];
    let words = RangeRule::Int16 { limit: 9000 };
    let mut endings = [Unary::Silu, Unary::Hardswish]
        .map(Some)
        .into_iter()
        .chain([None, None])
        .cycle();
    for (scope, op, shape) in layers {
        for (rule, wide) in [(RangeRule::MinMax, false), (words, false), (words, true)] {
            if scope == Scope::Channel && rule != words {
                continue;
            }
            let rounded = net.node(Op::DynamicQuantize(Dynamic { scope, rule }), &[x])?;
            let weight = match wide {
                true => wide_weight(&mut net, shape)?,
                false => quantized_weight(&mut net, shape)?,
            };
            let mut y = net.node(op.clone(), &[rounded, weight])?;
            if let Some(function) = endings.next().flatten() {
                y = net.node(Op::Unary(function), &[y])?;
            }
            if rule == words {
                net.node(Op::Binary(Binary::Add), &[y, x])?;
            }
        }
    }
    net.finish(&[Form::Float, Form::Lowered], RangeMethod::MinMax)
}

fn wide_weight(net: &mut Net, shape: &[usize]) -> Result<ValueId> {
    let codes = (0..shape.iter().product()).map(|_| net.random.below(2001) as i32 - 1000);
    let codes = Tensor::new(shape, codes.collect())?;
    let codes = net.graph.add_constant("codes", codes);
    let grid = Quantization::per_tensor(DType::I32, 3e-4, 0);
    net.node(Op::Dequantize(grid), &[codes])
}

/// Depthwise, squeeze-and-excite and a projection, on the activated result of an expansion.
fn filter_and_project(net: &mut Net, wide: ValueId, outputs: usize) -> Result<ValueId> {
    let wide = net.depthwise(wide, 3, 1)?;
    let wide = net.node(Op::Unary(Unary::Silu), &[wide])?;
    let mean = net.node(Op::AdaptiveAvgPool { size: vec![1, 1] }, &[wide])?;
    let gate = net.square(mean, net.size(wide, 1)?, 1, 1)?;
    let gate = net.node(Op::Unary(Unary::Hardsigmoid), &[gate])?;
    let gated = net.node(Op::Binary(Binary::Mul), &[wide, gate])?;
    net.square(gated, outputs, 1, 1)
}

/// Wide enough for the quantizer to give its 1x1 layers 8 bits.
fn block() -> Result<Case> {
    let mut net = Net::new("mobile-block");
    let x = net.input(&[57, 4, 5])?;
    let wide = net.square(x, 75, 1, 1)?;
    let wide = net.node(Op::Unary(Unary::Hardswish), &[wide])?;
    let narrow = filter_and_project(&mut net, wide, 57)?;
    net.node(Op::Binary(Binary::Add), &[narrow, x])?;
    net.finish(
        &[Form::Quantized, Form::Searched, Form::Dynamic],
        RangeMethod::MinMax,
    )
}

/// Channels of very different sizes on both sides of a hardswish, which plain int8 cannot serve.
fn uneven() -> Result<Case> {
    let mut net = Net::new("uneven-channels");
    net.calibration_samples = &[Random::ordinary as _; 8];
    let x = net.input(&[4, 4, 5])?;
    let sizes = |net: &mut Net, x, large: f32| {
        let mut channel = 0;
        let gains = net.constant(&[12, 1, 1], |_| {
            channel += 1;
            if channel == 5 { large } else { 1.0 }
        })?;
        net.node(Op::Binary(Binary::Mul), &[x, gains])
    };
    let stem = net.square(x, 8, 3, 1)?;
    let stem = net.relu(stem)?;
    let wide = net.square(stem, 12, 1, 1)?;
    let wide = sizes(&mut net, wide, 512.0)?;
    let wide = net.node(Op::Unary(Unary::Hardswish), &[wide])?;
    let wide = net.depthwise(wide, 3, 1)?;
    let wide = sizes(&mut net, wide, 1.0 / 512.0)?;
    filter_and_project(&mut net, wide, 6)?;
    net.finish(&[Form::Searched], RangeMethod::MinMax)
}
