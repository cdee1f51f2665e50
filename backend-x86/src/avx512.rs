//! AVX-512, with and without VNNI. It needs no VBMI, which the first such CPUs lack.

use std::arch::asm;

use bytemuck::{cast, pod_read_unaligned as read};
use qkernels::tiled::{
    ByteDot, Bytes, Candidate, CodeDot, InstructionSet, Matrix, Pair, Simd, WordMultiplier,
    WordPanels, Words,
};
use qkernels::{Grid, Table};

use super::intrinsics::*;
use crate::avx2::Avx2;
use crate::crossed_words::CrossedWords;
use crate::macros::instructions;
use crate::saturating::{self, Saturating};

/// The indices that transpose a 4x4 matrix.
const TRANSPOSE: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

const EVEN_WORDS: [u16; 32] = [
    0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42, 44, 46, 48,
    50, 52, 54, 56, 58, 60, 62,
];

/// The inputs and outputs from which a layer outweighs the terms of crossed words.
const LEAST_CROSSED: usize = 64;

/// Proof that the CPU has AVX-512, and VNNI if that is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512<const VNNI: bool>(Avx2, HasAvx512<VNNI>);

impl<const VNNI: bool> Avx512<VNNI> {
    pub(crate) fn new() -> Option<Self> {
        Some(Self(Avx2::new()?, HasAvx512::detect()?))
    }

    instructions! {
        fn join(self, low: &[u8], high: &[u8]) -> __m512i { opaque(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(read(&low[..32])), read(&high[..32]))) }

        fn interleave(self, pixels: [&[u8]; 4]) -> Pair<Self> {
            // Each quarter of a vector gets four channels of all four pixels, and transposes them.
            let (first, second) = (self.join(pixels[0], pixels[1]), self.join(pixels[2], pixels[3]));
            let low: __m512i = cast([0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27]);
            let (high, transpose) = (self.add(low, self.splat(4)), cast([TRANSPOSE; 4]));
            [
                _mm512_shuffle_epi8(opaque(_mm512_permutex2var_epi32(first, low, second)), transpose),
                _mm512_shuffle_epi8(opaque(_mm512_permutex2var_epi32(first, high, second)), transpose),
            ]
        }

        // For the byte at bit `shift` of each word: the word of `table` that holds its entry.
        fn entry_pairs(self, table: &Table, words: __m512i, shift: i32) -> __m512i {
            let [a, b, c, d]: [__m512i; 4] = read(table);
            let indices = _mm512_srl_epi16(words, _mm_cvtsi32_si128(shift + 1));
            let upper_half = _mm512_test_epi16_mask(words, _mm512_set1_epi16(0x80 << shift));
            _mm512_mask_blend_epi16(upper_half, _mm512_permutex2var_epi16(a, indices, b), _mm512_permutex2var_epi16(c, indices, d))
        }
    }
}

impl InstructionSet for Avx512<true> {
    const NAME: &'static str = "avx512-vnni";
    type Base = Avx512<false>;
    type Dot = Bytes<Self>;
    type WordProduct = Words<Self>;

    fn base(self) -> Self::Base {
        Avx512(self.0, self.1.without_vnni())
    }

    fn dot(self) -> Self::Dot {
        Bytes(self)
    }

    fn word_product(self) -> Self::WordProduct {
        Words(self)
    }

    fn special_words(self, weights: &Matrix<'_>) -> Option<Box<dyn WordMultiplier<Self>>> {
        let gains =
            self.1.has_spare_adders() && weights.depth.min(weights.outputs) >= LEAST_CROSSED;
        let product = CrossedWords::<_, true>(self, self.0);
        gains.then(|| Box::new(WordPanels::new(self, product, weights)) as _)
    }
}

impl InstructionSet for Avx512<false> {
    const NAME: &'static str = "avx512";
    type Base = Self;
    type Dot = Words<Self>;
    // Crossed words would gain nothing: these cores add on the same two ports that multiply.
    type WordProduct = Words<Self>;

    fn base(self) -> Self {
        self
    }

    fn dot(self) -> Self::Dot {
        Words(self)
    }

    fn word_product(self) -> Self::WordProduct {
        Words(self)
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        saturating::candidates(self, weights)
    }
}

impl Saturating for Avx512<false> {
    #[inline(always)]
    fn avx2(self) -> Avx2 {
        self.0
    }

    instructions! {
        fn multiply_bytes(self, unsigned: __m512i, signed: __m512i) -> __m512i { _mm512_maddubs_epi16(unsigned, signed) }
        fn xor(self, a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
    }
}

impl ByteDot for Avx512<true> {
    instructions! {
        fn dot_bytes(self, sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i { _mm512_dpbusd_epi32(sum, unsigned, signed) }
    }

    #[inline(always)]
    fn interleave_bytes(self, pixels: [&[u8]; 4]) -> Pair<Self> {
        self.interleave(pixels)
    }
}

impl CodeDot for Avx512<true> {
    const SUMS_IN_WORDS: bool = false;

    #[inline(always)]
    fn add_products(self, sums: __m512i, codes: __m512i, inputs: __m512i) -> __m512i {
        self.dot_bytes(sums, codes, inputs)
    }
}

impl CodeDot for Avx512<false> {
    const SUMS_IN_WORDS: bool = true;

    #[inline(always)]
    fn add_products(self, sums: __m512i, codes: __m512i, inputs: __m512i) -> __m512i {
        self.add_byte_products(sums, codes, inputs)
    }
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const LANES: usize = 16;
    const TILE_ROWS: usize = 12;
    // Cores with one 512-bit multiplier peak at 32, and those with two at 64. Without VNNI each product needs an add.
    const WORD_MACS_PER_CYCLE: f64 = if VNNI { 40.0 } else { 30.0 };

    type Ints = __m512i;
    type Floats = __m512;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.1.enable(body)
    }

    #[inline(always)]
    fn interleave_words(self, low: &[u8], high: &[u8]) -> Pair<Self> {
        self.interleave([low, &[0; 32], high, &[0; 32]])
    }

    #[inline(always)]
    fn prefetch_to_write(self, address: *const u8) {
        // SAFETY: every CPU with AVX2 takes the instruction, which never faults.
        unsafe {
            asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn store_half(self, bytes: __m512i, half: usize, target: &mut [u8]) {
        let (halves, mask): ([__m256i; 2], _) = (cast(bytes), (1u64 << target.len().min(32)) - 1);
        // SAFETY: `self` proves the instruction, which touches only the bytes of the mask: those of `target`.
        unsafe { _mm256_mask_storeu_epi8(target.as_mut_ptr().cast(), mask as u32, halves[half]) }
    }

    #[inline(always)]
    fn store_floats(self, values: __m512, target: &mut [f32]) {
        let mask = (1u32 << target.len().min(16)) - 1;
        // SAFETY: `self` proves the instruction, which touches only the floats of the mask: those of `target`.
        unsafe { _mm512_mask_storeu_ps(target.as_mut_ptr(), mask as u16, values) }
    }

    instructions! {
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn splat(self, value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn add(self, a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn sub(self, a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn mul(self, a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn shift_left(self, a: __m512i, bits: i32) -> __m512i { _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits)) }
        fn shift_right(self, a: __m512i, bits: i32) -> __m512i { _mm512_sra_epi32(a, _mm_cvtsi32_si128(bits)) }

        fn and(self, a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn max_signed(self, a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi32(a, b) }
        fn max_unsigned(self, a: __m512i, b: __m512i) -> __m512i { _mm512_max_epu32(a, b) }
        fn low_bytes(self, a: __m512i) -> __m512i { cast([_mm512_cvtepi32_epi8(a); 4]) }
        fn low_words(self, pair: Pair<Self>) -> __m512i { _mm512_permutex2var_epi16(pair[0], cast(EVEN_WORDS), pair[1]) }
        fn add_words(self, a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn sub_words(self, a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi16(a, b) }
        fn shift_words_left(self, a: __m512i, bits: i32) -> __m512i { _mm512_sll_epi16(a, _mm_cvtsi32_si128(bits)) }
        fn dot_words(self, sum: __m512i, a: __m512i, b: __m512i) -> __m512i { if VNNI { _mm512_dpwssd_epi32(sum, a, b) } else { self.add(sum, _mm512_madd_epi16(a, b)) } }

        fn max_bytes(self, a: __m512i, b: __m512i) -> __m512i { _mm512_max_epu8(a, b) }
        fn widen_to_ints(self, bytes: &[u8]) -> __m512i { _mm512_cvtepu8_epi32(read(&bytes[..16])) }
        fn widen_to_words(self, bytes: &[u8]) -> __m512i { _mm512_cvtepu8_epi16(read(&bytes[..32])) }
        fn zip(self, a: __m512i, b: __m512i) -> Pair<Self> {
            let low: __m512i = cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
            [opaque(_mm512_permutex2var_epi32(a, low, b)), opaque(_mm512_permutex2var_epi32(a, self.add(low, self.splat(8)), b))]
        }
        fn lookup(self, table: &Table, bytes: __m512i) -> __m512i {
            // Permutes move words, so fetch two neighbouring entries for each byte and choose by its lowest bit.
            const ODD_PLACES: u64 = 0xaaaa_aaaa_aaaa_aaaa;
            let (even, odd) = (self.entry_pairs(table, bytes, 0), self.entry_pairs(table, bytes, 8));
            let first = _mm512_mask_blend_epi8(ODD_PLACES, even, self.shift_words_left(odd, 8));
            let second = _mm512_mask_blend_epi8(ODD_PLACES, _mm512_srl_epi16(even, _mm_cvtsi32_si128(8)), odd);
            _mm512_mask_blend_epi8(_mm512_test_epi8_mask(bytes, _mm512_set1_epi8(1)), first, second)
        }

        fn splat_float(self, value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn settle(self, a: __m512) -> __m512 { cast(opaque(cast(a))) }
        fn to_floats(self, a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn add_floats(self, a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul_floats(self, a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div_floats(self, a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn greater(self, a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn lesser(self, a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn any_nan(self, values: [__m512; 4]) -> bool {
            let [a, b, c, d] = values;
            _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, b) | _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(c, d) != 0
        }
        fn round_to_bytes(self, steps: [__m512; 4], grid: Grid) -> __m512i {
            // Only an upper bound is needed: NaN and huge negatives convert to the lowest integer.
            let ([a, b, c, d], high) = (steps, _mm512_set1_ps(255.0));
            self.round_moderate_to_bytes([_mm512_min_ps(high, a), _mm512_min_ps(high, b), _mm512_min_ps(high, c), _mm512_min_ps(high, d)], grid)
        }
        fn round_moderate_to_bytes(self, steps: [__m512; 4], grid: Grid) -> __m512i {
            let ([a, b, c, d], zero) = (steps, _mm512_set1_epi16(grid.zero_point().into()));
            let first = _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b)), zero);
            let second = _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(c), _mm512_cvtps_epi32(d)), zero);
            let bytes = _mm512_max_epu8(_mm512_packus_epi16(first, second), _mm512_set1_epi8(grid.min() as i8));
            let bytes = _mm512_min_epu8(bytes, _mm512_set1_epi8(grid.max() as i8));
            _mm512_permutexvar_epi32(self.widen_to_ints(&TRANSPOSE), bytes)
        }
    }
}
