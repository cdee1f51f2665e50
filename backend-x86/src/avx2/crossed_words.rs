//! A product of words with half the multiplies, by Winograd's inner-product identity:
//! `x * w + y * u = (x + u) * (y + w) - x * y - w * u`.
//!
//! The last two terms belong to a row or to a panel alone, so they are summed once and kept in a last
//! step. The instructions are as many as before, but additions can use more of a core's ports.

use std::arch::x86_64::*;

use bytemuck::pod_read_unaligned as read;
use qkernels::tiled::{Band, Lookahead, Pair, Simd, WordProduct, for_each_tile, vectorized};

use super::Avx2;
use super::vector::pinned;
use crate::macros::instructions;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CrossedWords(pub(super) Avx2);

impl CrossedWords {
    instructions! {
        // Adds `x * y` of every two steps to the even lanes.
        fn add_row_terms(self, total: __m256i, steps: __m256i) -> __m256i { self.0.dot_words(total, steps, _mm256_srli_epi64::<32>(steps)) }

        fn sum_of_even_lanes(self, total: __m256i) -> i32 {
            let half = _mm_add_epi32(_mm256_castsi256_si128(total), _mm256_extracti128_si256::<1>(total));
            _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_unpackhi_epi64(half, half)))
        }

        fn first_lanes(self, steps: __m256i, count: usize) -> __m256i {
            _mm256_and_si256(steps, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)))
        }

        fn add_crossed(self, sum: __m256i, inputs: [__m256i; 2], weights: [__m256i; 2]) -> __m256i {
            pinned(self.0.dot_words(sum, _mm256_add_epi16(inputs[0], weights[1]), _mm256_add_epi16(inputs[1], weights[0])))
        }
    }
}

impl WordProduct<Avx2> for CrossedWords {
    const NAME: &'static str = "crossed words";
    const MACS_PER_CYCLE: f64 = 26.0;
    const ROW_CYCLES: f64 = 10.0;
    const ADDS_OPERANDS: bool = true;

    fn steps(depth: usize) -> usize {
        2 * depth.div_ceil(4) + 1
    }

    fn complete_panel(self, panel: &mut [Pair<Avx2>]) {
        let (simd, (blocks, term)) = (self.0, panel.as_chunks_mut::<2>());
        vectorized!(simd, || {
            for (half, term) in term[0].iter_mut().enumerate() {
                let mut total = simd.splat(0);
                for block in &*blocks {
                    total = simd.dot_words(total, block[0][half], block[1][half]);
                }
                *term = simd.sub(simd.splat(0), total);
            }
        },);
    }

    fn complete_rows(self, rows: &mut [u8], stride: usize, steps: usize) {
        let (simd, data) = (self.0, steps - 1);
        vectorized!(simd, move || {
            for row in rows.chunks_exact_mut(stride) {
                let vectors = row.as_chunks::<32>().0;
                let mut total = simd.splat(0);
                for vector in &vectors[..data / 8] {
                    total = self.add_row_terms(total, read(vector));
                }
                if data % 8 != 0 {
                    total = self
                        .add_row_terms(total, self.first_lanes(read(&vectors[data / 8]), data % 8));
                }
                row[4 * data..][..4].copy_from_slice(&self.sum_of_even_lanes(total).to_ne_bytes());
            }
        },);
    }

    fn multiply_words(self, band: Band<'_>, panel: &[Pair<Avx2>], sums: &mut [Pair<Avx2>]) {
        self.multiply_copy(band, panel, panel, sums);
    }

    fn multiply_copy(
        self,
        band: Band<'_>,
        panel: &[Pair<Avx2>],
        source: &[Pair<Avx2>],
        sums: &mut [Pair<Avx2>],
    ) {
        let simd = self.0;
        vectorized!(simd, move || {
            let (blocks, &[term]) = panel.as_chunks::<2>() else {
                panic!("a panel ends in its term")
            };
            let mut ahead = Lookahead::new(source, blocks.len() * (band.rows / 4));
            let all = band.cursor(0..band.rows, panel.len());
            for_each_tile!(band.rows, 4, |first, HEIGHT| {
                let (mut rows, mut tile) = (all.down(first), [term; HEIGHT]);
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the cursor has this row, with as many steps as the panel.
                    let own = simd.splat(unsafe { rows.read(row, panel.len() - 1) });
                    *sums = [simd.sub(sums[0], own), simd.sub(sums[1], own)];
                }
                for &[even, odd] in blocks {
                    ahead.step(simd);
                    for (row, sums) in tile.iter_mut().enumerate() {
                        // SAFETY: as above.
                        let inputs = unsafe {
                            [simd.splat(rows.read(row, 0)), simd.splat(rows.read(row, 1))]
                        };
                        *sums = [
                            self.add_crossed(sums[0], inputs, [even[0], odd[0]]),
                            self.add_crossed(sums[1], inputs, [even[1], odd[1]]),
                        ];
                    }
                    rows.advance(2);
                }
                sums[first..][..HEIGHT].copy_from_slice(&tile);
            });
        },);
    }
}
