//! Joins narrow groups of a convolution into wider ones, with zero weights between them.
//!
//! A group's outputs take whole vectors however few they are, so that adds no multiply. It divides the
//! work of gathering inputs and finishing sums, which is most of such a layer's time.

use super::Simd;
use crate::{ConvShape, IntConv};

/// The shape and the weights of the same convolution in fewer groups, if several fit a vector.
pub(super) fn joined<S: Simd>(conv: &IntConv<'_>) -> Option<(ConvShape, Vec<i8>)> {
    let (shape, outputs) = (conv.shape, conv.shape.group_outputs());
    let count = (2..=S::LANES / outputs).rfind(|&count| shape.groups.is_multiple_of(count))?;
    let depth = shape.depth();
    let mut weights = Vec::with_capacity(count * conv.weights.len());
    for (channel, own) in conv.weights.chunks_exact(depth).enumerate() {
        let start = weights.len();
        weights.resize(start + count * depth, conv.weight_zero_points[channel]);
        weights[start + channel / outputs % count * depth..][..depth].copy_from_slice(own);
    }
    let groups = shape.groups / count;
    Some((ConvShape { groups, ..shape }, weights))
}
