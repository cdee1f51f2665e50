//! The operators on single elements and on rows that a backend runs at its full vector width.

use crate::float::{Binary, Broadcast, LayerNorm, Softmax, Unary};
use crate::{Dequantizer, Quantizer, Workers};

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
