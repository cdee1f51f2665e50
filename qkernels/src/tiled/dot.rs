//! Dot products that are exact for any operands, and the one on words that every instruction set has.

use super::{Band, Pair, Simd, multiply_tiles, sum_taps};

/// The micro-kernels of one dot-product instruction. Each enables its own instruction set.
pub trait Dot<S: Simd>: Copy + Send + Sync + 'static {
    /// The kernel's name in profiles, for a dense and for a depthwise convolution.
    const NAMES: [&'static str; 2];
    /// The products in a lane: 2 of words, or 4 of unsigned inputs and signed weights.
    const DEPTH: usize;
    /// The multiply-adds that a typical core sustains in a cycle, for the cost model.
    const MACS_PER_CYCLE: f64;

    /// Sets `sums[r]` to row `r` of `band` times `panel`.
    fn multiply(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]);

    /// Gives lane `i` of the pair byte `i` of the first `DEPTH` pixels. It must be `#[inline(always)]`.
    fn interleave(self, pixels: [&[u8]; 4]) -> Pair<S>;

    /// Sets `sums[x]` to the sum over taps of `inputs[offsets[tap] + x * stride]` times `weights[tap]`.
    fn sum_taps(
        self,
        inputs: &[Pair<S>],
        offsets: &[usize],
        stride: usize,
        weights: &[Pair<S>],
        sums: &mut [Pair<S>],
    );
}

/// The dot product of 16-bit operands.
#[derive(Clone, Copy, Debug)]
pub struct Words<S>(pub S);

impl<S: Simd> Dot<S> for Words<S> {
    const NAMES: [&'static str; 2] = ["words", "depthwise words"];
    const DEPTH: usize = 2;
    const MACS_PER_CYCLE: f64 = S::WORD_MACS_PER_CYCLE;

    fn multiply(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let simd = self.0;
        simd.vectorize(
            #[inline(always)]
            || {
                multiply_tiles(
                    simd,
                    band,
                    panel,
                    sums,
                    #[inline(always)]
                    |sum, a, b| simd.dot_words(sum, a, b),
                )
            },
        );
    }

    #[inline(always)]
    fn interleave(self, pixels: [&[u8]; 4]) -> Pair<S> {
        self.0.interleave_words(pixels[0], pixels[1])
    }

    fn sum_taps(
        self,
        inputs: &[Pair<S>],
        offsets: &[usize],
        stride: usize,
        weights: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        let simd = self.0;
        simd.vectorize(
            #[inline(always)]
            || {
                sum_taps::<S>(
                    inputs,
                    offsets,
                    stride,
                    weights,
                    sums,
                    #[inline(always)]
                    |sum, a, b| simd.dot_words(sum, a, b),
                )
            },
        );
    }
}
