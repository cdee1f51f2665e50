//! Rules that compute on constants.

use std::collections::BTreeMap;

use super::rewrite::{Patch, Rewrite, Site};
use crate::codes::store;
use crate::ops::{Role, position};
use crate::{
    Binary, DType, Dim, Graph, Op, Quantization, Reduction, Result, Tensor, Unary, ValueId,
};

/// Elements that folding may always produce; beyond them it must not make a model larger.
const SMALL: usize = 4096;
/// Padding and gathering may grow a constant by this factor, as a transposed convolution needs.
const MAX_GROWTH: usize = 4;
/// All folding together produces at most this many times the graph's own constants, and a million.
const BUDGET_FACTOR: usize = 16;

/// Replaces an operator on constants by its result.
pub(super) struct Folder {
    /// The elements that may still be produced, so that a few nodes cannot fill the memory.
    budget: usize,
    /// What is repeated for each sample stays so, or the batch could not be freed.
    batch: Option<usize>,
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
            batch: graph.fixed_batch().filter(|&size| size > 1),
            budget: elements
                .saturating_mul(BUDGET_FACTOR)
                .saturating_add(1 << 20),
        }
    }

    pub fn fold(&mut self, rewrite: &mut Rewrite, site: &Site) -> Patch {
        if let Some(tensor) = self.result(rewrite.graph(), site) {
            return Ok(Some(rewrite.constant(&site.result.name, tensor)));
        }
        let Some((id, codes, grid)) = self.moved_codes(rewrite.graph(), site) else {
            return Ok(None);
        };
        add_weight(rewrite, &rewrite.name(id), codes, Some(grid)).map(Some)
    }

    fn result(&mut self, graph: &Graph, site: &Site) -> Option<Tensor> {
        let operand = |&id: &ValueId| match site.op {
            Op::Dequantize(_) => None,
            Op::Quantize(_) => graph.real_constant(id),
            _ => known(graph, id),
        };
        let inputs: Vec<Tensor> = site.inputs.iter().map(operand).collect::<Option<_>>()?;
        let inputs: Vec<&Tensor> = inputs.iter().collect();
        is_folded(site.op, site.result.dtype).then(|| self.afford(site, &inputs))??;
        site.op.evaluate(&inputs).ok()
    }

    /// A dequantized constant that is rearranged: do that to its codes instead.
    fn moved_codes(
        &mut self,
        graph: &Graph,
        site: &Site,
    ) -> Option<(ValueId, Tensor, Quantization)> {
        let (id, codes, grid) = graph.stored(site.inputs[0])?;
        let (grid, shape) = (grid?, site.result.sizes()?);
        let picks = match site.op {
            Op::Gather { .. } => Some(known(graph, site.inputs[1])?),
            _ => None,
        };
        let inputs: Vec<&Tensor> = [codes].into_iter().chain(&picks).collect();
        let grid = moved_grid(grid, site.op, &inputs, &shape)?;
        self.afford(site, &inputs)?;
        let codes = match site.op {
            Op::Pad { .. } => pad_codes(site.op, codes, &grid, shape.len()).ok()?,
            op => op.evaluate(&inputs).ok()?,
        };
        Some((id, codes, grid))
    }

    /// The result's shape, if it is worth storing.
    fn afford(&mut self, site: &Site, inputs: &[&Tensor]) -> Option<Vec<usize>> {
        let shape = site.result.sizes()?;
        let elements: usize = shape.iter().product();
        let growth = match site.op {
            Op::Expand { .. }
                if shape.len() > 1
                    && Some(shape[0]) == self.batch
                    && inputs[0].shape() != shape =>
            {
                return None;
            }
            Op::Pad { .. } | Op::Gather { .. } => MAX_GROWTH,
            _ => 1,
        };
        let given: usize = inputs.iter().map(|input| input.len()).sum();
        (elements <= given.saturating_mul(growth).max(SMALL)).then_some(())?;
        self.budget = self.budget.checked_sub(elements)?;
        Some(shape)
    }
}

/// A float `.qmodel` is simplified as it loads, and a new constant can fold on into a weight. So this set
/// cannot grow without changing the bits of old files. A session computes the other operators once.
fn is_folded(op: &Op, dtype: DType) -> bool {
    match op {
        Op::Binary(Binary::Remainder | Binary::Pow | Binary::Prelu) => false,
        Op::Resize(_) | Op::DepthToSpace { .. } => false,
        Op::Reduce { reduction, .. } => *reduction == Reduction::Sum && dtype == DType::F32,
        Op::Unary(function) => matches!(
            function,
            Unary::Neg | Unary::Abs | Unary::Sqrt | Unary::Floor
        ),
        Op::Quantize(_) => true,
        op => op.is_elementwise() || op.role() == Role::Movement,
    }
}

/// Pads each channel with its zero point.
fn pad_codes(pad: &Op, codes: &Tensor, grid: &Quantization, rank: usize) -> Result<Tensor> {
    let along = |axis| {
        if Some(axis) == grid.axis {
            grid.zero_points.len()
        } else {
            1
        }
    };
    let zeros = store(grid.dtype, grid.zero_points.iter().copied());
    let zeros = Tensor::from_data(Vec::from_iter((0..rank).map(along)), zeros)?;
    let inside = Op::Expand {
        shape: Dim::shape(codes.shape()),
    }
    .evaluate(&[&Tensor::scalar(true)])?;
    Op::Where.evaluate(&[&pad.evaluate(&[&inside])?, &pad.evaluate(&[codes])?, &zeros])
}

/// The elements of a constant, or of a short range of known numbers.
fn known(graph: &Graph, id: ValueId) -> Option<Tensor> {
    match graph.producer(id).map(|node| &node.op) {
        Some(range @ Op::Range { count, .. }) => {
            (count.size()? <= SMALL).then(|| range.evaluate(&[]).ok())?
        }
        _ => graph.constant(id).cloned(),
    }
}

fn moved_grid(
    grid: &Quantization,
    op: &Op,
    inputs: &[&Tensor],
    to: &[usize],
) -> Option<Quantization> {
    let (from, original) = (inputs[0].shape(), grid);
    let pick = |channels: &mut dyn Iterator<Item = usize>| {
        channels.map(|channel| original.channel(channel)).unzip()
    };
    let mut grid = grid.clone();
    match (op, grid.axis) {
        (Op::Permute { .. } | Op::Reshape { .. } | Op::Slice { .. } | Op::Gather { .. }, None) => {}
        (Op::Pad { value: 0.0, .. }, channels)
            if channels.is_none_or(|axis| from[axis] == to[axis]) => {}
        (Op::Gather { axis }, Some(channels)) if *axis != channels => {
            grid.axis = Some(if channels < *axis {
                channels
            } else {
                channels + to.len() - from.len()
            });
        }
        (Op::Gather { axis }, Some(_)) if to.len() == from.len() => {
            let row =
                |number| position(inputs[1].bytes(), inputs[1].dtype(), number, from[*axis]).ok();
            let rows: Option<Vec<usize>> = (0..inputs[1].len()).map(row).collect();
            (grid.scales, grid.zero_points) = pick(&mut rows?.into_iter());
        }
        (Op::Permute { axes }, Some(channels)) => {
            grid.axis = axes.iter().position(|&axis| axis == channels)
        }
        (Op::Reshape { .. }, Some(channels)) => {
            // The channels may merge with the axes before them, unless each element then needs a scale.
            let inner = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
            let count = from[channels];
            let takes = |&axis: &usize| {
                inner(to, axis) == inner(from, channels)
                    && (to[axis] == count || (to.len() > 1 && to[axis].is_multiple_of(count)))
            };
            let axis = (0..to.len()).filter(|_| !to.contains(&0)).find(takes)?;
            grid.axis = Some(axis);
            (grid.scales, grid.zero_points) = pick(&mut (0..to[axis]).map(|i| i % count));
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
                (grid.scales, grid.zero_points) =
                    pick(&mut (start.size()?..end.size()?).step_by(*step));
            }
        }
        _ => return None,
    }
    Some(grid)
}

/// A product with a constant matrix, quantized or not. Products that share one share its transpose.
pub(super) fn matmul_to_linear(
    rewrite: &mut Rewrite,
    site: &Site,
    transposes: &mut BTreeMap<ValueId, Tensor>,
) -> Patch {
    let mut transposed = || {
        let (Op::MatMul, &[_, matrix]) = (site.op, &site.inputs[..]) else {
            return None;
        };
        let (id, matrix, grid) = rewrite.graph().stored(matrix)?;
        let &[ref leading @ .., depth, outputs] = matrix.shape() else {
            return None;
        };
        let rank = rewrite.graph().value(site.inputs[0]).shape.len();
        let single = leading.iter().all(|&length| length == 1) && leading.len() + 2 <= rank;
        let channels = grid.and_then(|grid| grid.axis);
        (single && channels.is_none_or(|axis| axis >= leading.len())).then_some(())?;
        let transpose = Op::Permute { axes: vec![1, 0] };
        let weight = match transposes.get(&id) {
            Some(weight) => weight.clone(),
            None => transpose
                .evaluate(&[&matrix.reshape([depth, outputs]).ok()?])
                .ok()?,
        };
        transposes.insert(id, weight.clone());
        let grid = grid.map(|grid| Quantization {
            axis: grid.axis.map(|axis| leading.len() + 1 - axis),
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
