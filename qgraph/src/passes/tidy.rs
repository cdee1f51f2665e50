//! Rules that remove nodes without touching a constant.

use std::collections::BTreeMap;

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Binary, Clamp, Graph, Op, ValueId};

/// An operator that gives its input back.
pub(super) fn drop_no_op(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let graph = rewrite.graph();
    let x = graph.value(site.inputs[0]);
    let operand_is = |neutral: f32| {
        let operand = graph
            .constant(site.inputs[1])
            .and_then(|tensor| tensor.as_slice::<f32>());
        operand.is_some_and(|values| values.iter().all(|&value| value == neutral))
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
        | Op::Clamp(Clamp::NONE) => true,
        Op::Permute { axes } => axes.is_sorted(),
        Op::Binary(Binary::Add | Binary::Sub) => operand_is(0.0),
        Op::Binary(Binary::Mul | Binary::Div) => operand_is(1.0),
        _ => false,
    };
    let same_type = (x.dtype, &x.shape) == (site.result.dtype, &site.result.shape);
    Ok((same_type && keeps_elements()).then_some(site.inputs[0]))
}

/// Two reshapes, permutations or clamps in a row.
pub(super) fn join_pair(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Some(first) = rewrite.absorbable(site.inputs[0]) else {
        return Ok(None);
    };
    let op = match (&first.op, site.op) {
        (Op::Reshape { .. }, Op::Reshape { .. }) => site.op.clone(),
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

/// Merges quantize or dequantize nodes that have the same input and grid.
#[derive(Default)]
pub(super) struct Merger {
    seen: BTreeMap<(ValueId, String), ValueId>,
    /// How many of the new graph's nodes are in `seen`; other rules add such nodes too.
    indexed: usize,
}

impl Merger {
    pub fn merge(&mut self, rewrite: &mut Rewrite, site: &Site) -> Patch {
        self.index(rewrite.graph());
        Ok(key(site.op, &site.inputs).and_then(|key| self.seen.get(&key).copied()))
    }

    fn index(&mut self, graph: &Graph) {
        for node in &graph.nodes()[self.indexed..] {
            if let Some(key) = key(&node.op, &node.inputs) {
                self.seen.entry(key).or_insert(node.output());
            }
        }
        self.indexed = graph.nodes().len();
    }
}

/// The input's type tells a quantize from a dequantize.
fn key(op: &Op, inputs: &[ValueId]) -> Option<(ValueId, String)> {
    let (Op::Quantize(grid) | Op::Dequantize(grid)) = op else {
        return None;
    };
    Some((inputs[0], grid.key()))
}
