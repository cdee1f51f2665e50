//! Weights in blocks: as the quantizer makes them, and in every form that a file can hold.

use anyhow::Result;
use qlower::qgraph::{BlockHeader, Blocks, Op, Unary};
use qlower::{RangeMethod, Tensor};

use super::net::Net;
use super::{Case, Random};
use crate::form::Form;

pub fn cases() -> Result<Vec<Case>> {
    Ok(vec![tied()?, formats()?])
}

fn tied() -> Result<Case> {
    let mut net = Net::new("four-bits");
    let ids = Tensor::new([3, 7], Vec::from_iter((0..21i64).map(|at| at * at % 75)))?;
    let (ids, table) = (net.input_of(ids.clone(), ids)?, net.weight(&[75, 64])?);
    let x = net.node(Op::Gather { axis: 0 }, &[table, ids])?;
    let wide = net.linear(x, 90)?;
    let wide = net.node(Op::Unary(Unary::Silu), &[wide])?;
    let x = net.linear(wide, 64)?;
    net.node(Op::Linear, &[x, table])?;
    let forms = &[Form::FourBits, Form::FourBitsWithoutData];
    net.finish(forms, RangeMethod::MinMax)
}

fn formats() -> Result<Case> {
    const ROWS: usize = 37;
    let (mut net, depth) = (Net::new("block-formats"), 100);
    let (one, many) = (net.input(&[depth])?, net.input(&[5, depth])?);
    let ids = Tensor::new([3], vec![0i64, -1, 17])?;
    let ids = net.input_of(ids.clone(), ids)?;
    for (bits, block) in Blocks::BITS.into_iter().zip([32, 16, 64, 40]) {
        for header in [BlockHeader::Short, BlockHeader::Long] {
            let blocks = Blocks {
                bits,
                depth,
                block,
                header,
            };
            let real = (0..ROWS * depth).map(|_| Random::ordinary(&mut net.random));
            let stored = blocks.round(&Vec::from_iter(real), &vec![1.0; depth], &[]);
            let stored = Tensor::new([ROWS, blocks.row_bytes()], stored)?;
            let weight = net.graph.add_constant("weight", stored);
            net.node(Op::BlockLinear(blocks), &[one, weight])?;
            net.node(Op::BlockLinear(blocks), &[many, weight])?;
            net.node(Op::BlockGather(blocks), &[weight, ids])?;
        }
    }
    net.finish(&[Form::Float], RangeMethod::MinMax)
}
