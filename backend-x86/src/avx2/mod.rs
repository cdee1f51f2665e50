//! AVX2.

mod vector;

use qkernels::tiled::{Candidate, CodeDot, InstructionSet, Matrix, Words};

use crate::crossed_words::CrossedWords;
use crate::saturating::Saturating;

/// Proof that the CPU has AVX2.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn new() -> Option<Self> {
        is_x86_feature_detected!("avx2").then_some(Self(()))
    }
}

impl InstructionSet for Avx2 {
    const NAME: &'static str = "avx2";
    type Base = Self;
    type Dot = Words<Self>;
    type WordProduct = CrossedWords<Self, false>;

    fn base(self) -> Self {
        self
    }

    fn word_product(self) -> Self::WordProduct {
        CrossedWords(self, self)
    }

    fn dot(self) -> Self::Dot {
        Words(self)
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        crate::saturating::candidates(self, weights)
    }
}

impl CodeDot for Avx2 {
    const SUMS_IN_WORDS: bool = true;

    #[inline(always)]
    fn add_products(self, sums: Self::Ints, codes: Self::Ints, inputs: Self::Ints) -> Self::Ints {
        self.add_byte_products(sums, codes, inputs)
    }
}
