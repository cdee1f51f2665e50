//! Grids that are chosen at run time, and the transformers that need them.

use anyhow::Result;
use qlower::qgraph::{Binary, Codes, Conv, DType, Dynamic, Op, Quantization, RangeRule, Scope};
use qlower::qgraph::{Compare, Unary, ValueId};
use qlower::{RangeMethod, Tensor};

use super::Case;
use super::net::Net;
use crate::form::Form;

pub fn cases() -> Result<Vec<Case>> {
    [rules, transformer].iter().map(|case| case()).collect()
}

/// Each rule for a range, as other tools leave it in a graph.
fn rules() -> Result<Case> {
    let mut net = Net::new("dynamic-rules");
    let (image, rows) = (net.input(&[8, 5, 4])?, net.input(&[5, 21])?);
    let codes = Codes {
        dtype: DType::I8,
        qmin: -128,
        qmax: 127,
        epsilon: 1e-7,
    };
    let own = |zero_point| RangeRule::Fixed { zero_point };
    for rule in [
        own(0),
        own(128),
        RangeRule::Onnx,
        RangeRule::Symmetric(codes),
        RangeRule::Nudged(codes),
        RangeRule::Affine(codes),
    ] {
        let scope = Scope::Row;
        let x = net.node(Op::DynamicQuantize(Dynamic { scope, rule }), &[rows])?;
        let weight = quantized_weight(&mut net, &[19, 21])?;
        net.node(Op::Linear, &[x, weight])?;
    }
    for (rule, groups) in [(own(16), 1), (own(128), 8), (RangeRule::Onnx, 2)] {
        let scope = Scope::Sample;
        let x = net.node(Op::DynamicQuantize(Dynamic { scope, rule }), &[image])?;
        let weight = quantized_weight(&mut net, &[8, 8 / groups, 3, 3])?;
        let conv = Conv {
            groups,
            ..Conv::uniform(2, 1, 1)
        };
        net.node(Op::Conv(conv), &[x, weight])?;
    }
    // One range for the whole batch, on values that stay finite so that it tells something.
    let finite = net.node(Op::Compare(Compare::Equal), &[rows, rows])?;
    let zero = net.constant(&[], |_| 0.0)?;
    let finite = net.node(Op::Where, &[finite, rows, zero])?;
    let finite = net.node(Op::Unary(Unary::Tanh), &[finite])?;
    let (scope, rule) = (Scope::Tensor, RangeRule::Onnx);
    let x = net.node(Op::DynamicQuantize(Dynamic { scope, rule }), &[finite])?;
    let weight = quantized_weight(&mut net, &[19, 21])?;
    net.node(Op::Linear, &[x, weight])?;

    let columns = net.input(&[21, 19])?;
    let left = net.node(Op::DynamicQuantize(Dynamic::WORD_ROWS), &[rows])?;
    let right = net.node(Op::DynamicQuantize(Dynamic::WORD_COLUMNS), &[columns])?;
    net.node(Op::MatMul, &[left, right])?;
    // Deeper than a sum of 32 bits.
    let (scores, values) = (net.input(&[3, 300])?, net.input(&[300, 19])?);
    let weights = net.node(Op::ExactSoftmax { axis: 2 }, &[scores])?;
    let left = net.node(Op::DynamicQuantize(Dynamic::WEIGHTED_ROWS), &[weights])?;
    let right = net.node(Op::DynamicQuantize(Dynamic::WEIGHTED_ROWS), &[values])?;
    net.node(Op::MatMul, &[left, right])?;
    net.finish(&[Form::Float, Form::Lowered], RangeMethod::MinMax)
}

pub fn quantized_weight(net: &mut Net, shape: &[usize]) -> Result<ValueId> {
    let codes = (0..shape.iter().product()).map(|_| net.random.below(256) as i8);
    let codes = net
        .graph
        .add_constant("codes", Tensor::new(shape, codes.collect())?);
    let scales = (0..shape[0]).map(|_| f64::from(net.random.between(1e-3, 3e-3)));
    let grid = Quantization::per_channel(DType::I8, 0, scales.collect(), vec![0; shape[0]]);
    net.node(Op::Dequantize(grid), &[codes])
}

/// An embedding, then one block of attention with a mask that hides all of the last sample.
fn transformer() -> Result<Case> {
    const TOKENS: usize = 7;
    const WIDTH: usize = 24;
    let mut net = Net::new("transformer");
    let ids = (0..3 * TOKENS).map(|_| net.random.below(30) as i64);
    let ids = Tensor::new([3, TOKENS], ids.collect())?;
    let kept = [7, 4, 0]
        .into_iter()
        .flat_map(|length| (0..TOKENS).map(move |at| at < length));
    let kept = Tensor::new([3, 1, 1, TOKENS], kept.collect())?;
    let (ids, kept) = (
        net.input_of(ids.clone(), ids)?,
        net.input_of(kept.clone(), kept)?,
    );
    let table = net.constant(&[30, WIDTH], |random| random.ordinary())?;
    let stream = net.node(Op::Gather { axis: 0 }, &[table, ids])?;

    let gain = net.constant(&[WIDTH], |random| random.between(0.5, 1.5))?;
    let shift = net.constant(&[WIDTH], |random| random.between(-0.3, 0.3))?;
    let normal = net.node(Op::LayerNorm { epsilon: 1e-5 }, &[stream, gain, shift])?;
    let mut heads = |axes: [usize; 4]| {
        let projected = net.linear(normal, WIDTH)?;
        let split = net.reshape(projected, &[TOKENS, 2, WIDTH / 2])?;
        net.node(Op::Permute { axes: axes.into() }, &[split])
    };
    let (query, key, value) = (
        heads([0, 2, 1, 3])?,
        heads([0, 2, 3, 1])?,
        heads([0, 2, 1, 3])?,
    );
    let scores = net.node(Op::MatMul, &[query, key])?;
    let temperature = net.constant(&[], |_| 0.29)?;
    let scores = net.node(Op::Binary(Binary::Mul), &[scores, temperature])?;
    let (open, shut) = (
        net.constant(&[], |_| 0.0)?,
        net.constant(&[], |_| f32::NEG_INFINITY)?,
    );
    let mask = net.node(Op::Where, &[kept, open, shut])?;
    let scores = net.node(Op::Binary(Binary::Add), &[scores, mask])?;
    let shares = net.node(Op::SafeSoftmax { axis: 3 }, &[scores])?;
    let mixed = net.node(Op::MatMul, &[shares, value])?;
    let mixed = net.node(
        Op::Permute {
            axes: vec![0, 2, 1, 3],
        },
        &[mixed],
    )?;
    let mixed = net.reshape(mixed, &[TOKENS, WIDTH])?;

    let wide = net.linear(mixed, 40)?;
    let wide = net.node(Op::Unary(Unary::Gelu), &[wide])?;
    let narrow = net.linear(wide, WIDTH)?;
    net.node(Op::Binary(Binary::Add), &[narrow, stream])?;
    net.finish(Form::USUAL, RangeMethod::MinMax)
}
