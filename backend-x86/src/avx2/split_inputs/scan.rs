//! Finds the inputs of a band that could take a 16-bit sum out of range, and moves them aside.
//!
//! A *block* is 1, 2, 4 or 8 steps of four inputs. The first two inputs of every step share one 16-bit
//! sum, and the last two another: the block's two *lanes*.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, pod_read_unaligned as read};
use qkernels::tiled::{Simd, vectorized};

use crate::avx2::Avx2;
use crate::macros::instructions;

/// One input that was moved out of a band, alone among the four of its step.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Remainder {
    pub row: u32,
    pub step: u32,
    pub inputs: u32,
}

/// Cycles for a vector of inputs and one panel: in blocks of 1, 2, 4 and 8 steps.
const BLOCK_CYCLES: [f32; 4] = [17.2, 14.6, 13.2, 11.8];
/// The same as magnitudes and signs.
const SIGN_CYCLES: f32 = 20.0;
/// Cycles to find a remainder, and to apply it to one panel.
const REMAINDER_CYCLES: [f32; 2] = [60.0, 4.0];

#[derive(Clone, Copy)]
pub(super) struct Scan<const SIGNED: bool> {
    pub simd: Avx2,
    /// The byte that counts as zero; 0 unless `SIGNED`.
    pub centre: u8,
}

impl<const SIGNED: bool> Scan<SIGNED> {
    /// What a lane's inputs of one sign may sum to: 256 * 128 and 127 * 255 are within 2^15.
    const BOUND: i16 = if SIGNED { 127 } else { 256 };

    instructions! {
        fn centred(self, bytes: __m256i) -> __m256i { if SIGNED { _mm256_sub_epi8(bytes, _mm256_set1_epi8(self.centre as i8)) } else { bytes } }

        fn lane_totals(self, magnitudes: __m256i, block: usize) -> __m256i {
            let mut totals = _mm256_maddubs_epi16(magnitudes, _mm256_set1_epi8(1));
            if block >= 2 {
                totals = _mm256_add_epi16(totals, _mm256_shuffle_epi32::<0b10_11_00_01>(totals));
            }
            if block >= 4 {
                totals = _mm256_add_epi16(totals, _mm256_shuffle_epi32::<0b01_00_11_10>(totals));
            }
            if block >= 8 {
                totals = _mm256_add_epi16(totals, _mm256_permute2x128_si256::<1>(totals, totals));
            }
            totals
        }

        // All ones in each word whose lane breaks the bound.
        fn over_bound(self, bytes: __m256i, block: usize) -> __m256i {
            let centre = _mm256_set1_epi8(self.centre as i8);
            let totals = if SIGNED {
                _mm256_max_epi16(self.lane_totals(_mm256_subs_epu8(bytes, centre), block), self.lane_totals(_mm256_subs_epu8(centre, bytes), block))
            } else {
                self.lane_totals(bytes, block)
            };
            _mm256_cmpgt_epi16(totals, _mm256_set1_epi16(Self::BOUND))
        }

        fn byte_mask(self, words: __m256i) -> u32 { _mm256_movemask_epi8(words) as u32 }

        fn total(self, row: &[u8]) -> i32 {
            let mut total = _mm_setzero_si128();
            for &bytes in row.as_chunks().0 {
                total = _mm_add_epi32(total, _mm_sad_epu8(_mm_cvtsi64_si128(i64::from_ne_bytes(bytes)), _mm_setzero_si128()));
            }
            _mm_cvtsi128_si32(total)
        }
    }

    /// The block, up to `longest`, that a sample of `inputs` shows to be fastest; none if [signs](super::signs) are faster.
    pub(super) fn best_block(self, inputs: &[u8], longest: usize, panels: usize) -> Option<usize> {
        let vectors = inputs.as_chunks::<32>().0;
        // The sample may cost a hundredth of the products. One too small to tell anything is left out.
        let affordable = vectors.len() * panels / 80;
        if affordable < 8 {
            return Some(2);
        }
        // An odd stride visits every part of a row.
        let stride = (vectors.len() / affordable.min(128)) | 1;
        let counts = vectorized!(self.simd, || {
            let mut counts = [self.simd.splat(0); 4];
            for vector in vectors.iter().step_by(stride) {
                for (level, count) in counts.iter_mut().enumerate() {
                    *count = self
                        .simd
                        .sub_words(*count, self.over_bound(read(vector), 1 << level));
                }
            }
            counts.map(|count| {
                bytemuck::cast::<_, [u16; 16]>(count)
                    .into_iter()
                    .sum::<u16>()
            })
        },);
        let (sampled, panels) = (vectors.len().div_ceil(stride).max(1) as f32, panels as f32);
        let levels = 0..=longest.ilog2() as usize;
        let cycles = |level: usize| {
            let share = f32::from(counts[level]) / (16.0 * sampled);
            // Where many lanes break the bound, they break it by several inputs.
            let remainders = share * (16 >> level) as f32 * (1.0 + 4.0 * share);
            panels * BLOCK_CYCLES[level]
                + remainders * (REMAINDER_CYCLES[0] + panels * REMAINDER_CYCLES[1])
        };
        levels
            .min_by(|&a, &b| cycles(a).total_cmp(&cycles(b)))
            .filter(|&level| cycles(level) < panels * SIGN_CYCLES)
            .map(|level| 1 << level)
    }

    /// Centres `inputs` into `split`, less the remainders, which it returns if they fit.
    pub(super) fn split<'a>(
        self,
        inputs: &[u8],
        stride: usize,
        block: usize,
        split: &mut [u8],
        remainders: &'a mut [Remainder],
    ) -> Option<&'a [Remainder]> {
        let count = match block {
            1 => self.split_blocks::<1>(inputs, stride, split, remainders),
            2 => self.split_blocks::<2>(inputs, stride, split, remainders),
            4 => self.split_blocks::<4>(inputs, stride, split, remainders),
            _ => self.split_blocks::<8>(inputs, stride, split, remainders),
        }?;
        Some(&remainders[..count])
    }

    fn split_blocks<const BLOCK: usize>(
        self,
        inputs: &[u8],
        stride: usize,
        split: &mut [u8],
        remainders: &mut [Remainder],
    ) -> Option<usize> {
        let (vectors, rest) = inputs.as_chunks::<32>();
        let mut last = [[self.centre; 32]];
        last[0][..rest.len()].copy_from_slice(rest);
        let (whole, after) = split.as_chunks_mut::<32>().0.split_at_mut(vectors.len());
        let mut count = 0;
        for (first, sources, targets) in [
            (0, vectors, whole),
            (vectors.len(), &last[..rest.len().min(1)], after),
        ] {
            let mut done = 0;
            while let Some((skipped, mut broken)) =
                self.copy_until_broken::<BLOCK>(&sources[done..], &mut targets[done..])
            {
                let index = done + skipped;
                while broken != 0 {
                    let (lane, place) = (
                        broken.trailing_zeros() as usize,
                        [32 * (first + index), stride],
                    );
                    count += self.relieve::<BLOCK>(
                        &sources[index],
                        lane,
                        &mut targets[index],
                        place,
                        &mut remainders[count..],
                    )?;
                    broken &= broken - 1;
                }
                done = index + 1;
            }
        }
        Some(count)
    }

    /// Centres vectors up to the first that breaks the bound. Returns that one, with a bit at the first byte of each such lane.
    fn copy_until_broken<const BLOCK: usize>(
        self,
        sources: &[[u8; 32]],
        targets: &mut [[u8; 32]],
    ) -> Option<(usize, u32)> {
        vectorized!(self.simd, move || {
            let lanes = const { u32::MAX as u64 / ((1 << (4 * BLOCK)) - 1) * 0b101 } as u32;
            for (index, (source, target)) in sources.iter().zip(targets).enumerate() {
                let bytes = read(source);
                *target = bytemuck::cast(self.centred(bytes));
                let broken = self.byte_mask(self.over_bound(bytes, BLOCK));
                if broken != 0 {
                    return Some((index, broken & lanes));
                }
            }
            None
        },)
    }

    /// Moves the largest inputs of the lane that starts at byte `lane` out, until it keeps the bound.
    #[inline(never)]
    fn relieve<const BLOCK: usize>(
        self,
        source: &[u8; 32],
        lane: usize,
        target: &mut [u8; 32],
        [offset, stride]: [usize; 2],
        remainders: &mut [Remainder],
    ) -> Option<usize> {
        let place = |index: usize| (lane + index / 2 * 4 + index % 2) % 32;
        let mut values = [0i32; 16];
        for (index, value) in values[..2 * BLOCK].iter_mut().enumerate() {
            *value = i32::from(source[place(index)]) - i32::from(self.centre);
        }
        let mut count = 0;
        for &sign in if SIGNED { &[1, -1][..] } else { &[1] } {
            let mut total: i32 = values[..2 * BLOCK]
                .iter()
                .map(|value| (sign * value).max(0))
                .sum();
            while total > i32::from(Self::BOUND) {
                let largest = (0..2 * BLOCK).fold(0, |largest, index| {
                    largest.max(sign * values[index] * 16 + index as i32)
                });
                let (index, moved) = (
                    largest as usize % 16,
                    (largest / 16).min(Self::BOUND.into()),
                );
                total -= moved;
                values[index] -= sign * moved;
                target[place(index)] = values[index] as u8;
                let position = offset + place(index);
                let inputs = u32::from((sign * moved) as u8) << (8 * (position % 4));
                *remainders.get_mut(count)? = Remainder {
                    row: (position / stride) as u32,
                    step: (position % stride / 4) as u32,
                    inputs,
                };
                count += 1;
            }
        }
        Some(count)
    }

    /// What cancels, in each row's sums, the 128 that was added to every weight.
    pub(super) fn row_starts(self, inputs: &[u8], stride: usize, starts: &mut [i32]) {
        let centres = (stride as i32).wrapping_mul(self.centre.into());
        vectorized!(self.simd, move || {
            for (start, row) in starts.iter_mut().zip(inputs.chunks_exact(stride)) {
                *start = centres.wrapping_sub(self.total(row)).wrapping_mul(128);
            }
        },);
    }
}
