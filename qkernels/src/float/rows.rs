//! Operators on whole rows.
//!
//! Softmax and layer norm sum a row in one order. Whole groups of [`LANES`] elements add to as many sums, the upper half
//! of those is added to the lower until one is left, and the remaining elements join it one by one.

use super::math::ln_from_one;
use super::real::decay;
use crate::dynamic::{largest_word, word_scale};

/// The number of partial sums along a row.
pub(crate) const LANES: usize = 16;
/// Layer norm sums runs of this many elements in `f32`, and their sums in `f64`.
pub(crate) const RUN: usize = 1024;

/// The logarithm of `total`, the sum of `exp(x - largest)` over a row. Where the largest element's
/// 1 has swallowed the digits of the others, those are summed again without it.
pub(crate) fn log_total(row: &[f32], largest: f32, total: f32) -> f32 {
    if total < 1.0 + 1.0 / 1024.0 {
        let others = row.iter().filter(|&&x| x != largest);
        let rest: f64 = others.map(|&x| f64::from(decay(x - largest))).sum();
        libm::log1p(rest) as f32
    } else {
        ln_from_one(total)
    }
}

/// A softmax: `exp(x - largest)`, times the reciprocal of the row's sum of those.
///
/// A row with a NaN or with plus infinity gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Softmax {
    /// A row of minus infinity gives NaN too.
    Plain,
    /// A row of minus infinity gives zeros.
    Safe,
    /// The safe form, whose sum rounds each term to a multiple of 2^-23 and is then exact. So neither the
    /// order of a row nor masked elements in it change any bit.
    Exact,
    /// The logarithm of the plain form, which stays finite where that underflows.
    Log,
}

/// Layer normalization: `(x - mean) * (1 / sqrt(variance + epsilon))`, times a weight, plus a bias.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm<'a> {
    /// The weight and the bias of each position in a row, if there are any.
    pub affine: Option<[&'a [f32]; 2]>,
    /// Is added to the variance.
    pub epsilon: f64,
}

impl LayerNorm<'_> {
    /// What multiplies the centred values of a row, whose squares have this sum.
    #[inline(always)]
    pub(crate) fn factor(&self, squares: f64, len: usize) -> f32 {
        (1.0 / (squares / len as f64 + self.epsilon).sqrt()) as f32
    }
}

/// The values that each row of `len` elements has as words in an integer [`MatMul`](crate::MatMul).
///
/// # Panics
/// If the slices differ in length or hold no whole number of rows.
pub fn round_to_words(len: usize, input: &[f32], output: &mut [f32]) {
    check(len, input, output);
    for (row, results) in input.chunks(len.max(1)).zip(output.chunks_mut(len.max(1))) {
        let largest = row.iter().map(|x| x.abs()).max_by(f32::total_cmp);
        let scale = word_scale(largest.unwrap_or(0.0), largest_word(len));
        for (y, x) in results.iter_mut().zip(row) {
            *y = (x * (1.0 / scale)).round_ties_even() * scale;
        }
    }
}

/// Panics unless the slices hold the same whole number of rows.
pub(crate) fn check(len: usize, input: &[f32], output: &[f32]) {
    assert!(
        input.len() == output.len() && input.len().is_multiple_of(len),
        "the lengths"
    );
}
