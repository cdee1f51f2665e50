//! Users' operators, one within another, whose bodies are in Q/DQ form until they are lowered.

use anyhow::{Result, ensure};
use qlower::qgraph::{Conv, DType, Op, Pattern, Pool, Quantization, ValueId, fuse};
use qlower::{RangeMethod, Tensor};

use super::Case;
use super::net::Net;
use crate::form::Form;

pub fn cases() -> Result<Vec<Case>> {
    let mut net = Net::new("user-operators");
    let x = net.input(&[4, 6, 6])?;
    let x = round(&mut net, x, 0.02, 3)?;
    let codes = (0..8 * 4 * 9).map(|_| net.random.between(-127.0, 127.0) as i8);
    let codes = Tensor::new([8, 4, 3, 3], codes.collect())?;
    let codes = net.graph.add_constant("weight", codes);
    let weight = net.node(Op::Dequantize(grid(0.003, 0)), &[codes])?;
    let y = net.node(Op::Conv(Conv::uniform(2, 1, 1)), &[x, weight])?;
    let y = net.relu(y)?;
    let y = round(&mut net, y, 0.011, -128)?;
    let y = net.node(Op::MaxPool(Pool::uniform(2, 2, 2, 0)), &[y])?;
    let y = round(&mut net, y, 0.013, -128)?;
    net.graph.add_output("y", y)?;

    let real = |codes| Pattern::op("dequantize", [codes]);
    let operands = || [Pattern::any("x"), Pattern::constant("weight")];
    let relu = Pattern::op("relu", [Pattern::op("conv", operands().map(real))]);
    let pool = Pattern::op("max_pool", [real(Pattern::op("user::conv", operands()))]);
    for (name, last) in [("user::conv", relu), ("user::block", pool)] {
        let (fused, matches) = fuse(&net.graph, &Pattern::op("quantize", [last]), name)?;
        ensure!(matches.found.len() == 1, "{name} is not in the model");
        net.graph = fused;
    }
    Ok(vec![net.finish(
        &[Form::Float, Form::Lowered],
        RangeMethod::MinMax,
    )?])
}

fn grid(scale: f64, zero_point: i32) -> Quantization {
    Quantization::per_tensor(DType::I8, scale, zero_point)
}

fn round(net: &mut Net, x: ValueId, scale: f64, zero_point: i32) -> Result<ValueId> {
    let codes = net.node(Op::Quantize(grid(scale, zero_point)), &[x])?;
    net.node(Op::Dequantize(grid(scale, zero_point)), &[codes])
}
