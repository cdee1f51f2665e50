//! Dot products that are exact for any operands: on words, which every instruction set has, and on bytes.

use super::simd::inlined;
use super::{Band, Pair, Simd, Target, fused, multiply_tiles, sliding, tile};
use crate::{IntConv, IntConvKernel};

/// The micro-kernels of one dot-product instruction. Each enables its own instruction set.
pub trait Dot<S: Simd>: Copy + Send + Sync + 'static {
    /// The kernel's name in profiles, for a dense and for a depthwise convolution.
    const NAMES: [&'static str; 2];
    /// The products in a lane: 2 of words, or 4 of unsigned inputs and signed weights.
    const DEPTH: usize;
    /// The multiply-adds that a typical core sustains in a cycle, for the cost model.
    const MACS_PER_CYCLE: f64;
    /// The vectors of channels that it multiplies even for one channel, for the cost model.
    const LEAST_VECTORS: usize = 2;

    /// Sets `sums[r]` to row `r` of `band` times `panel`.
    fn multiply(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]);

    /// The same where only the first vector of each pair is needed.
    fn multiply_narrow(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        self.multiply(band, panel, sums);
    }

    /// Multiplies likewise and finishes the sums from registers. Returns false, with nothing done, if it cannot.
    fn multiply_into(
        self,
        _band: Band<'_>,
        _panel: &[Pair<S>],
        _target: &mut Target<'_, S>,
    ) -> bool {
        false
    }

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

    /// A depthwise kernel that is faster than the general one, if there is one for this layer.
    fn special_depthwise(self, _layer: &Checked<'_>) -> Option<Box<dyn IntConvKernel>> {
        None
    }
}

/// A depthwise layer of 8-bit weights that has passed its checks. Only the drivers can make one.
pub struct Checked<'a>(pub(super) &'a IntConv<'a>);

/// The dot product of 16-bit operands.
#[derive(Clone, Copy, Debug)]
pub struct Words<S>(pub S);

impl<S: Simd> Dot<S> for Words<S> {
    const NAMES: [&'static str; 2] = ["words", "depthwise words"];
    const DEPTH: usize = 2;
    const MACS_PER_CYCLE: f64 = S::WORD_MACS_PER_CYCLE;

    fn multiply(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_words(sum, a, b));
        multiply_tiles::<S, 2>(self.0, band, panel, sums, dot);
    }

    fn multiply_narrow(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_words(sum, a, b));
        multiply_tiles::<S, 1>(self.0, band, panel, sums, dot);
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
        let dot = inlined!(move |sum, a, b| self.0.dot_words(sum, a, b));
        tile::sum_taps(self.0, inputs, offsets, stride, weights, sums, dot);
    }
}

/// Vector operations with a dot product of bytes that cannot saturate. Every method must be `#[inline(always)]`.
pub trait ByteDot: Simd {
    /// Adds to each lane of `sum` the four products of that lane's bytes.
    fn dot_bytes(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;

    /// `2 * LANES` bytes of each pixel: lane `i` of the pair gets byte `i` of all four.
    fn interleave_bytes(self, pixels: [&[u8]; 4]) -> Pair<Self>;
}

/// The dot product of unsigned inputs and signed weights.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<S>(pub S);

impl<S: ByteDot> Dot<S> for Bytes<S> {
    const NAMES: [&'static str; 2] = ["bytes", "depthwise bytes"];
    const DEPTH: usize = 4;
    const MACS_PER_CYCLE: f64 = 2.0 * S::WORD_MACS_PER_CYCLE;
    const LEAST_VECTORS: usize = 1;

    fn multiply(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_bytes(sum, a, b));
        multiply_tiles::<S, 2>(self.0, band, panel, sums, dot);
    }

    fn multiply_narrow(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_bytes(sum, a, b));
        multiply_tiles::<S, 1>(self.0, band, panel, sums, dot);
    }

    fn multiply_into(self, band: Band<'_>, panel: &[Pair<S>], target: &mut Target<'_, S>) -> bool {
        fused::multiply(self.0, band, panel, target)
    }

    #[inline(always)]
    fn interleave(self, pixels: [&[u8]; 4]) -> Pair<S> {
        self.0.interleave_bytes(pixels)
    }

    fn sum_taps(
        self,
        inputs: &[Pair<S>],
        offsets: &[usize],
        stride: usize,
        weights: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        let dot = inlined!(move |sum, a, b| self.0.dot_bytes(sum, a, b));
        tile::sum_taps(self.0, inputs, offsets, stride, weights, sums, dot);
    }

    fn special_depthwise(self, layer: &Checked<'_>) -> Option<Box<dyn IntConvKernel>> {
        sliding::pack(self.0, layer.0)
    }
}
