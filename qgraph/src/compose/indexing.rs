//! Indexing and padding, made of gathers.

use super::Composer;
use crate::error::{Result, ensure};
use crate::{Binary, Compare, DType, Dim, Op, Tensor, ValueId};

/// What surrounds a tensor in [`Composer::pad`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum PadMode {
    /// This value.
    Constant(f32),
    /// Its mirror image, without the edge itself.
    Reflect,
    /// Its edge, repeated.
    Edge,
    /// Its other end.
    Wrap,
}

impl Composer<'_> {
    /// Pads each axis of `x` by `[before, after]`. A negative number crops.
    pub fn pad(&mut self, mut x: ValueId, amounts: &[[Dim; 2]], mode: PadMode) -> Result<ValueId> {
        let rank = self.shape(x).len();
        ensure!(
            amounts.len() == rank,
            "the padding covers {} axes of {rank}",
            amounts.len()
        );
        let zero = Dim::number(0);
        let crops = |amount: &Dim| amount.as_number().is_some_and(|number| number < 0);
        let (mut before, mut after) = (vec![0; rank], vec![0; rank]);
        for (axis, amounts) in amounts.iter().enumerate() {
            let [front, back] = amounts.each_ref().map(|a| if crops(a) { a } else { &zero });
            if *front != zero || *back != zero {
                let end = self.length(x, axis)?.add(back)?;
                x = self.slice(x, axis, zero.sub(front)?, end)?;
            }
            let [front, back] = amounts.each_ref().map(|a| if crops(a) { &zero } else { a });
            if let (PadMode::Constant(_), Some(front), Some(back)) =
                (mode, front.size(), back.size())
            {
                (before[axis], after[axis]) = (front, back);
            } else if *front != zero || *back != zero {
                let mut parts = vec![x];
                if *front != zero {
                    parts.insert(0, self.margin(x, axis, front, mode, false)?);
                }
                if *back != zero {
                    parts.push(self.margin(x, axis, back, mode, true)?);
                }
                x = self.node(Op::Concat { axis }, &parts)?;
            }
        }
        let op = match mode {
            PadMode::Constant(value) => Op::Pad {
                before,
                after,
                value,
            },
            _ => Op::Identity,
        };
        self.node(op, &[x])
    }

    fn margin(
        &mut self,
        x: ValueId,
        axis: usize,
        width: &Dim,
        mode: PadMode,
        behind: bool,
    ) -> Result<ValueId> {
        let length = self.length(x, axis)?;
        let (start, step) = match (mode, behind) {
            (PadMode::Constant(value), _) => {
                let mut shape = self.shape(x);
                shape[axis] = width.clone();
                let filled = self.full(Tensor::scalar(value), shape)?;
                return self.cast(filled, self.graph.value(x).dtype);
            }
            (PadMode::Reflect, false) => (width.clone(), -1),
            // Counted from the end, so that a margin wider than the tensor is refused.
            (PadMode::Reflect, true) => (Dim::number(-2), -1),
            (PadMode::Edge, false) => (Dim::number(0), 0),
            (PadMode::Edge, true) => (Dim::number(-1), 0),
            (PadMode::Wrap, false) => (Dim::number(0).sub(width)?, 1),
            (PadMode::Wrap, true) => (Dim::number(0), 1),
        };
        if let (Some(width), Some(length)) = (width.size(), length.size()) {
            ensure!(
                mode == PadMode::Edge || width + usize::from(mode == PadMode::Reflect) <= length,
                "a margin of {width} is wider than an axis of {length} can fill"
            );
        }
        let positions = self.range(start, width.clone(), step)?;
        self.node(Op::Gather { axis }, &[x, positions])
    }

    /// `x` with one axis reversed.
    pub fn flip(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let positions = self.range(Dim::number(-1), self.length(x, axis)?, -1)?;
        self.node(Op::Gather { axis }, &[x, positions])
    }

    /// NumPy's `x[:, .., i, j, ..]`: `indices` broadcast against each other and index the axes from
    /// `axis` on, which their shape replaces.
    pub fn index(&mut self, x: ValueId, axis: usize, indices: &[ValueId]) -> Result<ValueId> {
        let shape = self.shape(x);
        ensure!(
            !indices.is_empty() && axis < shape.len() && indices.len() <= shape.len() - axis,
            "{} indices from axis {axis} on do not fit {shape:?}",
            indices.len()
        );
        if let &[index] = indices {
            return self.node(Op::Gather { axis }, &[x, index]);
        }
        let (indexed, inner) = shape[axis..].split_at(indices.len());
        let mut flat = self.size(&Dim::number(0))?;
        for (length, &index) in indexed.iter().zip(indices) {
            // Looking an index up among all positions checks it, and resolves a negative one.
            let all = self.range(Dim::number(0), length.clone(), 1)?;
            let checked = self.node(Op::Gather { axis: 0 }, &[all, index])?;
            let length = self.size(length)?;
            let scaled = self.binary(Binary::Mul, flat, length)?;
            flat = self.binary(Binary::Add, scaled, checked)?;
        }
        let merged = [&shape[..axis], &[Dim::product(indexed)?], inner].concat();
        let merged = self.reshape(x, merged)?;
        self.node(Op::Gather { axis }, &[merged, flat])
    }

    /// `torch.gather`, or ONNX's `GatherElements`: each index replaces its own position on `axis`.
    pub fn gather_elements(&mut self, x: ValueId, axis: usize, index: ValueId) -> Result<ValueId> {
        let (shape, rank) = (self.shape(index), self.shape(x).len());
        ensure!(
            shape.len() == rank && axis < rank,
            "the indices {shape:?} do not fit axis {axis} of {:?}",
            self.shape(x)
        );
        let mut indices = vec![index; rank];
        for other in (0..rank).filter(|&other| other != axis) {
            indices[other] = self.positions(&shape, other)?;
        }
        self.index(x, 0, &indices)
    }

    /// The position along `axis` of each element of `shape`, ready to broadcast.
    pub fn positions(&mut self, shape: &[Dim], axis: usize) -> Result<ValueId> {
        let length = crate::ops::types::length(shape, axis)?;
        let positions = self.range(Dim::number(0), length.clone(), 1)?;
        let mut column = vec![Dim::number(1); shape.len() - axis];
        column[0] = length.clone();
        self.reshape(positions, column)
    }

    /// `x` with zeros below (if `upper`) or above the diagonal on which `column - row` is
    /// `diagonal`, an i64.
    pub fn triangle(&mut self, x: ValueId, diagonal: ValueId, upper: bool) -> Result<ValueId> {
        let shape = self.shape(x);
        ensure!(shape.len() >= 2, "{shape:?} is not a matrix");
        let rows = self.positions(&shape, shape.len() - 2)?;
        let columns = self.positions(&shape, shape.len() - 1)?;
        let offsets = self.binary(Binary::Sub, columns, rows)?;
        let [low, high] = if upper {
            [diagonal, offsets]
        } else {
            [offsets, diagonal]
        };
        let kept = self.node(Op::Compare(Compare::LessOrEqual), &[low, high])?;
        let zero = self.constant(Tensor::scalar(0i64));
        let dtype: DType = self.graph.value(x).dtype;
        let zero = self.cast(zero, dtype)?;
        self.node(Op::Where, &[kept, x, zero])
    }
}
