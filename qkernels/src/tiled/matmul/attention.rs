//! Attention in blocks of queries, whose scores stay in cache. Blocks of keys that a mask closes are left out.

use bytemuck::cast_slice_mut;

use super::product::Product;
use super::{pack, write};
use crate::attention::MODERATE;
use crate::tiled::simd::{inlined, store};
use crate::tiled::tasks::{self, Shared};
use crate::tiled::{InstructionSet, vectorized};
use crate::{Attention, LARGEST_SCORE, Strides, Workers};

/// The keys that are left out together.
const KEY_BLOCK: usize = 64;
/// The floats that the weighing takes through its stages at a time.
const WEIGHED: usize = 2048;

pub(in crate::tiled) fn attend<S: InstructionSet>(
    simd: S,
    attention: &Attention<'_>,
    operands: [&[f32]; 3],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    let Attention {
        scores: first,
        values: second,
        weighing,
    } = attention;
    assert_eq!(output.len(), second.outputs(), "the output's length");
    let (output, items) = (Shared::new(output), first.batch[0] * first.batch[1]);
    let (queries, keys, width) = (first.rows, first.columns, 2 * S::LANES);
    let may_skip = weighing.has_mask()
        && keys > 2 * KEY_BLOCK
        && first.depth as f32 * MODERATE.powi(2) < LARGEST_SCORE;
    let scoring = Product::new(simd, first, first.block());
    let summing = Product::new(
        simd,
        second,
        if may_skip { KEY_BLOCK } else { second.block() },
    );
    let height = queries.min(if keys > 256 { 24 } else { 48 });
    // Threads that share a head each pack its keys and values. They take its blocks in turns, since a causal mask
    // leaves the later ones more work.
    let parts = match items % workers.threads() {
        0 => 1,
        _ if items > 8 * workers.threads() => 1,
        _ => workers.threads().min(queries.div_ceil(4 * height)),
    };
    tasks::run(workers, items * parts, &|task, scratch| {
        let (index, part) = (task / parts, task % parts);
        let item = [index / first.batch[1], index % first.batch[1]];
        let [q, k, v] = [(0, first.left), (1, first.right), (2, second.right)]
            .map(|(at, strides)| &operands[at][strides.start(item)..]);
        let [for_keys, for_values, for_rows, scores, spare] = scratch.take([
            scoring.right_bytes(scoring.panels()),
            summing.right_bytes(summing.panels()),
            scoring.left_bytes(height).max(summing.left_bytes(height)),
            4 * height * keys,
            4 * keys.max(WEIGHED),
        ]);
        let [scores, spare] = [scores, spare].map(cast_slice_mut::<u8, f32>);
        let [packed_keys, packed_values] = [(&scoring, k, for_keys), (&summing, v, for_values)]
            .map(|(product, values, memory)| {
                let mut right = product.right(values, product.panels(), memory);
                (0..product.panels())
                    .for_each(|panel| product.pack_panel(&mut right, panel, panel));
                right
            });
        let matrices = [
            (q, first.left, [queries, first.depth]),
            (k, first.right, [first.depth, keys]),
            (v, second.right, [keys, second.columns]),
        ];
        let skips = may_skip
            && matrices.iter().all(|&(values, strides, shape)| {
                vectorized!(simd, || pack::peak(simd, values, strides, shape)) < MODERATE
            });

        for start in (part * height..queries).step_by(parts * height) {
            let (rows, first_row) = (start..queries.min(start + height), index * queries + start);
            let mut open = 0..keys;
            if skips {
                open = weighing.open_keys(first_row..first_row + rows.len());
                open = open.start / KEY_BLOCK * KEY_BLOCK
                    ..open.end.next_multiple_of(KEY_BLOCK).min(keys);
            }
            let (pitch, scores) = (open.len(), &mut scores[..rows.len() * open.len()]);
            let mut left = scoring.left(
                &q[start * first.left.row..],
                first.left,
                [rows.clone(), 0..first.depth],
                &packed_keys,
                for_rows,
            );
            for panel in open.start / width..open.end.div_ceil(width) {
                let columns = scoring.columns(panel);
                let (scores, len) = (&mut scores[columns.start - open.start..], columns.len());
                scoring.multiply(
                    &mut left,
                    &packed_keys,
                    panel,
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
            let mut left = summing.left(scores, dense, [rows, open], &packed_values, for_rows);
            for panel in 0..summing.panels() {
                // SAFETY: no other task has these rows of this matrix.
                unsafe {
                    write(
                        &summing,
                        (&mut left, &packed_values, panel),
                        &output,
                        item,
                        [start, panel],
                    )
                };
            }
        }
    });
}
