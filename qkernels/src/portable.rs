//! The backend for any CPU, on the 128-bit vectors of `wide`.

use std::sync::Arc;

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, i32x8, u8x16, u32x4};

use crate::tiled::{CodeDot, InstructionSet, Pair, ROUNDER, Simd, Words, backend};
use crate::{Backend, Grid};

/// The backend for any CPU.
pub fn portable() -> Arc<dyn Backend> {
    // SAFETY: the vectors have four lanes, and the products are the drivers' own.
    unsafe { backend(Portable) }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

impl InstructionSet for Portable {
    const NAME: &'static str = "portable";
    type Base = Self;
    type Dot = Words<Self>;
    type WordProduct = Words<Self>;

    fn base(self) -> Self {
        self
    }

    fn word_product(self) -> Self::WordProduct {
        Words(self)
    }

    fn dot(self) -> Self::Dot {
        Words(self)
    }
}

#[inline(always)]
fn words(vector: i32x4) -> i16x8 {
    cast(vector)
}

#[inline(always)]
fn widen<const N: usize>(bytes: &[u8]) -> i16x8 {
    let mut padded = [0; 16];
    padded[..N].copy_from_slice(&bytes[..N]);
    i16x8::from_u8x16_low(u8x16::from_array(padded))
}

impl CodeDot for Portable {
    const SUMS_IN_WORDS: bool = true;

    #[inline(always)]
    fn add_products(self, sums: i32x4, codes: i32x4, inputs: i32x4) -> i32x4 {
        let (codes, inputs) = (words(codes), words(inputs));
        let even = (codes & i16x8::splat(0xff)) * ((inputs << 8) >> 8);
        cast(words(sums) + even + (codes >> 8) * (inputs >> 8))
    }
}

impl Simd for Portable {
    const LANES: usize = 4;
    const TILE_ROWS: usize = 4;
    const WORD_MACS_PER_CYCLE: f64 = 9.0;

    type Ints = i32x4;
    type Floats = f32x4;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    crate::operations! {
        fn splat(self, value: i32) -> i32x4 { i32x4::splat(value) }
        fn add(self, a: i32x4, b: i32x4) -> i32x4 { a + b }
        fn sub(self, a: i32x4, b: i32x4) -> i32x4 { a - b }
        fn mul(self, a: i32x4, b: i32x4) -> i32x4 { a * b }
        fn shift_left(self, a: i32x4, bits: i32) -> i32x4 { a << bits }
        fn shift_right(self, a: i32x4, bits: i32) -> i32x4 { a >> bits }

        fn and(self, a: i32x4, b: i32x4) -> i32x4 { a & b }
        fn max_signed(self, a: i32x4, b: i32x4) -> i32x4 { a.max(b) }
        fn max_unsigned(self, a: i32x4, b: i32x4) -> i32x4 { cast(cast::<_, u32x4>(a).max(cast(b))) }
        fn low_bytes(self, a: i32x4) -> i32x4 {
            let bytes = words(self.low_words([a & i32x4::splat(0xff); 2]));
            cast(u8x16::narrow_i16x8(bytes, bytes))
        }
        fn low_words(self, pair: Pair<Self>) -> i32x4 { cast(i16x8::from_i32x8_truncate(cast(pair))) }
        fn add_words(self, a: i32x4, b: i32x4) -> i32x4 { cast(words(a) + words(b)) }
        fn sub_words(self, a: i32x4, b: i32x4) -> i32x4 { cast(words(a) - words(b)) }
        fn shift_words_left(self, a: i32x4, bits: i32) -> i32x4 { cast(words(a) << bits) }
        fn dot_words(self, sum: i32x4, a: i32x4, b: i32x4) -> i32x4 { sum + words(a).dot(words(b)) }

        fn max_bytes(self, a: i32x4, b: i32x4) -> i32x4 { cast(cast::<_, u8x16>(a).max(cast(b))) }
        fn widen_to_ints(self, bytes: &[u8]) -> i32x4 { cast(widen::<4>(bytes).interleave_low(i16x8::splat(0))) }
        fn widen_to_words(self, bytes: &[u8]) -> i32x4 { cast(widen::<8>(bytes)) }
        fn interleave_words(self, low: &[u8], high: &[u8]) -> Pair<Self> {
            let (low, high) = (widen::<8>(low), widen::<8>(high));
            cast([low.interleave_low(high), low.interleave_high(high)])
        }

        fn splat_float(self, value: f32) -> f32x4 { f32x4::splat(value) }
        fn to_floats(self, a: i32x4) -> f32x4 { f32x4::from_i32x4(a) }
        fn add_floats(self, a: f32x4, b: f32x4) -> f32x4 { a + b }
        fn mul_floats(self, a: f32x4, b: f32x4) -> f32x4 { a * b }
        fn div_floats(self, a: f32x4, b: f32x4) -> f32x4 { a / b }
        fn greater(self, a: f32x4, b: f32x4) -> f32x4 { a.simd_gt(b).select(a, b) }
        fn lesser(self, a: f32x4, b: f32x4) -> f32x4 { a.simd_lt(b).select(a, b) }
        fn any_nan(self, values: [f32x4; 4]) -> bool {
            (values[0].is_nan() | values[1].is_nan() | values[2].is_nan() | values[3].is_nan()).any()
        }
        fn round_to_bytes(self, steps: [f32x4; 4], grid: Grid) -> i32x4 {
            let [low, high] = grid.steps().map(f32x4::splat);
            let rounder = f32x4::splat(ROUNDER);
            let round = |steps| cast::<_, i32x4>(self.lesser(self.greater(steps, low), high) + rounder) - cast::<_, i32x4>(rounder);
            let narrow = |a, b| i16x8::from_i32x8_saturate(cast::<_, i32x8>([round(a), round(b)])) + i16x8::splat(grid.zero_point().into());
            cast(u8x16::narrow_i16x8(narrow(steps[0], steps[1]), narrow(steps[2], steps[3])))
        }
    }
}
