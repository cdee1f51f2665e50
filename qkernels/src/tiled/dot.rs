//! Dot products that are exact for any operands: on words, which every instruction set has, and on bytes.

use super::multiplier::Emit;
use super::simd::{each, inlined};
use super::{Band, Pair, Simd, Stream, Target, WordProduct, fused, multiply_tiles, sliding, tile};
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

    /// Multiplies a few rows by all `panels` of `steps` steps, as a [`Stream`]. Returns false, with nothing done, if it cannot.
    fn stream(
        self,
        _band: Band<'_>,
        (_panels, _steps): (&[Pair<S>], usize),
        _sums: &mut [Pair<S>],
        _emit: Emit<'_, S>,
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
        self.multiply_copy(band, panel, panel, sums);
    }

    fn multiply_narrow(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_words(sum, a, b));
        multiply_tiles::<S, 1>(self.0, band, [panel; 2], sums, dot);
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
        multiply_tiles::<S, 2>(self.0, band, [panel; 2], sums, dot);
    }

    fn multiply_narrow(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        let dot = inlined!(move |sum, a, b| self.0.dot_bytes(sum, a, b));
        multiply_tiles::<S, 1>(self.0, band, [panel; 2], sums, dot);
    }

    fn multiply_into(self, band: Band<'_>, panel: &[Pair<S>], target: &mut Target<'_, S>) -> bool {
        fused::multiply(self.0, band, panel, target)
    }

    fn stream(
        self,
        band: Band<'_>,
        (panels, steps): (&[Pair<S>], usize),
        sums: &mut [Pair<S>],
        emit: Emit<'_, S>,
    ) -> bool {
        let Some(stream) = Stream::new(self.0, panels, steps, band.rows) else {
            return false;
        };
        let (simd, rows) = (self.0, band.cursor(0..band.rows, steps));
        stream.multiply(
            inlined!(move |_, _| [simd.splat(0); 2]),
            // SAFETY: the cursor has the stream's rows and steps.
            inlined!(move |row, step| simd.splat(unsafe { rows.read(row, step) })),
            inlined!(move |sums: Pair<S>, inputs, weights: Pair<S>| {
                each!(2, |half| simd.dot_bytes(sums[half], inputs, weights[half]))
            }),
            sums,
            emit,
        );
        true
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
