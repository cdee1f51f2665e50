//! Quantization whose scales are taken from the data at run time.

use crate::contract::ROUNDER;
use crate::float::real::Real;
use crate::{LARGEST_WORD, Output};

/// The scales of a convolution's input, where each row or sample has its own.
///
/// They multiply the convolution's multipliers: a result is `f32(sum) * (multiplier * scale) + offset`.
#[derive(Clone, Copy, Debug)]
pub struct RowScales<'a> {
    /// One scale for each run of `pixels` output pixels.
    pub scales: &'a [f32],
    /// Zero points that take the place of the packed one, likewise. Padding keeps the packed byte, so
    /// pad the input first. The sums wrap unless they fit 32 bits for every zero point.
    pub zero_points: Option<&'a [u8]>,
    /// The output pixels that share a scale: 1 for the rows of a linear layer.
    pub pixels: usize,
}

impl RowScales<'_> {
    /// Panics unless every one of `pixels` output pixels has its entries, and `output` is no addition of bytes.
    pub(crate) fn check(&self, pixels: usize, output: &Output<'_>) {
        assert!(
            !matches!(output, Output::Add { .. }),
            "run-time scales cannot go with an addition of bytes"
        );
        assert_eq!(
            self.scales.len().checked_mul(self.pixels),
            Some(pixels),
            "the number of scales"
        );
        assert!(
            self.zero_points
                .is_none_or(|zeros| zeros.len() == self.scales.len()),
            "the number of zero points"
        );
    }
}

/// The smallest scale at which bytes around `zero_point` cover `[low, high]`, as far as they have that sign.
pub(crate) fn covering_scale([low, high]: [f32; 2], zero_point: u8) -> f32 {
    let side = |reach: f32, steps: u8| {
        if steps == 0 {
            0.0
        } else {
            reach / f32::from(steps)
        }
    };
    if low.is_finite() && high.is_finite() {
        side(-low, zero_point)
            .max(side(high, 255 - zero_point))
            .max(f32::MIN_POSITIVE)
    } else {
        f32::NAN
    }
}

/// Bytes whose scale and zero point follow the lowest and the highest of some values and 0.
///
/// A value's byte is the last one of `value * factor + origin`. The range takes 254 steps, so that
/// rounding the zero point cannot push either end out.
#[derive(Clone, Copy)]
pub(crate) struct MinMaxGrid<R> {
    /// NaN if the range is not finite.
    pub scale: R,
    pub factor: R,
    /// [`ROUNDER`] plus the zero point.
    pub origin: R,
}

impl<R: Real> MinMaxGrid<R> {
    #[inline(always)]
    pub(crate) fn new(low: R, high: R) -> Self {
        let span = high - low;
        let scale =
            (span * low.splat(1.0 / 254.0)).at_least(f32::MIN_POSITIVE) + span * low.splat(0.0);
        let factor = low.splat(1.0) / scale;
        Self {
            scale,
            factor,
            origin: low.splat(ROUNDER) - low * factor,
        }
    }
}

/// Where the elements of a batch of matrices lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// The distances along the two batch axes; 0 repeats a matrix.
    pub batch: [usize; 2],
    /// The distance between rows.
    pub row: usize,
    /// The distance between columns.
    pub column: usize,
}

impl Strides {
    pub(crate) fn start(&self, [outer, inner]: [usize; 2]) -> usize {
        outer * self.batch[0] + inner * self.batch[1]
    }
}

/// A batch of products of two float matrices, neither of which is known at load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatMul {
    /// The sizes of two batch axes, such as samples and heads.
    pub batch: [usize; 2],
    /// The rows of the left matrix.
    pub rows: usize,
    /// Its columns, and the rows of the right one.
    pub depth: usize,
    /// The columns of the right matrix.
    pub columns: usize,
    /// The layout of the left operand.
    pub left: Strides,
    /// The layout of the right operand.
    pub right: Strides,
    /// Whether the result is `[outer, rows, inner, columns]`, with heads side by side, rather than
    /// `[outer, inner, rows, columns]`.
    pub interleaved: bool,
    /// What is multiplied.
    pub operands: Operands,
}

/// The form that the operands of a [`MatMul`] take. As words, one that is not finite gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// Each result starts at +0 and adds its rounded products in order.
    Floats,
    /// Each left row and each right column is scaled to 16-bit words, as finely as the exact sum fits
    /// 32 bits. A result is `f32(sum) * (left scale * right scale)`.
    Words,
    /// For a weighted sum of the right rows, in which a row that has no weight has no effect.
    ///
    /// Each right row is scaled to words within [`WEIGHTED_WORD`], and its largest magnitude multiplies the left
    /// column that meets it. Each left row is then scaled likewise. A result is `f32(sum) * (left scale *
    /// (1 / WEIGHTED_WORD))`, where the sum is exact at any depth.
    WeightedRows,
}

/// The largest word of [`Operands::WeightedRows`], at which 256 products fit 32 bits.
pub const WEIGHTED_WORD: u16 = 2896;

impl MatMul {
    /// The values in the result.
    pub fn outputs(&self) -> usize {
        [self.batch[1], self.rows, self.columns]
            .into_iter()
            .fold(self.batch[0], usize::saturating_mul)
    }

    /// The index in the result of a row's first value.
    pub(crate) fn output_row(&self, [outer, inner]: [usize; 2], row: usize) -> usize {
        let within = if self.interleaved {
            row * self.batch[1] + inner
        } else {
            inner * self.rows + row
        };
        (outer * self.batch[1] * self.rows + within) * self.columns
    }

    pub(crate) fn largest_word(&self) -> f32 {
        largest_word(self.block())
    }

    /// The most products that are summed in 32 bits.
    pub(crate) fn block(&self) -> usize {
        match self.operands {
            Operands::WeightedRows => i32::MAX as usize / usize::from(WEIGHTED_WORD).pow(2),
            Operands::Floats | Operands::Words => self.depth,
        }
    }
}

/// The largest word in a sum of `depth` products.
pub(crate) fn largest_word(depth: usize) -> f32 {
    (i32::MAX as usize / depth.max(1))
        .isqrt()
        .clamp(1, LARGEST_WORD.into()) as f32
}

/// The scale that takes the magnitude `largest` to `largest_word`.
#[inline(always)]
pub(crate) fn word_scale(largest: f32, largest_word: f32) -> f32 {
    if largest.is_finite() {
        (largest / largest_word).max(f32::MIN_POSITIVE)
    } else {
        f32::NAN
    }
}
