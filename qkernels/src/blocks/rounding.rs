//! Choosing the grids and the codes of blocks. It serves the quantizer, and is here to be optimized.

use std::ops::Range;

use wide::f32x4;

use super::{BlockGrid, Blocks, SHORT_SHIFT, SHORT_ZERO};
use crate::contract::ROUNDER;

/// Rows that are rounded together, each in a lane. Their results do not depend on each other.
pub const ROWS_AT_ONCE: usize = 32;
/// How many scales are tried for a block, down from the first that covers its range.
const SCALES_TRIED: u16 = 6;
/// The short headers with the least normal scale, and with a scale so large that no code times it overflows.
const LEAST_HEADER: u16 = 1 << 8;
const GREATEST_HEADER: u16 = 246 << 8;

type Lanes = [f32x4; ROWS_AT_ONCE / 4];

/// How the weights of some columns make up for each other's errors.
#[derive(Clone, Debug)]
pub struct Feedback {
    /// The columns, in the order in which they are rounded.
    pub order: Vec<usize>,
    /// For each in turn, the share that it takes on of the error of each before it.
    pub shares: Vec<f32>,
}

#[doc(hidden)]
impl Blocks {
    /// The grid, among those of a short header, on which `weights` have the least squared error, each by its `importance`.
    pub fn fit(&self, weights: &[f32], importance: &[f32]) -> BlockGrid {
        let [low, high] = crate::tiled::range(weights);
        let (top, unit) = (self.top(), f32::from(1u8 << (self.bits - 4)));
        // A zero point has only so many places, and the highest leaves some codes above it.
        let covering = (high / top - low / top).max(-low / (top + 1.0 - unit));
        let first = (covering.to_bits() >> SHORT_SHIFT) as u16 | SHORT_ZERO;
        let first = first.clamp(LEAST_HEADER, GREATEST_HEADER) + 1;
        // With more codes, clipping soon costs more than finer steps gain.
        let tried = SCALES_TRIED >> (self.bits - 4) | 2;
        let mut best = (f32::INFINITY, self.short_grid(first & !SHORT_ZERO));
        for header in (0..tried).map(|at| (first & !SHORT_ZERO) - at * (SHORT_ZERO + 1)) {
            let scale = self.short_grid(header.max(LEAST_HEADER)).scale;
            let centred = (top - (low / scale + high / scale)) / (2.0 * unit);
            for zero in [centred, centred + 1.0].map(|zero| (zero as u16).min(SHORT_ZERO)) {
                let grid = self.short_grid(header.max(LEAST_HEADER) | zero);
                // In units of the first scale, so that no square leaves the range of floats.
                let size = scale / self.short_grid(first).scale;
                let error = self.squared_steps(grid, weights, importance) * (size * size);
                if error < best.0 {
                    best = (error, grid);
                }
            }
        }
        best.1
    }

    fn top(&self) -> f32 {
        ((1 << self.bits) - 1) as f32
    }

    fn squared_steps(&self, grid: BlockGrid, weights: &[f32], importance: &[f32]) -> f32 {
        let [factor, zero] = [1.0 / grid.scale, grid.zero_point.into()].map(f32x4::splat);
        let error = |weights: [f32; 4], importance: [f32; 4]| {
            let exact = f32x4::from(weights) * factor + zero;
            let error = self.nearest_codes(exact) - exact;
            error * error * f32x4::from(importance)
        };
        let ((weights, tail), (importance, rest)) = (weights.as_chunks(), importance.as_chunks());
        let padded = |tail: &[f32]| std::array::from_fn(|at| tail.get(at).copied().unwrap_or(0.0));
        let start = match tail {
            [] => f32x4::ZERO,
            _ => error(padded(tail), padded(rest)),
        };
        let sums = (weights.iter().zip(importance)).fold(start, |sum, (&a, &b)| sum + error(a, b));
        let [a, b, c, d] = sums.to_array();
        (a + b) + (c + d)
    }

    /// NaN gives 0.
    #[inline(always)]
    fn nearest_codes(&self, exact: f32x4) -> f32x4 {
        let [top, rounder] = [self.top(), ROUNDER].map(f32x4::splat);
        let positive = exact.simd_gt(f32x4::ZERO) & exact;
        (positive.fast_min(top) + rounder) - rounder
    }

    /// The code nearest to `weight`.
    pub fn nearest(&self, grid: BlockGrid, weight: f32) -> u8 {
        let exact = weight / grid.scale + f32::from(grid.zero_point);
        self.nearest_codes(f32x4::splat(exact)).to_array()[0] as u8
    }

    /// The stored form of whole rows of `weights`. `importance` is by column, and a column that no `feedback`
    /// names is rounded to the nearest codes.
    pub fn round(&self, weights: &[f32], importance: &[f32], feedback: &[Feedback]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(weights.len() / self.depth * self.row_bytes());
        let mut is_alone = vec![true; self.depth];
        (feedback.iter().flat_map(|it| &it.order)).for_each(|&column| is_alone[column] = false);
        let mut batch = Batch {
            blocks: *self,
            weights: vec![Lanes::default(); self.depth],
            grids: vec![Default::default(); self.count()],
            codes: vec![0; ROWS_AT_ONCE * self.depth],
        };
        let (mut grids, mut errors) = (Vec::new(), Vec::<Lanes>::new());
        for rows in weights.chunks(ROWS_AT_ONCE * self.depth) {
            grids.clear();
            for row in rows.chunks(self.depth) {
                let fit = |block: Range<usize>| self.fit(&row[block.clone()], &importance[block]);
                grids.extend(self.columns().map(fit));
            }
            batch.load(rows, &grids);
            for column in (0..self.depth).filter(|&column| is_alone[column]) {
                batch.round(column, Lanes::default());
            }
            for Feedback { order, shares } in feedback {
                errors.clear();
                for (turn, &column) in order.iter().enumerate() {
                    let shares = &shares[(turn * turn - turn) / 2..][..turn];
                    errors.push(batch.round(column, weighted_sum(shares, &errors)));
                }
            }
            for (grids, codes) in (grids.chunks(self.count())).zip(batch.codes.chunks(self.depth)) {
                self.write_row(grids, codes, &mut stored);
            }
        }
        stored
    }
}

/// Rows on their way to codes.
struct Batch {
    blocks: Blocks,
    /// By column.
    weights: Vec<Lanes>,
    /// The scales and the zero points, by block.
    grids: Vec<[Lanes; 2]>,
    /// By row.
    codes: Vec<u8>,
}

impl Batch {
    fn load(&mut self, rows: &[f32], grids: &[BlockGrid]) {
        let set = |lanes: &mut Lanes, lane: usize, value: f32| {
            bytemuck::cast_mut::<_, [f32; ROWS_AT_ONCE]>(lanes)[lane] = value;
        };
        let rows = rows.chunks(self.blocks.depth);
        for (lane, (row, grids)) in rows.zip(grids.chunks(self.grids.len())).enumerate() {
            for (lanes, &weight) in self.weights.iter_mut().zip(row) {
                set(lanes, lane, weight);
            }
            for ([scales, zeros], grid) in self.grids.iter_mut().zip(grids) {
                set(scales, lane, grid.scale);
                set(zeros, lane, grid.zero_point.into());
            }
        }
    }

    /// Rounds a column's weights plus `owed`, and gives what the codes fall short of the weights.
    fn round(&mut self, column: usize, owed: Lanes) -> Lanes {
        let (weights, [scales, zeros]) = (
            &self.weights[column],
            &self.grids[column / self.blocks.block],
        );
        let codes: Lanes = std::array::from_fn(|at| {
            (self.blocks).nearest_codes((weights[at] + owed[at]) / scales[at] + zeros[at])
        });
        let rounded: [u32; ROWS_AT_ONCE] = bytemuck::cast(codes.map(|codes| codes + ROUNDER));
        for (lane, code) in rounded.into_iter().enumerate() {
            self.codes[lane * self.blocks.depth + column] = code as u8;
        }
        std::array::from_fn(|at| weights[at] - (codes[at] - zeros[at]) * scales[at])
    }
}

#[inline(never)]
fn weighted_sum(shares: &[f32], errors: &[Lanes]) -> Lanes {
    let mut sums = Lanes::default();
    for (&share, errors) in shares.iter().zip(errors) {
        for (sum, &error) in sums.iter_mut().zip(errors) {
            *sum += error * share;
        }
    }
    sums
}
