//! Rules that compute on constants.

use super::rewrite::{Patch, Rewrite, Site};
use crate::evaluate::evaluate;
use crate::{Graph, Op, Quantization, Result, Tensor, ValueId};

/// Elements that folding may always produce; beyond them it must not make a model larger.
const SMALL: usize = 4096;
/// All folding together produces at most this many times the graph's own constants, and a million.
const BUDGET_FACTOR: usize = 16;

/// Replaces an operator on constants by its result.
pub(super) struct Folder {
    /// The elements that may still be produced, so that a few nodes cannot fill the memory.
    budget: usize,
}

impl Folder {
    pub fn new(graph: &Graph) -> Self {
        let elements: usize = graph
            .values()
            .iter()
            .flat_map(|value| &value.constant)
            .map(Tensor::len)
            .sum();
        Self {
            budget: elements
                .saturating_mul(BUDGET_FACTOR)
                .saturating_add(1 << 20),
        }
    }

    pub fn fold(&mut self, rewrite: &mut Rewrite, site: &Site) -> Patch {
        let Some(tensor) = self.result(rewrite.graph(), site) else {
            return Ok(None);
        };
        Ok(Some(rewrite.constant(&site.result.name, tensor)))
    }

    fn result(&mut self, graph: &Graph, site: &Site) -> Option<Tensor> {
        let operand = |&id: &ValueId| match site.op {
            Op::Dequantize(_) => None,
            Op::Quantize(_) => graph.real_constant(id),
            _ => graph.constant(id).cloned(),
        };
        let inputs: Vec<Tensor> = site.inputs.iter().map(operand).collect::<Option<_>>()?;
        let shape = site.result.sizes()?;
        let elements: usize = shape.iter().product();
        if elements > inputs.iter().map(Tensor::len).sum::<usize>().max(SMALL) {
            return None;
        }
        self.budget = self.budget.checked_sub(elements)?;
        evaluate(site.op, &inputs.iter().collect::<Vec<_>>(), &shape)
    }
}

/// A dequantized constant that is permuted, reshaped or sliced: do that to its codes instead.
pub(super) fn move_codes(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let moved = || {
        let (id, codes, grid) = rewrite.graph().stored(site.inputs[0])?;
        let shape = site.result.sizes()?;
        let grid = moved_grid(grid?, site.op, codes.shape(), &shape)?;
        Some((rewrite.name(id), evaluate(site.op, &[codes], &shape)?, grid))
    };
    let Some((name, codes, grid)) = moved() else {
        return Ok(None);
    };
    add_weight(rewrite, &name, codes, Some(grid)).map(Some)
}

fn moved_grid(grid: &Quantization, op: &Op, from: &[usize], to: &[usize]) -> Option<Quantization> {
    let mut grid = grid.clone();
    match (op, grid.axis) {
        (Op::Permute { .. } | Op::Reshape { .. } | Op::Slice { .. }, None) => {}
        (Op::Permute { axes }, Some(channels)) => {
            grid.axis = axes.iter().position(|&axis| axis == channels)
        }
        (Op::Reshape { .. }, Some(channels)) => {
            let outer = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
            let same = |&axis: &usize| {
                to[axis] == from[channels] && outer(to, axis) == outer(from, channels)
            };
            grid.axis = Some((0..to.len()).find(same)?);
        }
        (
            Op::Slice {
                axis,
                start,
                end,
                step,
            },
            Some(channels),
        ) => {
            if *axis == channels {
                let kept = (start.size()?..end.size()?).step_by(*step);
                (grid.scales, grid.zero_points) = kept.map(|channel| grid.channel(channel)).unzip();
            }
        }
        _ => return None,
    }
    Some(grid)
}

/// A product with a constant matrix, quantized or not.
pub(super) fn matmul_to_linear(rewrite: &mut Rewrite, site: &Site) -> Patch {
    let transposed = || {
        let (Op::MatMul, &[_, matrix]) = (site.op, &site.inputs[..]) else {
            return None;
        };
        let (id, matrix, grid) = rewrite.graph().stored(matrix)?;
        let &[depth, outputs] = matrix.shape() else {
            return None;
        };
        let weight = evaluate(
            &Op::Permute { axes: vec![1, 0] },
            &[matrix],
            &[outputs, depth],
        )?;
        let grid = grid.map(|grid| Quantization {
            axis: grid.axis.map(|axis| 1 - axis),
            ..grid.clone()
        });
        Some((rewrite.name(id), weight, grid))
    };
    let Some((name, weight, grid)) = transposed() else {
        return Ok(None);
    };
    let weight = add_weight(rewrite, &name, weight, grid)?;
    rewrite
        .replace(site, Op::Linear, &[site.inputs[0], weight])
        .map(Some)
}

/// Adds a constant, behind a dequantize node if it has a grid.
pub(super) fn add_weight(
    rewrite: &mut Rewrite,
    name: &str,
    tensor: Tensor,
    grid: Option<Quantization>,
) -> Result<ValueId> {
    let constant = rewrite.constant(name, tensor);
    match grid {
        Some(grid) => rewrite.dequantize(constant, grid),
        None => Ok(constant),
    }
}
