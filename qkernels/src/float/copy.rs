//! Transposes, slices, broadcasts and concatenation, all as one strided copy.

use std::cmp::Reverse;

use super::walk::{self, Axis};

/// The side of the square in which a transpose stays, so that both its ends stay in cache.
const TILE: usize = 32;

/// A copy between two layouts of one shape, prepared once and run without allocating.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    outer: Vec<Axis<2>>,
    rows: Axis<2>,
    columns: Axis<2>,
    unit_bytes: usize,
}

/// The two innermost loops of a copy, with one stride of each side. The other two are 1.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub rows: usize,
    pub columns: usize,
    pub from: usize,
    pub to: usize,
}

impl StridedCopy {
    /// Strides count elements of `element_bytes` each. A source stride of 0 repeats an element.
    ///
    /// # Panics
    /// If the three slices differ in length.
    pub fn new(shape: &[usize], from: &[usize], to: &[usize], element_bytes: usize) -> Self {
        assert!(shape.len() == from.len() && shape.len() == to.len());
        // An element of an unusual size is an innermost axis of bytes.
        let unit_bytes = match element_bytes {
            2 | 4 | 8 => element_bytes,
            _ => 1,
        };
        let units = element_bytes / unit_bytes;
        let mut axes: Vec<_> = (0..shape.len())
            .map(|axis| Axis {
                len: shape[axis],
                strides: [from[axis] * units, to[axis] * units],
            })
            .collect();
        axes.sort_by_key(|axis| Reverse(axis.strides[1]));
        axes.push(Axis {
            len: units,
            strides: [1, 1],
        });
        let mut outer = walk::merge(axes);
        let columns = outer.pop().unwrap_or(Axis::SINGLE);
        let along_source = outer.iter().rposition(|axis| axis.strides[0] == 1);
        let rows = match along_source {
            Some(axis) if columns.strides[0] > 1 => outer.remove(axis),
            _ => outer.pop().unwrap_or(Axis::SINGLE),
        };
        Self {
            outer,
            rows,
            columns,
            unit_bytes,
        }
    }

    /// Copies; bytes of `target` that the strides skip stay as they are.
    ///
    /// # Panics
    /// If a slice is shorter than its strides reach.
    pub fn run(&self, source: &[u8], target: &mut [u8]) {
        match self.unit_bytes {
            2 => self.run_in::<2>(source, target),
            4 => self.run_in::<4>(source, target),
            8 => self.run_in::<8>(source, target),
            _ => self.run_in::<1>(source, target),
        }
    }

    fn run_in<const BYTES: usize>(&self, source: &[u8], target: &mut [u8]) {
        self.for_each_plane(source, target, |source, target| {
            self.plane(source.as_chunks::<BYTES>().0, target.as_chunks_mut().0);
        });
    }

    /// Calls `copy` with the bytes from the start of each plane on.
    #[inline(always)]
    pub(crate) fn for_each_plane(
        &self,
        source: &[u8],
        target: &mut [u8],
        copy: impl Fn(&[u8], &mut [u8]),
    ) {
        if self.rows.len == 0 || self.columns.len == 0 {
            return;
        }
        for turn in 0..walk::turns(&self.outer) {
            let [from, to] = walk::offsets(&self.outer, turn);
            copy(
                &source[from * self.unit_bytes..],
                &mut target[to * self.unit_bytes..],
            );
        }
    }

    /// The plane, if its source is of 32-bit words that lie column by column, and its target lies row by row.
    pub(crate) fn transposed_words(&self) -> Option<Plane> {
        let (4, [1, to], [from, 1]) = (self.unit_bytes, self.rows.strides, self.columns.strides)
        else {
            return None;
        };
        let (rows, columns) = (self.rows.len, self.columns.len);
        Some(Plane {
            rows,
            columns,
            from,
            to,
        })
    }

    /// The plane in bytes, if both sides lie row by row.
    pub(crate) fn runs(&self) -> Option<Plane> {
        let [from, to] = self.rows.strides.map(|stride| stride * self.unit_bytes);
        let (rows, columns) = (self.rows.len, self.columns.len * self.unit_bytes);
        (self.columns.strides == [1, 1]).then_some(Plane {
            rows,
            columns,
            from,
            to,
        })
    }

    fn plane<T: Copy>(&self, source: &[T], target: &mut [T]) {
        let (rows, columns) = (self.rows, self.columns);
        let [from_row, to_row] = rows.strides;
        let [from_column, to_column] = columns.strides;
        if columns.strides == [1, 1] {
            for row in 0..rows.len {
                target[row * to_row..][..columns.len]
                    .copy_from_slice(&source[row * from_row..][..columns.len]);
            }
            return;
        }
        // The longer side goes innermost: an image has three channels and thousands of pixels.
        let (short, long) = match columns.len < TILE.min(rows.len) {
            true => (columns, rows),
            false => (rows, columns),
        };
        let tile = TILE * TILE / short.len.min(TILE);
        let last = |row, column| (rows.len - 1) * row + (columns.len - 1) * column;
        let source = &source[..=last(from_row, from_column)];
        let target = &mut target[..=last(to_row, to_column)];
        for first_line in (0..short.len).step_by(TILE) {
            for start in (0..long.len).step_by(tile) {
                for line in first_line..short.len.min(first_line + TILE) {
                    let [from, to] = short.strides.map(|stride| line * stride);
                    for index in start..long.len.min(start + tile) {
                        target[to + index * long.strides[1]] =
                            source[from + index * long.strides[0]];
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_matches_a_copy_by_index() {
        let layouts = |[a, b, c]: [usize; 3]| {
            [
                [b * c, c, 1],
                [b * c, 1, b],
                [1, a * c, a],
                [2 * b * (c + 1), 2 * (c + 1), 2],
            ]
        };
        for shape in [[2, 3, 70], [1, 45, 37], [3, 1, 1], [2, 0, 4], [2, 400, 3]] {
            for from in layouts(shape).into_iter().chain([[0, 1, 0]]) {
                for to in layouts(shape) {
                    for size in [1, 2, 3, 4, 8] {
                        let source: Vec<u8> = (0..7000 * size).map(|i| (i % 251) as u8).collect();
                        let mut got = vec![255; source.len()];
                        let mut want = got.clone();
                        StridedCopy::new(&shape, &from, &to, size).run(&source, &mut got);
                        for i in 0..shape.iter().product() {
                            let at = [
                                i / shape[2] / shape[1],
                                i / shape[2] % shape[1],
                                i % shape[2],
                            ];
                            let offset =
                                |s: [usize; 3]| (0..3).map(|k| at[k] * s[k] * size).sum::<usize>();
                            want[offset(to)..][..size]
                                .copy_from_slice(&source[offset(from)..][..size]);
                        }
                        assert!(
                            got == want,
                            "{shape:?} from {from:?} to {to:?}, size {size}"
                        );
                    }
                }
            }
        }
    }
}
