//! `vpdpbusd` at either width. It adds four products of bytes to 32 bits, so nothing can saturate.

use qkernels::tiled::{Band, Dot, Pair, Simd, multiply_tiles, sum_taps};

/// What VNNI adds to a set's vector operations. Every method must be `#[inline(always)]`.
pub(crate) trait Vnni: Simd {
    /// Adds to each lane of `sum` the four products of that lane's bytes.
    fn dot_bytes(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;

    /// `2 * LANES` bytes of each pixel: lane `i` of the pair gets byte `i` of all four.
    fn interleave_bytes(self, pixels: [&[u8]; 4]) -> Pair<Self>;
}

/// The dot product of unsigned inputs and signed weights.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes<S>(pub S);

impl<S: Vnni> Dot<S> for Bytes<S> {
    const NAMES: [&'static str; 2] = ["bytes", "depthwise bytes"];
    const DEPTH: usize = 4;
    const MACS_PER_CYCLE: f64 = 2.0 * S::WORD_MACS_PER_CYCLE;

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
                    |sum, a, b| simd.dot_bytes(sum, a, b),
                )
            },
        );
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
                    |sum, a, b| simd.dot_bytes(sum, a, b),
                )
            },
        );
    }
}
