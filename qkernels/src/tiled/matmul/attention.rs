//! Attention in blocks of queries, whose scores stay in cache. Blocks of keys that a mask closes are left out.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::product::{Panel, Product, Right};
use super::{pack, write};
use crate::attention::MODERATE;
use crate::tiled::simd::{inlined, store};
use crate::tiled::tasks::{self, Shared};
use crate::tiled::{InstructionSet, vectorized};
use crate::{Attention, CACHE_BLOCK, LARGEST_SCORE, Strides, Workers};

/// The keys that are left out together.
const KEY_BLOCK: usize = CACHE_BLOCK;
/// The floats that the weighing takes through its stages at a time.
const WEIGHED: usize = 2048;

/// The packed keys and values of one head.
pub(super) trait Head<S: InstructionSet> {
    /// Whether none of them is over [`MODERATE`], or NaN.
    fn is_moderate(&self) -> bool;
    fn keys(&self, panel: usize) -> Panel<'_, S>;
    fn values(&self, panel: usize) -> Panel<'_, S>;
    /// Those of some values, for a weighted sum. They may be copied to `room`.
    fn peaks<'a>(&'a self, keys: Range<usize>, room: &'a mut [f32]) -> &'a [f32];
}

/// One call, cut into tasks that each take some queries of a head.
pub(super) struct Job<'a, S> {
    attention: &'a Attention<'a>,
    scoring: Product<'a, S>,
    summing: Product<'a, S>,
    queries: &'a [f32],
    output: Shared<'a, f32>,
    may_skip: bool,
    /// The queries in a block.
    height: usize,
    /// The tasks for each head.
    pub parts: usize,
}

impl<'a, S: InstructionSet> Job<'a, S> {
    /// The values are packed in blocks if `in_blocks`, or if some may be left out.
    pub fn new(
        simd: S,
        attention: &'a Attention<'a>,
        (queries, output): (&'a [f32], &'a mut [f32]),
        in_blocks: bool,
        threads: usize,
    ) -> Self {
        let (first, second) = (&attention.scores, &attention.values);
        assert_eq!(output.len(), second.outputs(), "the output's length");
        let (items, keys) = (first.batch[0] * first.batch[1], first.columns);
        let may_skip = attention.weighing.has_mask()
            && keys > 2 * KEY_BLOCK
            && first.depth as f32 * MODERATE.powi(2) < LARGEST_SCORE;
        let block = if may_skip || in_blocks {
            KEY_BLOCK
        } else {
            second.block()
        };
        let height = first.rows.min(if keys > 256 { 24 } else { 48 });
        // Threads that share a head each need its keys and values. They take its blocks in turns, since a causal mask
        // leaves the later ones more work.
        let parts = match items % threads {
            0 => 1,
            _ if items > 8 * threads => 1,
            // A cache is packed already.
            _ if in_blocks => threads.min(first.rows.div_ceil(height)),
            _ => threads.min(first.rows.div_ceil(4 * height)),
        };
        Self {
            attention,
            scoring: Product::new(simd, first, first.block()),
            summing: Product::new(simd, second, block),
            queries,
            output: Shared::new(output),
            may_skip,
            height,
            parts,
        }
    }

    pub fn tasks(&self) -> usize {
        let [samples, heads] = self.attention.scores.batch;
        samples * heads * self.parts
    }

    fn item(&self, task: usize) -> [usize; 2] {
        let (index, heads) = (task / self.parts, self.attention.scores.batch[1]);
        [index / heads, index % heads]
    }

    /// The bytes of a task's memory: for its rows, its scores, and some spare floats.
    pub fn sizes(&self) -> [usize; 3] {
        let (height, keys) = (self.height, self.attention.scores.columns);
        let rows = self
            .scoring
            .left_bytes(height)
            .max(self.summing.left_bytes(height));
        [rows, 4 * height * keys, 4 * keys.max(WEIGHED)]
    }

    /// # Safety
    /// Each task must run only once.
    pub unsafe fn run(
        &self,
        task: usize,
        head: &dyn Head<S>,
        [for_rows, scores, spare]: [&mut [u8]; 3],
    ) {
        let Self {
            scoring,
            summing,
            height,
            parts,
            ..
        } = self;
        let (simd, first, weighing) = (scoring.simd, scoring.matmul, self.attention.weighing);
        let (queries, keys, width, item) =
            (first.rows, first.columns, 2 * S::LANES, self.item(task));
        let q = &self.queries[first.left.start(item)..];
        let [scores, spare] = [scores, spare].map(cast_slice_mut::<u8, f32>);
        let skips = self.may_skip
            && is_moderate(simd, q, first.left, [queries, first.depth])
            && head.is_moderate();

        for start in (task % parts * height..queries).step_by(parts * height) {
            let (rows, first_row) = (
                start..queries.min(start + height),
                task / parts * queries + start,
            );
            let mut open = 0..keys;
            if skips {
                open = weighing.open_keys(first_row..first_row + rows.len());
                open = open.start / KEY_BLOCK * KEY_BLOCK
                    ..open.end.next_multiple_of(KEY_BLOCK).min(keys);
            }
            let (pitch, scores) = (open.len(), &mut scores[..rows.len() * open.len()]);
            let ranges = [rows.clone(), 0..first.depth];
            let mut left = scoring.left(
                &q[start * first.left.row..],
                first.left,
                ranges,
                &[],
                for_rows,
            );
            for panel in open.start / width..open.end.div_ceil(width) {
                let columns = scoring.columns(panel);
                let (scores, len) = (&mut scores[columns.start - open.start..], columns.len());
                scoring.multiply(
                    &mut left,
                    head.keys(panel),
                    inlined!(move |row: usize, values| store(
                        values,
                        &mut scores[row * pitch..][..len]
                    )),
                );
            }
            weighing.weigh(first_row, open.clone(), scores, spare);
            let dense = Strides {
                batch: [0; 2],
                row: pitch,
                column: 1,
            };
            let peaks = head.peaks(open.clone(), spare);
            let mut left = summing.left(scores, dense, [rows, open], peaks, for_rows);
            for panel in 0..summing.panels() {
                // SAFETY: no other task has these rows of this matrix.
                unsafe {
                    write(
                        summing,
                        (&mut left, head.values(panel)),
                        &self.output,
                        item,
                        [start, panel],
                    )
                };
            }
        }
    }
}

fn is_moderate<S: InstructionSet>(
    simd: S,
    values: &[f32],
    strides: Strides,
    shape: [usize; 2],
) -> bool {
    vectorized!(simd, || pack::peak(simd, values, strides, shape)) < MODERATE
}

/// A head that its task has packed: the keys, and the values.
struct Packed<'a, S: InstructionSet>([(&'a Product<'a, S>, &'a [f32], Right<'a, S>); 2]);

impl<S: InstructionSet> Head<S> for Packed<'_, S> {
    fn is_moderate(&self) -> bool {
        self.0
            .iter()
            .all(|(Product { simd, matmul, .. }, values, _)| {
                is_moderate(*simd, values, matmul.right, [matmul.depth, matmul.columns])
            })
    }

    fn keys(&self, panel: usize) -> Panel<'_, S> {
        let [(product, _, keys), _] = &self.0;
        product.panel(keys, panel)
    }

    fn values(&self, panel: usize) -> Panel<'_, S> {
        let [_, (product, _, values)] = &self.0;
        product.panel(values, panel)
    }

    fn peaks<'a>(&'a self, keys: Range<usize>, _: &'a mut [f32]) -> &'a [f32] {
        let [_, (_, _, values)] = &self.0;
        values.peaks(keys)
    }
}

pub(in crate::tiled) fn attend<S: InstructionSet>(
    simd: S,
    attention: &Attention<'_>,
    [queries, keys, values]: [&[f32]; 3],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    let job = Job::new(simd, attention, (queries, output), false, workers.threads());
    let Job {
        scoring, summing, ..
    } = &job;
    tasks::run(workers, job.tasks(), &|task, scratch| {
        let [for_rows, scores, spare] = job.sizes();
        let [for_keys, for_values, memory @ ..] = scratch.take([
            scoring.right_bytes(scoring.panels()),
            summing.right_bytes(summing.panels()),
            for_rows,
            scores,
            spare,
        ]);
        let head = [(scoring, keys, for_keys), (summing, values, for_values)].map(
            |(product, values, memory)| {
                let values = &values[product.matmul.right.start(job.item(task))..];
                let mut right = product.right(values, product.panels(), memory);
                (0..product.panels())
                    .for_each(|panel| product.pack_panel(&mut right, panel, panel));
                (product, values, right)
            },
        );
        // SAFETY: each task runs once.
        unsafe { job.run(task, &Packed(head), memory) };
    });
}
