//! Joins narrow groups of a convolution into wider ones, with zero weights between them.
//!
//! A group's outputs take whole vectors however few they are, so that adds no multiply. It divides the
//! work of gathering inputs and finishing sums, which is most of such a layer's time.

use crate::ConvShape;

/// The outputs that an integer layer's groups are joined to: two of AVX2's vectors, or one of AVX-512's.
pub(super) const INTEGER_WIDTH: usize = 16;

/// The shape and the weights of the same convolution in fewer groups, if several fit `width` outputs.
pub(super) fn joined<T: Copy>(
    shape: ConvShape,
    weights: &[T],
    zero_of: impl Fn(usize) -> T,
    width: usize,
) -> Option<(ConvShape, Vec<T>)> {
    let (outputs, depth) = (shape.group_outputs(), shape.depth());
    let count = (2..=width / outputs).rfind(|&count| shape.groups.is_multiple_of(count))?;
    let mut wider = Vec::with_capacity(count * weights.len());
    for (channel, own) in weights.chunks_exact(depth).enumerate() {
        let start = wider.len();
        wider.resize(start + count * depth, zero_of(channel));
        wider[start + channel / outputs % count * depth..][..depth].copy_from_slice(own);
    }
    let groups = shape.groups / count;
    Some((ConvShape { groups, ..shape }, wider))
}
