//! AVX2.
//!
//! Its byte multiply, `vpmaddubsw`, is the fastest but saturates at 16 bits. Two multipliers use it all
//! the same, each after moving whatever could saturate into a remainder.

mod crossed_words;
mod split_inputs;
mod split_weights;
mod vector;

use qkernels::tiled::{Candidate, InstructionSet, Matrix, Words};

use crossed_words::CrossedWords;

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
    type WordProduct = CrossedWords;

    fn base(self) -> Self {
        self
    }

    fn word_product(self) -> CrossedWords {
        CrossedWords(self)
    }

    fn dot(self) -> Self::Dot {
        Words(self)
    }

    fn candidates<'a>(self, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, Self>> {
        if !weights.fits_bytes {
            return Vec::new();
        }
        vec![
            split_inputs::candidate(self, weights),
            split_weights::candidate(self, weights),
        ]
    }
}
