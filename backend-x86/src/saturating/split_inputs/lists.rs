//! Products that skip each step whose four inputs are zero, as many are after a ReLU.
//!
//! Each row becomes lists of its live steps, one for each stretch of the depth whose weights fit the first cache. One
//! row at a time then meets several panels, in blocks of four steps.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned as read};
use qkernels::tiled::{Band, Pair, Simd, vectorized};

use super::scan::Remainder;
use crate::avx2::Avx2;
use crate::macros::instructions;
use crate::saturating::Saturating;

pub(super) const PANELS: usize = 4;
pub(super) const BLOCK: usize = 4;
const STRETCH_BYTES: usize = 24 << 10;

/// For each set of eight bits, the positions of those that are set.
static POSITIONS: [[u8; 8]; 256] = {
    let (mut table, mut index) = ([[0; 8]; 256], 0usize);
    while index < 8 * 256 {
        let (bits, bit) = (index / 8, index % 8);
        if bits >> bit & 1 == 1 {
            table[bits][(bits % (1 << bit)).count_ones() as usize] = bit as u8;
        }
        index += 1;
    }
    table
};
/// AVX2 does not prove the instruction that counts bits.
static COUNTS: [u8; 256] = {
    let (mut table, mut bits) = ([0; 256], 0usize);
    while bits < 256 {
        (table[bits], bits) = (bits.count_ones() as u8, bits + 1);
    }
    table
};

impl Avx2 {
    instructions! {
        // A bit for each step that is not zero.
        pub(super) fn live_steps(self, steps: __m256i) -> usize { 255 ^ _mm256_movemask_ps(cast(_mm256_cmpeq_epi32(steps, _mm256_setzero_si256()))) as usize }
        fn pick(self, steps: __m256i, positions: __m256i) -> __m256i { _mm256_permutevar8x32_epi32(steps, positions) }
    }
}

/// The steps in each stretch of a row of so many: whole vectors, and about as many in all.
pub(super) fn stretch<S: Simd>(steps: usize) -> usize {
    let most = STRETCH_BYTES / (PANELS * size_of::<Pair<S>>());
    steps.div_ceil(steps.div_ceil(most)).next_multiple_of(8)
}

/// All lists of a band, by stretch and then by row. Each is padded with zeros to whole blocks.
pub(super) struct Lists<'a> {
    /// For each entry, the distance in bytes of its weights from the start of a panel.
    offsets: &'a [u32],
    ends: &'a [u32],
    rows: usize,
    steps: usize,
}

impl<'a> Lists<'a> {
    /// Also returns the entries' inputs. A row must be whole vectors, and `inputs` and `offsets` need a vector to spare.
    pub fn new<'b, S: Saturating>(
        simd: S,
        band: Band<'_>,
        inputs: &'b mut [u32],
        offsets: &'a mut [u32],
        ends: &'a mut [u32],
    ) -> (Self, &'b [u32]) {
        let (simd, steps, shift) = (
            simd.avx2(),
            band.stride / 4,
            size_of::<Pair<S>>().ilog2() as i32,
        );
        let (stretch, mut count) = (stretch::<S>(steps), 0);
        let ends = &mut ends[..band.rows * steps.div_ceil(stretch)];
        vectorized!(simd, || {
            let mut write = std::convert::identity(
                #[inline(always)]
                |at: usize, entries: [__m256i; 2]| {
                    inputs[at..][..8].copy_from_slice(&cast::<_, [u32; 8]>(entries[0]));
                    offsets[at..][..8].copy_from_slice(&cast::<_, [u32; 8]>(entries[1]));
                },
            );
            for (first, ends) in (0..).step_by(stretch).zip(ends.chunks_mut(band.rows)) {
                for (row, end) in band.bytes.chunks_exact(band.stride).zip(ends) {
                    let (vectors, start) = (
                        row[4 * first..4 * steps.min(first + stretch)]
                            .as_chunks::<32>()
                            .0,
                        simd.splat(first as i32),
                    );
                    let mut step = start;
                    for vector in vectors {
                        let live = simd.live_steps(read(vector));
                        let positions = simd.widen_to_ints(&POSITIONS[live % 256]);
                        write(
                            count,
                            [
                                simd.pick(read(vector), positions),
                                simd.shift_left(simd.add(step, positions), shift),
                            ],
                        );
                        (count, step) = (
                            count + usize::from(COUNTS[live % 256]),
                            simd.add(step, simd.splat(8)),
                        );
                    }
                    write(count, [simd.splat(0), simd.shift_left(start, shift)]);
                    count = count.next_multiple_of(BLOCK);
                    *end = count as u32;
                }
            }
        });
        let (offsets, rows) = (&offsets[..count], band.rows);
        (
            Self {
                offsets,
                ends,
                rows,
                steps,
            },
            &inputs[..count],
        )
    }

    /// Gives the remainders of the entries their places in the band.
    pub fn place<S: Simd>(&self, remainders: &mut [Remainder]) {
        for remainder in remainders {
            let list = self.ends.partition_point(|&end| end <= remainder.step);
            remainder.row = (list % self.rows) as u32;
            remainder.step = self.offsets[remainder.step as usize] / size_of::<Pair<S>>() as u32;
        }
    }

    /// Sets `sums`, by panel and then by row, to the entries' `inputs` times [`PANELS`] `panels`.
    pub fn multiply<S: Saturating>(
        &self,
        simd: S,
        inputs: &[u32],
        panels: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        let Self {
            offsets,
            ends,
            rows,
            steps,
        } = *self;
        assert!(
            panels.len() == PANELS * steps
                && sums.len() == PANELS * rows
                && inputs.len() == offsets.len()
        );
        vectorized!(simd, move || {
            let (inputs, offsets) = (
                inputs.as_chunks::<BLOCK>().0,
                offsets.as_chunks::<BLOCK>().0,
            );
            let (stretch, mut start) = (stretch::<S>(steps), 0);
            sums.fill([simd.splat(0); 2]);
            for (next, ends) in (stretch..).step_by(stretch).zip(ends.chunks(rows)) {
                // The next stretch arrives a little with each row. After the last comes the first of the next panels.
                let mut ahead = panels
                    .as_ptr()
                    .wrapping_add(if next < steps { next } else { PANELS * steps })
                    .cast::<u8>();
                let lines = (stretch * size_of::<Pair<S>>() / 64).div_ceil(rows);
                for (row, &end) in ends.iter().enumerate() {
                    for _ in 0..lines {
                        (0..PANELS).for_each(|panel| {
                            simd.prefetch(ahead.wrapping_add(panel * steps * size_of::<Pair<S>>()))
                        });
                        ahead = ahead.wrapping_add(64);
                    }
                    let (mut tile, blocks) =
                        ([[simd.splat(0); 2]; PANELS], start..end as usize / BLOCK);
                    start = blocks.end;
                    for (inputs, offsets) in inputs[blocks.clone()].iter().zip(&offsets[blocks]) {
                        let inputs = [
                            simd.splat(inputs[0] as i32),
                            simd.splat(inputs[1] as i32),
                            simd.splat(inputs[2] as i32),
                            simd.splat(inputs[3] as i32),
                        ];
                        for (panel, sums) in tile.iter_mut().enumerate() {
                            for (half, sum) in sums.iter_mut().enumerate() {
                                let (base, mut words) =
                                    (panels.as_ptr().wrapping_add(panel * steps), simd.splat(0));
                                for entry in 0..BLOCK {
                                    // SAFETY: each offset is that of one of a panel's steps.
                                    let weights =
                                        unsafe { (*base.byte_add(offsets[entry] as usize))[half] };
                                    words = simd.add_words(
                                        words,
                                        simd.multiply_bytes(inputs[entry], weights),
                                    );
                                }
                                *sum = simd.pin(simd.add_word_pairs(*sum, words));
                            }
                        }
                    }
                    for (panel, more) in tile.into_iter().enumerate() {
                        let sums = &mut sums[panel * rows + row];
                        *sums = [simd.add(sums[0], more[0]), simd.add(sums[1], more[1])];
                    }
                }
            }
        });
    }
}
