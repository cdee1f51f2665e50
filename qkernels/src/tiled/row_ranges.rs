//! Quantizes each row at a scale of its own.

use super::Simd;
use super::simd::{each, load, store};
use super::tasks::{self, Shared};
use crate::dynamic::covering_scale;
use crate::{Grid, Workers};

/// The bits of floats of one sign order as their magnitudes, with NaN last, and integer maxima vectorize.
#[inline(always)]
pub(super) fn range(values: &[f32]) -> [f32; 2] {
    let (mut negative, mut positive) = (0u32, 0i32);
    for value in values {
        negative = negative.max(value.to_bits());
        positive = positive.max(value.to_bits() as i32);
    }
    let (low, high) = (f32::from_bits(negative), f32::from_bits(positive as u32));
    if low.is_nan() || high.is_nan() {
        [f32::NAN; 2]
    } else {
        // The addition makes zero +0. For Arm, LLVM turns a comparison with zero into `fminnm`, which keeps -0.
        [low.min(0.0) + 0.0, high]
    }
}

pub(super) fn quantize<S: Simd>(
    simd: S,
    zero_point: u8,
    input: &[f32],
    output: &mut [u8],
    scales: &mut [f32],
    workers: &mut dyn Workers,
) {
    let (len, width) = (input.len() / scales.len().max(1), 4 * S::LANES);
    assert_eq!(
        [input.len(), output.len()],
        [len * scales.len(); 2],
        "the lengths"
    );
    let (output, grid) = (Shared::new(output), Grid::new(zero_point, 0..=255));
    tasks::run_on_chunks(
        workers,
        scales,
        (16usize << 10).div_ceil(len.max(1)),
        &|rows, scales, _| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (row, scale) in rows.zip(scales) {
                        // SAFETY: the task that has a row's scale is the only one to write its bytes.
                        let (values, bytes) = (&input[row * len..][..len], unsafe {
                            output.slice(row * len, len)
                        });
                        *scale = covering_scale(range(values), zero_point);
                        let factor = simd.splat_float(1.0 / *scale);
                        for (values, bytes) in values.chunks(width).zip(bytes.chunks_mut(width)) {
                            let values: [S::Floats; 4] = load(values);
                            store(
                                simd.round_to_bytes(
                                    each!(4, |part| simd.mul_floats(values[part], factor)),
                                    grid,
                                ),
                                bytes,
                            );
                        }
                    }
                },
            );
        },
    );
}
