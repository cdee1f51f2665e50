//! Reading an image at positions that are themselves computed.

use qgraph::Conv;

use super::resampling::Filter;
use super::*;

/// What lies beyond an image.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Beyond {
    Zeros,
    Edge,
    Mirror,
}

/// How regions are cut into bins.
pub(crate) struct Regions {
    pub bins: [Dim; 2],
    pub scale: f64,
    /// The points along each side of a bin; none for about one to a pixel.
    pub points: Option<usize>,
    /// Whether a pixel's centre lies at a half.
    pub is_aligned: bool,
}

impl<'t> Term<'t> {
    /// The sum over every choice of one tap for each axis: a position and a weight, both `[batch, points, 1]`. This
    /// is `[batch, pixels, channels]`.
    fn blend(self, image: &[Dim], taps: &[Vec<[Self; 2]>]) -> Result<Self> {
        let mut corners = vec![[self.long().like(0), self.like(1)]];
        for (length, taps) in image.iter().zip(taps) {
            let last = &length.plus(-1)?;
            let taps = Vec::from_iter(taps.iter().map(|&[at, weight]| {
                let within = at.long().max(0).min(last);
                [within, weight.only(within.float().eq(at), 0)]
            }));
            corners = corners
                .iter()
                .flat_map(|&[flat, product]| {
                    taps.iter()
                        .map(move |&[at, weight]| [flat * length + at, product * weight])
                })
                .collect();
        }
        let terms = corners
            .into_iter()
            .map(|[flat, weight]| self.take(1, flat) * weight);
        terms
            .reduce(|a, b| a + b)
            .map_or_else(|| refuse("it has no spatial axis"), Ok)
    }

    fn taps(self, filter: Filter) -> Vec<[Self; 2]> {
        let (below, radius) = (self.floor(), filter.radius() as i64);
        (1 - radius..=radius)
            .map(|step| [below + step, filter.weights(below + step - self)])
            .collect()
    }

    /// `grid_sample`, where no filter takes the nearest pixel.
    pub fn sample(
        self,
        grid: Self,
        filter: Option<Filter>,
        beyond: Beyond,
        aligns_corners: bool,
    ) -> Result<Self> {
        let (shape, rank) = (self.shape()?, self.rank());
        if !(3..=5).contains(&rank) || grid.rank() != rank {
            return refuse(format!(
                "the grid {:?} does not fit {shape:?}",
                grid.shape()?
            ));
        }
        let (points, mut taps) = (grid.merge(1..rank - 1)?, Vec::new());
        for (axis, length) in shape[2..].iter().enumerate() {
            let (last, low) = (&length.plus(-1)?, if aligns_corners { 0.0 } else { -0.5 });
            let span = if aligns_corners { last } else { length };
            let place = |at: Self| match beyond {
                Beyond::Zeros => at,
                Beyond::Edge => at.max(0).min(last),
                Beyond::Mirror => {
                    let period = (at.like(span) * 2.0).max(1);
                    let phase = (at - low).abs() % period;
                    (phase.min(period - phase) + low).max(0).min(last)
                }
            };
            let at = (points.slice(2, rank - 3 - axis, rank - 2 - axis) + 1.0) * span / 2.0 + low;
            taps.push(match filter {
                None => vec![[place(at).map(Unary::Round), at.like(1)]],
                Some(Filter::Linear) => place(at).taps(Filter::Linear),
                Some(filter) => at
                    .taps(filter)
                    .into_iter()
                    .map(|[at, weight]| [place(at), weight])
                    .collect(),
            });
        }
        let sampled = self
            .merge(2..rank)?
            .transposed()
            .blend(&shape[2..], &taps)?;
        sampled
            .transposed()
            .recut(2..3, grid.shape()?[1..rank - 1].into())
    }

    /// The grid that these affine maps give for an image of `size`.
    pub fn affine_grid(self, size: &[Dim], aligns_corners: bool) -> Result<Self> {
        let axes = size.len();
        let mut grid = self.at(2, axes)?.recut(1..1, vec![1.into(); axes])?;
        for (axis, length) in size.iter().enumerate() {
            let doubled = (self.range(length) * 2 + 1 - length).float();
            let steps = doubled / (doubled.like(length) - f64::from(aligns_corners)).max(1);
            grid = grid
                + steps.along(1 + axis, axes + 2)?
                    * self
                        .at(2, axes - 1 - axis)?
                        .recut(1..1, vec![1.into(); axes])?;
        }
        Ok(grid)
    }

    /// RoI Align, of `boxes[n, 4]` in the images `samples[n]`.
    pub fn align_regions(self, boxes: Self, samples: Self, regions: &Regions) -> Result<Self> {
        let ([_, channels, height, width], count) = (self.dims()?, boxes.len(0)?);
        let corners = boxes * regions.scale - if regions.is_aligned { 0.5 } else { 0.0 };
        // For each axis, the weight of each pixel in each bin: `[n, bins, length]`.
        let shares = |axis: usize, length: &Dim| {
            let (bins, start) = (&regions.bins[axis], corners.at(1, 1 - axis)?.between(0, 3)?);
            let side = corners.at(1, 3 - axis)?.between(0, 3)? - start;
            let bin = if regions.is_aligned {
                side
            } else {
                side.max(1)
            } / bins;
            let (points, most) = match regions.points {
                Some(points) => (bin.like(points as i64), points.into()),
                None => (
                    bin.ceil(),
                    bin.ceil()
                        .flat()?
                        .reduce(Reduction::Max, [0], false)
                        .max(0)
                        .measure()?,
                ),
            };
            let (steps, last) = (self.range(most).float().between(0, 1)?, &length.plus(-1)?);
            let at = start
                + self.range(bins).float().between(0, 2)? * bin
                + (steps + 0.5) * bin / points;
            let counts = steps.lt(points) & at.ge(-1) & at.le(length);
            let weights = Filter::Linear.weights(at.max(0).min(last) - self.range(length).float());
            Ok::<_, Error>((weights / points.max(1)).only(counts, 0).sum([2], false))
        };
        // The images lie one above the other, so that one product serves all regions.
        let images = self.len(0)?;
        let is_own = samples
            .long()
            .between(0, 3)?
            .eq(self.range(&images).between(0, 1)?);
        let rows = shares(0, &height)?
            .unsqueeze(2)?
            .only(is_own, 0)
            .merge(2..4)?
            .merge(0..2)?;
        let strips = rows.matmul(self.permute([0, 2, 3, 1]).merge(2..4)?.merge(0..2)?)?;
        let strips = strips.reshape(dims![count, regions.bins[0], width, channels]);
        Ok(shares(1, &width)?
            .unsqueeze(1)?
            .matmul(strips)?
            .permute([0, 3, 1, 2]))
    }

    /// A convolution whose taps are moved by `offsets` and weighted by a `mask`.
    pub fn deformed_conv(
        self,
        [weight, offsets]: [Self; 2],
        [mask, bias]: [Option<Self>; 2],
        conv: &Conv,
        offset_groups: usize,
    ) -> Result<Self> {
        let ([batch, channels, height, width], [_, _, rows, columns], [_, _, tall, wide]) =
            (self.dims()?, offsets.dims()?, weight.dims()?);
        let (taps, sets) = (tall.mul(&wide)?, batch.mul(&offset_groups.into())?);
        let moves = offsets.reshape(dims![sets, tall, wide, 2, rows, columns]);
        let mut at = Vec::new();
        for (axis, [kernel, count]) in [[&tall, &rows], [&wide, &columns]].into_iter().enumerate() {
            let [Some(&stride), Some(&dilation), Some(&pad)] =
                [&conv.stride, &conv.dilation, &conv.pad_before].map(|list| list.get(axis))
            else {
                return refuse("it takes two spatial axes");
            };
            let usual = (self.range(kernel) * dilation as i64).along(axis, 4)?
                + (self.range(count) * stride as i64 - pad as i64).along(2 + axis, 4)?;
            at.push(
                (moves.at(3, axis)? + usual.float())
                    .merge(1..5)?
                    .between(0, 1)?
                    .taps(Filter::Linear),
            );
        }
        let pixels = self
            .reshape(dims![
                sets,
                channels.floor_div(offset_groups as i64)?,
                height.mul(&width)?
            ])
            .transposed();
        let mut sampled = pixels.blend(&[height, width], &at)?;
        if let Some(mask) = mask {
            sampled = sampled * mask.reshape(dims![sets, sampled.len(1)?, 1]);
        }
        let stacked =
            sampled
                .transposed()
                .reshape(dims![batch, channels.mul(&taps)?, rows, columns]);
        let pointwise = Conv {
            groups: conv.groups,
            ..Conv::uniform(2, 1, 0)
        };
        Ok(stacked.op(
            Op::Conv(pointwise),
            &[&[weight.merge(1..4)?.between(0, 2)?], bias.as_slice()].concat(),
        ))
    }
}
