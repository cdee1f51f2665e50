//! A loop nest over tensors that share a shape and differ in their strides.

/// One loop: its length, and how far each of `N` tensors advances in one turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [usize; N],
}

impl<const N: usize> Axis<N> {
    pub const SINGLE: Self = Self {
        len: 1,
        strides: [1; N],
    };
}

/// Drops loops of one turn, and joins neighbours that every tensor runs through as one.
pub(super) fn merge<const N: usize>(axes: impl IntoIterator<Item = Axis<N>>) -> Vec<Axis<N>> {
    let mut merged: Vec<Axis<N>> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer) if outer.strides == axis.strides.map(|stride| stride * axis.len) => {
                outer.len *= axis.len;
                outer.strides = axis.strides;
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// The number of turns of the whole nest.
pub(super) fn turns<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// Each tensor's offset in turn number `turn`.
#[inline]
pub(super) fn offsets<const N: usize>(axes: &[Axis<N>], mut turn: usize) -> [usize; N] {
    let mut offsets = [0; N];
    for axis in axes.iter().rev() {
        let index = turn % axis.len;
        turn /= axis.len;
        for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
            *offset += index * stride;
        }
    }
    offsets
}
