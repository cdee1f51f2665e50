//! Max and average pooling of bytes, a vector of channels at a time.

use super::simd::{each, load, store};
use super::{Simd, tasks};
use crate::{Average, Image, Pooling, Span, Workers};

/// The most bytes whose sum is sure to fit 32 bits.
pub(super) const MOST_PIXELS_IN_A_SUM: usize = 1 << 23;

/// One vector of channels of the pixels in a window.
struct Window<'a> {
    /// The input from the first of those channels in the image's first pixel.
    input: &'a [u8],
    image: Image,
    rows: Span,
    columns: Span,
}

impl Window<'_> {
    /// Lanes past a pixel's last channel hold its neighbour's, and are never stored.
    #[inline(always)]
    fn fold<S: Simd, T>(&self, mut state: T, step: impl Fn(T, S::Ints) -> T) -> T {
        let (channels, columns) = (self.image.channels, self.columns);
        let (advance, size) = (columns.step * channels, size_of::<S::Ints>());
        for y in self.rows.positions().filter(|_| columns.count > 0) {
            let line = &self.input[self.image.offset(0, y, columns.start)..];
            let whole = (columns.count - 1) * advance + size <= line.len();
            for offset in (0..columns.count).map(|x| x * advance) {
                let bytes = if whole {
                    // SAFETY: the vector of the last column was just found to be in bounds.
                    load(unsafe { line.get_unchecked(offset..offset + size) })
                } else {
                    load(&line[offset..])
                };
                state = step(state, bytes);
            }
        }
        state
    }
}

fn pool<S: Simd>(
    simd: S,
    pooling: &Pooling,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
    reduce: impl Fn(&Window<'_>) -> S::Ints + Sync,
) {
    let result = pooling.output(image);
    assert_eq!(
        [input.len(), output.len()],
        [image.elements(), result.elements()],
        "the lengths"
    );
    if output.is_empty() {
        return;
    }
    let (line, width) = (result.width * result.channels, 4 * S::LANES);
    tasks::run_on_chunks(
        workers,
        output,
        line * (8usize << 10).div_ceil(line),
        &|range, output, _| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (index, output) in (range.start / line..).zip(output.chunks_exact_mut(line))
                    {
                        let (start, rows) = (
                            image.offset(index / result.height, 0, 0),
                            pooling.span(0, index % result.height, image.height),
                        );
                        for (x, pixel) in output.chunks_exact_mut(result.channels).enumerate() {
                            let columns = pooling.span(1, x, image.width);
                            for (part, output) in pixel.chunks_mut(width).enumerate() {
                                let input = input.get(start + part * width..).unwrap_or_default();
                                store(
                                    reduce(&Window {
                                        input,
                                        image,
                                        rows,
                                        columns,
                                    }),
                                    output,
                                );
                            }
                        }
                    }
                },
            );
        },
    );
}

pub(super) fn max<S: Simd>(
    simd: S,
    pooling: &Pooling,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
) {
    pool(
        simd,
        pooling,
        image,
        input,
        output,
        workers,
        #[inline(always)]
        |window| {
            window.fold::<S, _>(
                simd.splat(0),
                #[inline(always)]
                |most, bytes| simd.max_bytes(most, bytes),
            )
        },
    );
}

pub(super) fn average<S: Simd>(
    simd: S,
    average: &Average,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
) {
    pool(
        simd,
        &average.pooling,
        image,
        input,
        output,
        workers,
        #[inline(always)]
        |window| {
            let start = -((window.rows.count * window.columns.count) as i32)
                * i32::from(average.input_zero_point);
            let sums = window.fold::<S, _>(
                [simd.splat(start); 4],
                #[inline(always)]
                |sums, bytes| {
                    each!(4, |part| simd.add(
                        sums[part],
                        simd.widen_to_ints(&bytemuck::bytes_of(&bytes)[part * S::LANES..])
                    ))
                },
            );
            let multiplier =
                simd.splat_float(average.multiplier(window.rows.divisor * window.columns.divisor));
            simd.round_to_bytes(
                each!(4, |part| simd
                    .mul_floats(simd.to_floats(sums[part]), multiplier)),
                average.grid,
            )
        },
    );
}
