//! Finds the inputs of a band that could take a 16-bit sum out of range, and moves them aside.
//!
//! A *block* is 1, 2, 4 or 8 steps of four inputs. The first two inputs of every step share one 16-bit
//! sum, and the last two another: the block's two *lanes*.

use std::arch::x86_64::*;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, pod_read_unaligned as read};
use qkernels::tiled::{Simd, vectorized};

use super::choice::Shares;
use super::norms::Limits;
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

#[derive(Clone, Copy)]
pub(super) struct Scan<'a, const SIGNED: bool> {
    pub simd: Avx2,
    /// The byte that counts as zero; 0 unless `SIGNED`.
    pub centre: u8,
    /// The steps in a row.
    pub steps: usize,
    pub limits: &'a Limits,
}

impl Avx2 {
    instructions! {
        // The sum of a row of whole 8-byte groups, each byte counting for at most `ceiling`.
        pub(super) fn total(self, row: &[u8], ceiling: u8) -> i32 {
            let (mut total, ceiling, (wide, rest)) = (_mm_setzero_si128(), _mm_set1_epi8(ceiling as i8), row.as_chunks::<16>());
            for bytes in wide {
                total = _mm_add_epi32(total, _mm_sad_epu8(_mm_min_epu8(read(bytes), ceiling), _mm_setzero_si128()));
            }
            if let Some(&bytes) = rest.first_chunk() {
                total = _mm_add_epi32(total, _mm_sad_epu8(_mm_min_epu8(_mm_cvtsi64_si128(i64::from_ne_bytes(bytes)), ceiling), _mm_setzero_si128()));
            }
            _mm_cvtsi128_si32(_mm_add_epi32(total, _mm_unpackhi_epi64(total, total)))
        }
    }
}

impl<const SIGNED: bool> Scan<'_, SIGNED> {
    /// What a lane's inputs of one sign may sum to: 256 * 128 and 127 * 255 are within 2^15.
    const BOUND: i16 = if SIGNED { 127 } else { 256 };

    instructions! {
        fn centred(self, bytes: __m256i) -> __m256i { if SIGNED { _mm256_sub_epi8(bytes, _mm256_set1_epi8(self.centre as i8)) } else { bytes } }

        // Each word of a block gets its lane's total, by `add`.
        fn across(self, mut words: __m256i, block: usize, add: impl Fn(__m256i, __m256i) -> __m256i) -> __m256i {
            if block >= 2 {
                words = add(words, _mm256_shuffle_epi32::<0b10_11_00_01>(words));
            }
            if block >= 4 {
                words = add(words, _mm256_shuffle_epi32::<0b01_00_11_10>(words));
            }
            if block >= 8 {
                words = add(words, _mm256_permute2x128_si256::<1>(words, words));
            }
            words
        }

        fn add_saturating(self, a: __m256i, b: __m256i) -> __m256i { _mm256_adds_epu16(a, b) }

        // All ones in each word whose lane has inputs of one sign that sum past the bound.
        fn over_bound(self, bytes: __m256i, block: usize) -> __m256i {
            let (centre, ones) = (_mm256_set1_epi8(self.centre as i8), _mm256_set1_epi8(1));
            let totals = if SIGNED {
                let [above, below] = [_mm256_subs_epu8(bytes, centre), _mm256_subs_epu8(centre, bytes)];
                _mm256_max_epi16(self.totals(_mm256_maddubs_epi16(above, ones), block), self.totals(_mm256_maddubs_epi16(below, ones), block))
            } else {
                self.totals(_mm256_maddubs_epi16(bytes, ones), block)
            };
            _mm256_cmpgt_epi16(totals, _mm256_set1_epi16(Self::BOUND))
        }

        // The same by the rule for such a block, for the vector that starts at this step of a row.
        fn broken(self, bytes: __m256i, block: usize, step: usize) -> __m256i {
            if !Self::by_norm(block) {
                return self.over_bound(bytes, block);
            }
            let magnitudes = _mm256_abs_epi8(self.centred(bytes));
            let squares = _mm256_or_si256(_mm256_maddubs_epi16(magnitudes, magnitudes), self.over_bound(bytes, 1));
            let limits = read(bytemuck::cast_slice(&self.limits.0[block / 8][step..][..8]));
            let fits = _mm256_cmpeq_epi16(_mm256_max_epu16(self.totals(squares, block), limits), limits);
            _mm256_xor_si256(fits, _mm256_set1_epi8(-1))
        }

        fn lane_sums(self, signed: __m256i, block: usize) -> __m256i {
            self.across(_mm256_maddubs_epi16(_mm256_set1_epi8(1), signed), block, #[inline(always)] |a, b| self.simd.add_words(a, b))
        }

        fn byte_mask(self, words: __m256i) -> u32 { _mm256_movemask_epi8(words) as u32 }
    }

    #[inline(always)]
    fn totals(self, words: __m256i, block: usize) -> __m256i {
        self.across(
            words,
            block,
            #[inline(always)]
            |a, b| self.add_saturating(a, b),
        )
    }

    /// Whether such blocks are bounded by their [norms](super::norms), and only their pairs by their sums.
    pub(super) const fn by_norm(block: usize) -> bool {
        SIGNED && block >= 4
    }

    /// The shares in about `count` vectors of `inputs`, and how many those were. Blocks past `longest` count as safe.
    pub(super) fn sample(self, inputs: &[u8], count: usize, longest: usize) -> (Shares, usize) {
        let vectors = inputs.as_chunks::<32>().0;
        // An odd stride visits every part of a row.
        let stride = (vectors.len() / count) | 1;
        let (mut counts, mut live) = ([0; 4], 0);
        vectorized!(self.simd, || {
            let (mut words, mut step, advance) =
                ([self.simd.splat(0); 4], 0, 8 * stride % self.steps);
            for vector in vectors.iter().step_by(stride) {
                for (level, words) in words.iter_mut().enumerate() {
                    if 1 << level <= longest {
                        *words = self
                            .simd
                            .sub_words(*words, self.broken(read(vector), 1 << level, step));
                    }
                }
                live += self.simd.live_steps(read(vector)).count_ones();
                step = if step + advance < self.steps {
                    step + advance
                } else {
                    step + advance - self.steps
                };
            }
            for (count, words) in counts.iter_mut().zip(words) {
                *count = bytemuck::cast::<_, [u16; 16]>(words)
                    .into_iter()
                    .map(u32::from)
                    .sum();
            }
        });
        let sampled = vectors.len().div_ceil(stride).max(1);
        let [a, b, c, d] = counts;
        (
            [a, b, c, d, 2 * live].map(|count| count as f32 / (16 * sampled) as f32),
            sampled,
        )
    }

    /// Centres `inputs` into `split`, less the remainders, which it returns if they fit.
    pub(super) fn split<'a>(
        self,
        inputs: &[u8],
        block: usize,
        split: &mut [u8],
        remainders: &'a mut [Remainder],
    ) -> Option<&'a mut [Remainder]> {
        let count = match block {
            1 => self.split_blocks::<1>(inputs, split, remainders),
            2 => self.split_blocks::<2>(inputs, split, remainders),
            4 => self.split_blocks::<4>(inputs, split, remainders),
            _ => self.split_blocks::<8>(inputs, split, remainders),
        }?;
        Some(&mut remainders[..count])
    }

    fn split_blocks<const BLOCK: usize>(
        self,
        inputs: &[u8],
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
            while let Some((skipped, mut broken)) = self.copy_until_broken::<BLOCK>(
                &sources[done..],
                &mut targets[done..],
                first + done,
            ) {
                let index = done + skipped;
                while broken != 0 {
                    let (lane, place) = (broken.trailing_zeros() as usize, 32 * (first + index));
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
        first: usize,
    ) -> Option<(usize, u32)> {
        vectorized!(self.simd, move || {
            let lanes = const { u32::MAX as u64 / ((1 << (4 * BLOCK)) - 1) * 0b101 } as u32;
            let (mut step, advance) = if Self::by_norm(BLOCK) {
                (8 * first % self.steps, 8 % self.steps)
            } else {
                (0, 0)
            };
            for (index, (source, target)) in sources.iter().zip(targets).enumerate() {
                let bytes = read(source);
                *target = bytemuck::cast(self.centred(bytes));
                let broken = self.byte_mask(self.broken(bytes, BLOCK, step));
                step = if step + advance < self.steps {
                    step + advance
                } else {
                    step + advance - self.steps
                };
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
        offset: usize,
        remainders: &mut [Remainder],
    ) -> Option<usize> {
        let place = |index: usize| (lane + index / 2 * 4 + index % 2) % 32;
        let mut values = [0i32; 16];
        for (index, value) in values[..2 * BLOCK].iter_mut().enumerate() {
            *value = i32::from(source[place(index)]) - i32::from(self.centre);
        }
        let (mut count, stride) = (0, 4 * self.steps);
        // Moves up to the bound out of the input that `size` finds largest among these, and returns how much.
        let mut shed = |values: &mut [i32; 16], among: Range<usize>, size: fn(i32) -> i32| {
            let index = among.fold(0, |largest, index| {
                largest.max(size(values[index]) * 16 + index as i32)
            }) as usize
                % 16;
            let moved = values[index].clamp(-i32::from(Self::BOUND), Self::BOUND.into());
            values[index] -= moved;
            target[place(index)] = values[index] as u8;
            let (position, stride) = ((offset + place(index)) as u32, stride as u32);
            let inputs = u32::from(moved as u8) << (8 * (position % 4));
            *remainders.get_mut(count)? = Remainder {
                row: position / stride,
                step: position % stride / 4,
                inputs,
            };
            count += 1;
            Some(moved)
        };
        let summed = if Self::by_norm(BLOCK) { 2 } else { 2 * BLOCK };
        let sides: [fn(i32) -> i32; 2] = [|value| value.max(0), |value| (-value).max(0)];
        for among in (0..2 * BLOCK)
            .step_by(summed)
            .map(|first| first..first + summed)
        {
            for side in &sides[..1 + usize::from(SIGNED)] {
                let mut total: i32 = values[among.clone()].iter().map(|&value| side(value)).sum();
                while total > i32::from(Self::BOUND) {
                    total -= shed(&mut values, among.clone(), *side)?.abs();
                }
            }
        }
        if Self::by_norm(BLOCK) {
            let limit = self.limits.0[BLOCK / 8]
                [((offset + lane) as u32 % stride as u32 / 4) as usize][lane / 2 % 2];
            let mut squares: i32 = values.iter().map(|value| value * value).sum();
            while squares > i32::from(limit) {
                squares -= shed(&mut values, 0..2 * BLOCK, i32::abs)?.pow(2);
            }
        }
        Some(count)
    }

    /// What cancels, in each row's sums, the 128 that was added to every weight.
    pub(super) fn row_starts(self, inputs: &[u8], starts: &mut [i32]) {
        let centres = (4 * self.steps as i32).wrapping_mul(self.centre.into());
        vectorized!(self.simd, move || {
            for (start, row) in starts.iter_mut().zip(inputs.chunks_exact(4 * self.steps)) {
                *start = centres
                    .wrapping_sub(self.simd.total(row, u8::MAX))
                    .wrapping_mul(128);
            }
        });
    }

    /// The same in the words of each block of `split`, whose sums would not fit otherwise. The rows' `starts` then have
    /// only the remainders to cancel.
    pub(super) fn word_starts(
        self,
        split: &[u8],
        block: usize,
        words: &mut [i32],
        remainders: &[Remainder],
        starts: &mut [i32],
    ) {
        vectorized!(self.simd, move || {
            for (vector, words) in split
                .as_chunks::<32>()
                .0
                .iter()
                .zip(words.chunks_exact_mut(8 / block))
            {
                let sums = self
                    .simd
                    .shift_words_left(self.lane_sums(read(vector), block), 7);
                let lanes: [i32; 8] = bytemuck::cast(self.simd.sub_words(self.simd.splat(0), sums));
                words[words.len() - 1] = lanes[4];
                words[0] = lanes[0];
            }
        });
        starts.fill(0);
        for remainder in remainders {
            let moved: i32 = remainder
                .inputs
                .to_le_bytes()
                .iter()
                .map(|&byte| i32::from(byte as i8))
                .sum();
            starts[remainder.row as usize] =
                starts[remainder.row as usize].wrapping_sub(128 * moved);
        }
    }
}
