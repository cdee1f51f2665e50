//! Exact products by `vpmaddubsw`, for CPUs without VNNI.
//!
//! That instruction is their fastest, but saturates at 16 bits. Two multipliers use it all the same, each after moving
//! whatever could saturate into a remainder.

mod split_inputs;
mod split_weights;

use qkernels::tiled::{Candidate, Matrix, Simd};

use crate::avx2::Avx2;

/// Vectors with that instruction. Every method must be `#[inline(always)]`.
pub(crate) trait Saturating: Simd {
    /// Inputs are scanned 32 at a time, however wide the products are.
    fn avx2(self) -> Avx2;
    /// Each word is the saturated sum of two products of bytes.
    fn multiply_bytes(self, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// Adds such products to the words of `sums`.
    #[inline(always)]
    fn add_byte_products(
        self,
        sums: Self::Ints,
        unsigned: Self::Ints,
        signed: Self::Ints,
    ) -> Self::Ints {
        self.pin(self.add_words(sums, self.multiply_bytes(unsigned, signed)))
    }

    /// Adds each two words to a lane of `sum`.
    #[inline(always)]
    fn add_word_pairs(self, sum: Self::Ints, words: Self::Ints) -> Self::Ints {
        self.dot_words(sum, words, self.splat(0x0001_0001))
    }

    /// The same, where no register is left for the ones.
    #[inline(always)]
    fn add_word_pairs_tightly(self, sum: Self::Ints, words: Self::Ints) -> Self::Ints {
        self.add_word_pairs(sum, words)
    }

    /// Keeps `a` in a register at this point. Left alone, the compiler reorders additions into trees that need more
    /// registers than there are.
    #[inline(always)]
    fn pin(self, a: Self::Ints) -> Self::Ints {
        bytemuck::cast(self.settle(bytemuck::cast(a)))
    }
}

/// The multiply-adds in a cycle on `S`, for a kernel that does so many on AVX2.
fn rate<S: Simd>(on_avx2: f64) -> f64 {
    on_avx2 * S::WORD_MACS_PER_CYCLE / Avx2::WORD_MACS_PER_CYCLE
}

pub(crate) fn candidates<'a, S: Saturating>(
    simd: S,
    weights: &'a Matrix<'a>,
) -> Vec<Candidate<'a, S>> {
    if !weights.fits_bytes {
        return Vec::new();
    }
    let mut candidates = vec![split_inputs::candidate(simd, weights)];
    if !weights.compact {
        candidates.push(split_weights::candidate(simd, weights));
    }
    candidates
}
