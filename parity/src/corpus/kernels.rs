//! Layers that make each backend choose each of its algorithms, and share the work between threads.

use anyhow::Result;
use qlower::RangeMethod;
use qlower::qgraph::{Binary, Conv, Op, Pool, Unary};

use super::net::Net;
use super::{Case, Random};
use crate::form::Form;

pub fn cases() -> Result<Vec<Case>> {
    [algorithms, shared].iter().map(|case| case()).collect()
}

/// With a single sample, all threads work on each layer.
fn one_sample(name: &'static str) -> Net {
    let mut net = Net::new(name);
    net.samples = &[Random::ordinary];
    net.calibration_samples = net.samples;
    net
}

fn algorithms() -> Result<Case> {
    let mut net = one_sample("algorithms");
    let x = net.input(&[3, 15, 16])?;
    let stem = net.square(x, 32, 3, 2)?;
    let stem = net.relu(stem)?;
    let branch = net.square(stem, 32, 1, 1)?;
    let sum = net.node(Op::Binary(Binary::Add), &[branch, stem])?;
    let signed = net.square(sum, 40, 1, 1)?;
    let unsigned = net.relu(signed)?;
    for (kernel, stride) in [(3, 1), (3, 2), (5, 1), (5, 2)] {
        net.depthwise(unsigned, kernel, stride)?;
    }
    for outputs in [7, 24, 33] {
        net.square(unsigned, outputs, 1, 2)?;
    }
    // One large weight in each row leaves the others small enough to be summed in 16 bits.
    let mut position = 0;
    let peaked = net.constant(&[16, 3, 3, 3], |random| {
        position += 1;
        random.ordinary() / if position % 27 == 0 { 2.0 } else { 64.0 }
    })?;
    net.node(Op::Conv(Conv::uniform(2, 2, 1)), &[x, peaked])?;
    // Winograd's algorithm pays from about this size.
    let image = net.input(&[32, 12, 11])?;
    net.square(image, 32, 3, 1)?;
    let vector = net.reshape(x, &[3 * 15 * 16])?;
    net.linear(vector, 17)?;
    net.finish(Form::USUAL, RangeMethod::Entropy)
}

/// Enough elements for several chunks.
fn shared() -> Result<Case> {
    let mut net = one_sample("shared");
    let x = net.input(&[9, 61, 63])?;
    let y = net.node(Op::Unary(Unary::Hardswish), &[x])?;
    let sum = net.node(Op::Binary(Binary::Add), &[x, y])?;
    net.node(Op::MaxPool(Pool::uniform(2, 2, 2, 0)), &[sum])?;
    net.node(Op::AdaptiveAvgPool { size: vec![2, 1] }, &[sum])?;
    net.finish(&[Form::Float, Form::Lowered], RangeMethod::MinMax)
}
