//! The multipliers that need no proof: a dot product of bytes that cannot saturate, and one of words.

use std::ops::Range;

use super::epilogue::load_panel;
use super::{
    Band, Candidate, Dot, Matrix, Multiplier, Pair, Simd, Target, WordProduct, vectorized,
};

/// The multiply-adds of one row, with the channels padded to a multiple of `vectors` vectors.
fn padded_macs<S: Simd>(weights: &Matrix<'_>, depth: usize, vectors: usize) -> f64 {
    (depth * weights.outputs.next_multiple_of(vectors * S::LANES)) as f64
}

pub(super) struct Plain<S: Simd, D> {
    dot: D,
    steps: usize,
    weights: Vec<Pair<S>>,
}

impl<S: Simd, D: Dot<S>> Plain<S, D> {
    pub(super) fn candidate<'a>(dot: D, weights: &'a Matrix<'a>) -> Candidate<'a, S> {
        let steps = weights.depth.div_ceil(4);
        Candidate {
            cycles_per_row: padded_macs::<S>(weights, 4 * steps, D::LEAST_VECTORS)
                / D::MACS_PER_CYCLE,
            build: Box::new(move || {
                Box::new(Self {
                    dot,
                    steps,
                    weights: weights.pack::<S>(4, steps),
                })
            }),
        }
    }
}

impl<S: Simd, D: Dot<S>> Multiplier<S> for Plain<S, D> {
    fn name(&self) -> &'static str {
        D::NAMES[0]
    }

    fn row_bytes(&self) -> usize {
        4 * self.steps
    }

    fn workspace(&self, rows: usize) -> usize {
        rows * size_of::<Pair<S>>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let sums = bytemuck::cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
        for panel in panels {
            self.dot.multiply(
                band,
                &self.weights[panel * self.steps..][..self.steps],
                sums,
            );
            emit(sums);
        }
    }

    fn multiply_into(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        target: &mut Target<'_, S>,
    ) {
        for panel in panels {
            let weights = &self.weights[panel * self.steps..][..self.steps];
            if !self.dot.multiply_into(band, weights, target) {
                let sums = bytemuck::cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
                match target.width() > S::LANES {
                    true => self.dot.multiply(band, weights, sums),
                    false => self.dot.multiply_narrow(band, weights, sums),
                }
                target.finish(sums);
            }
        }
    }
}

pub(super) struct Widening<S: Simd, P> {
    simd: S,
    product: P,
    depth: usize,
    weights: Vec<Pair<S>>,
}

impl<S: Simd, P: WordProduct<S>> Widening<S, P> {
    pub(super) fn candidate<'a>(simd: S, product: P, weights: &'a Matrix<'a>) -> Candidate<'a, S> {
        let (depth, steps) = (weights.depth, P::steps(weights.depth));
        Candidate {
            cycles_per_row: P::ROW_CYCLES
                + padded_macs::<S>(weights, depth.next_multiple_of(2), 2) / P::MACS_PER_CYCLE,
            build: Box::new(move || {
                let mut weights = weights.pack::<S>(2, steps);
                weights
                    .chunks_exact_mut(steps)
                    .for_each(|panel| product.complete_panel(panel));
                Box::new(Self {
                    simd,
                    product,
                    depth,
                    weights,
                })
            }),
        }
    }

    /// The vectors in a row of words.
    fn vectors(&self) -> usize {
        P::steps(self.depth).div_ceil(S::LANES)
    }
}

impl<S: Simd, P: WordProduct<S>> Multiplier<S> for Widening<S, P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn row_bytes(&self) -> usize {
        self.depth
    }

    fn workspace(&self, rows: usize) -> usize {
        rows * (2 + self.vectors()) * size_of::<S::Ints>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let (simd, steps, vectors) = (self.simd, P::steps(self.depth), self.vectors());
        let (sums, words) =
            workspace[..self.workspace(band.rows)].split_at_mut(band.rows * size_of::<Pair<S>>());
        let (sums, stride) = (
            bytemuck::cast_slice_mut(sums),
            vectors * size_of::<S::Ints>(),
        );
        let rows: &mut [S::Ints] = bytemuck::cast_slice_mut(words);
        vectorized!(simd, move || {
            for (row, words) in rows.chunks_exact_mut(vectors).enumerate() {
                let bytes = &band.bytes[row * band.stride..];
                // A row's padding takes the next row's first inputs, which meet zero weights.
                if bytes.len() >= vectors * 2 * S::LANES {
                    for (words, bytes) in words.iter_mut().zip(bytes.chunks_exact(2 * S::LANES)) {
                        *words = simd.widen_to_words(bytes);
                    }
                } else {
                    for (part, words) in words.iter_mut().enumerate() {
                        *words = simd.widen_to_words(bytemuck::bytes_of(&load_panel::<S>(
                            bytes.get(part * 2 * S::LANES..).unwrap_or_default(),
                        )));
                    }
                }
            }
        },);
        self.product.complete_rows(words, stride, steps);
        for panel in panels {
            self.product.multiply_words(
                Band {
                    bytes: words,
                    stride,
                    rows: band.rows,
                },
                &self.weights[panel * steps..][..steps],
                sums,
            );
            emit(sums);
        }
    }
}
