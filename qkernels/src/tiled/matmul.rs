//! Products of two matrices that are both inputs, as in attention. Each task packs its own operands.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::simd::{each, inlined, load, prefetch_ahead, store};
use super::tasks::{self, Partition, Shared};
use super::{Band, InstructionSet, Pair, ROUNDER, WordProduct, float_conv};
use crate::dynamic::word_scale;
use crate::{MatMul, Workers};

/// The floats at the start of a row that are asked for early; the hardware follows a longer one.
const PREFETCHED: usize = 256;

/// The rows whose scales are all taken before any is rounded, so that their divisions overlap.
const GROUP: usize = 8;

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
            4 * depth * GROUP.min(most),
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
                        || panel_to_words(simd, matmul, floats, words),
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
                    let (column_scales, width) = (column_scales, columns.len());
                    let first = matmul.output_row(item, rows.start) + columns.start;
                    let pitch = matmul.output_row(item, 1) - matmul.output_row(item, 0);
                    for (row, (&sums, &row_scale)) in
                        sums[..rows.len()].iter().zip(&*row_scales).enumerate()
                    {
                        let values: [S::Floats; 2] = match column_scales {
                            Some(scales) => each!(2, |half| simd.mul_floats(
                                simd.to_floats(sums[half]),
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
    spare: &mut [f32],
    packed: &mut [u8],
    scales: &mut [f32],
) {
    let (stride, largest_word) = (packed.len() / rows.len(), matmul.largest_word());
    let (depth, strides) = (matmul.depth, matmul.left);
    let groups = packed
        .chunks_mut(GROUP * stride)
        .zip(scales.chunks_mut(GROUP));
    for (first, (packed, scales)) in rows.step_by(GROUP).zip(groups) {
        let (mut lines, mut pitch) = (&left[first * strides.row..], strides.row);
        let count = packed.len() / stride;
        if strides.column != 1 {
            for (row, line) in spare.chunks_exact_mut(depth).take(count).enumerate() {
                for (index, value) in line.iter_mut().enumerate() {
                    *value = lines[row * pitch + index * strides.column];
                }
            }
            (lines, pitch) = (&*spare, depth);
        }
        let line = inlined!(|row: usize| &lines[row * pitch..][..depth]);
        for (row, packed) in packed.chunks_exact_mut(stride).enumerate() {
            prefetch_ahead(simd, line(row), GROUP * pitch, depth.min(PREFETCHED));
            if matmul.integer {
                scales[row] = word_scale(largest_magnitude(simd, line(row)), largest_word);
            } else {
                packed.copy_from_slice(cast_slice(line(row)));
            }
        }
        if matmul.integer {
            for (row, packed) in packed.chunks_exact_mut(stride).enumerate() {
                row_to_words::<S>(line(row), 1.0 / scales[row], cast_slice_mut(packed));
            }
        }
    }
}

/// The last vector overlaps the one before, so no tail is slow.
#[inline(always)]
fn largest_magnitude<S: InstructionSet>(simd: S, values: &[f32]) -> f32 {
    let Some(last) = values.len().checked_sub(S::LANES) else {
        return f32::from_bits(
            values
                .iter()
                .fold(0, |largest, &value| largest.max(magnitude(value))) as u32,
        );
    };
    let mut lanes = widest(simd, simd.splat(0), load(&values[last..]));
    for values in values.chunks_exact(S::LANES) {
        lanes = widest(simd, lanes, load(values));
    }
    f32::from_bits(
        cast_slice::<_, i32>(&[lanes])
            .iter()
            .fold(0, |a, &b| a.max(b)) as u32,
    )
}

/// For each lane, the larger of `largest` and the [`magnitude`] of the float in `values`.
#[inline(always)]
fn widest<S: InstructionSet>(simd: S, largest: S::Ints, values: S::Ints) -> S::Ints {
    let mut lanes = [largest];
    for (largest, &value) in cast_slice_mut::<_, i32>(&mut lanes)
        .iter_mut()
        .zip(cast_slice(&[values]))
    {
        *largest = magnitude(value).max(*largest);
    }
    // Left alone, the compiler vectorizes the caller's loop instead, with gathers.
    cast(simd.settle(cast(lanes[0])))
}

/// Rounds `values` times `factor` to `words`, and fills the rest of those with zeros.
#[inline(always)]
fn row_to_words<S: InstructionSet>(values: &[f32], factor: f32, words: &mut [u16]) {
    let convert = inlined!(|values: &[f32], words: &mut [u16]| {
        for (word, &value) in words.iter_mut().zip(values) {
            *word = to_word(value * factor);
        }
    });
    let (width, (words, padding)) = (2 * S::LANES, words.split_at_mut(values.len()));
    padding.fill(0);
    let Some(last) = values.len().checked_sub(width) else {
        return convert(values, words);
    };
    let whole = values.len() / width * width;
    convert(&values[..whole], &mut words[..whole]);
    if whole < values.len() {
        convert(&values[last..][..width], &mut words[last..][..width]);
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
            match values.get(..2 * S::LANES) {
                Some(whole) => cast_slice_mut(step).copy_from_slice(whole),
                None => *step = load(values),
            }
        }
        return;
    }
    if strides.row == 1 && matmul.depth >= S::LANES {
        return transpose_columns(simd, right, strides.column, columns, steps);
    }
    for (lane, column) in columns.enumerate() {
        let values = &right[column * strides.column..][..(matmul.depth - 1) * strides.row + 1];
        prefetch_ahead(
            simd,
            values,
            2 * S::LANES * strides.column,
            matmul.depth.min(PREFETCHED),
        );
        for (row, step) in steps.iter_mut().enumerate() {
            cast_slice_mut(step)[lane] = values[row * strides.row];
        }
    }
}

/// Fills `steps`, at least a vector's lanes of them, from `columns` that lie `stride` apart, each in one piece.
#[inline(always)]
fn transpose_columns<S: InstructionSet>(
    simd: S,
    right: &[f32],
    stride: usize,
    columns: Range<usize>,
    steps: &mut [Pair<S>],
) {
    let (last_column, last_square) = (columns.end - 1, steps.len() - S::LANES);
    for (half, first) in columns.step_by(S::LANES).enumerate() {
        // The last square overlaps the one before, and lanes past the last column repeat it.
        for row in (0..steps.len())
            .step_by(S::LANES)
            .map(|row| row.min(last_square))
        {
            let mut square = [simd.splat(0); 16];
            for (column, line) in (first..).zip(&mut square[..S::LANES]) {
                let values = &right[column.min(last_column) * stride + row..][..S::LANES];
                prefetch_ahead(simd, values, 2 * S::LANES * stride, S::LANES);
                *line = load(values);
            }
            // Each round moves one bit of the line's number into the lane's.
            each!(4, |round| if 1 << round < S::LANES {
                let lines = square;
                for line in 0..S::LANES / 2 {
                    [square[2 * line], square[2 * line + 1]] =
                        simd.zip(lines[line], lines[line + S::LANES / 2]);
                }
            });
            for (step, &line) in steps[row..][..S::LANES].iter_mut().zip(&square) {
                step[half] = line;
            }
        }
    }
}

/// Rounds a panel of floats to one of words, and returns its columns' scales.
#[inline(always)]
fn panel_to_words<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    floats: &[Pair<S>],
    words: &mut [Pair<S>],
) -> [S::Floats; 2] {
    let mut largest = [simd.splat(0); 2];
    for step in floats {
        largest = each!(2, |half| widest(simd, largest[half], step[half]));
    }
    let mut scales: [S::Floats; 2] = cast(largest);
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
