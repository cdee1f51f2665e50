//! The backend of any 64-bit Arm CPU.

use qkernels::tiled::{Candidate, InstructionSet, Matrix};

use crate::byte_pairs::BytePairs;
use crate::staged;
use crate::vector::{Extensions, Neon};
use crate::words::LongWords;

/// No extension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline;

impl Extensions for Baseline {}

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
