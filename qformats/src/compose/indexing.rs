//! Picking, placing and searching.

use super::*;

impl<'t> Term<'t> {
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.op(Op::Gather { axis }, &[indices])
    }

    /// With an index for each element.
    pub fn take(self, axis: usize, indices: Self) -> Self {
        self.op(Op::GatherElements { axis }, &[indices])
    }

    pub fn scatter(
        self,
        axis: usize,
        indices: Self,
        updates: Self,
        combine: Option<Binary>,
    ) -> Self {
        let working = if combine.is_some() && self.dtype().size() == 1 {
            DType::I32
        } else {
            self.dtype()
        };
        (self.cast(working))
            .op(
                Op::Scatter { axis, combine },
                &[indices, updates.cast(working)],
            )
            .cast(self.dtype())
    }

    /// The reverse of [`Term::gather`]. The updates broadcast to what that would give.
    pub fn put(
        self,
        axis: usize,
        indices: Self,
        updates: Self,
        combine: Option<Binary>,
    ) -> Result<Self> {
        let (mut shape, rank) = (self.shape()?, indices.rank());
        self.len(axis)?;
        shape.splice(axis..=axis, indices.shape()?);
        let updates = match updates.rank().checked_sub(shape.len()) {
            Some(extra @ 1..) => updates.recut(0..extra, Vec::new())?,
            _ => updates,
        };
        let updates = updates.expand(shape).merge(axis..axis + rank)?;
        Ok(self.scatter(
            axis,
            indices.flat()?.along(axis, self.rank())?,
            updates,
            combine,
        ))
    }

    /// The same with indices for several axes from `axis` on, which broadcast.
    pub fn put_at(
        self,
        axis: usize,
        indices: &[Self],
        updates: Self,
        combine: Option<Binary>,
    ) -> Result<Self> {
        let (shape, axes) = (self.shape()?, axis..axis + indices.len());
        let merged = self.merge(axes.clone())?;
        let flat = match indices {
            &[only] => only,
            _ => self.with(&|graph, _| {
                graph.flat_index(
                    &shape[axes.clone()],
                    &Vec::from_iter(indices.iter().map(|it| it.id)),
                )
            }),
        };
        Ok(merged.put(axis, flat, updates, combine)?.reshape(shape))
    }

    /// The positions of the first `count` elements in sorted order.
    pub fn order(self, axis: usize, descending: bool, count: impl Size) -> Self {
        self.op(
            Op::Sort {
                axis,
                descending,
                count: count.dim(),
            },
            &[],
        )
    }

    /// Those elements, and their positions.
    pub fn top(self, axis: usize, descending: bool, count: impl Size) -> Vec<Self> {
        let positions = self.order(axis, descending, count);
        vec![self.take(axis, positions), positions]
    }

    /// The row-major positions of the elements that are not 0.
    pub fn selected(self) -> Result<Self> {
        let mask = self.cast(DType::Bool).flat()?;
        Ok(mask.order(0, true, mask.cast(DType::I32).sum([0], false).measure()?))
    }

    /// The same, with one list for each axis.
    pub fn nonzero(self) -> Result<Vec<Self>> {
        let (mut rest, mut lists) = (self.selected()?, Vec::new());
        for length in self.shape()?.iter().skip(1).rev() {
            lists.push(rest % length);
            rest = rest / length;
        }
        Ok(lists.into_iter().chain([rest]).rev().collect())
    }

    /// For each of `values`, how many elements along the last axis are less, or not greater. They are in rising
    /// order, and `values` has the same axes before its last.
    pub fn search(self, values: Self, counts_equal: bool) -> Result<Self> {
        let (axis, length) = (self.last(), self.len(self.last())?);
        let bits = length
            .size()
            .map_or(31, |length| usize::BITS - length.leading_zeros());
        let mut below = self.long().like(0).expand(values.shape()?);
        for step in (0..bits.min(62)).rev().map(|bit| 1i64 << bit) {
            let probe = self.take(axis, (below + step).min(&length) - 1);
            let passes = if counts_equal {
                !values.lt(probe)
            } else {
                !values.le(probe)
            };
            below = below.unless(passes & (below + step).le(&length), below + step);
        }
        Ok(below)
    }

    /// For each of `count` positions, the number of the run that holds it, given where the runs start.
    pub fn runs(self, count: &Dim) -> Result<Self> {
        let (starts, marks) = (
            self.long().min(count),
            self.long().like(0).expand(vec![count.plus(1)?]),
        );
        Ok(marks
            .put(0, starts, marks.like(1), Some(Binary::Add))?
            .slice(0, 0, count)
            .cumsum(0)
            - 1)
    }

    /// Of a vector: each element that differs from the one before it, after any sorting. Then where each of those
    /// first stands, which of them each element is, and how often each occurs.
    pub fn unique(self, sorts: bool) -> Result<[Self; 4]> {
        let count = self.len(0)?;
        let order = if sorts {
            self.order(0, false, &count)
        } else {
            self.range(&count)
        };
        let (sorted, positions) = (self.gather(0, order), self.range(&count));
        let is_new = sorted.ne(sorted.gather(0, positions - 1)) | positions.eq(0);
        let (starts, numbers) = (is_new.selected()?, is_new.long().cumsum(0) - 1);
        let counts = starts.like(0).expand(starts.shape()?).put(
            0,
            numbers,
            numbers.like(1),
            Some(Binary::Add),
        )?;
        Ok([
            sorted.gather(0, starts),
            order.gather(0, starts),
            positions.put(0, order, numbers, None)?,
            counts,
        ])
    }

    /// The elements along the diagonal of the last two axes, as positions among all of theirs.
    pub fn diagonal_positions(self, [rows, columns]: [&Dim; 2], offset: i64) -> Result<Self> {
        let (down, right) = (offset.min(0).saturating_neg(), offset.max(0));
        let count = rows
            .plus(-down)?
            .lesser(&columns.plus(-right)?)?
            .greater(&0.into())?;
        let steps = self.range(count);
        Ok((steps + down) * columns + steps + right)
    }

    /// The boxes that non-maximum suppression keeps, as their sample, class and position: by falling score within each
    /// class. See [`Op::Suppress`].
    pub fn suppress(self, scores: Self, limits: &[Self]) -> Result<[Self; 3]> {
        let [_, classes, count] = scores.dims()?;
        let kept = self
            .op(Op::Suppress, &[&[scores], limits].concat())
            .selected()?;
        // With no boxes nothing is divided, but ONNX Runtime still refuses a divisor of 0.
        let (total, count) = (kept.len(0)?, count.greater(&1.into())?);
        let kept = kept.gather(0, scores.flat()?.gather(0, kept).order(0, true, &total));
        let kept = kept.gather(0, (kept / &count).order(0, false, total));
        Ok([
            kept / &count / &classes,
            kept / &count % &classes,
            kept % &count,
        ])
    }
}

impl Term<'_> {
    /// Each element of an axis `count` times in a row.
    pub fn repeat_each(self, axis: usize, count: &Dim) -> Result<Self> {
        self.repeated(axis, axis + 1, count)
    }

    /// All of an axis `count` times.
    pub fn tile(self, axis: usize, count: &Dim) -> Result<Self> {
        self.repeated(axis, axis, count)
    }

    fn repeated(self, axis: usize, new: usize, count: &Dim) -> Result<Self> {
        let (length, mut shape) = (self.len(axis)?, self.shape()?);
        if length.size() == Some(1) || count.size() == Some(1) {
            shape[axis] = length.mul(count)?;
            return Ok(self.expand(shape));
        }
        shape.insert(new, count.clone());
        self.unsqueeze(new)?.expand(shape).merge(axis..axis + 2)
    }
}
