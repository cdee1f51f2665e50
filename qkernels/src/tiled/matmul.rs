//! Products of two matrices that are both inputs, as in attention. Each task packs its own operands.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::epilogue::ROUNDER;
use super::simd::{each, load, prefetch_ahead, store};
use super::tasks::{self, Partition, Shared};
use super::{Band, InstructionSet, Pair, WordProduct, float_conv};
use crate::dynamic::word_scale;
use crate::{MatMul, Workers};

/// The floats at the start of a row that are asked for early; the hardware follows a longer one.
const PREFETCHED: usize = 256;

/// The bits of a float's magnitude, which order as it does, with NaN last.
#[inline(always)]
fn magnitude(value: f32) -> i32 {
    value.to_bits() as i32 & i32::MAX
}

/// The nearest word, which the addition leaves in the float's last bits.
#[inline(always)]
fn to_word(steps: f32) -> u16 {
    (steps + ROUNDER).to_bits() as u16
}

pub(super) fn multiply<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    [left, right]: [&[f32]; 2],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    assert_eq!(output.len(), matmul.outputs(), "the output's length");
    let (output, depth, width) = (Shared::new(output), matmul.depth, 2 * S::LANES);
    let (items, steps, product) = (
        matmul.batch[0] * matmul.batch[1],
        S::WordProduct::steps(depth),
        simd.word_product(),
    );
    let stride = if matmul.integer {
        4 * steps.next_multiple_of(S::LANES)
    } else {
        4 * depth
    };
    let band_rows = ((256 << 10) / stride).clamp(48, 256);
    let partition = Partition::new(
        matmul.rows,
        band_rows,
        S::TILE_ROWS,
        matmul.columns.div_ceil(width),
        workers.threads().div_ceil(items),
    );
    tasks::run(workers, items * partition.tasks(), &|task, scratch| {
        let (index, (rows, panels)) = (
            task / partition.tasks(),
            partition.task(task % partition.tasks()),
        );
        let (item, most, pair) = (
            [index / matmul.batch[1], index % matmul.batch[1]],
            partition.most_rows(),
            size_of::<Pair<S>>(),
        );
        let [packed, row_scales, line, floats, words, sums] = scratch.take([
            most * stride,
            4 * most,
            4 * depth,
            (depth + 1) * pair,
            steps * pair,
            most * pair,
        ]);
        let (packed, row_scales): (_, &mut [f32]) = (
            &mut packed[..rows.len() * stride],
            cast_slice_mut(row_scales),
        );
        let [floats, words, sums] = [floats, words, sums].map(cast_slice_mut::<u8, Pair<S>>);
        let (left, right) = (
            &left[matmul.left.start(item)..],
            &right[matmul.right.start(item)..],
        );

        simd.vectorize(
            #[inline(always)]
            || {
                pack_rows(
                    simd,
                    matmul,
                    left,
                    rows.clone(),
                    cast_slice_mut(line),
                    packed,
                    row_scales,
                )
            },
        );
        if matmul.integer {
            product.complete_rows(packed, stride, steps);
        }
        let band = Band {
            bytes: packed,
            stride,
            rows: rows.len(),
        };
        for panel in panels {
            let columns = panel * width..matmul.columns.min((panel + 1) * width);
            let column_scales = simd.vectorize(
                #[inline(always)]
                || {
                    pack_columns(simd, matmul, right, columns.clone(), floats);
                    matmul.integer.then(
                        #[inline(always)]
                        || panel_to_words::<S>(matmul, floats, words),
                    )
                },
            );
            if matmul.integer {
                product.complete_panel(words);
                product.multiply_words(band, words, sums);
            } else {
                float_conv::multiply(simd, band, &floats[..depth], sums);
            }
            simd.vectorize(
                #[inline(always)]
                || {
                    for ((row, &sums), &row_scale) in rows.clone().zip(&*sums).zip(&*row_scales) {
                        let values: [S::Floats; 2] = match column_scales {
                            Some(scales) => each!(2, |half| simd.mul_floats(
                                simd.to_floats(sums[half]),
                                simd.mul_floats(simd.splat_float(row_scale), scales[half])
                            )),
                            None => cast(sums),
                        };
                        // SAFETY: no other task has both this row of this matrix and this panel.
                        let target = unsafe {
                            output
                                .slice(matmul.output_row(item, row) + columns.start, columns.len())
                        };
                        // Hardware does not foresee the next panel, whose rows may each end in another cache line.
                        prefetch_ahead(simd, target, 2 * S::LANES + 15, 2 * S::LANES);
                        store(values, target);
                    }
                },
            );
        }
    });
}

/// Copies `rows` of the left matrix to `packed`: as floats, or as words with their `scales`.
#[inline(always)]
fn pack_rows<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    left: &[f32],
    rows: Range<usize>,
    line: &mut [f32],
    packed: &mut [u8],
    scales: &mut [f32],
) {
    let (stride, largest_word) = (packed.len() / rows.len(), matmul.largest_word());
    for ((row, packed), scale) in rows.zip(packed.chunks_exact_mut(stride)).zip(scales) {
        let mut values = &left[row * matmul.left.row..];
        prefetch_ahead(
            simd,
            values,
            8 * matmul.left.row,
            matmul.depth.min(PREFETCHED),
        );
        if matmul.left.column != 1 {
            for (index, value) in line.iter_mut().enumerate() {
                *value = values[index * matmul.left.column];
            }
            values = line;
        }
        let values = &values[..matmul.depth];
        if !matmul.integer {
            packed.copy_from_slice(cast_slice(values));
            continue;
        }
        let mut largest = 0;
        for &value in values {
            largest = largest.max(magnitude(value));
        }
        *scale = word_scale(f32::from_bits(largest as u32), largest_word);
        let (factor, (words, padding)) = (
            1.0 / *scale,
            cast_slice_mut::<u8, u16>(packed).split_at_mut(values.len()),
        );
        for (word, &value) in words.iter_mut().zip(values) {
            *word = to_word(value * factor);
        }
        padding.fill(0);
    }
}

/// Copies `columns` of the right matrix to `panel`, a row in each step, and zeros in the last step.
#[inline(always)]
fn pack_columns<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    right: &[f32],
    columns: Range<usize>,
    panel: &mut [Pair<S>],
) {
    let (strides, (steps, last)) = (matmul.right, panel.split_at_mut(matmul.depth));
    last.fill(bytemuck::Zeroable::zeroed());
    if strides.column == 1 {
        for (row, step) in steps.iter_mut().enumerate() {
            let values = &right[row * strides.row + columns.start..];
            prefetch_ahead(simd, values, 2 * S::LANES, 2 * S::LANES);
            *step = load(values);
        }
        return;
    }
    for (lane, column) in columns.enumerate() {
        let values = &right[column * strides.column..][..(matmul.depth - 1) * strides.row + 1];
        prefetch_ahead(
            simd,
            values,
            2 * S::LANES * strides.column,
            matmul.depth.min(PREFETCHED),
        );
        if strides.row == 1 {
            for (step, &value) in steps.iter_mut().zip(values) {
                cast_slice_mut(step)[lane] = value;
            }
        } else {
            for (row, step) in steps.iter_mut().enumerate() {
                cast_slice_mut(step)[lane] = values[row * strides.row];
            }
        }
    }
}

/// Rounds a panel of floats to one of words, and returns its columns' scales.
#[inline(always)]
fn panel_to_words<S: InstructionSet>(
    matmul: &MatMul,
    floats: &[Pair<S>],
    words: &mut [Pair<S>],
) -> [S::Floats; 2] {
    let mut scales: [S::Floats; 2] = bytemuck::Zeroable::zeroed();
    for step in floats {
        for (largest, &value) in cast_slice_mut::<_, i32>(&mut scales)
            .iter_mut()
            .zip(cast_slice(step))
        {
            *largest = magnitude(value).max(*largest);
        }
    }
    let (mut factors, largest_word) = (scales, matmul.largest_word());
    for (scale, factor) in cast_slice_mut::<_, f32>(&mut scales)
        .iter_mut()
        .zip(cast_slice_mut::<_, f32>(&mut factors))
    {
        *scale = word_scale(*scale, largest_word);
        *factor = 1.0 / *scale;
    }
    let (used, padding) = words.split_at_mut(floats.len() / 2);
    for (step, [even, odd]) in used.iter_mut().zip(floats.as_chunks().0) {
        let (even, odd, factors): (&[f32], &[f32], &[f32]) =
            (cast_slice(even), cast_slice(odd), cast_slice(&factors));
        let mut lanes = *step;
        for (lane, words) in cast_slice_mut::<_, u32>(&mut lanes).iter_mut().enumerate() {
            *words = u32::from(to_word(even[lane] * factors[lane]))
                | u32::from(to_word(odd[lane] * factors[lane])) << 16;
        }
        *step = lanes;
    }
    padding.fill(bytemuck::Zeroable::zeroed());
    scales
}
