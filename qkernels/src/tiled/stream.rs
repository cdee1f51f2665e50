//! Products of so few rows that they wait for memory.
//!
//! A core reads fastest from several places at once, and each new place costs it a slow start. So the
//! panels are cut into a few long stretches, which are read side by side.

use bytemuck::Zeroable;

use super::simd::{each, inlined};
use super::{Pair, Simd, vectorized};

/// The stretches. Their sums take half of 16 registers.
const STRETCHES: usize = 4;
/// With more rows, a register tile uses each weight often enough to keep the core busy.
const MOST_ROWS: usize = 3;
/// The sums that wait to be handed over in order.
const WAITING_SUMS: usize = 256;
/// How far a single pass asks ahead in each stretch, in bytes.
const LEAD: usize = 320;

/// Panels of weights, and a few rows to multiply them by.
#[derive(Clone, Copy)]
pub struct Stream<'a, S: Simd> {
    simd: S,
    weights: &'a [Pair<S>],
    steps: usize,
    /// Those of the steps that hold weights.
    used: usize,
    rows: usize,
}

impl<'a, S: Simd> Stream<'a, S> {
    /// The sums that a product of `rows` rows needs room for, whether it is streamed or not.
    pub fn sums(rows: usize) -> usize {
        rows.max(WAITING_SUMS)
    }

    /// Whether a stream is faster than register tiles.
    pub fn suits(rows: usize, panels: usize) -> bool {
        (1..=MOST_ROWS).contains(&rows) && panels >= STRETCHES
    }

    /// For panels of `steps` steps, if it suits them.
    pub fn new(simd: S, weights: &'a [Pair<S>], steps: usize, rows: usize) -> Option<Self> {
        Self::suits(rows, weights.len() / steps).then_some(Self {
            simd,
            weights,
            steps,
            used: steps,
            rows,
        })
    }

    /// The same stream over only the first steps of each panel.
    pub(super) fn up_to(self, used: usize) -> Self {
        Self { used, ..self }
    }

    /// Calls `emit` for each panel in order, with the sums of every row.
    ///
    /// A sum is `start(panel, row)` and the fold of `dot` over `inputs(row, step)` and the panel's steps.
    /// `inputs` is asked only for the stream's rows and steps. Those three must be `#[inline(always)]`.
    #[inline(always)]
    pub fn multiply<I: Copy>(
        self,
        start: impl Fn(usize, usize) -> Pair<S> + Copy,
        inputs: impl Fn(usize, usize) -> I + Copy,
        dot: impl Fn(Pair<S>, I, Pair<S>) -> Pair<S> + Copy,
        sums: &mut [Pair<S>],
        emit: &mut dyn FnMut(&[Pair<S>]),
    ) {
        let Self {
            simd, steps, rows, ..
        } = self;
        let most = WAITING_SUMS / rows / STRETCHES * STRETCHES;
        for (part, weights) in self.weights.chunks(most * steps).enumerate() {
            let count = weights.len() / steps;
            let (stretch, sums) = (count.div_ceil(STRETCHES), &mut sums[..count * rows]);
            for first in 0..stretch {
                // A stretch that ends early repeats the last panel, which is in cache.
                let own = each!(4, |index| (first + index * stretch).min(count - 1));
                let panels = each!(4, |index| &weights[own[index] * steps..][..steps]);
                let turn = Turn {
                    panels,
                    own,
                    start: inlined!(move |panel, row| start(part * most + panel, row)),
                    inputs,
                    dot,
                };
                // The halves of one row of words are two rows, and 32 registers hold the sums of both.
                if S::TILE_ROWS >= 8 && rows == 2 {
                    vectorized!(simd, || self.multiply_rows::<2, _>(0, turn, sums));
                    continue;
                }
                for row in 0..rows {
                    vectorized!(simd, || self.multiply_rows::<1, _>(row, turn, sums));
                }
            }
            sums.chunks(rows).for_each(&mut *emit);
        }
    }

    /// Writes the sums of `ROWS` rows from `first` on.
    #[inline(always)]
    fn multiply_rows<const ROWS: usize, I: Copy>(
        self,
        first: usize,
        Turn {
            panels,
            own,
            start,
            inputs,
            dot,
        }: Turn<
            '_,
            S,
            impl Fn(usize, usize) -> Pair<S>,
            impl Fn(usize, usize) -> I,
            impl Fn(Pair<S>, I, Pair<S>) -> Pair<S>,
        >,
        sums: &mut [Pair<S>],
    ) {
        let (bytes, advance) = (
            size_of_val(panels[0]),
            size_of::<Pair<S>>() * ROWS / self.rows,
        );
        // Rows that take turns find the panels in cache, and each asks for its share of the next ones.
        let mut ahead = match self.rows {
            rows if rows == ROWS => LEAD,
            rows => bytes + first * bytes / rows,
        };
        let mut totals = [[Pair::<S>::zeroed(); STRETCHES]; ROWS];
        for (row, totals) in (first..).zip(&mut totals) {
            *totals = each!(4, |index| start(own[index], row));
        }
        let panels = each!(4, |index| &panels[index][..self.used]);
        for step in 0..self.used {
            each!(4, |index| {
                let start = panels[index].as_ptr().cast::<u8>();
                for line in 0..size_of::<Pair<S>>().div_ceil(64) {
                    self.simd.prefetch(start.wrapping_add(ahead + 64 * line));
                }
            });
            for (row, totals) in (first..).zip(&mut totals) {
                let inputs = inputs(row, step);
                *totals = each!(4, |index| dot(totals[index], inputs, panels[index][step]));
            }
            ahead += advance;
        }
        for (row, totals) in (first..).zip(totals) {
            each!(4, |index| sums[own[index] * self.rows + row] =
                totals[index]);
        }
    }
}

/// One panel of each stretch, with their numbers and the functions of [`Stream::multiply`].
#[derive(Clone, Copy)]
struct Turn<'a, S: Simd, Start, Inputs, Dot> {
    panels: [&'a [Pair<S>]; STRETCHES],
    own: [usize; STRETCHES],
    start: Start,
    inputs: Inputs,
    dot: Dot,
}
