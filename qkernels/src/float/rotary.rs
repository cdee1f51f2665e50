//! Rotary position embedding.

use super::walk::{self, Axis};

/// `x * cosines + turned * sines`, where a row of `turned` is the second half of that of `x`, negated, and then the first.
#[derive(Clone, Debug)]
pub struct Rotary {
    outer: Vec<Axis<3>>,
    rows: Axis<3>,
    len: usize,
}

impl Rotary {
    /// For dense rows of `len` elements, an even number. The rows make up `shape`, and each operand has its `strides` along that.
    pub fn new(shape: &[usize], strides: [&[usize]; 3], len: usize) -> Self {
        let mut outer = walk::merge((0..shape.len()).map(|axis| Axis {
            len: shape[axis],
            strides: strides.map(|strides| strides[axis]),
        }));
        let rows = outer.pop().unwrap_or(Axis::SINGLE);
        Self { outer, rows, len }
    }

    /// Fills `output` with whole rows from number `first` on. The `operands` are `x`, the cosines and the sines.
    pub fn apply(&self, operands: [&[f32]; 3], first: usize, output: &mut [f32]) {
        let (half, rows) = (self.len / 2, self.rows);
        let (mut turn, mut row) = (first / rows.len, first % rows.len);
        let mut starts = walk::offsets(&self.outer, turn);
        for y in output.chunks_exact_mut(self.len) {
            if row == rows.len {
                (turn, row) = (turn + 1, 0);
                starts = walk::offsets(&self.outer, turn);
            }
            let [x, cosines, sines] = [0, 1, 2].map(|index| {
                let own = &operands[index][starts[index] + row * rows.strides[index]..];
                [&own[..half], &own[half..][..half]]
            });
            let (low, high) = y.split_at_mut(half);
            for (at, (low, high)) in low.iter_mut().zip(high).enumerate() {
                *low = x[0][at] * cosines[0][at] + -x[1][at] * sines[0][at];
                *high = x[1][at] * cosines[1][at] + x[0][at] * sines[1][at];
            }
            row += 1;
        }
    }
}
