//! Rules that remove nodes without touching a constant.

use std::collections::BTreeMap;

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Binary, Clamp, DType, Data, Dim, Graph, Op, Tensor, ValueId};

/// An operator that gives its input back.
pub(super) fn drop_no_op(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let x = graph.value(site.inputs[0]);
    let operand_is = |neutral: u8| {
        let operand = graph.constant(site.inputs[1]).map(Tensor::data);
        match operand {
            Some(Data::F32(values)) => values.iter().all(|&value| value == f32::from(neutral)),
            Some(Data::I64(values)) => values.iter().all(|&value| value == i64::from(neutral)),
            _ => false,
        }
    };
    let keeps_elements = || match site.op {
        Op::Identity
        | Op::Reshape { .. }
        | Op::Expand { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Concat { .. }
        | Op::Cast { .. }
        | Op::AdaptiveAvgPool { .. }
        | Op::DepthToSpace { .. }
        | Op::Clamp(Clamp::NONE) => true,
        Op::Permute { axes } => axes.is_sorted(),
        Op::Binary(Binary::Add | Binary::Sub) => operand_is(0),
        Op::Binary(Binary::Mul | Binary::Div) => operand_is(1),
        _ => false,
    };
    let same_type = (x.dtype, &x.shape) == (site.result.dtype, &site.result.shape);
    Ok((same_type && keeps_elements()).then_some(site.inputs[0]))
}

/// Two reshapes, expansions, permutations or clamps in a row.
pub(super) fn join_pair(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Some(first) = rewrite.absorbable(site.inputs[0]) else {
        return Ok(None);
    };
    let op = match (&first.op, site.op) {
        (Op::Reshape { .. }, Op::Reshape { .. }) | (Op::Expand { .. }, Op::Expand { .. }) => {
            site.op.clone()
        }
        (Op::Permute { axes: inner }, Op::Permute { axes }) => Op::Permute {
            axes: axes.iter().map(|&axis| inner[axis]).collect(),
        },
        (Op::Clamp(inner), Op::Clamp(outer)) => Op::Clamp(Clamp::chain(Some(*inner), *outer)),
        _ => return Ok(None),
    };
    let joined = Site {
        op: &op,
        inputs: first.inputs,
        ..*site
    };
    match drop_no_op(rewrite, &joined)? {
        Some(input) => Ok(Some(input)),
        None => rewrite.replace(site, op.clone(), &joined.inputs).map(Some),
    }
}

/// A slice that takes one of a few joined pieces out again.
pub(super) fn unjoin(rewrite: &mut Rewrite, site: &Site) -> Patch {
    const FEW: usize = 8;
    let graph = rewrite.graph();
    let (
        Op::Slice {
            axis,
            start,
            step: 1,
            ..
        },
        Some(node),
    ) = (site.op, graph.producer(site.inputs[0]))
    else {
        return Ok(None);
    };
    if node.op != (Op::Concat { axis: *axis }) {
        return Ok(None);
    }
    let mut offset = Dim::number(0);
    for &piece in node.inputs.iter().take(FEW) {
        let shape = &graph.value(piece).shape;
        if offset == *start && *shape == site.result.shape {
            return Ok(Some(piece));
        }
        offset = offset.add(&shape[*axis])?;
    }
    Ok(None)
}

/// A quantize that gives back the codes that were just dequantized.
pub(super) fn drop_round_trip(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let (Op::Quantize(to), Some((codes, from))) = (site.op, graph.dequantized(site.inputs[0]))
    else {
        return Ok(None);
    };
    Ok(from.keeps(to, graph.possible_codes(codes)).then_some(codes))
}

/// Names a dequantize node after its input, whichever of several equal ones it came from.
pub(super) fn name_dequantize(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Op::Dequantize(grid) = site.op else {
        return Ok(None);
    };
    rewrite.dequantize(site.inputs[0], grid.clone()).map(Some)
}

/// Zero padding of the image before a convolution, as models ported from TensorFlow have it.
pub(super) fn pad_into_conv(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let (Op::Conv(conv), Some(pad)) = (site.op, rewrite.absorbable(site.inputs[0])) else {
        return Ok(None);
    };
    let Op::Pad {
        before,
        after,
        value: 0.0,
    } = &pad.op
    else {
        return Ok(None);
    };
    let ([0, 0, before @ ..], [0, 0, after @ ..]) = (&before[..], &after[..]) else {
        return Ok(None);
    };
    let mut conv = conv.clone();
    for (total, extra) in conv
        .pad_before
        .iter_mut()
        .zip(before)
        .chain(conv.pad_after.iter_mut().zip(after))
    {
        *total = total.saturating_add(*extra);
    }
    let inputs = [&pad.inputs, &site.inputs[1..]].concat();
    // More padding than a convolution may have stays where it is.
    Ok(rewrite.replace(site, Op::Conv(conv), &inputs).ok())
}

/// Merges equal conversions of one value, and equal steps towards a mask.
#[derive(Default)]
pub(super) struct Merger {
    seen: BTreeMap<String, ValueId>,
    /// How many of the new graph's nodes are in `seen`; other rules add such nodes too.
    indexed: usize,
}

impl Merger {
    pub fn merge(&mut self, rewrite: &mut Rewrite, site: &Site) -> Patch {
        self.index(rewrite.graph());
        Ok(
            key(rewrite.graph(), site.op, &site.inputs)
                .and_then(|key| self.seen.get(&key).copied()),
        )
    }

    fn index(&mut self, graph: &Graph) {
        for node in &graph.nodes()[self.indexed..] {
            if let Some(key) = key(graph, &node.op, &node.inputs) {
                self.seen.entry(key).or_insert(node.output());
            }
        }
        self.indexed = graph.nodes().len();
    }
}

fn key(graph: &Graph, op: &Op, inputs: &[ValueId]) -> Option<String> {
    let merges = match op {
        Op::Quantize(_) | Op::Dequantize(_) | Op::DynamicQuantize(_) => {
            return Some(format!("{inputs:?}{op:?}"));
        }
        Op::Where => true,
        Op::Custom(_) => false,
        _ => inputs
            .iter()
            .all(|&id| matches!(graph.value(id).dtype, DType::Bool | DType::I64)),
    };
    // Importers give each use of a number a constant of its own.
    let operand = |&id: &ValueId| match graph.constant(id) {
        Some(number) if number.len() == 1 => format!("{number:?}"),
        _ => format!("{id:?}"),
    };
    merges.then(|| format!("{:?}{op:?}", inputs.iter().map(operand).collect::<Vec<_>>()))
}
