//! Rows of words as twice as many rows of bytes, where a product of bytes is at least twice as fast.
//!
//! A word plus 2^15 is 256 times its high byte plus its low one.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::multiplier::Emit;
use super::simd::each;
use super::word_panels::WordMultiplier;
use super::{Band, Matrix, Multiplier, Pair, Simd, vectorized};

pub(super) struct Halves<S: Simd> {
    simd: S,
    depth: usize,
    bytes: Box<dyn Multiplier<S>>,
    /// For each panel, what makes up for the 2^15 and for the multiplier's centre.
    offsets: Vec<Pair<S>>,
}

impl<S: Simd> Halves<S> {
    pub(super) fn new(simd: S, matrix: &Matrix<'_>, bytes: Box<dyn Multiplier<S>>) -> Self {
        let shift = 257 * i32::from(bytes.centre()) - (1 << 15);
        let mut offsets = vec![Pair::<S>::zeroed(); matrix.panels::<S>()];
        let mut row = vec![0; matrix.depth];
        for (output, offset) in (0..matrix.outputs).zip(cast_slice_mut(&mut offsets)) {
            matrix.write_row(output, &mut row);
            let total = (row.iter()).fold(0i32, |total, &weight| total.wrapping_add(weight.into()));
            *offset = total.wrapping_mul(shift);
        }
        Self {
            simd,
            depth: matrix.depth,
            bytes,
            offsets,
        }
    }

    /// The bytes of the sums, and of the halves.
    fn buffers(&self, rows: usize) -> [usize; 2] {
        [size_of::<Pair<S>>(), 2 * self.bytes.row_bytes()]
            .map(|row| (rows * row).next_multiple_of(64))
    }
}

impl<S: Simd> WordMultiplier<S> for Halves<S> {
    fn name(&self) -> &'static str {
        "int16 in halves"
    }

    fn row_words(&self) -> usize {
        self.depth
    }

    fn workspace(&self, rows: usize) -> usize {
        self.buffers(rows).iter().sum::<usize>() + self.bytes.workspace(2 * rows)
    }

    fn multiply(
        &self,
        words: &mut [i16],
        rows: usize,
        panels: Range<usize>,
        mut workspace: &mut [u8],
        emit: Emit<'_, S>,
    ) {
        let (simd, stride) = (self.simd, self.bytes.row_bytes());
        let [sums, halves] = self.buffers(rows).map(|size| {
            workspace
                .split_off_mut(..size)
                .expect("the workspace is large enough")
        });
        let (sums, halves): (&mut [Pair<S>], _) = (
            &mut cast_slice_mut(sums)[..rows],
            &mut halves[..2 * rows * stride],
        );
        vectorized!(simd, || {
            let words = words.chunks_exact(words.len() / rows);
            for (both, words) in halves.chunks_exact_mut(2 * stride).zip(words) {
                let (highs, lows) = both.split_at_mut(stride);
                for ((high, low), &word) in highs.iter_mut().zip(lows).zip(words) {
                    (*high, *low) = ((word >> 8) as u8 ^ 0x80, word as u8);
                }
            }
        });
        let band = Band {
            bytes: halves,
            stride,
            rows: 2 * rows,
        };
        let mut offsets = self.offsets[panels.clone()].iter();
        self.bytes.multiply(band, panels, workspace, &mut |both| {
            let offsets = offsets.next().expect("one call for each panel");
            vectorized!(simd, || {
                for (sums, [high, low]) in sums.iter_mut().zip(both.as_chunks().0) {
                    *sums = each!(2, |half| simd.add(
                        simd.shift_left(high[half], 8),
                        simd.add(low[half], offsets[half])
                    ));
                }
            });
            emit(sums);
        });
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        self.bytes.read_filter(output, weights)
    }
}
