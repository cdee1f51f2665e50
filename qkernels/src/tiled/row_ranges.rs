//! Quantizes each row at a scale of its own.

use super::simd::{each, inlined, load, store};
use super::tasks::{self, Shared};
use super::{Simd, vectorized};
use crate::dynamic::covering_scale;
use crate::{Grid, Workers};

/// The bits of floats of one sign order as their magnitudes, with NaN last, and integer maxima vectorize.
#[inline(always)]
pub(crate) fn range(values: &[f32]) -> [f32; 2] {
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
    let len = input.len() / scales.len().max(1);
    assert_eq!(
        [input.len(), output.len()],
        [len * scales.len(); 2],
        "the lengths"
    );
    let output = Shared::new(output);
    tasks::run_on_chunks(
        workers,
        scales,
        (16usize << 10).div_ceil(len.max(1)),
        &|rows, scales, _| {
            vectorized!(simd, || {
                let (grid, width) = (Grid::new(zero_point, 0..=255), 4 * S::LANES);
                for (row, scale) in rows.zip(scales) {
                    // SAFETY: the task that has a row's scale is the only one to write its bytes.
                    let (values, bytes) = (&input[row * len..][..len], unsafe {
                        output.slice(row * len, len)
                    });
                    *scale = covering_scale(range(values), zero_point);
                    let factor = simd.splat_float(1.0 / *scale);
                    let round = inlined!(|values: &[f32], bytes: &mut [u8]| {
                        let values: [S::Floats; 4] = load(values);
                        let steps = each!(4, |part| simd.mul_floats(values[part], factor));
                        store(simd.round_to_bytes(steps, grid), bytes);
                    });
                    let whole = len / width * width;
                    for (values, bytes) in values
                        .chunks_exact(width)
                        .zip(bytes.chunks_exact_mut(width))
                    {
                        round(values, bytes);
                    }
                    if whole < len {
                        round(&values[whole..], &mut bytes[whole..]);
                    }
                }
            },);
        },
    );
}
