//! Matrix products of 16-bit operands, for Winograd and for weights beyond 8 bits.

use super::direct::integer_tile;
use super::simd::inlined;
use super::{Band, Dot, Pair, Simd, Words, multiply_tiles};

/// A way to multiply rows of words by panels of words, exact modulo 2^32.
///
/// It may keep terms of its own in steps after each row's and each panel's data.
pub trait WordProduct<S: Simd>: Copy + Send + Sync + 'static {
    /// The kernel's name in profiles.
    const NAME: &'static str;
    /// The multiply-adds that a typical core sustains in a cycle, for the cost model.
    const MACS_PER_CYCLE: f64;
    /// The cycles that its terms cost for each row.
    const ROW_CYCLES: f64 = 0.0;
    /// Whether the magnitudes of an input and a weight must together fit a word.
    const ADDS_OPERANDS: bool = false;
    /// The rows that its bands should be multiples of.
    const TILE_ROWS: usize = integer_tile::<S>();
    /// Whether [`WordProduct::complete_panel`] moves the weights.
    const MOVES_WEIGHTS: bool = false;

    /// The steps of a row or a panel that holds `depth` words.
    fn steps(depth: usize) -> usize {
        depth.div_ceil(2)
    }

    /// Writes the terms of a panel whose weights are in place.
    fn complete_panel(self, _panel: &mut [Pair<S>]) {}

    /// Writes the terms of rows of `steps` steps, `stride` bytes apart, a whole number of vectors.
    fn complete_rows(self, _rows: &mut [u8], _stride: usize, _steps: usize) {}

    /// Sets `sums[r]` to row `r` of `band` times `panel`.
    fn multiply_words(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]);

    /// The same for a `panel` that was made from `source`, so that it is what follows `source` that is needed next.
    fn multiply_copy(
        self,
        band: Band<'_>,
        panel: &[Pair<S>],
        _source: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        self.multiply_words(band, panel, sums);
    }

    /// The same where only the first vector of each pair is needed.
    fn multiply_narrow_words(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        self.multiply_words(band, panel, sums);
    }
}

impl<S: Simd> WordProduct<S> for Words<S> {
    const NAME: &'static str = "words";
    const MACS_PER_CYCLE: f64 = S::WORD_MACS_PER_CYCLE;

    fn multiply_words(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        self.multiply(band, panel, sums);
    }

    fn multiply_copy(
        self,
        band: Band<'_>,
        panel: &[Pair<S>],
        source: &[Pair<S>],
        sums: &mut [Pair<S>],
    ) {
        let dot = inlined!(move |sum, a, b| self.0.dot_words(sum, a, b));
        multiply_tiles::<S, 2>(self.0, band, [panel, source], sums, dot);
    }

    fn multiply_narrow_words(self, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
        self.multiply_narrow(band, panel, sums);
    }
}
