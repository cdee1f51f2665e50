//! The operators on single elements and on rows that a backend runs at its full vector width.

use crate::float::{Bag, Binary, Broadcast, LayerNorm, Pooled, Softmax, StridedCopy, Sums, Unary};
use crate::{Dequantizer, Image, Pooling, Quantizer, Workers};

/// The part of a [`Backend`](crate::Backend) that multiplies no matrices.
///
/// The float operators run on the calling thread, so that a caller can chain several on a block of
/// rows that stays in cache. Each panics if a slice does not fit the sizes.
pub trait VectorKernels {
    /// [`Unary::apply`].
    fn unary(&self, function: Unary, input: &[f32], output: &mut [f32]);

    /// [`Broadcast::apply`].
    fn binary(
        &self,
        op: Binary,
        pairing: &Broadcast<2>,
        operands: [&[f32]; 2],
        first: usize,
        output: &mut [f32],
    );

    /// The softmax of each row of `len` elements.
    fn softmax(&self, softmax: Softmax, len: usize, input: &[f32], output: &mut [f32]);

    /// Normalizes each row of `len` elements.
    fn layer_norm(&self, norm: &LayerNorm<'_>, len: usize, input: &[f32], output: &mut [f32]);

    /// [`mean`](crate::float::mean).
    fn mean(&self, input: &[f32], len: usize, inner: usize, output: &mut [f32]);

    /// [`pool`](crate::float::pool).
    fn pool(
        &self,
        pooled: Pooled,
        pooling: &Pooling,
        image: Image,
        input: &[f32],
        first_row: usize,
        output: &mut [f32],
    ) {
        crate::float::pool(pooled, pooling, image, input, first_row, output);
    }

    /// [`StridedCopy::run`].
    fn copy(&self, copy: &StridedCopy, source: &[u8], target: &mut [u8]) {
        copy.run(source, target);
    }

    /// [`Bag::add_to`].
    fn add_bag(&self, bag: &Bag<'_>, sums: Sums<'_>) {
        bag.add_to(sums, |_| {});
    }

    /// Cuts `input` into one equal row for each of `scales`, and quantizes each between its own
    /// `low` and `high`, which are widened to hold 0.
    ///
    /// The scale is `max((high - low) * f32(1 / 254), 2^-126)`. With `f = 1 / scale`, the zero point `z` is
    /// `round_ties_even(-low * f)`, and a byte is `x * f + z`, rounded likewise from the exact sum. A row
    /// whose range is not finite gets the scale NaN, and unspecified bytes and zero point. With `gains`, each row is
    /// first multiplied by them.
    fn quantize_min_max(
        &self,
        input: &[f32],
        gains: Option<&[f32]>,
        output: &mut [u8],
        scales: &mut [f32],
        zero_points: &mut [u8],
    );

    /// For `input[.., len, inner]`, the scales `[.., inner]` that take the largest magnitude along
    /// the middle axis to `limit`: at least 2^-126, 1 for only zeros, and NaN unless all are finite.
    fn word_scales(
        &self,
        limit: u16,
        input: &[f32],
        inner: usize,
        scales: &mut [f32],
        workers: &mut dyn Workers,
    );

    /// Combines each byte of a channels-last tensor with its channel's operand.
    fn channelwise(
        &self,
        channelwise: &Channelwise<'_>,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    );
}

/// Dequantize, combine with a real number for each channel, quantize: the gate of a
/// squeeze-and-excite block, a PReLU, a scale or a shift.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Channelwise<'a> {
    /// The meaning of the bytes, which are the first operand.
    pub input: Dequantizer,
    /// The operator. Add, subtract, multiply and PReLU are the fast ones.
    pub op: Binary,
    /// The second operand of each channel.
    pub operands: &'a [f32],
    /// The result.
    pub output: Quantizer,
}

/// The length of each row of [`VectorKernels::quantize_min_max`], after checking the slices.
pub(crate) fn row_length(
    input: &[f32],
    gains: Option<&[f32]>,
    output: &[u8],
    scales: &[f32],
    zero_points: &[u8],
) -> usize {
    assert_eq!(
        [output.len(), zero_points.len()],
        [input.len(), scales.len()],
        "the lengths"
    );
    let len = scaled_length(input, 1, scales);
    assert!(
        scales.is_empty() || gains.is_none_or(|gains| gains.len() == len),
        "the number of gains"
    );
    len
}

/// The number of values that share each of `scales`, after checking the slices.
pub(crate) fn scaled_length(input: &[f32], inner: usize, scales: &[f32]) -> usize {
    assert!(
        scales.len().is_multiple_of(inner) && input.len().is_multiple_of(scales.len()),
        "the lengths"
    );
    input.len() / scales.len().max(1)
}
