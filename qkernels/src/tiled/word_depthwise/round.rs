//! Rounds one unit of a block to twins.

use bytemuck::{Zeroable, cast};

use super::layout::Run;
use super::{Block, Unit, narrowed};
use crate::tiled::simd::{each, inlined, load};
use crate::tiled::{Pair, ROUNDER, Simd, vectorized};

impl<S: Simd, const V: usize, const PIXELS: usize> Block<'_, S, V, PIXELS> {
    /// Leaves alone the twins that hold only padding.
    pub(super) fn round(
        &self,
        unit: usize,
        scales: [S::Floats; 2],
        runs: [&[Run]; 2],
        twins: &mut [Unit<S, V>],
    ) {
        let (simd, image) = (self.kernel.simd, self.image);
        let Some(last) = (image.height * image.width).checked_sub(1) else {
            return;
        };
        // Lanes past a pixel's last channel hold its neighbour's, and are dropped.
        let values = &self.input[unit * V * S::LANES..];
        let whole = values.len().saturating_sub(V * S::LANES - 1);
        let start = |half: usize| half.min(V - 1) * S::LANES;
        let unchecked = inlined!(move |offset: usize| each!(2, |half| {
            // SAFETY: this is called only with the offsets of the image's pixels, where those are below `whole`.
            load(unsafe {
                values.get_unchecked(offset + start(half)..offset + start(half) + S::LANES)
            })
        }));
        if last * image.channels < whole {
            vectorized!(simd, || self.round_from(unchecked, scales, runs, twins),);
        } else {
            let checked = inlined!(move |offset: usize| match offset < whole {
                true => unchecked(offset),
                false => each!(2, |half| load(
                    values.get(offset + start(half)..).unwrap_or_default()
                )),
            });
            vectorized!(simd, || self.round_from(checked, scales, runs, twins),);
        }
    }

    /// `pixel` gives the unit's floats at the offset of one of the image's pixels.
    #[inline(always)]
    fn round_from(
        &self,
        pixel: impl Fn(usize) -> [S::Floats; 2],
        scales: [S::Floats; 2],
        [bands, runs]: [&[Run]; 2],
        twins: &mut [Unit<S, V>],
    ) {
        let (simd, image, [rows, columns]) = (self.kernel.simd, self.image, &self.axes);
        let factors = each!(2, |half| simd
            .div_floats(simd.splat_float(1.0), scales[half]));
        let words = inlined!(|offset: usize| -> Pair<S> {
            let values = pixel(offset);
            each!(2, |half| cast(simd.add_floats(
                simd.mul_floats(values[half], factors[half]),
                simd.splat_float(ROUNDER)
            )))
        });
        let (pitch, gap) = (columns.pitch, self.kernel.shape.window.dilation[1]);
        let (line_len, down) = (columns.len(), rows.pitch * image.width * image.channels);
        let [across, apart] = [pitch, gap].map(|columns| columns * image.channels);
        for band in bands.iter().filter(|band| band.whole[0] < band.whole[1]) {
            let top = image.offset(0, band.origin.wrapping_add(band.whole[0] * rows.pitch), 0);
            let lines = &mut twins
                [(band.first + band.whole[0]) * line_len..(band.first + band.whole[1]) * line_len];
            for run in runs {
                let (x, [start, end]) = (
                    |place: usize| run.origin.wrapping_add(place * pitch),
                    run.whole,
                );
                if start < end {
                    let mut left = top + x(start) * image.channels;
                    for line in lines.chunks_exact_mut(line_len) {
                        let (line, mut offset) =
                            (&mut line[run.first + start..run.first + end], left);
                        if pitch == gap {
                            let mut first = words(offset);
                            for twins in line {
                                offset += across;
                                let second = words(offset);
                                (*twins, first) = (narrowed(simd.twins(first, second)), second);
                            }
                        } else {
                            for twins in line {
                                *twins = narrowed(simd.twins(words(offset), words(offset + apart)));
                                offset += across;
                            }
                        }
                        left += down;
                    }
                }
                // At the borders one twin is padding.
                for place in (run.partial[0]..start).chain(end..run.partial[1]) {
                    let is_first = x(place) < image.width;
                    let inside = if is_first {
                        x(place)
                    } else {
                        x(place).wrapping_add(gap)
                    };
                    if inside < image.width {
                        let (mut offset, zero) =
                            (top + inside * image.channels, Zeroable::zeroed());
                        for line in lines.chunks_exact_mut(line_len) {
                            let twins = if is_first {
                                simd.twins(words(offset), zero)
                            } else {
                                simd.twins(zero, words(offset))
                            };
                            line[run.first + place] = narrowed(twins);
                            offset += down;
                        }
                    }
                }
            }
        }
    }
}
