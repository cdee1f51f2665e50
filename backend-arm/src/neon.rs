//! The backend of any 64-bit Arm CPU.

use std::arch::aarch64::*;

use bytemuck::cast;
use qkernels::tiled::{Candidate, InstructionSet, Matrix};

use crate::byte_pairs::BytePairs;
use crate::staged;
use crate::vector::{Extensions, Neon, instructions};
use crate::words::LongWords;

/// No extension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline;

impl Extensions for Baseline {
    const SUMS_IN_WORDS: bool = true;

    instructions! {
        fn add_products(self, sums: int32x4_t, codes: int8x16_t, inputs: int8x16_t) -> int32x4_t {
            let (low, high) = (vmull_s8(vget_low_s8(codes), vget_low_s8(inputs)), vmull_high_s8(codes, inputs));
            cast(vaddq_s16(cast(sums), vpaddq_s16(low, high)))
        }
    }
}

impl InstructionSet for Neon<Baseline> {
    const NAME: &'static str = "neon";
    type Base = Self;
    type Dot = LongWords;
    type WordProduct = LongWords;

    fn base(self) -> Self {
        self
    }

    fn dot(self) -> LongWords {
        LongWords
    }

    fn word_product(self) -> LongWords {
        LongWords
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        Vec::from_iter(staged::candidate(BytePairs, weights))
    }
}
