//! Resizing that [`Op::Resize`] does not cover, an axis at a time.

use qgraph::Resize;

use super::*;

/// The weight of a pixel by its distance.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filter {
    Linear,
    /// With this slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    pub fn radius(self) -> usize {
        if self == Self::Linear { 1 } else { 2 }
    }

    pub fn weights(self, offsets: Term) -> Term {
        let d = offsets.abs();
        match self {
            Self::Linear => (1.0 - d).max(0),
            Self::Cubic(a) => {
                let (near, far) = (
                    (d * (a + 2.0) - (a + 3.0)) * d * d + 1.0,
                    (((d - 5.0) * d + 8.0) * d - 4.0) * a,
                );
                near.only(d.le(1), far.only(d.lt(2), 0))
            }
        }
    }
}

/// For an axis of the image, its length and that of the result: the position that each output reads.
pub(crate) type Positions<'f, 't> = &'f dyn Fn(usize, &Dim, &Dim) -> Result<Term<'t>>;

impl<'t> Term<'t> {
    /// The weighted sums of the pixels around `centres`. Against aliasing, the filter widens by `stretch`. Beyond
    /// the ends the edge is repeated, unless only what lies `inside` counts.
    pub fn resample(
        self,
        axis: usize,
        centres: Self,
        filter: Filter,
        stretch: Option<Self>,
        inside: bool,
    ) -> Result<Self> {
        let (length, count, radius) = (self.len(axis)?, centres.len(0)?, filter.radius());
        let widest = if stretch.is_some() {
            length.plus(-1)?.over(&count)?.plus(2)?
        } else {
            Dim::number(1)
        };
        let (centres, widening) = (
            centres.between(0, 1)?,
            stretch.map_or(centres.like(1), |it| it.max(1)),
        );
        let taps = (centres - widening * radius as i64).floor()
            + 1.0
            + self.range(widest.mul(&(2 * radius).into())?).float();
        let (mut weights, within) = (
            filter.weights((taps - centres) / widening),
            taps.max(0).min(&length.plus(-1)?),
        );
        if inside {
            weights = weights.only(taps.eq(within), 0);
        }
        if inside || stretch.is_some() {
            weights = weights / weights.sum([1], true);
        }
        Ok(
            (self.gather(axis, within.long()) * weights.along(axis, self.rank() + 1)?)
                .sum([axis + 1], false),
        )
    }

    /// Nearest sampling. The frameworks find their pixels in f32, and so at some sizes not where `resize` does. There
    /// they are gathered.
    pub fn nearest(self, resize: Resize, positions: Positions<'_, 't>) -> Result<Self> {
        const TRIED: usize = 4096;
        let image = Vec::from_iter(self.shape()?.into_iter().skip(2));
        let agrees = |(axis, (length, size)): (usize, (&Dim, &Dim))| {
            let [length, size] = match (length.size(), size.size()) {
                (Some(length @ 1..), Some(size @ ..=TRIED)) => [length, size],
                _ => {
                    let factor = size
                        .exact_div(length)?
                        .size()
                        .filter(|factor| (1..=64).contains(factor))?;
                    (resize.coordinates != qgraph::Coordinates::AlignCorners)
                        .then_some([TRIED / factor, TRIED / factor * factor])?
                }
            };
            let theirs = positions(axis, &length.into(), &size.into())
                .ok()?
                .known()?;
            (theirs.as_slice::<i64>()?.iter().map(|&at| at as usize))
                .eq(resize.taps(axis, length, size).map(|tap| tap.0))
                .then_some(())
        };
        let axes = || image.iter().zip(&resize.size).enumerate();
        if image.len() != resize.size.len()
            || image.len() <= 2 && axes().all(|axis| agrees(axis).is_some())
        {
            return Ok(self.op(Op::Resize(resize), &[]));
        }
        axes().try_fold(self, |x, (axis, (length, size))| {
            Ok(x.gather(2 + axis, positions(axis, length, size)?))
        })
    }

    /// Linear sampling on up to three axes.
    pub fn interpolate(self, resize: Resize) -> Self {
        if resize.size.len() != 3 {
            return self.op(Op::Resize(resize), &[]);
        }
        let flat = Resize {
            size: resize.size[1..].into(),
            factors: resize.factors.as_ref().map(|all| all[1..].into()),
            ..resize
        };
        let deep = |area: &Dim| {
            Op::Resize(Resize {
                size: dims![resize.size[0], area],
                factors: resize.factors.as_ref().map(|all| vec![all[0], 1.0]),
                ..resize
            })
        };
        self.with(&|graph, x| graph.separably(x, Op::Resize(flat.clone()), deep))
    }
}
