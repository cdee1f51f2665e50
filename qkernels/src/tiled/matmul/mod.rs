//! Products of two matrices that are both inputs, as in attention. Each task packs its own operands.

mod pack;

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::simd::{each, inlined, prefetch_ahead, store};
use super::tasks::{self, Partition, Shared};
use super::{Band, InstructionSet, Pair, WordProduct, float_conv};
use crate::tiled::vectorized;
use crate::{MatMul, Operands, Workers};
use pack::{GROUP, PackedRows};

pub(super) fn multiply<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    [left, right]: [&[f32]; 2],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    assert_eq!(output.len(), matmul.outputs(), "the output's length");
    let (output, depth, width) = (Shared::new(output), matmul.depth, 2 * S::LANES);
    let (items, blocks) = (matmul.batch[0] * matmul.batch[1], blocks(matmul).len());
    let steps = S::WordProduct::steps(depth.min(matmul.block()));
    let stride = match matmul.operands {
        Operands::Floats => 4 * depth,
        _ => 4 * steps.next_multiple_of(S::LANES),
    };
    let partition = Partition::new(
        matmul.rows,
        ((256 << 10) / (blocks * stride)).clamp(48, 256),
        S::TILE_ROWS,
        matmul.columns.div_ceil(width),
        workers.threads().div_ceil(items),
    );
    let weighted = usize::from(matmul.operands == Operands::WeightedRows);
    tasks::run(workers, items * partition.tasks(), &|task, scratch| {
        let index = task / partition.tasks();
        let (rows, panels) = partition.task(task % partition.tasks());
        let item = [index / matmul.batch[1], index % matmul.batch[1]];
        let (count, pair) = (rows.len(), size_of::<Pair<S>>());
        let most = partition.most_rows();
        let [
            packed,
            row_scales,
            line,
            peaks,
            factors,
            floats,
            words,
            sums,
            totals,
        ] = scratch.take([
            most * blocks * stride,
            4 * most,
            4 * depth * GROUP.min(most),
            4 * depth * weighted,
            4 * (depth + 1) * weighted,
            (depth + 1) * pair,
            steps * pair,
            most * pair,
            2 * most * pair * usize::from(blocks > 1),
        ]);
        let [row_scales, line, peaks, factors] =
            [row_scales, line, peaks, factors].map(cast_slice_mut::<u8, f32>);
        let [floats, words, sums] = [floats, words, sums].map(cast_slice_mut::<u8, Pair<S>>);
        let (sums, totals) = (&mut sums[..count], cast_slice_mut(totals));
        let mut packed = PackedRows {
            bytes: &mut packed[..count * blocks * stride],
            stride,
            scales: &mut row_scales[..count],
        };
        let left = &left[matmul.left.start(item) + rows.start * matmul.left.row..];
        let right = &right[matmul.right.start(item)..];

        vectorized!(simd, || {
            factors.fill(0.0);
            pack::measure_rows(simd, matmul, right, peaks, factors);
            pack::pack_rows(simd, matmul, left, peaks, line, &mut packed);
        },);
        if matmul.operands != Operands::Floats {
            let bands = packed.bytes.chunks_mut(count * stride);
            for (block, band) in self::blocks(matmul).zip(bands) {
                let steps = S::WordProduct::steps(block.len());
                simd.word_product().complete_rows(band, stride, steps);
            }
        }
        for panel in panels {
            let columns = panel * width..matmul.columns.min((panel + 1) * width);
            vectorized!(simd, || pack::pack_columns(
                simd,
                matmul,
                right,
                columns.clone(),
                floats
            ),);
            let column_scales = if matmul.operands == Operands::Floats {
                float_conv::multiply(simd, packed.band(0), &floats[..depth], sums);
                None
            } else {
                let panel = Panel {
                    floats,
                    factors,
                    words,
                };
                Some(panel.multiply(simd, matmul, &packed, sums, totals))
            };
            vectorized!(simd, || {
                let (column_scales, width) = (column_scales, columns.len());
                let first = matmul.output_row(item, rows.start) + columns.start;
                let pitch = matmul.output_row(item, 1) - matmul.output_row(item, 0);
                for (row, (&sums, &row_scale)) in sums.iter().zip(&*packed.scales).enumerate() {
                    let values: [S::Floats; 2] = match column_scales {
                        Some(scales) => each!(2, |half| simd.mul_floats(
                            if blocks > 1 {
                                cast(sums[half])
                            } else {
                                simd.to_floats(sums[half])
                            },
                            simd.mul_floats(simd.splat_float(row_scale), scales[half])
                        )),
                        None => cast(sums),
                    };
                    // SAFETY: no other task has both this row of this matrix and this panel.
                    let target = unsafe { output.slice(first + row * pitch, width) };
                    // Hardware does not foresee the next panel, whose rows may each end in another cache line.
                    prefetch_ahead(simd, target, 2 * S::LANES + 15, 2 * S::LANES);
                    store(values, target);
                }
            },);
        }
    });
}

/// The parts of the depth that are each summed in 32 bits.
fn blocks(matmul: &MatMul) -> impl ExactSizeIterator<Item = Range<usize>> {
    let starts = (0..matmul.depth).step_by(matmul.block());
    starts.map(|start| start..matmul.depth.min(start + matmul.block()))
}

impl PackedRows<'_> {
    fn band(&self, block: usize) -> Band<'_> {
        let (stride, rows) = (self.stride, self.scales.len());
        let bytes = &self.bytes[block * rows * stride..][..rows * stride];
        Band {
            bytes,
            stride,
            rows,
        }
    }
}

/// Some columns of the right matrix, with a row of zeros after the last.
struct Panel<'a, S: InstructionSet> {
    floats: &'a [Pair<S>],
    /// What takes each row to words, or nothing if each column has a scale.
    factors: &'a [f32],
    /// Room for one block.
    words: &'a mut [Pair<S>],
}

impl<S: InstructionSet> Panel<'_, S> {
    /// Returns the columns' scales. `sums` are left as integers, but as floats if several blocks met in `totals`.
    fn multiply(
        self,
        simd: S,
        matmul: &MatMul,
        rows: &PackedRows<'_>,
        sums: &mut [Pair<S>],
        totals: &mut [f64],
    ) -> [S::Floats; 2] {
        let product = simd.word_product();
        let mut scales = [simd.splat_float(1.0 / matmul.largest_word()); 2];
        totals.fill(0.0);
        for (index, block) in blocks(matmul).enumerate() {
            let words = &mut self.words[..S::WordProduct::steps(block.len())];
            let floats = &self.floats[block.start..block.end.next_multiple_of(2)];
            vectorized!(simd, || {
                if self.factors.is_empty() {
                    let factors;
                    [scales, factors] = pack::measure_columns(simd, matmul, floats);
                    pack::panel_to_words::<S>(floats, inlined!(|_| factors), words);
                } else {
                    let factors = &self.factors[block.start..];
                    let of_row = inlined!(|row: usize| [simd.splat_float(factors[row]); 2]);
                    pack::panel_to_words::<S>(floats, of_row, words);
                }
            },);
            product.complete_panel(words);
            product.multiply_words(rows.band(index), words, sums);
            vectorized!(simd, || {
                for (total, &sum) in totals.iter_mut().zip(cast_slice::<_, i32>(sums)) {
                    *total += f64::from(sum);
                }
                if block.end == matmul.depth {
                    for (sum, &total) in cast_slice_mut::<_, f32>(sums).iter_mut().zip(&*totals) {
                        *sum = total as f32;
                    }
                }
            },);
        }
        scales
    }
}
