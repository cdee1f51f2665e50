//! Products of two matrices that are both inputs, and attention. Each task packs its own operands.

mod attention;
mod cache;
mod pack;
mod product;

pub(super) use attention::attend;
pub(super) use cache::{Blocks, attend_over_caches};

use super::InstructionSet;
use super::simd::{inlined, prefetch_ahead, store};
use super::tasks::{self, Partition, Shared};
use crate::{MatMul, Workers};
use product::Product;

pub(super) fn multiply<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    [left, right]: [&[f32]; 2],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    assert_eq!(output.len(), matmul.outputs(), "the output's length");
    let (output, items) = (Shared::new(output), matmul.batch[0] * matmul.batch[1]);
    let product = Product::new(simd, matmul, matmul.block());
    let partition = Partition::new(
        matmul.rows,
        ((256 << 10) / product.row_bytes()).clamp(48, 256),
        S::TILE_ROWS,
        product.panels(),
        workers.threads().div_ceil(items),
    );
    tasks::run(workers, items * partition.tasks(), &|task, scratch| {
        let index = task / partition.tasks();
        let (rows, panels) = partition.task(task % partition.tasks());
        let item = [index / matmul.batch[1], index % matmul.batch[1]];
        let [ours, theirs] = scratch.take([
            product.left_bytes(partition.most_rows()),
            product.right_bytes(1),
        ]);
        let mut right = product.right(&right[matmul.right.start(item)..], 1, theirs);
        let left = &left[matmul.left.start(item) + rows.start * matmul.left.row..];
        let mut left = product.left(
            left,
            matmul.left,
            [rows.clone(), 0..matmul.depth],
            right.peaks(0..matmul.depth),
            ours,
        );
        for panel in panels {
            product.pack_panel(&mut right, panel, 0);
            // SAFETY: no other task has both this panel and one of these rows of this matrix.
            unsafe {
                write(
                    &product,
                    (&mut left, product.panel(&right, 0)),
                    &output,
                    item,
                    [rows.start, panel],
                )
            };
        }
    });
}

/// Writes the left rows, which start at `row`, times `right`, which is that `panel`.
///
/// # Safety
/// No other thread may use those outputs.
unsafe fn write<S: InstructionSet>(
    product: &Product<'_, S>,
    (left, right): (&mut product::Left<'_, S>, product::Panel<'_, S>),
    output: &Shared<'_, f32>,
    item: [usize; 2],
    [row, panel]: [usize; 2],
) {
    let (simd, matmul, columns) = (product.simd, product.matmul, product.columns(panel));
    let (first, width) = (matmul.output_row(item, row) + columns.start, columns.len());
    let pitch = matmul.output_row(item, 1) - matmul.output_row(item, 0);
    product.multiply(
        left,
        right,
        inlined!(move |row: usize, values| {
            // SAFETY: the caller's promise.
            let target = unsafe { output.slice(first + row * pitch, width) };
            // Hardware does not foresee the next panel, whose rows may each end in another cache line.
            prefetch_ahead(simd, target, 2 * S::LANES + 15, 2 * S::LANES);
            store(values, target);
        }),
    );
}
