//! A product of words with half the multiplies, by Winograd's inner-product identity:
//! `x * w + y * u = (x + u) * (y + w) - x * y - w * u`.
//!
//! The last two terms belong to a row or to a panel alone, so they are summed once and kept in a last
//! step. The instructions are as many as before, but additions can use more of a core's ports.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned as read};
use qkernels::tiled::{Band, Lookahead, Pair, Simd, WordProduct, each, for_each_tile, vectorized};

use crate::avx2::Avx2;
use crate::macros::instructions;

/// With `SOME_PLAIN`, a third of the steps are multiplied as they are. That keeps two multipliers and two adders
/// equally busy where a product needs no addition of its own, as with VNNI.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CrossedWords<S, const SOME_PLAIN: bool>(pub(crate) S, pub(crate) Avx2);

impl<S: Simd, const SOME_PLAIN: bool> CrossedWords<S, SOME_PLAIN> {
    /// How many of a row's or a panel's `steps`, from the first on, are crossed two by two.
    #[inline(always)]
    fn crossed(steps: usize) -> usize {
        (steps - 1) / (2 + usize::from(SOME_PLAIN)) * 2
    }

    instructions! {
        // Adds `x * y` of every two steps to the even lanes.
        fn add_row_terms(self, total: __m256i, steps: __m256i) -> __m256i { self.1.dot_words(total, steps, _mm256_srli_epi64::<32>(steps)) }

        fn sum_of_even_lanes(self, total: __m256i) -> i32 {
            let half = _mm_add_epi32(_mm256_castsi256_si128(total), _mm256_extracti128_si256::<1>(total));
            _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_unpackhi_epi64(half, half)))
        }

        fn first_lanes(self, steps: __m256i, count: usize) -> __m256i {
            _mm256_and_si256(steps, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)))
        }
    }

    #[inline(always)]
    fn add_products(self, sum: S::Ints, a: S::Ints, b: S::Ints) -> S::Ints {
        cast(self.0.settle(cast(self.0.dot_words(sum, a, b))))
    }

    #[inline(always)]
    fn add_plain(self, sums: &mut Pair<S>, [a, b]: [Pair<S>; 2]) {
        *sums = each!(2, |half| self.add_products(sums[half], a[half], b[half]));
    }

    #[inline(always)]
    fn add_crossed(self, sums: &mut Pair<S>, [x, y]: [S::Ints; 2], [w, u]: [Pair<S>; 2]) {
        *sums = each!(2, |half| {
            let (a, b) = (self.0.add_words(x, u[half]), self.0.add_words(y, w[half]));
            self.add_products(sums[half], a, b)
        });
    }
}

impl<S: Simd, const SOME_PLAIN: bool> WordProduct<S> for CrossedWords<S, SOME_PLAIN> {
    const NAME: &'static str = "crossed words";
    const MACS_PER_CYCLE: f64 = 3.25 * S::LANES as f64;
    const ROW_CYCLES: f64 = 10.0;
    const ADDS_OPERANDS: bool = true;
    const TILE_ROWS: usize = if S::TILE_ROWS > 6 { 8 } else { 4 };

    fn steps(depth: usize) -> usize {
        2 * depth.div_ceil(4) + 1
    }

    fn complete_panel(self, panel: &mut [Pair<S>]) {
        let simd = self.0;
        vectorized!(simd, || {
            let mut total = [simd.splat(0); 2];
            for &steps in panel[..Self::crossed(panel.len())].as_chunks().0 {
                self.add_plain(&mut total, steps);
            }
            let zero = simd.splat(0);
            panel[panel.len() - 1] = [simd.sub(zero, total[0]), simd.sub(zero, total[1])];
        },);
    }

    fn complete_rows(self, rows: &mut [u8], stride: usize, steps: usize) {
        let (avx2, crossed) = (self.1, Self::crossed(steps));
        vectorized!(avx2, move || {
            for row in rows.chunks_exact_mut(stride) {
                let vectors = row.as_chunks::<32>().0;
                let mut total = avx2.splat(0);
                for vector in &vectors[..crossed / 8] {
                    total = self.add_row_terms(total, read(vector));
                }
                if crossed % 8 != 0 {
                    let rest = self.first_lanes(read(&vectors[crossed / 8]), crossed % 8);
                    total = self.add_row_terms(total, rest);
                }
                let term = self.sum_of_even_lanes(total).to_ne_bytes();
                row[4 * (steps - 1)..][..4].copy_from_slice(&term);
            }
        },);
    }

    fn multiply_words(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        self.multiply_copy(band, panel, panel, sums);
    }

    fn multiply_copy(
        self,
        band: Band<'_>,
        panel: &[Pair<S>],
        source: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        let simd = self.0;
        vectorized!(simd, move || {
            let (&term, data) = panel.split_last().expect("a panel ends in its term");
            let (crossed, plain) = data.split_at(Self::crossed(panel.len()));
            let turns = crossed.as_chunks::<2>().0;
            let (beside, after) = plain.split_at(usize::from(SOME_PLAIN) * turns.len());
            let mut ahead = Lookahead::new(source, turns.len() * (band.rows / Self::TILE_ROWS));
            let all = band.cursor(0..band.rows, panel.len());
            for_each_tile!(band.rows, Self::TILE_ROWS, |first, HEIGHT| {
                let (mut rows, mut tile) = (all.down(first), [term; HEIGHT]);
                let mut plain_rows = rows;
                plain_rows.advance(crossed.len());
                // SAFETY: the cursors have these rows, with as many steps as the panel, and move with its steps.
                unsafe {
                    for (row, sums) in tile.iter_mut().enumerate() {
                        let own = simd.splat(rows.read(row, data.len()));
                        *sums = [simd.sub(sums[0], own), simd.sub(sums[1], own)];
                    }
                    for (turn, &weights) in turns.iter().enumerate() {
                        ahead.step(simd);
                        for (row, sums) in tile.iter_mut().enumerate() {
                            let inputs = each!(2, |step| simd.splat(rows.read(row, step)));
                            self.add_crossed(sums, inputs, weights);
                        }
                        if SOME_PLAIN {
                            let weights = beside[turn];
                            for (row, sums) in tile.iter_mut().enumerate() {
                                let inputs = simd.splat(plain_rows.read(row, turn));
                                self.add_plain(sums, [[inputs; 2], weights]);
                            }
                        }
                        rows.advance(2);
                    }
                    for (step, &weights) in (beside.len()..).zip(after).filter(|_| SOME_PLAIN) {
                        for (row, sums) in tile.iter_mut().enumerate() {
                            let inputs = simd.splat(plain_rows.read(row, step));
                            self.add_plain(sums, [[inputs; 2], weights]);
                        }
                    }
                }
                sums[first..][..HEIGHT].copy_from_slice(&tile);
            });
        },);
    }
}
