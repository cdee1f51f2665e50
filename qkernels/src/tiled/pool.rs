//! Max and average pooling of bytes, a vector of channels at a time.

use super::simd::{each, inlined, load, store};
use super::{Simd, tasks, vectorized};
use crate::{Average, Image, Pooling, Scratch, Span, Workers};

/// The most bytes whose sum is sure to fit 32 bits.
pub(super) const MOST_PIXELS_IN_A_SUM: usize = 1 << 23;

/// Calls `pool_line` for each line of the output, with its sample's input and the rows that it covers.
fn for_each_line(
    pooling: &Pooling,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
    pool_line: impl Fn(&[u8], Span, &mut [u8], &mut Scratch) + Sync,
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
    let line = result.width * result.channels;
    let task_len = line * (8usize << 10).div_ceil(line);
    tasks::run_on_chunks(workers, output, task_len, &|range, output, scratch| {
        for (index, output) in (range.start / line..).zip(output.chunks_exact_mut(line)) {
            let input = &input[image.offset(index / result.height, 0, 0)..];
            let rows = pooling.span(0, index % result.height, image.height);
            pool_line(input, rows, output, scratch);
        }
    });
}

/// Takes the maximum down the rows for a whole line at once, and then across each window's columns.
pub(super) fn max<S: Simd>(
    simd: S,
    pooling: &Pooling,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
) {
    let pool_line = |input: &[u8], rows: Span, output: &mut [u8], scratch: &mut Scratch| {
        if rows.count == 0 {
            return output.fill(0);
        }
        let len = image.width * image.channels;
        let [tallest] = scratch.take([len + 4 * S::LANES]);
        vectorized!(simd, move || {
            let (pooling, channels, width) = (*pooling, image.channels, 4 * S::LANES);
            let row =
                inlined!(|index: usize| &input[(rows.start + index * rows.step) * len..][..len]);
            let (first, last) = (row(0), row(rows.count - 1));
            for ((most, &a), &b) in tallest.iter_mut().zip(first).zip(last) {
                *most = a.max(b);
            }
            for index in 1..rows.count - 1 {
                for (most, &byte) in tallest.iter_mut().zip(row(index)) {
                    *most = byte.max(*most);
                }
            }
            for x in 0..output.len() / channels {
                let columns = pooling.span(1, x, image.width);
                for channel in (0..channels).step_by(width) {
                    let mut most = simd.splat(0);
                    for column in columns.positions() {
                        most = simd.max_bytes(
                            most,
                            load(&tallest[column * channels + channel..][..width]),
                        );
                    }
                    // Lanes past a pixel's last channel land on the next pixel, which is written later.
                    store(most, &mut output[x * channels + channel..]);
                }
            }
        },);
    };
    for_each_line(pooling, image, input, output, workers, pool_line);
}

pub(super) fn average<S: Simd>(
    simd: S,
    average: &Average,
    image: Image,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
) {
    let pool_line = |input: &[u8], rows: Span, output: &mut [u8], _: &mut Scratch| {
        vectorized!(simd, move || {
            let width = 4 * S::LANES;
            for (x, pixel) in output.chunks_exact_mut(image.channels).enumerate() {
                let columns = average.pooling.span(1, x, image.width);
                let start =
                    -((rows.count * columns.count) as i32) * i32::from(average.input_zero_point);
                let multiplier =
                    simd.splat_float(average.multiplier(rows.divisor * columns.divisor));
                for (part, output) in pixel.chunks_mut(width).enumerate() {
                    let input = input.get(part * width..).unwrap_or_default();
                    let sums = sum_window(simd, image, input, [rows, columns], start);
                    let steps = each!(4, |part| simd
                        .mul_floats(simd.to_floats(sums[part]), multiplier));
                    store(simd.round_to_bytes(steps, average.grid), output);
                }
            }
        },);
    };
    for_each_line(&average.pooling, image, input, output, workers, pool_line);
}

/// Sums the vector of channels with which `input` begins. Lanes past a pixel's last channel hold its neighbour's.
#[inline(always)]
fn sum_window<S: Simd>(
    simd: S,
    image: Image,
    input: &[u8],
    [rows, columns]: [Span; 2],
    start: i32,
) -> [S::Ints; 4] {
    let (mut sums, size) = ([simd.splat(start); 4], 4 * S::LANES);
    let mut add = inlined!(|bytes: &[u8]| {
        sums = each!(4, |part| simd
            .add(sums[part], simd.widen_to_ints(&bytes[part * S::LANES..])));
    });
    for y in rows.positions() {
        for x in columns.positions() {
            let offset = image.offset(0, y, x);
            match input.get(offset..offset + size) {
                Some(bytes) => add(bytes),
                None => add(bytemuck::bytes_of(&load::<S::Ints, _>(&input[offset..]))),
            }
        }
    }
    sums
}
