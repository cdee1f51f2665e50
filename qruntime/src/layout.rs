//! Where a tensor's elements lie. Permutes, slices and most reshapes change only this.

use std::cmp::Reverse;

pub(crate) use qgraph::ops::image;

/// A logical shape, and each axis's stride in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

/// The logical axes as the source frameworks lay them out.
pub(crate) fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The logical axes in order, but with `axis` innermost.
pub(crate) fn innermost(rank: usize, axis: usize) -> Vec<usize> {
    (0..rank).filter(|&a| a != axis).chain([axis]).collect()
}

/// The order of the axes of `[batch, channels, ..]` in which kernels take it.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    innermost(rank, 1)
}

impl Layout {
    /// Without gaps; `order` lists the logical axes from the outermost to the innermost.
    pub fn dense(shape: &[usize], order: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1usize;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Self {
            shape: shape.to_vec(),
            strides,
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements from the first to the last, gaps included.
    pub fn span(&self) -> usize {
        let reach = |(len, stride)| (len - 1) * stride;
        match self.len() {
            0 => 0,
            _ => 1 + self.axes().map(reach).sum::<usize>(),
        }
    }

    /// The position of the element that is number `index` in row-major order.
    pub fn offset(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for (len, stride) in self.shape.iter().zip(&self.strides).rev() {
            offset += index % len * stride;
            index /= len;
        }
        offset
    }

    fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The logical axes from the outermost to the innermost. One that repeats an element keeps its place.
    pub fn order(&self) -> Vec<usize> {
        let mut stored = row_major(self.rank());
        stored.retain(|&axis| !self.repeats(axis));
        stored.sort_by_key(|&axis| (Reverse(self.strides[axis]), self.shape[axis] == 1));
        for axis in (0..self.rank()).filter(|&axis| self.repeats(axis)) {
            stored.insert(axis, axis);
        }
        stored
    }

    fn repeats(&self, axis: usize) -> bool {
        self.strides[axis] == 0
    }

    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        let dense = Self::dense(&self.shape, order);
        let agrees = |((len, stride), wanted)| len == 1 || stride == wanted;
        self.len() == 0 || self.axes().zip(dense.strides).all(agrees)
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// Repeats axes of length 1, and adds leading ones, to reach `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.rank()];
        strides.extend(
            self.axes()
                .map(|(len, stride)| if len == 1 { 0 } else { stride }),
        );
        Self {
            shape: shape.to_vec(),
            strides,
        }
    }

    /// The same memory under another shape of the same size, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.len() == 0 {
            return Some(Self::dense(shape, &row_major(shape.len())));
        }
        let mut old: Vec<_> = self.axes().filter(|&(len, _)| len != 1).collect();
        let mut strides = vec![0; shape.len()];
        // The evenly spaced run of old elements that the next new axis is cut from.
        let (mut run, mut stride) = (1, 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            while run % len != 0 {
                let (outer_len, outer_stride) = old.pop()?;
                if run == 1 {
                    stride = outer_stride;
                } else if outer_stride != run * stride {
                    return None;
                }
                run *= outer_len;
            }
            strides[axis] = stride;
            (run, stride) = (run / len, stride * len);
        }
        Some(Self {
            shape: shape.to_vec(),
            strides,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(layout: &Layout) -> Vec<usize> {
        layout.axes().fold(vec![0], |outer, (len, stride)| {
            let run = |base| (0..len).map(move |index| base + index * stride);
            outer.into_iter().flat_map(run).collect()
        })
    }

    #[test]
    fn a_reshape_is_a_view_only_where_the_elements_stay_in_order() {
        let image = Layout::dense(&[2, 6, 4, 3], &innermost(4, 1));
        for shape in [&[2, 6, 12][..], &[2, 2, 3, 1, 4, 3], &[2, 6, 3, 4]] {
            assert_eq!(offsets(&image.reshaped(shape).unwrap()), offsets(&image));
        }
        for shape in [&[2, 72][..], &[12, 4, 3], &[2, 4, 6, 3]] {
            assert_eq!(image.reshaped(shape), None);
        }
    }

    #[test]
    fn flattening_a_pooled_image_is_free() {
        let pooled = Layout::dense(&[5, 8, 1, 1], &innermost(4, 1));
        assert!(pooled.reshaped(&[5, 8]).unwrap().is_dense_in(&[0, 1]));
    }
}
