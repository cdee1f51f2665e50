//! The operands of a matrix product, in the forms that the multipliers read.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use crate::dynamic::word_scale;
use crate::tiled::simd::{each, inlined, load, prefetch_ahead, store};
use crate::tiled::{InstructionSet, Pair, ROUNDER};
use crate::{MatMul, Operands, Strides};

/// The floats at the start of a row that are asked for early; the hardware follows a longer one.
const PREFETCHED: usize = 256;

/// The rows whose scales are all taken before any is rounded, so that their divisions overlap.
pub(super) const GROUP: usize = 8;

/// The bits of a float's magnitude, which order as it does, with NaN last.
#[inline(always)]
fn magnitude(value: f32) -> i32 {
    value.to_bits() as i32 & i32::MAX
}

/// The nearest word of each, which the addition leaves in the float's last bits.
#[inline(always)]
fn to_words<S: InstructionSet>(
    simd: S,
    values: [S::Floats; 2],
    factors: [S::Floats; 2],
) -> Pair<S> {
    each!(2, |half| cast(simd.add_floats(
        simd.mul_floats(values[half], factors[half]),
        simd.splat_float(ROUNDER)
    )))
}

/// Rows of the left matrix: the first block of every row, `stride` bytes apart, and then the next.
pub(super) struct PackedRows<'a> {
    pub bytes: &'a mut [u8],
    pub stride: usize,
    /// The values in a row, and in a block.
    pub depth: usize,
    pub block: usize,
    /// One for each row.
    pub scales: &'a mut [f32],
}

/// Copies the first rows of `left`: as floats, or as words with their scales. `peaks`, if there are any,
/// multiply each row before that.
#[inline(always)]
pub(super) fn pack_rows<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    (left, strides): (&[f32], Strides),
    peaks: &[f32],
    spare: &mut [f32],
    packed: &mut PackedRows<'_>,
) {
    let (depth, largest_word) = (packed.depth, matmul.largest_word());
    let (stride, rows) = (packed.stride, packed.scales.len());
    for (first, scales) in (0..).step_by(GROUP).zip(packed.scales.chunks_mut(GROUP)) {
        let (mut lines, mut pitch) = (&left[first * strides.row..], strides.row);
        if strides.column != 1 || !peaks.is_empty() {
            let spare_lines = spare.chunks_exact_mut(depth).take(scales.len());
            for (row, line) in spare_lines.enumerate() {
                copy_line(simd, &lines[row * pitch..], strides, peaks, line);
            }
            (lines, pitch) = (&*spare, depth);
        }
        let line = inlined!(|row: usize| &lines[row * pitch..][..depth]);
        for (row, scale) in scales.iter_mut().enumerate() {
            if peaks.is_empty() {
                prefetch_ahead(simd, line(row), GROUP * pitch, depth.min(PREFETCHED));
            }
            if matmul.operands == Operands::Floats {
                packed.bytes[(first + row) * stride..][..stride]
                    .copy_from_slice(cast_slice(line(row)));
            } else {
                *scale = word_scale(largest_magnitude(simd, line(row)), largest_word);
            }
        }
        if matmul.operands != Operands::Floats {
            for (row, scale) in scales.iter().enumerate() {
                for (block, values) in line(row).chunks(packed.block).enumerate() {
                    let words = &mut packed.bytes[(block * rows + first + row) * stride..];
                    row_to_words(
                        simd,
                        values,
                        1.0 / scale,
                        cast_slice_mut(&mut words[..stride]),
                    );
                }
            }
        }
    }
}

/// Fills `line` from the row that `values` start with, times `gains` if there are any.
#[inline(always)]
fn copy_line<S: InstructionSet>(
    simd: S,
    values: &[f32],
    strides: Strides,
    gains: &[f32],
    line: &mut [f32],
) {
    let last = line.len().checked_sub(S::LANES);
    let Some(last) = last.filter(|_| strides.column == 1 && !gains.is_empty()) else {
        for (index, value) in line.iter_mut().enumerate() {
            *value = values[index * strides.column] * gains.get(index).unwrap_or(&1.0);
        }
        return;
    };
    prefetch_ahead(
        simd,
        values,
        GROUP * strides.row,
        line.len().min(PREFETCHED),
    );
    let pairs = values
        .chunks_exact(S::LANES)
        .zip(gains.chunks_exact(S::LANES));
    for ((x, gain), y) in pairs.zip(line.chunks_exact_mut(S::LANES)) {
        store(simd.settle(simd.mul_floats(load(x), load(gain))), y);
    }
    store(
        simd.mul_floats(load(&values[last..]), load(&gains[last..])),
        &mut line[last..],
    );
}

/// The largest magnitude of each row of the right matrix, and the factor that takes that row to words.
#[inline(always)]
pub(super) fn measure_rows<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    right: &[f32],
    peaks: &mut [f32],
    factors: &mut [f32],
) {
    let (strides, largest_word) = (matmul.right, matmul.largest_word());
    for (row, peak) in peaks.iter_mut().enumerate() {
        let values = &right[row * strides.row..];
        prefetch_ahead(
            simd,
            values,
            2 * GROUP * strides.row,
            matmul.columns.min(PREFETCHED),
        );
        *peak = line_peak(simd, values, matmul.columns, strides.column);
    }
    for (factor, &peak) in factors.iter_mut().zip(&*peaks) {
        *factor = 1.0 / word_scale(peak, largest_word);
    }
}

/// The largest magnitude in a matrix, or NaN.
#[inline(always)]
pub(super) fn peak<S: InstructionSet>(
    simd: S,
    values: &[f32],
    strides: Strides,
    [rows, columns]: [usize; 2],
) -> f32 {
    let (lines, pitch, len, step) = match strides.row {
        1 => (columns, strides.column, rows, 1),
        _ => (rows, strides.row, columns, strides.column),
    };
    let mut largest = 0;
    for line in 0..lines {
        largest = largest.max(magnitude(line_peak(
            simd,
            &values[line * pitch..],
            len,
            step,
        )));
    }
    f32::from_bits(largest as u32)
}

#[inline(always)]
pub(super) fn line_peak<S: InstructionSet>(
    simd: S,
    values: &[f32],
    len: usize,
    step: usize,
) -> f32 {
    if step == 1 {
        return largest_magnitude(simd, &values[..len]);
    }
    let all = (0..len).map(|at| magnitude(values[at * step]));
    f32::from_bits(all.fold(0, i32::max) as u32)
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

/// Rounds `values` times `factor` to `words`, with zeros after them to the end of the last step.
#[inline(always)]
pub(super) fn row_to_words<S: InstructionSet>(
    simd: S,
    values: &[f32],
    factor: f32,
    words: &mut [u16],
) {
    let (width, factors) = (2 * S::LANES, [simd.splat_float(factor); 2]);
    let (mut whole, mut targets) = (values.chunks_exact(width), words.chunks_exact_mut(width));
    for (values, words) in whole.by_ref().zip(targets.by_ref()) {
        store(simd.low_words(to_words(simd, load(values), factors)), words);
    }
    let Some(end) = targets.next() else { return };
    store(simd.splat(0), end);
    match values.len().checked_sub(width) {
        _ if whole.remainder().is_empty() => {}
        Some(last) => store(
            simd.low_words(to_words(simd, load(&values[last..]), factors)),
            &mut words[last..][..width],
        ),
        None => store(
            simd.low_words(to_words(simd, load(values), factors)),
            &mut words[..values.len()],
        ),
    }
}

/// Copies `columns` of the right matrix to `panel`, a row in each step, and zeros in the last step.
#[inline(always)]
pub(super) fn pack_columns<S: InstructionSet>(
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
            simd.transpose(&mut square);
            for (step, &line) in steps[row..][..S::LANES].iter_mut().zip(&square) {
                step[half] = line;
            }
        }
    }
}

/// The scale of each column of a panel, and its reciprocal.
#[inline(always)]
pub(super) fn measure_columns<S: InstructionSet>(
    simd: S,
    matmul: &MatMul,
    floats: &[Pair<S>],
) -> [[S::Floats; 2]; 2] {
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
    [scales, factors]
}

/// Rounds an even number of a panel's rows to words, each times its `factors`, and zeroes the other steps.
#[inline(always)]
pub(super) fn panel_to_words<S: InstructionSet>(
    simd: S,
    floats: &[Pair<S>],
    factors: impl Fn(usize) -> [S::Floats; 2],
    words: &mut [Pair<S>],
) {
    let (used, padding) = words.split_at_mut(floats.len() / 2);
    for (at, (step, [even, odd])) in used.iter_mut().zip(floats.as_chunks().0).enumerate() {
        let [low, high] = [
            to_words(simd, cast(*even), factors(2 * at)),
            to_words(simd, cast(*odd), factors(2 * at + 1)),
        ];
        *step = each!(2, |half| simd.add(
            simd.and(low[half], simd.splat(0xffff)),
            simd.shift_left(high[half], 16)
        ));
    }
    padding.fill(bytemuck::Zeroable::zeroed());
}
