//! NEON's vector operations, which every Arm backend shares.

use std::arch::aarch64::*;

use bytemuck::{cast, pod_read_unaligned as read};
use qkernels::tiled::{CodeDot, ROUNDER, Simd};
use qkernels::{Grid, Table};

/// The output channels of a panel.
pub(crate) const CHANNELS: usize = 8;

/// A 32-bit lane for each channel of a panel.
pub(crate) type Lanes = [int32x4_t; 2];

/// Proof that the CPU has some extensions of NEON.
pub(crate) trait Extensions: Copy + Send + Sync + 'static {
    /// As in [`CodeDot`], and so is the method.
    const SUMS_IN_WORDS: bool;

    fn add_products(self, sums: int32x4_t, codes: int8x16_t, inputs: int8x16_t) -> int32x4_t;
}

/// NEON with the extensions `E`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon<E>(pub E);

/// Declares inlined functions whose bodies may use NEON's instructions on registers.
macro_rules! instructions {
    ($($(#[$attribute:meta])* $visibility:vis fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        $(#[$attribute])*
        #[inline(always)]
        #[allow(unused_unsafe, reason = "which instructions are safe depends on the version of Rust")]
        $visibility fn $name($($parameters)*) -> $result {
            // SAFETY: this is compiled only for targets that have NEON, and no instruction reads memory.
            unsafe { $body }
        }
    )*};
}
pub(crate) use instructions;

impl<E: Extensions> CodeDot for Neon<E> {
    const SUMS_IN_WORDS: bool = E::SUMS_IN_WORDS;

    instructions! {
        fn add_products(self, sums: int32x4_t, codes: int32x4_t, inputs: int32x4_t) -> int32x4_t {
            self.0.add_products(sums, cast(codes), cast(inputs))
        }
        fn add_sums(self, total: int32x4_t, sums: int32x4_t) -> int32x4_t {
            if E::SUMS_IN_WORDS { vpadalq_s16(total, cast(sums)) } else { vaddq_s32(total, sums) }
        }
    }
}

impl<E: Extensions> Simd for Neon<E> {
    const LANES: usize = 4;
    // Sixteen sums leave a register for each row's inputs, which the multiplies take by lane.
    const TILE_ROWS: usize = 8;
    // That of `dot_words`: four instructions for eight products.
    const WORD_MACS_PER_CYCLE: f64 = 3.4;
    const TWINS_SPAN_A_PAIR: bool = true;

    type Ints = int32x4_t;
    type Floats = float32x4_t;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // Nothing needs enabling, but a function of its own gives each loop all the registers.
        #[inline(never)]
        fn apart<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        apart(body)
    }

    // `smlal` adds one product to each lane, so the twins stay apart.
    #[inline(always)]
    fn twins(self, first: Lanes, second: Lanes) -> Lanes {
        [self.low_words(first), self.low_words(second)]
    }

    instructions! {
        fn splat(self, value: i32) -> int32x4_t { vdupq_n_s32(value) }
        fn add(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { vaddq_s32(a, b) }
        fn sub(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { vsubq_s32(a, b) }
        fn mul(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { vmulq_s32(a, b) }
        fn shift_left(self, a: int32x4_t, bits: i32) -> int32x4_t { vshlq_s32(a, vdupq_n_s32(bits)) }
        fn shift_right(self, a: int32x4_t, bits: i32) -> int32x4_t { vshlq_s32(a, vdupq_n_s32(-bits)) }

        fn and(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { vandq_s32(a, b) }
        fn max_signed(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { vmaxq_s32(a, b) }
        fn max_unsigned(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vmaxq_u32(cast(a), cast(b))) }
        fn low_bytes(self, a: int32x4_t) -> int32x4_t { cast(vqtbl1q_u8(cast(a), cast(vdupq_n_u32(0x0c08_0400)))) }
        fn low_words(self, pair: Lanes) -> int32x4_t { cast(vuzp1q_s16(cast(pair[0]), cast(pair[1]))) }
        fn splat_twins(self, both: i32) -> Lanes {
            // Taken from one register, these become the lanes of the multiplies.
            let both = vreinterpret_s16_s32(vdup_n_s32(both));
            [cast(vdupq_lane_s16::<0>(both)), cast(vdupq_lane_s16::<1>(both))]
        }
        fn dot_twins(self, sums: Lanes, a: Lanes, b: Lanes) -> Lanes {
            add_products(add_products(sums, cast(a[0]), cast(b[0])), cast(a[1]), cast(b[1]))
        }
        fn add_words(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vaddq_s16(cast(a), cast(b))) }
        fn sub_words(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vsubq_s16(cast(a), cast(b))) }
        fn shift_words_left(self, a: int32x4_t, bits: i32) -> int32x4_t { cast(vshlq_s16(cast(a), vdupq_n_s16(bits as i16))) }
        fn dot_words(self, sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            let (a, b) = (cast(a), cast(b));
            vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        }

        fn max_bytes(self, a: int32x4_t, b: int32x4_t) -> int32x4_t { cast(vmaxq_u8(cast(a), cast(b))) }
        fn widen_to_ints(self, bytes: &[u8]) -> int32x4_t {
            // One shuffle, in which an index past the table gives zero.
            let spread: [u32; 4] = [0xffff_ff00, 0xffff_ff01, 0xffff_ff02, 0xffff_ff03];
            cast(vqtbl1q_u8(cast(vdupq_n_u32(read(&bytes[..4]))), cast(spread)))
        }
        fn widen_to_words(self, bytes: &[u8]) -> int32x4_t { cast(vmovl_u8(read(&bytes[..8]))) }
        fn interleave_words(self, low: &[u8], high: &[u8]) -> Lanes {
            let (low, high) = (cast(self.widen_to_words(low)), cast(self.widen_to_words(high)));
            [cast(vzip1q_u16(low, high)), cast(vzip2q_u16(low, high))]
        }
        fn lookup(self, table: &Table, bytes: int32x4_t) -> int32x4_t {
            // An instruction covers a quarter of the table, and leaves the other bytes as they are.
            let [first, second, third, fourth]: [uint8x16x4_t; 4] = read(table);
            let bytes = cast(bytes);
            let mut entries = vqtbl4q_u8(first, bytes);
            entries = vqtbx4q_u8(entries, second, veorq_u8(bytes, vdupq_n_u8(64)));
            entries = vqtbx4q_u8(entries, third, veorq_u8(bytes, vdupq_n_u8(128)));
            cast(vqtbx4q_u8(entries, fourth, veorq_u8(bytes, vdupq_n_u8(192))))
        }

        fn splat_float(self, value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn to_floats(self, a: int32x4_t) -> float32x4_t { vcvtq_f32_s32(a) }
        fn add_floats(self, a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn mul_floats(self, a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div_floats(self, a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        // Neither `fmax` nor `fmaxnm` gives the second operand for NaN and for two zeros.
        fn greater(self, a: float32x4_t, b: float32x4_t) -> float32x4_t { vbslq_f32(vcgtq_f32(a, b), a, b) }
        fn lesser(self, a: float32x4_t, b: float32x4_t) -> float32x4_t { vbslq_f32(vcltq_f32(a, b), a, b) }
        fn any_nan(self, values: [float32x4_t; 4]) -> bool {
            let [a, b, c, d] = values;
            vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))).is_nan()
        }
        fn round_to_bytes(self, steps: [float32x4_t; 4], grid: Grid) -> int32x4_t {
            let ([a, b, c, d], bounds) = (steps, grid.steps());
            let first = vuzp1q_u16(round_within(a, bounds), round_within(b, bounds));
            let second = vuzp1q_u16(round_within(c, bounds), round_within(d, bounds));
            cast(vaddq_u8(vuzp1q_u8(cast(first), cast(second)), vdupq_n_u8(grid.zero_point())))
        }
        fn round_moderate_to_bytes(self, steps: [float32x4_t; 4], grid: Grid) -> int32x4_t {
            let ([a, b, c, d], zero) = (steps, vdupq_n_s16(grid.zero_point().into()));
            let first = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a)), vcvtnq_s32_f32(b)), zero);
            let second = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(c)), vcvtnq_s32_f32(d)), zero);
            let bytes = vqmovun_high_s16(vqmovun_s16(first), second);
            cast(vminq_u8(vmaxq_u8(bytes, vdupq_n_u8(grid.min())), vdupq_n_u8(grid.max())))
        }
    }
}

instructions! {
    pub(crate) fn add_products(sums: Lanes, a: int16x8_t, b: int16x8_t) -> Lanes {
        [vmlal_s16(sums[0], vget_low_s16(a), vget_low_s16(b)), vmlal_high_s16(sums[1], a, b)]
    }

    /// Leaves the bounded and rounded steps, modulo 256, in the lowest byte of each lane.
    fn round_within(steps: float32x4_t, [low, high]: [f32; 2]) -> uint16x8_t {
        // `fmaxnm` turns a quiet NaN into the bound. Steps are results of arithmetic, so none signals.
        let bounded = vminq_f32(vmaxnmq_f32(steps, vdupq_n_f32(low)), vdupq_n_f32(high));
        cast(vaddq_f32(bounded, vdupq_n_f32(ROUNDER)))
    }
}
