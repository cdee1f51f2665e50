//! Moves quantize and dequantize nodes past operators that only choose among elements, so that those
//! work on codes and no longer separate a layer from its grid.

use super::rewrite::{Patch, Rewrite, Site};
use crate::codes::type_range;
use crate::ops::Role;
use crate::{Clamp, Graph, Integer, Op, Quantization, ValueId};

/// `op(dequantize(x))` becomes `dequantize(op(x))`, where that is exact.
pub(super) fn sink_dequantize(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let chooses = match site.op {
        // Before a quantize it is fused with that instead.
        Op::Clamp(_) => !matches!(site.sole_reader, Some(Op::Quantize(_))),
        Op::MaxPool(_) => true,
        // A table is read straight into floats.
        Op::Gather { .. } if rewrite.graph().stored(site.inputs[0]).is_some() => false,
        op => op.role() == Role::Movement,
    };
    let (data, indices) = site
        .inputs
        .split_at(data_inputs(site.op, site.inputs.len()));
    let Some((codes, grid)) = chooses
        .then(|| common_grid(rewrite.graph(), data))
        .flatten()
    else {
        return Ok(None);
    };
    let exact = match site.op {
        Op::Pad { value, .. } => grid.holds(*value),
        Op::Clamp(clamp) => [grid.qmin, grid.qmax]
            .iter()
            .all(|&end| grid.holds(clamp.apply(grid.real(0, end)))),
        _ => true,
    };
    if !exact {
        return Ok(None);
    }
    let codes = [&codes, indices].concat();
    let moved = rewrite.replace(site, on_codes(site.op, &grid, codes.len()), &codes)?;
    rewrite.dequantize(moved, grid).map(Some)
}

/// The codes behind `values`, and one grid that gives back any of them.
fn common_grid(graph: &Graph, values: &[ValueId]) -> Option<(Vec<ValueId>, Quantization)> {
    let (_, grid) = graph.dequantized(values[0])?;
    let behind = |&id: &ValueId| {
        graph
            .dequantized(id)
            .filter(|(_, own)| *own == grid)
            .map(|(codes, _)| codes)
    };
    let codes: Vec<ValueId> = values.iter().map(behind).collect::<Option<_>>()?;
    let (low, high) = codes
        .iter()
        .map(|&id| graph.possible_codes(id).into_inner())
        .fold((grid.qmin, grid.qmax), |(low, high), (min, max)| {
            (low.min(min), high.max(max))
        });
    let grid = grid.clone().with_range(low, high);
    grid.keeps(&grid, low..=high).then_some((codes, grid))
}

/// `quantize(reshape(x))` becomes `reshape(quantize(x))`, likewise for a permutation and for what
/// follows a transposed convolution. Clamps on the way come along.
pub(super) fn hoist_quantize(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let Op::Quantize(grid) = site.op else {
        return Ok(None);
    };
    let (mut source, mut moves, mut clamps) = (site.inputs[0], Vec::new(), Vec::new());
    while let Some(node) = rewrite.absorbable(source) {
        let Some(&input) = node.inputs.first() else {
            break;
        };
        match node.op {
            Op::Reshape { .. } | Op::Permute { .. } | Op::DepthToSpace { .. } => moves.push(node),
            Op::Slice { .. } | Op::Gather { .. } if follows_convolution(rewrite, input) => {
                moves.push(node)
            }
            Op::Clamp(clamp) => clamps.push((clamp, node)),
            _ => break,
        }
        source = input;
    }
    let (low, high) = type_range(grid.dtype).into_inner();
    let exact = || grid.keeps(&grid.clone().with_range(low, high), low..=high);
    if moves.is_empty() || !exact() {
        return Ok(None);
    }
    let clamp = clamps
        .iter()
        .rev()
        .fold(None, |first, (next, _)| Some(Clamp::chain(first, *next)));
    if let Some(clamp) = clamp {
        source = rewrite.supersede(&clamps[0].1, Op::Clamp(clamp), &[source])?;
    }
    let mut codes = rewrite.replace(site, site.op.clone(), &[source])?;
    for node in moves.iter().rev() {
        let inputs = [&[codes], &node.inputs[1..]].concat();
        codes = rewrite.supersede(node, on_codes(&node.op, grid, inputs.len()), &inputs)?;
    }
    Ok(Some(codes))
}

/// Only there is it worth rounding elements that are then dropped.
fn follows_convolution(rewrite: &Rewrite, id: ValueId) -> bool {
    let nodes = std::iter::successors(rewrite.absorbable(id), |node| {
        let passes = matches!(
            node.op,
            Op::Slice { .. } | Op::DepthToSpace { .. } | Op::Gather { .. }
        );
        passes.then(|| rewrite.absorbable(node.inputs[0])).flatten()
    });
    nodes.take(4).any(|node| matches!(node.op, Op::Conv(_)))
}

/// How many of an operator's inputs hold elements rather than indices.
fn data_inputs(op: &Op, inputs: usize) -> usize {
    match op {
        Op::Gather { .. } => 1,
        _ => inputs,
    }
}

fn on_codes(op: &Op, grid: &Quantization, inputs: usize) -> Op {
    let grid = Some(grid.clone());
    Integer {
        op: op.clone(),
        inputs: (0..inputs)
            .map(|input| grid.clone().filter(|_| input < data_inputs(op, inputs)))
            .collect(),
        dynamic: None,
        activation: None,
        clamp: None,
        output: grid,
    }
    .into()
}
