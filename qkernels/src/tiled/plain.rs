//! The multipliers that need no proof: a dot product of bytes that cannot saturate, and one of words.

use std::ops::Range;

use super::epilogue::load_panel;
use super::word_panels::{WordMultiplier, WordPanels};
use super::{
    Band, Candidate, Dot, Matrix, Multiplier, Pair, Simd, Stream, Target, WordProduct, read_lane,
    vectorized,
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
        Stream::<S>::sums(rows) * size_of::<Pair<S>>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let sums = bytemuck::cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
        let own = &self.weights[panels.start * self.steps..panels.end * self.steps];
        if self.dot.stream(band, (own, self.steps), sums, emit) {
            return;
        }
        let sums = &mut sums[..band.rows];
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
        if Stream::<S>::suits(band.rows, panels.len()) {
            return target.finish_all(|emit| self.multiply(band, panels, workspace, emit));
        }
        for panel in panels {
            let weights = &self.weights[panel * self.steps..][..self.steps];
            if !self.dot.multiply_into(band, weights, target) {
                let sums = bytemuck::cast_slice_mut(&mut workspace[..self.workspace(band.rows)]);
                let sums = &mut sums[..band.rows];
                match target.width() > S::LANES {
                    true => self.dot.multiply(band, weights, sums),
                    false => self.dot.multiply_narrow(band, weights, sums),
                }
                target.finish(sums);
            }
        }
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        read_lane::<S>(&self.weights, self.steps, output, weights, |lane| lane);
        true
    }
}

pub(super) struct Widening<S: Simd, P> {
    simd: S,
    depth: usize,
    weights: WordPanels<S, P>,
}

impl<S: Simd, P: WordProduct<S>> Widening<S, P> {
    pub(super) fn candidate<'a>(simd: S, product: P, weights: &'a Matrix<'a>) -> Candidate<'a, S> {
        let depth = weights.depth;
        Candidate {
            cycles_per_row: P::ROW_CYCLES
                + padded_macs::<S>(weights, depth.next_multiple_of(2), 2) / P::MACS_PER_CYCLE,
            build: Box::new(move || {
                Box::new(Self {
                    simd,
                    depth,
                    weights: WordPanels::new(simd, product, weights),
                })
            }),
        }
    }

    /// The vectors in a row of words.
    fn vectors(&self) -> usize {
        self.weights.row_words().div_ceil(2 * S::LANES)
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
        self.weights.workspace(rows) + rows * self.vectors() * size_of::<S::Ints>()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let (simd, vectors) = (self.simd, self.vectors());
        let (workspace, words) =
            workspace[..self.workspace(band.rows)].split_at_mut(self.weights.workspace(band.rows));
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
        let words = bytemuck::cast_slice_mut(words);
        (self.weights).multiply(words, band.rows, panels, workspace, emit);
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        self.weights.read_filter(output, weights)
    }
}
