//! AVX2's vector operations.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::pod_read_unaligned as read;
use qkernels::tiled::{Pair, Simd, Square};
use qkernels::{Grid, Table};

use super::Avx2;
use crate::macros::instructions;
use crate::saturating::Saturating;

/// Keeps `vector` in a register at this point. Left alone, the compiler merges shuffles into slower ones,
/// and reorders additions into trees that need more registers than there are.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut vector: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

/// Adds each two words, with the ones read from memory because no register is left for them.
#[inline]
#[target_feature(enable = "avx2")]
fn widened(mut words: __m256i) -> __m256i {
    #[repr(align(32))]
    struct Ones(#[expect(dead_code, reason = "the instruction reads it")] [i16; 16]);
    static ONES: Ones = Ones([1; 16]);
    // SAFETY: the instruction reads the 32 bytes of `ONES`.
    unsafe {
        asm!("vpmaddwd {0}, {0}, [{1}]", inout(ymm_reg) words, in(reg) &raw const ONES, options(pure, readonly, nostack, preserves_flags))
    };
    words
}

impl Saturating for Avx2 {
    #[inline(always)]
    fn avx2(self) -> Self {
        self
    }

    instructions! {
        fn multiply_bytes(self, unsigned: __m256i, signed: __m256i) -> __m256i { _mm256_maddubs_epi16(unsigned, signed) }
        fn xor(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn add_word_pairs_tightly(self, sum: __m256i, words: __m256i) -> __m256i { self.add(sum, widened(words)) }
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const TILE_ROWS: usize = 6;
    const WORD_MACS_PER_CYCLE: f64 = 22.0;

    type Ints = __m256i;
    type Floats = __m256;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where the CPU has AVX2.
        unsafe { enabled(body) }
    }

    instructions! {
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn splat(self, value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn add(self, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn sub(self, a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi32(a, b) }
        fn mul(self, a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn shift_left(self, a: __m256i, bits: i32) -> __m256i { _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn shift_right(self, a: __m256i, bits: i32) -> __m256i { _mm256_sra_epi32(a, _mm_cvtsi32_si128(bits)) }

        fn and(self, a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn max_signed(self, a: __m256i, b: __m256i) -> __m256i { _mm256_max_epi32(a, b) }
        fn max_unsigned(self, a: __m256i, b: __m256i) -> __m256i { _mm256_max_epu32(a, b) }
        fn low_bytes(self, a: __m256i) -> __m256i {
            let halves = _mm256_shuffle_epi8(a, _mm256_set1_epi32(0x0c08_0400));
            _mm256_castsi128_si256(_mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves)))
        }
        fn low_words(self, pair: Pair<Self>) -> __m256i {
            let low = _mm256_set1_epi32(0xffff);
            _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(_mm256_and_si256(pair[0], low), _mm256_and_si256(pair[1], low)))
        }
        fn add_words(self, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi16(a, b) }
        fn sub_words(self, a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi16(a, b) }
        fn shift_words_left(self, a: __m256i, bits: i32) -> __m256i { _mm256_sll_epi16(a, _mm_cvtsi32_si128(bits)) }
        fn dot_words(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) }

        fn max_bytes(self, a: __m256i, b: __m256i) -> __m256i { _mm256_max_epu8(a, b) }
        fn widen_to_ints(self, bytes: &[u8]) -> __m256i { _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read(&bytes[..8]))) }
        fn widen_to_words(self, bytes: &[u8]) -> __m256i { _mm256_cvtepu8_epi16(read(&bytes[..16])) }
        fn interleave_words(self, low: &[u8], high: &[u8]) -> Pair<Self> {
            // Both halves of a vector get all the bytes, since moves between halves are slow.
            let (low, high) = (_mm256_broadcastsi128_si256(read(&low[..16])), _mm256_broadcastsi128_si256(read(&high[..16])));
            let widen = _mm256_or_si256(_mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), _mm256_set1_epi16(i16::MIN));
            [_mm256_shuffle_epi8(pinned(_mm256_unpacklo_epi8(low, high)), widen), _mm256_shuffle_epi8(pinned(_mm256_unpackhi_epi8(low, high)), widen)]
        }
        fn transpose(self, square: &mut Square<Self>) -> () {
            let mut halves = [square[0]; 8];
            for first in [0, 4] {
                let [a, b, c, d] = [square[first], square[first + 1], square[first + 2], square[first + 3]];
                let (low, high) = ([_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)], [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)]);
                (halves[first], halves[first + 1]) = (_mm256_unpacklo_epi64(low[0], low[1]), _mm256_unpackhi_epi64(low[0], low[1]));
                (halves[first + 2], halves[first + 3]) = (_mm256_unpacklo_epi64(high[0], high[1]), _mm256_unpackhi_epi64(high[0], high[1]));
            }
            for line in 0..4 {
                square[line] = _mm256_permute2x128_si256::<0x20>(halves[line], halves[line + 4]);
                square[line + 4] = _mm256_permute2x128_si256::<0x31>(halves[line], halves[line + 4]);
            }
        }
        fn lookup(self, table: &Table, bytes: __m256i) -> __m256i {
            // Shuffle each sixteenth of the table by the low four bits, and choose by the high ones.
            let low = _mm256_and_si256(bytes, _mm256_set1_epi8(0x8f_u8 as i8));
            let high = _mm256_xor_si256(low, _mm256_set1_epi8(i8::MIN));
            let mut parts = [bytes; 8];
            for (index, part) in parts.iter_mut().enumerate() {
                let below = _mm256_broadcastsi128_si256(read(&table[16 * index..][..16]));
                let above = _mm256_broadcastsi128_si256(read(&table[16 * index + 128..][..16]));
                *part = _mm256_or_si256(_mm256_shuffle_epi8(below, low), _mm256_shuffle_epi8(above, high));
            }
            for (count, bit) in [(4, _mm256_slli_epi16::<1>(bytes)), (2, _mm256_slli_epi16::<2>(bytes)), (1, _mm256_slli_epi16::<3>(bytes))] {
                for index in 0..count {
                    parts[index] = _mm256_blendv_epi8(parts[index], parts[index + count], bit);
                }
            }
            parts[0]
        }

        fn splat_float(self, value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn settle(self, a: __m256) -> __m256 { _mm256_castsi256_ps(pinned(_mm256_castps_si256(a))) }
        fn to_floats(self, a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn add_floats(self, a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul_floats(self, a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div_floats(self, a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn greater(self, a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn lesser(self, a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn any_nan(self, values: [__m256; 4]) -> bool {
            let [a, b, c, d] = values;
            _mm256_movemask_ps(_mm256_or_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(c, d))) != 0
        }
        fn round_to_bytes(self, steps: [__m256; 4], grid: Grid) -> __m256i {
            // Only an upper bound is needed: NaN and huge negatives convert to the lowest integer.
            let ([a, b, c, d], high) = (steps, _mm256_set1_ps(255.0));
            self.round_moderate_to_bytes([_mm256_min_ps(high, a), _mm256_min_ps(high, b), _mm256_min_ps(high, c), _mm256_min_ps(high, d)], grid)
        }
        fn round_moderate_to_bytes(self, steps: [__m256; 4], grid: Grid) -> __m256i {
            let ([a, b, c, d], zero) = (steps, _mm256_set1_epi16(grid.zero_point().into()));
            let first = _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)), zero);
            let second = _mm256_adds_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d)), zero);
            let bytes = _mm256_max_epu8(_mm256_packus_epi16(first, second), _mm256_set1_epi8(grid.min() as i8));
            let bytes = _mm256_min_epu8(bytes, _mm256_set1_epi8(grid.max() as i8));
            let (low, high) = (_mm256_castsi256_si128(bytes), _mm256_extracti128_si256::<1>(bytes));
            _mm256_setr_m128i(_mm_unpacklo_epi32(low, high), _mm_unpackhi_epi32(low, high))
        }
    }
}
