//! SIMD128's vector operations. Each is one that x86 and Arm have too, since engines expand the others into many.
//! The relaxed instructions are left alone: their results depend on the CPU.

use std::arch::wasm32::*;

use bytemuck::pod_read_unaligned as read;
use qkernels::Grid;
use qkernels::tiled::{CodeDot, InstructionSet, Pair, ROUNDER, Simd, Words};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd128;

impl InstructionSet for Simd128 {
    const NAME: &'static str = "simd128";
    type Base = Self;
    type Dot = Words<Self>;
    type WordProduct = Words<Self>;

    qkernels::operations! {
        fn base(self) -> Self { self }
        fn dot(self) -> Words<Self> { Words(self) }
        fn word_product(self) -> Words<Self> { Words(self) }
    }
}

impl CodeDot for Simd128 {
    const SUMS_IN_WORDS: bool = false;

    #[inline(always)]
    fn add_products(self, sums: v128, codes: v128, inputs: v128) -> v128 {
        let even = self.dot_words(
            sums,
            v128_and(codes, u16x8_splat(0xff)),
            i16x8_shr(i16x8_shl(inputs, 8), 8),
        );
        self.dot_words(even, u16x8_shr(codes, 8), i16x8_shr(inputs, 8))
    }
}

impl Simd for Simd128 {
    const LANES: usize = 4;
    // On x86 an engine leaves a program fewer than 16 registers.
    const TILE_ROWS: usize = 4;
    const WORD_MACS_PER_CYCLE: f64 = 11.0;

    type Ints = v128;
    type Floats = v128;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // An engine optimizes a hot function only from its next call on, and allots registers best in a small one.
        #[inline(never)]
        fn apart<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        apart(body)
    }

    qkernels::operations! {
        fn splat(self, value: i32) -> v128 { i32x4_splat(value) }
        fn add(self, a: v128, b: v128) -> v128 { i32x4_add(a, b) }
        fn sub(self, a: v128, b: v128) -> v128 { i32x4_sub(a, b) }
        fn mul(self, a: v128, b: v128) -> v128 { i32x4_mul(a, b) }
        fn shift_left(self, a: v128, bits: i32) -> v128 { i32x4_shl(a, bits as u32) }
        fn shift_right(self, a: v128, bits: i32) -> v128 { i32x4_shr(a, bits as u32) }

        fn and(self, a: v128, b: v128) -> v128 { v128_and(a, b) }
        fn max_signed(self, a: v128, b: v128) -> v128 { i32x4_max(a, b) }
        fn max_unsigned(self, a: v128, b: v128) -> v128 { u32x4_max(a, b) }
        fn low_bytes(self, a: v128) -> v128 { i8x16_swizzle(a, u32x4_splat(0x0c08_0400)) }
        fn low_words(self, pair: Pair<Self>) -> v128 { i16x8_shuffle::<0, 2, 4, 6, 8, 10, 12, 14>(pair[0], pair[1]) }
        fn add_words(self, a: v128, b: v128) -> v128 { i16x8_add(a, b) }
        fn sub_words(self, a: v128, b: v128) -> v128 { i16x8_sub(a, b) }
        fn shift_words_left(self, a: v128, bits: i32) -> v128 { i16x8_shl(a, bits as u32) }
        fn dot_words(self, sum: v128, a: v128, b: v128) -> v128 { i32x4_add(sum, i32x4_dot_i16x8(a, b)) }

        fn max_bytes(self, a: v128, b: v128) -> v128 { u8x16_max(a, b) }
        fn widen_to_ints(self, bytes: &[u8]) -> v128 { u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(u32x4_splat(read(&bytes[..4])))) }
        fn widen_to_words(self, bytes: &[u8]) -> v128 {
            // SAFETY: the slice has the eight bytes that are read.
            unsafe { u16x8_load_extend_u8x8(bytes[..8].as_ptr()) }
        }
        fn interleave_words(self, low: &[u8], high: &[u8]) -> Pair<Self> {
            let (low, high) = (self.widen_to_words(low), self.widen_to_words(high));
            [i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(low, high), i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(low, high)]
        }
        fn zip(self, a: v128, b: v128) -> Pair<Self> { [i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)] }

        fn splat_float(self, value: f32) -> v128 { f32x4_splat(value) }
        fn to_floats(self, a: v128) -> v128 { f32x4_convert_i32x4(a) }
        fn add_floats(self, a: v128, b: v128) -> v128 { f32x4_add(a, b) }
        fn mul_floats(self, a: v128, b: v128) -> v128 { f32x4_mul(a, b) }
        fn div_floats(self, a: v128, b: v128) -> v128 { f32x4_div(a, b) }
        fn greater(self, a: v128, b: v128) -> v128 { f32x4_pmax(b, a) }
        fn lesser(self, a: v128, b: v128) -> v128 { f32x4_pmin(b, a) }
        fn any_nan(self, values: [v128; 4]) -> bool {
            let [a, b, c, d] = values;
            v128_any_true(v128_or(v128_or(f32x4_ne(a, a), f32x4_ne(b, b)), v128_or(f32x4_ne(c, c), f32x4_ne(d, d))))
        }
        fn round_to_bytes(self, steps: [v128; 4], grid: Grid) -> v128 {
            // Above the lower bound the sum's bits grow with the steps, so narrowing supplies an upper one.
            let (low, origin) = (f32x4_splat(grid.steps()[0]), ROUNDER.to_bits() as i32 - i32::from(grid.zero_point()));
            let round = |steps| i32x4_sub(f32x4_add(self.greater(steps, low), f32x4_splat(ROUNDER)), i32x4_splat(origin));
            let words = |first: usize| i16x8_narrow_i32x4(round(steps[first]), round(steps[first + 1]));
            u8x16_min(u8x16_narrow_i16x8(words(0), words(2)), u8x16_splat(grid.max()))
        }
    }
}
