//! Sliding windows whose elements are needed one by one.

use qgraph::Pool;

use super::*;

/// The windows over an image with its padding.
pub(crate) struct Cover<'t> {
    /// The padding that holds them all.
    padding: Vec<[Dim; 2]>,
    padded: Vec<Dim>,
    /// The number of windows along each axis.
    pub counts: Vec<Dim>,
    /// For each tap and each window, the row-major position in the padded image.
    positions: Term<'t>,
}

impl<'t> Term<'t> {
    /// `counts` is needed only where the last windows pass the padding.
    pub fn cover(self, image: &[Dim], pool: &Pool, counts: Option<&[Dim]>) -> Result<Cover<'t>> {
        let axes = pool.kernel.len();
        let lists = pool.lists();
        if image.len() != axes
            || lists
                .iter()
                .any(|list| list.len() != axes || list.iter().any(|&size| size > 1 << 30))
        {
            return refuse(format!("its windows do not fit {image:?}"));
        }
        let mut cover = Cover {
            padding: Vec::new(),
            padded: Vec::new(),
            counts: Vec::new(),
            positions: self.long().like(0),
        };
        for (axis, length) in image.iter().enumerate() {
            let [kernel, stride, dilation, before, mut after] = lists.map(|list| list[axis] as i64);
            after += if counts.is_some() { stride } else { 0 };
            let padded = length.plus(before + after)?;
            let count = match counts {
                Some(counts) => counts[axis].clone(),
                None => padded
                    .plus(-(kernel - 1) * dilation - 1)?
                    .floor_div(stride)?
                    .plus(1)?,
            };
            let taps = (self.range(pool.kernel[axis]) * dilation).along(axis, 2 * axes)?;
            cover.positions = cover.positions * &padded
                + taps
                + (self.range(&count) * stride).along(axes + axis, 2 * axes)?;
            cover.padding.push([before, after].map(Dim::number));
            cover.padded.push(padded);
            cover.counts.push(count);
        }
        cover.positions = cover.positions.merge(axes..2 * axes)?.merge(0..axes)?;
        Ok(cover)
    }

    /// `im2col`: with an axis of taps and one of windows in the place of the image's, which are last.
    pub fn unfold(self, cover: &Cover<'t>, fill: f32) -> Result<Self> {
        let first = self.rank().saturating_sub(cover.padded.len());
        Ok(self
            .pad(first, &cover.padding, PadMode::Constant(fill))
            .merge(first..self.rank())?
            .gather(first, cover.positions))
    }

    /// `col2im`: adds the windows of `[batch, channels * taps, windows]` up to an image.
    pub fn fold(self, image: &[Dim], pool: &Pool) -> Result<Self> {
        let (cover, [batch, rows, windows]) = (self.cover(image, pool, None)?, self.dims()?);
        let taps = cover.positions.len(0)?;
        let channels = rows.over(&taps)?;
        let empty = self
            .like(0)
            .expand(dims![batch, channels, Dim::product(&cover.padded)?]);
        let sums = empty.put(
            2,
            cover.positions,
            self.reshape(dims![batch, channels, taps, windows]),
            Some(Binary::Add),
        )?;
        let crop = |(x, (axis, length)): (Self, (usize, &Dim))| {
            Ok(x.slice(
                2 + axis,
                pool.pad_before[axis],
                length.plus(pool.pad_before[axis] as i64)?,
            ))
        };
        image
            .iter()
            .enumerate()
            .try_fold(sums.recut(2..3, cover.padded)?, |x, next| crop((x, next)))
    }

    /// The sum of each window.
    pub fn window_sums(self, pool: &Pool) -> Result<Self> {
        let (shape, pooled) = (
            self.shape()?,
            self.with(&|graph, x| graph.pool(x, pool.clone(), Op::MaxPool))
                .shape()?,
        );
        Ok(self
            .unfold(&self.cover(&shape[2..], pool, Some(&pooled[2..]))?, 0.0)?
            .sum([2], false)
            .reshape(pooled))
    }

    /// For each window of a max pool, the first of `numbers` whose element is that of `largest`.
    pub fn pooled_numbers(self, pool: &Pool, largest: Self, numbers: Self) -> Result<Self> {
        let (shape, pooled) = (self.shape()?, largest.shape()?);
        let first = shape.len().saturating_sub(pool.kernel.len());
        let cover = self.cover(&shape[first..], pool, pooled.get(first..))?;
        let (windows, numbers) = (
            self.unfold(&cover, f32::NEG_INFINITY)?,
            numbers.unfold(&cover, -1.0)?,
        );
        let wins =
            windows.eq(largest.merge(first..shape.len())?.unsqueeze(first)?) | windows.is_nan();
        Ok(numbers
            .only(wins & numbers.ge(0), i64::MAX)
            .reduce(Reduction::Min, [first], false)
            .reshape(pooled))
    }

    /// The positions of the frames of `length` elements, as `[frames, size]`.
    pub fn frame_positions(self, length: &Dim, size: &Dim, step: &Dim) -> Result<Self> {
        Ok(
            (self.range(length.sub(size)?.over(step)?.plus(1)?) * step).between(0, 1)?
                + self.range(size),
        )
    }

    /// The windows of an adaptive pool along one axis, as `[count, taps]`: their positions, of which the last
    /// repeats in a shorter window, and whether each is no such repeat.
    pub fn adaptive_windows(self, axis: usize, count: &Dim) -> Result<[Self; 2]> {
        let (length, steps) = (self.len(axis)?, self.range(count).between(0, 1)?);
        let ends = ((steps + 1) * &length + count - 1) / count;
        let taps = length
            .exact_div(count)
            .map_or_else(|| length.over(count)?.plus(2), Ok)?;
        let positions = steps * &length / count + self.range(taps);
        Ok([positions.min(ends - 1), positions.lt(ends)])
    }
}
