//! The dot-product extension, whose `sdot` takes signed bytes on both sides.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{cast, pod_read_unaligned as read};
use qkernels::tiled::{Band, Candidate, Dot, InstructionSet, Matrix};

use crate::bindings::{
    qlower_dotprod_multiply_signed, qlower_dotprod_multiply_unsigned, qlower_dotprod_sum_taps,
};
use crate::bounds::{check_taps, checked_rows};
use crate::neon::Baseline;
use crate::staged::{self, Product};
use crate::vector::{Extensions, Lanes, Neon, instructions};
use crate::words::LongWords;

/// Proof that the CPU has `sdot`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DotProd(());

impl DotProd {
    pub(crate) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

impl Extensions for DotProd {
    const SUMS_IN_WORDS: bool = false;

    #[inline(always)]
    fn add_products(self, mut sums: int32x4_t, codes: int8x16_t, inputs: int8x16_t) -> int32x4_t {
        // SAFETY: `self` proves the instruction, which touches only these registers.
        unsafe {
            asm!(".arch_extension dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) codes, in(vreg) inputs, options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }
}

impl InstructionSet for Neon<DotProd> {
    const NAME: &'static str = "neon-dotprod";
    type Base = Neon<Baseline>;
    type Dot = DotProd;
    type WordProduct = LongWords;

    fn base(self) -> Neon<Baseline> {
        Neon(Baseline)
    }

    fn dot(self) -> DotProd {
        self.0
    }

    fn word_product(self) -> LongWords {
        LongWords
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        Vec::from_iter(staged::candidate(self.0, weights))
    }
}

/// Centres a band once, for all its panels.
impl Product for DotProd {
    const NAME: &'static str = "signed bytes";
    const RUN: usize = 4;
    const STEP: usize = 4;
    const CENTRE: u8 = 128;
    const MACS_PER_CYCLE: f64 = 32.0;

    fn multiply_staged(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        let inputs = checked_rows(band, 4 * panel.len(), sums);
        // SAFETY: `self` proves the instruction, and the rows and their sums are in bounds.
        unsafe {
            qlower_dotprod_multiply_signed(
                inputs.cast(),
                band.stride,
                band.rows,
                panel.as_ptr().cast(),
                panel.len(),
                sums.as_mut_ptr().cast(),
            )
        }
    }
}

/// Centres the inputs as it reads them, which is cheaper where there are few panels.
impl<E: Extensions> Dot<Neon<E>> for DotProd {
    const NAMES: [&'static str; 2] = ["bytes", "depthwise bytes"];
    const DEPTH: usize = 4;
    // One `eor` for eight `sdot`, and a pass over the panel for the sums' start.
    const MACS_PER_CYCLE: f64 = 27.0;

    fn multiply(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        let inputs = checked_rows(band, 4 * panel.len(), sums);
        // SAFETY: `self` proves the instruction, and the rows and their sums are in bounds.
        unsafe {
            qlower_dotprod_multiply_unsigned(
                inputs,
                band.stride,
                band.rows,
                panel.as_ptr().cast(),
                panel.len(),
                sums.as_mut_ptr().cast(),
            )
        }
    }

    instructions! {
        /// Only `sum_taps` reads the result, and takes it less 128.
        fn interleave(self, pixels: [&[u8]; 4]) -> Lanes {
            let (upper, lower) = (zip_centred(pixels[0], pixels[1]), zip_centred(pixels[2], pixels[3]));
            [cast(vzip1q_u16(upper, lower)), cast(vzip2q_u16(upper, lower))]
        }
    }

    fn sum_taps(
        self,
        inputs: &[Lanes],
        offsets: &[usize],
        stride: usize,
        weights: &[Lanes],
        sums: &mut [Lanes],
    ) {
        check_taps(inputs, offsets, stride, weights, sums);
        // SAFETY: `self` proves the instruction, and every tap has weights and an input for each of `sums`.
        unsafe {
            qlower_dotprod_sum_taps(
                inputs.as_ptr().cast(),
                offsets.as_ptr(),
                stride * size_of::<Lanes>(),
                weights.as_ptr().cast(),
                weights.len(),
                sums.as_mut_ptr().cast(),
                sums.len(),
            )
        }
    }
}

instructions! {
    fn zip_centred(first: &[u8], second: &[u8]) -> uint16x8_t {
        let unused = vdup_n_u8(0);
        let zipped = vzip1q_u8(vcombine_u8(read(&first[..8]), unused), vcombine_u8(read(&second[..8]), unused));
        cast(veorq_u8(zipped, vdupq_n_u8(0x80)))
    }
}
