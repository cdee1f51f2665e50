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
        let (mut before, mut after) = (vec![0; rank], vec![0; rank]);
        for (axis, amounts) in amounts.iter().enumerate() {
            // Any other mode reads what is cropped, and so does a crop that passes the far end.
            let crops = amounts.iter().any(|amount| !amount.reaches(&zero));
            let length = self.length(x, axis)?;
            let is_plain = matches!(mode, PadMode::Constant(_) | PadMode::Wrap)
                && amounts.iter().all(|it| {
                    length
                        .add(it)
                        .is_ok_and(|left| left.as_number().is_none_or(|left| left >= 0))
                });
            if crops && !is_plain && amounts.iter().any(|amount| !zero.reaches(amount)) {
                let mut grown = vec![[zero.clone(), zero.clone()]; rank];
                grown[axis] = [amounts[0].greater(&zero)?, amounts[1].greater(&zero)?];
                let start = grown[axis][0].sub(&amounts[0])?;
                let end = start.add(&length)?.add(&amounts[0])?.add(&amounts[1])?;
                x = self.pad(x, &grown, mode)?;
                x = self.slice(x, axis, start, end)?;
                continue;
            }
            let [front, back] = &[amounts[0].lesser(&zero)?, amounts[1].lesser(&zero)?];
            let [added_front, added_back] =
                &[amounts[0].greater(&zero)?, amounts[1].greater(&zero)?];
            if *front != zero || *back != zero {
                let end = self.length(x, axis)?.add(back)?;
                x = self.slice(x, axis, zero.sub(front)?, end)?;
            }
            let [front, back] = [added_front, added_back];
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
            if crops && amounts.iter().any(|amount| amount.as_number().is_none()) {
                // In place of a sum of minima and maxima.
                let mut shape = self.shape(x);
                let pending = Dim::from(before[axis] + after[axis]);
                shape[axis] = length.add(&amounts[0])?.add(&amounts[1])?.sub(&pending)?;
                x = self.reshape(x, shape)?;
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
        let flat = self.flat_index(indexed, indices)?;
        let merged = [&shape[..axis], &[Dim::product(indexed)?], inner].concat();
        let merged = self.reshape(x, merged)?;
        self.node(Op::Gather { axis }, &[merged, flat])
    }

    /// The row-major position that `indices`, which broadcast, give on axes of these lengths.
    pub fn flat_index(&mut self, indexed: &[Dim], indices: &[ValueId]) -> Result<ValueId> {
        let mut flat = self.size(&Dim::number(0))?;
        for (length, &index) in indexed.iter().zip(indices) {
            // Looking an index up among all positions checks it, and resolves a negative one.
            let all = self.range(Dim::number(0), length.clone(), 1)?;
            let checked = self.node(Op::Gather { axis: 0 }, &[all, index])?;
            let length = self.size(length)?;
            let scaled = self.binary(Binary::Mul, flat, length)?;
            flat = self.binary(Binary::Add, scaled, checked)?;
        }
        Ok(flat)
    }

    /// `torch.gather`, or ONNX's `GatherElements`: each index replaces its own position on `axis`.
    pub fn gather_elements(
        &mut self,
        mut x: ValueId,
        axis: usize,
        index: ValueId,
    ) -> Result<ValueId> {
        let (shape, rank) = (self.shape(index), self.shape(x).len());
        ensure!(
            shape.len() == rank && axis < rank,
            "the indices {shape:?} do not fit axis {axis} of {:?}",
            self.shape(x)
        );
        for (other, (own, wanted)) in self.shape(x).into_iter().zip(shape).enumerate() {
            if other != axis && own != wanted {
                x = self.slice(x, other, Dim::number(0), wanted)?;
            }
        }
        self.node(Op::GatherElements { axis }, &[x, index])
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
