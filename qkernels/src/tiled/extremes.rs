//! Scales from the extremes of short rows and of channels, many at a time.
//!
//! The bits of floats of one sign order as their magnitudes, with NaN last, so integer maxima find
//! the extremes and lose no NaN.

use std::sync::{Mutex, PoisonError};

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut};

use super::quad::Group;
use super::simd::{inlined, load, prefetch_ahead, store};
use super::{Simd, tasks, vectorized};
use crate::Workers;
use crate::dynamic::MinMaxGrid;
use crate::word_conv::scale_of_peak;

/// No vector has more.
const MOST_LANES: usize = 16;
/// The floats in a task: enough to outweigh handing it to another thread.
const TASK: usize = 16 << 10;

/// Calls `visit` with the start of each vector of a row of `len >= LANES`. The last may overlap the one before.
#[inline(always)]
fn for_each_vector<S: Simd>(len: usize, mut visit: impl FnMut(usize)) {
    let (mut start, last) = (0, len - S::LANES);
    while start < last {
        visit(start);
        start += S::LANES;
    }
    visit(last);
}

/// Lane `i` of the result joins the lanes of `rows[i]`.
#[inline(always)]
fn across<S: Simd>(
    simd: S,
    rows: &[S::Ints; MOST_LANES],
    join: impl Fn(S::Ints, S::Ints) -> S::Ints,
) -> S::Ints {
    let mut rows = *rows;
    let mut halve = inlined!(|count: usize| {
        for row in 0..if count < S::LANES { count } else { 0 } {
            let [low, high] = simd.zip(rows[row], rows[row + count]);
            rows[row] = join(low, high);
        }
    });
    halve(8);
    halve(4);
    halve(2);
    halve(1);
    rows[0]
}

/// The lowest and highest of each row and 0, or NaN in one of them, for up to `LANES` rows of `len >= LANES`.
#[inline(always)]
fn row_extremes<S: Simd>(
    simd: S,
    (rows, gains): (&[f32], Option<&[f32]>),
    len: usize,
    lanes: &mut [[S::Ints; MOST_LANES]; 2],
) -> [S::Floats; 2] {
    let [lows, highs] = lanes;
    for (row, (lowest, highest)) in rows
        .chunks_exact(len)
        .zip(lows.iter_mut().zip(highs.iter_mut()))
    {
        let (mut low, mut high) = (simd.splat(i32::MIN), simd.splat(0));
        for_each_vector::<S>(
            len,
            #[inline(always)]
            |start| {
                // SAFETY: each vector lies within the row.
                let bits = cast(unsafe { gained(simd, row, gains, start) });
                prefetch_ahead(simd, row, start + 1024, S::LANES);
                (low, high) = (simd.max_unsigned(low, bits), simd.max_signed(high, bits));
            },
        );
        (*lowest, *highest) = (low, high);
    }
    [
        cast(across(simd, lows, inlined!(|a, b| simd.max_unsigned(a, b)))),
        cast(across(simd, highs, inlined!(|a, b| simd.max_signed(a, b)))),
    ]
}

/// [`VectorKernels::quantize_min_max`](crate::VectorKernels::quantize_min_max) for rows of `len >= LANES`.
pub(super) fn quantize_min_max<S: Simd>(
    simd: S,
    len: usize,
    (input, gains): (&[f32], Option<&[f32]>),
    output: &mut [u8],
    scales: &mut [f32],
    zero_points: &mut [u8],
) {
    match gains {
        None => vectorized!(simd, || quantize_rows(
            simd,
            len,
            (input, None),
            output,
            scales,
            zero_points
        ),),
        Some(gains) => vectorized!(simd, || {
            quantize_rows(
                simd,
                len,
                (input, Some(&gains[..len])),
                output,
                scales,
                zero_points,
            )
        },),
    }
}

/// The vector at `start` of a row, times its gains.
///
/// # Safety
/// It must lie within the row, and within any gains.
#[inline(always)]
unsafe fn gained<S: Simd>(simd: S, row: &[f32], gains: Option<&[f32]>, start: usize) -> S::Floats {
    // SAFETY: the caller's promise.
    let vector =
        inlined!(|all: &[f32]| load(unsafe { all.get_unchecked(start..start + S::LANES) }));
    match gains {
        Some(gains) => simd.mul_floats(vector(row), vector(gains)),
        None => vector(row),
    }
}

#[inline(always)]
fn quantize_rows<S: Simd>(
    simd: S,
    len: usize,
    (input, gains): (&[f32], Option<&[f32]>),
    output: &mut [u8],
    scales: &mut [f32],
    zero_points: &mut [u8],
) {
    let mut lanes = [[simd.splat(0); MOST_LANES]; 2];
    let values = input
        .chunks(S::LANES * len)
        .zip(output.chunks_mut(S::LANES * len));
    let grids = scales
        .chunks_mut(S::LANES)
        .zip(zero_points.chunks_mut(S::LANES));
    for ((input, output), (scales, zero_points)) in values.zip(grids) {
        let [low, high] = row_extremes(simd, (input, gains), len, &mut lanes);
        let grid = MinMaxGrid::new(Group(simd, [low]), Group(simd, [high]));
        store(grid.scale.1, scales);
        store(simd.low_bytes(cast(grid.origin.1)), zero_points);
        let grids = cast_slice::<_, f32>(&grid.factor.1)
            .iter()
            .zip(cast_slice::<_, f32>(&grid.origin.1));
        for ((row, bytes), (&factor, &origin)) in input
            .chunks_exact(len)
            .zip(output.chunks_exact_mut(len))
            .zip(grids)
        {
            let (factor, origin) = (simd.splat_float(factor), simd.splat_float(origin));
            for_each_vector::<S>(
                len,
                #[inline(always)]
                |start| {
                    let part = start..start + S::LANES;
                    // SAFETY: each vector lies within the row.
                    let (values, bytes) = unsafe {
                        (
                            gained(simd, row, gains, start),
                            bytes.get_unchecked_mut(part),
                        )
                    };
                    let codes = simd.add_floats(simd.mul_floats(values, factor), origin);
                    bytes.copy_from_slice(&bytes_of(&simd.low_bytes(cast(codes)))[..S::LANES]);
                },
            );
        }
    }
}

/// [`VectorKernels::word_scales`](crate::VectorKernels::word_scales) for rows of `len >= LANES`.
pub(super) fn row_scales<S: Simd>(
    simd: S,
    limit: u16,
    len: usize,
    input: &[f32],
    scales: &mut [f32],
    workers: &mut dyn Workers,
) {
    let rows = TASK.div_ceil(len).next_multiple_of(S::LANES);
    tasks::run_on_chunks(workers, scales, rows, &|rows, scales, _| {
        vectorized!(simd, || {
            let mut lanes = [[simd.splat(0); MOST_LANES]; 2];
            let rows = input[rows.start * len..rows.end * len].chunks(S::LANES * len);
            for (rows, peaks) in rows.zip(scales.chunks_mut(S::LANES)) {
                let [low, high] = row_extremes(simd, (rows, None), len, &mut lanes);
                store(
                    simd.max_signed(magnitude(simd, cast(low)), cast(high)),
                    peaks,
                );
            }
            scale_peaks(scales, limit);
        },);
    });
}

/// [`VectorKernels::word_scales`](crate::VectorKernels::word_scales) for images of `pixels > 0` and `channels > 0`.
///
/// Threads split the pixels, as the layers before and after do.
pub(super) fn channel_scales<S: Simd>(
    simd: S,
    limit: u16,
    [pixels, channels]: [usize; 2],
    input: &[f32],
    scales: &mut [f32],
    workers: &mut dyn Workers,
) {
    /// The pixels that a vector of peaks stays in a register for.
    const STRETCH: usize = 8;
    let (len, samples) = (pixels * channels, scales.len() / channels);
    let parts = workers.threads().min(len.div_ceil(TASK)).min(pixels);
    scales.fill(0.0);
    let merged = Mutex::new(cast_slice_mut::<f32, i32>(scales));
    tasks::run(workers, samples * parts, &|task, scratch| {
        let (sample, pixels) = (task / parts, tasks::part(pixels, parts, task % parts));
        let input = &input[sample * len + pixels.start * channels..];
        let [peaks] = scratch.take([4 * channels.next_multiple_of(S::LANES)]);
        peaks.fill(0);
        vectorized!(simd, || {
            let vectors: &mut [S::Ints] = cast_slice_mut(peaks);
            for first in (0..pixels.len()).step_by(STRETCH) {
                let count = STRETCH.min(pixels.len() - first);
                for (vector, peak) in vectors.iter_mut().enumerate() {
                    // Lanes past a pixel's last channel hold its neighbour's, and are dropped.
                    let column = &input[first * channels + vector * S::LANES..];
                    let mut most = *peak;
                    match column.get(..(STRETCH - 1) * channels + S::LANES) {
                        Some(column) if count == STRETCH => {
                            for pixel in 0..STRETCH {
                                // SAFETY: the last pixel's vector is in bounds.
                                let values = unsafe {
                                    column.get_unchecked(
                                        pixel * channels..pixel * channels + S::LANES,
                                    )
                                };
                                prefetch_ahead(simd, values, 2 * STRETCH * channels, S::LANES);
                                most = simd.max_signed(most, magnitude(simd, load(values)));
                            }
                        }
                        _ => {
                            for pixel in 0..count {
                                most = simd.max_signed(
                                    most,
                                    magnitude(simd, load(&column[pixel * channels..])),
                                );
                            }
                        }
                    }
                    *peak = most;
                }
            }
            let mut merged = merged.lock().unwrap_or_else(PoisonError::into_inner);
            for (merged, &peak) in merged[sample * channels..][..channels]
                .iter_mut()
                .zip(cast_slice(vectors))
            {
                *merged = i32::max(*merged, peak);
            }
        },);
    });
    vectorized!(simd, || scale_peaks(scales, limit),);
}

#[inline(always)]
fn magnitude<S: Simd>(simd: S, bits: S::Ints) -> S::Ints {
    simd.and(bits, simd.splat(i32::MAX))
}

#[inline(always)]
fn scale_peaks(peaks: &mut [f32], limit: u16) {
    for peak in peaks {
        *peak = scale_of_peak(*peak, limit);
    }
}
