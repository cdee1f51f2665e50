//! Two matrix products with the weighing of each row between them.

use std::ops::Range;

use crate::{Backend, MatMul, Workers};

/// Scores up to this, of queries and keys up to `MODERATE`, cannot outweigh a mask.
pub const LARGEST_SCORE: f32 = 1e26;
pub(crate) const MODERATE: f32 = 1e9;

/// `weigh(queries × keys) × values`, with the bits of [`Backend::matmul`] for both products.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// The queries times the keys, not interleaved.
    pub scores: MatMul,
    /// The weights, which lie as the scores do, times the values.
    pub values: MatMul,
    /// What turns scores into weights.
    pub weighing: &'a dyn Weighing,
}

/// A function of each row of scores. Rows are counted through the whole batch.
pub trait Weighing: Sync {
    /// Whether [`Weighing::open_keys`] may leave any out.
    fn has_mask(&self) -> bool;

    /// Keys outside of which these rows have weights of 0, if no score passes [`LARGEST_SCORE`].
    fn open_keys(&self, rows: Range<usize>) -> Range<usize>;

    /// Replaces rows of `scores`, from `first_row` on. `keys` hold the open ones, and are cut only at multiples of 16.
    /// `spare` has room for a row at least.
    fn weigh(&self, first_row: usize, keys: Range<usize>, scores: &mut [f32], spare: &mut [f32]);
}

impl Attention<'_> {
    /// The definition, which holds all scores at once.
    pub(crate) fn whole(
        &self,
        backend: &(impl Backend + ?Sized),
        [queries, keys, values]: [&[f32]; 3],
        output: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        let (mut scores, len) = (vec![0.0; self.scores.outputs()], self.scores.columns);
        if output.is_empty() || len == 0 {
            return output.fill(0.0);
        }
        if self.scores.depth > 0 {
            backend.matmul(&self.scores, [queries, keys], &mut scores, workers);
        }
        self.weighing
            .weigh(0, 0..len, &mut scores, &mut vec![0.0; len]);
        backend.matmul(&self.values, [&scores, values], output, workers);
    }
}
