//! Every operator, on sizes that leave a remainder for any vector width.

use anyhow::Result;
use qlower::RangeMethod;
use qlower::qgraph::ops::Example;
use qlower::qgraph::{Binary, Clamp, Compare, Conv, DType, Dim, Op, Pool, Reduction, Unary};
use qlower::qgraph::{Coordinates, Resize, Sampling};
use xxhash_rust::xxh64::xxh64;

use super::net::{Net, batch_of};
use super::{Case, Source};
use crate::form::Form;

/// Those that take floats.
pub const BINARY: [Binary; 9] = [
    Binary::Add,
    Binary::Sub,
    Binary::Mul,
    Binary::Div,
    Binary::Remainder,
    Binary::Min,
    Binary::Max,
    Binary::Pow,
    Binary::Prelu,
];

pub const UNARY: [Unary; 20] = [
    Unary::Sigmoid,
    Unary::Tanh,
    Unary::Silu,
    Unary::Hardswish,
    Unary::Hardsigmoid,
    Unary::Gelu,
    Unary::GeluTanh,
    Unary::LeakyRelu(0.1),
    Unary::Neg,
    Unary::Abs,
    Unary::Exp,
    Unary::Sqrt,
    Unary::Erf,
    Unary::Log,
    Unary::Sin,
    Unary::Cos,
    Unary::Floor,
    Unary::Round,
    Unary::Softplus,
    Unary::Elu(0.7),
];

/// For cases without weights, in which `quantize` finds nothing to do.
const WITHOUT_WEIGHTS: &[Form] = &[Form::Float, Form::Lowered];

pub fn cases() -> Result<Vec<Case>> {
    let cases = [
        elementwise,
        reductions,
        movement,
        logic,
        convolutions,
        blocks,
    ];
    let examples = Op::examples().into_iter().map(example);
    cases.iter().map(|case| case()).chain(examples).collect()
}

/// It is named by what it holds, so that a new example renames no other.
fn example(example: Example) -> Result<Case> {
    let (graph, inputs) = example.graph()?;
    let hash = xxh64(format!("{graph}{inputs:?}").as_bytes(), 0) as u16;
    let has_integer_form =
        example.op.role().takes_codes() && inputs.iter().any(|x| x.dtype() == DType::F32);
    Ok(Case {
        name: format!("example-{}-{hash:04x}", example.op.name()),
        source: Source::Graph(graph),
        forms: &WITHOUT_WEIGHTS[..1 + usize::from(has_integer_form)],
        range: RangeMethod::MinMax,
        calibration: Vec::new(),
        inputs,
    })
}

fn elementwise() -> Result<Case> {
    let mut net = Net::new("elementwise");
    let (x, y) = (net.input(&[5, 3, 7])?, net.input(&[5, 3, 7])?);
    let channels = net.input(&[5, 1, 1])?;
    for function in UNARY {
        net.node(Op::Unary(function), &[x])?;
    }
    for operator in BINARY {
        net.node(Op::Binary(operator), &[x, y])?;
    }
    let slopes = net.constant(&[5, 1, 1], |random| random.between(0.0, 0.5))?;
    net.node(Op::Binary(Binary::Prelu), &[x, slopes])?;
    net.node(Op::Binary(Binary::Mul), &[channels, y])?;
    for exponent in [2.0, 3.0, 0.5, -1.5] {
        let exponent = net.constant(&[], |_| exponent)?;
        net.node(Op::Binary(Binary::Pow), &[x, exponent])?;
    }
    for (min, max) in [(0.0, f32::INFINITY), (0.0, 6.0), (-0.5, -0.0)] {
        net.node(Op::Clamp(Clamp { min, max }), &[x])?;
    }
    net.batch_norm(x)?;
    for to in [DType::I8, DType::U8, DType::I32, DType::I64, DType::Bool] {
        let converted = net.cast(x, to)?;
        net.cast(converted, DType::F32)?;
    }
    net.finish(WITHOUT_WEIGHTS, RangeMethod::MinMax)
}

fn reductions() -> Result<Case> {
    let mut net = Net::new("reductions");
    let (x, line) = (net.input(&[19, 7, 6])?, net.input(&[3, 45])?);
    let partial = Pool {
        ceil_mode: true,
        ..Pool::uniform(2, 2, 2, 0)
    };
    for (x, pool, count_include_pad) in [
        (x, Pool::uniform(2, 3, 2, 1), true),
        (x, partial, false),
        (line, Pool::uniform(1, 4, 3, 1), false),
    ] {
        net.node(Op::MaxPool(pool.clone()), &[x])?;
        net.node(
            Op::AvgPool {
                pool,
                count_include_pad,
            },
            &[x],
        )?;
    }
    for size in [vec![1, 1], vec![3, 4]] {
        net.node(Op::AdaptiveAvgPool { size }, &[x])?;
    }
    for (x, axes, keep_dims) in [
        (x, vec![2, 3], false),
        (x, vec![1], true),
        (line, vec![2], true),
    ] {
        net.node(Op::Mean { axes, keep_dims }, &[x])?;
    }
    for (axis, log) in [(1, false), (2, false), (2, true)] {
        net.node(Op::Softmax { axis, log }, &[line])?;
    }
    for reduction in [
        Reduction::Sum,
        Reduction::Product,
        Reduction::Min,
        Reduction::Max,
    ] {
        for (x, axes, keep_dims) in [(x, vec![1], true), (line, vec![2], false)] {
            net.node(
                Op::Reduce {
                    reduction,
                    axes,
                    keep_dims,
                },
                &[x],
            )?;
        }
    }
    net.node(Op::ArgMax { axis: 1 }, &[x])?;
    net.node(Op::CumSum { axis: 2 }, &[line])?;
    net.node(Op::SafeSoftmax { axis: 2 }, &[line])?;
    net.node(Op::LayerNorm { epsilon: 1e-12 }, &[line])?;
    let (left, right) = (net.input(&[2, 7, 21])?, net.input(&[2, 21, 19])?);
    net.node(Op::MatMul, &[left, right])?;
    net.finish(WITHOUT_WEIGHTS, RangeMethod::MinMax)
}

fn movement() -> Result<Case> {
    let mut net = Net::new("movement");
    let (x, y) = (net.input(&[3, 4, 5])?, net.input(&[1, 4, 5])?);
    net.reshape(x, &[12, 5])?;
    net.node(Op::Identity, &[x])?;
    net.node(Op::Concat { axis: 1 }, &[x, y, x])?;
    net.node(
        Op::Permute {
            axes: vec![0, 3, 1, 2],
        },
        &[x],
    )?;
    net.node(
        Op::Expand {
            shape: batch_of(&[3, 4, 5]),
        },
        &[y],
    )?;
    let (start, end) = (1.into(), 5.into());
    net.node(
        Op::Slice {
            axis: 3,
            start,
            end,
            step: 2,
        },
        &[x],
    )?;
    let (before, after) = (vec![0, 1, 0, 2], vec![0, 0, 1, 1]);
    net.node(
        Op::Pad {
            before,
            after,
            value: 0.7,
        },
        &[x],
    )?;
    let blocks = net.input(&[8, 3, 2])?;
    net.node(Op::DepthToSpace { block: vec![2, 2] }, &[blocks])?;
    for (coordinates, sampling) in [
        (Coordinates::Asymmetric, Sampling::Floor),
        (Coordinates::HalfPixelOrFirst, Sampling::RoundDown),
        (Coordinates::HalfPixel, Sampling::Linear),
        (Coordinates::AlignCorners, Sampling::Linear),
    ] {
        let size = Dim::shape(&[7, 3]);
        net.node(
            Op::Resize(Resize {
                size,
                factors: None,
                coordinates,
                sampling,
            }),
            &[x],
        )?;
    }
    net.finish(WITHOUT_WEIGHTS, RangeMethod::MinMax)
}

/// Bools and whole numbers.
fn logic() -> Result<Case> {
    let mut net = Net::new("logic");
    let (x, y) = (net.input(&[37])?, net.input(&[37])?);
    let less = net.node(Op::Compare(Compare::Less), &[x, y])?;
    net.node(Op::Where, &[less, x, y])?;
    for comparison in [Compare::Equal, Compare::NotEqual, Compare::LessOrEqual] {
        let holds = net.node(Op::Compare(comparison), &[x, y])?;
        for operator in [Binary::And, Binary::Or] {
            net.node(Op::Binary(operator), &[holds, less])?;
        }
    }
    let whole = [net.cast(x, DType::I32)?, net.cast(y, DType::I32)?];
    for operator in [Binary::Mul, Binary::Div, Binary::Remainder] {
        net.node(Op::Binary(operator), &whole)?;
    }
    // Of a symbolic length, or it would become a constant.
    let (start, count) = (1.into(), Dim::symbol("batch"));
    net.node(
        Op::Range {
            start,
            count,
            step: 3,
        },
        &[],
    )?;
    net.finish(&[Form::Float], RangeMethod::MinMax)
}

fn convolutions() -> Result<Case> {
    let mut net = Net::new("convolutions");
    let x = net.input(&[6, 7, 5])?;
    let uneven = Conv {
        stride: vec![2, 1],
        dilation: vec![1, 2],
        pad_before: vec![0, 2],
        pad_after: vec![1, 1],
        groups: 2,
    };
    net.conv(x, 10, &[2, 3], uneven)?;
    let multiplied = Conv {
        groups: 6,
        ..Conv::uniform(2, 1, 1)
    };
    net.conv(x, 12, &[3, 3], multiplied)?;
    let line = net.reshape(x, &[6, 35])?;
    let line = net.conv(line, 9, &[5], Conv::uniform(1, 2, 2))?;
    net.linear(line, 11)?;
    net.finish(Form::USUAL, RangeMethod::Percentile(99.0))
}

/// What the passes fold and the runtime fuses: batch norm, residual adds, tables and gates.
fn blocks() -> Result<Case> {
    let mut net = Net::new("blocks");
    let x = net.input(&[3, 9, 7])?;
    let stem = net.square(x, 18, 3, 2)?;
    let stem = net.batch_norm(stem)?;
    let stem = net.node(Op::Clamp(Clamp::RELU6), &[stem])?;

    let branch = net.depthwise(stem, 3, 1)?;
    let branch = net.node(Op::Unary(Unary::Silu), &[branch])?;
    let gate = net.node(Op::AdaptiveAvgPool { size: vec![1, 1] }, &[branch])?;
    let gate = net.square(gate, 18, 1, 1)?;
    let gate = net.node(Op::Unary(Unary::Hardsigmoid), &[gate])?;
    let branch = net.node(Op::Binary(Binary::Mul), &[branch, gate])?;
    let branch = net.square(branch, 18, 1, 1)?;
    let sum = net.node(Op::Binary(Binary::Add), &[branch, stem])?;
    let sum = net.relu(sum)?;

    let joined = net.node(Op::Concat { axis: 1 }, &[sum, stem])?;
    let pooled = net.node(Op::MaxPool(Pool::uniform(2, 2, 2, 0)), &[joined])?;
    let flat = net.reshape(pooled, &[36 * 2 * 2])?;
    net.linear(flat, 10)?;
    net.finish(Form::USUAL, RangeMethod::SquaredError)
}
