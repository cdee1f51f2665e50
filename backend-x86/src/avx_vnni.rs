//! AVX-VNNI: AVX2 with dot products of bytes and of words.

use bytemuck::pod_read_unaligned as read;
use qkernels::tiled::{ByteDot, Bytes, CodeDot, InstructionSet, Pair, Simd, Square, Words};
use qkernels::{Grid, Table};

use super::intrinsics::*;
use crate::avx2::Avx2;
use crate::macros::instructions;

/// Proof that the CPU has AVX-VNNI.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AvxVnni(Avx2, HasAvxVnni);

impl AvxVnni {
    pub(crate) fn new() -> Option<Self> {
        Some(Self(Avx2::new()?, HasAvxVnni::detect()?))
    }
}

impl InstructionSet for AvxVnni {
    const NAME: &'static str = "avx-vnni";
    type Base = Avx2;
    type Dot = Bytes<Self>;
    type WordProduct = Words<Self>;

    fn base(self) -> Avx2 {
        self.0
    }

    fn dot(self) -> Self::Dot {
        Bytes(self)
    }

    fn word_product(self) -> Self::WordProduct {
        Words(self)
    }
}

impl ByteDot for AvxVnni {
    instructions! {
        fn dot_bytes(self, sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i { _mm256_dpbusd_avx_epi32(sum, unsigned, signed) }
        fn interleave_bytes(self, pixels: [&[u8]; 4]) -> Pair<Self> {
            let even = _mm256_set_m128i(read(&pixels[2][..16]), read(&pixels[0][..16]));
            let odd = _mm256_set_m128i(read(&pixels[3][..16]), read(&pixels[1][..16]));
            // Each half then holds four channels: their words of pixels 0 and 1, and those of 2 and 3.
            let low = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_unpacklo_epi8(even, odd));
            let high = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_unpackhi_epi8(even, odd));
            let by_channel = _mm256_broadcastsi128_si256(read(&[0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]));
            [_mm256_shuffle_epi8(low, by_channel), _mm256_shuffle_epi8(high, by_channel)]
        }
    }
}

impl CodeDot for AvxVnni {
    const SUMS_IN_WORDS: bool = false;

    #[inline(always)]
    fn add_products(self, sums: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
        self.dot_bytes(sums, codes, inputs)
    }
}

/// Declares operations that are AVX2's.
macro_rules! as_in_avx2 {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self, $($parameter: $type),*) -> $result {
            self.0.$name($($parameter),*)
        }
    )*};
}

impl Simd for AvxVnni {
    const LANES: usize = 8;
    // Twelve sums cover the latency of two dot products a cycle, and leave four registers for operands.
    const TILE_ROWS: usize = 6;
    const WORD_MACS_PER_CYCLE: f64 = 28.0;

    type Ints = __m256i;
    type Floats = __m256;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        self.1.enable(body)
    }

    instructions! {
        fn dot_words(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i { _mm256_dpwssd_avx_epi32(sum, a, b) }
    }

    as_in_avx2! {
        fn prefetch(address: *const u8) -> ();

        fn splat(value: i32) -> __m256i;
        fn add(a: __m256i, b: __m256i) -> __m256i;
        fn sub(a: __m256i, b: __m256i) -> __m256i;
        fn mul(a: __m256i, b: __m256i) -> __m256i;
        fn shift_left(a: __m256i, bits: i32) -> __m256i;
        fn shift_right(a: __m256i, bits: i32) -> __m256i;

        fn and(a: __m256i, b: __m256i) -> __m256i;
        fn max_signed(a: __m256i, b: __m256i) -> __m256i;
        fn max_unsigned(a: __m256i, b: __m256i) -> __m256i;
        fn low_bytes(a: __m256i) -> __m256i;
        fn low_words(pair: Pair<Self>) -> __m256i;
        fn add_words(a: __m256i, b: __m256i) -> __m256i;
        fn sub_words(a: __m256i, b: __m256i) -> __m256i;
        fn shift_words_left(a: __m256i, bits: i32) -> __m256i;

        fn max_bytes(a: __m256i, b: __m256i) -> __m256i;
        fn widen_to_ints(bytes: &[u8]) -> __m256i;
        fn widen_to_words(bytes: &[u8]) -> __m256i;
        fn interleave_words(low: &[u8], high: &[u8]) -> Pair<Self>;
        fn transpose(square: &mut Square<Self>) -> ();
        fn lookup(table: &Table, bytes: __m256i) -> __m256i;

        fn splat_float(value: f32) -> __m256;
        fn settle(a: __m256) -> __m256;
        fn to_floats(a: __m256i) -> __m256;
        fn add_floats(a: __m256, b: __m256) -> __m256;
        fn mul_floats(a: __m256, b: __m256) -> __m256;
        fn div_floats(a: __m256, b: __m256) -> __m256;
        fn greater(a: __m256, b: __m256) -> __m256;
        fn lesser(a: __m256, b: __m256) -> __m256;
        fn any_nan(values: [__m256; 4]) -> bool;
        fn round_to_bytes(steps: [__m256; 4], grid: Grid) -> __m256i;
        fn round_moderate_to_bytes(steps: [__m256; 4], grid: Grid) -> __m256i;
    }
}
