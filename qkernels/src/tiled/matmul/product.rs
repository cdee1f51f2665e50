//! One matrix of a batch: some rows of the left operand, times panels of the right one.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::pack::{self, GROUP, PackedRows};
use crate::tiled::simd::{each, inlined, prefetch_ahead};
use crate::tiled::{Band, Cursor, InstructionSet, Pair, Simd, WordProduct, float_conv, vectorized};
use crate::{MatMul, Operands, Strides};

pub(super) struct Product<'a, S> {
    pub simd: S,
    pub matmul: &'a MatMul,
    /// Words are packed in blocks of this depth, so that whole blocks can be left out. It divides the depth that 32
    /// bits can sum, or is the whole depth.
    block: usize,
}

/// The right matrix, with room for some packed panels.
pub(super) struct Right<'a, S: Simd> {
    values: &'a [f32],
    /// For a weighted sum: each row's largest magnitude, and what takes the row to words.
    peaks: &'a [f32],
    factors: &'a [f32],
    floats: &'a mut [Pair<S>],
    panels: &'a mut [Pair<S>],
    scales: &'a mut [[S::Floats; 2]],
}

impl<S: Simd> Right<'_, S> {
    /// Those of some rows, if this is for a weighted sum.
    pub fn peaks(&self, rows: Range<usize>) -> &[f32] {
        self.peaks.get(rows).unwrap_or_default()
    }
}

/// Some packed columns of the right matrix.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a, S: Simd> {
    pub steps: &'a [Pair<S>],
    /// The steps from one block of the depth to the next.
    pub pitch: usize,
    /// For twins that come from memory for a few rows: how many steps further on to ask for more.
    pub ahead: Option<usize>,
    /// Of each column, unless they are floats.
    pub scales: Option<[S::Floats; 2]>,
}

/// Rows of the left matrix over a part of the depth, and room for their sums.
pub(super) struct Left<'a, S: Simd> {
    values: Band<'a>,
    packed: PackedRows<'a>,
    depth: Range<usize>,
    sums: &'a mut [Pair<S>],
    block_sums: &'a mut [Pair<S>],
    totals: &'a mut [f64],
}

/// Takes `len` elements, and keeps the rest aligned to a cache line.
fn take<'a, T: Pod>(memory: &mut &'a mut [u8], len: usize) -> &'a mut [T] {
    let bytes = len * size_of::<T>();
    let part = memory.split_off_mut(..bytes.next_multiple_of(64));
    cast_slice_mut(&mut part.expect("the memory was sized for this")[..bytes])
}

fn total(sizes: &[usize]) -> usize {
    sizes.iter().map(|bytes| bytes.next_multiple_of(64)).sum()
}

impl<'a, S: InstructionSet> Product<'a, S> {
    const PAIR: usize = size_of::<Pair<S>>();

    pub fn new(simd: S, matmul: &'a MatMul, block: usize) -> Self {
        let block = block.min(matmul.depth);
        Self {
            simd,
            matmul,
            block,
        }
    }

    fn is_float(&self) -> bool {
        self.matmul.operands == Operands::Floats
    }

    pub fn panels(&self) -> usize {
        self.matmul.columns.div_ceil(2 * S::LANES)
    }

    pub fn columns(&self, panel: usize) -> Range<usize> {
        panel * 2 * S::LANES..self.matmul.columns.min((panel + 1) * 2 * S::LANES)
    }

    fn blocks(&self, depth: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let end = depth.end;
        (depth.step_by(self.block)).map(move |start| start..end.min(start + self.block))
    }

    /// The bytes from one row of a block of words to the next.
    fn stride(&self) -> usize {
        4 * S::WordProduct::steps(self.block).next_multiple_of(S::LANES)
    }

    pub fn row_bytes(&self) -> usize {
        match self.is_float() {
            true => 4 * self.matmul.depth,
            false => self.matmul.depth.div_ceil(self.block) * self.stride(),
        }
    }

    fn panel_steps(&self) -> usize {
        match self.is_float() {
            true => self.matmul.depth + 1,
            false => self.matmul.depth.div_ceil(self.block) * S::WordProduct::steps(self.block),
        }
    }

    pub fn right_bytes(&self, places: usize) -> usize {
        let (depth, pairs) = (self.matmul.depth + 1, places * Self::PAIR);
        total(&[
            4 * depth,
            4 * depth,
            depth * Self::PAIR,
            pairs * self.panel_steps(),
            pairs,
        ])
    }

    pub fn right<'b>(
        &self,
        values: &'b [f32],
        places: usize,
        mut memory: &'b mut [u8],
    ) -> Right<'b, S> {
        let (simd, matmul, memory) = (self.simd, self.matmul, &mut memory);
        let weighted = usize::from(matmul.operands == Operands::WeightedRows);
        let (peaks, factors) = (
            take(memory, matmul.depth * weighted),
            take(memory, (matmul.depth + 1) * weighted),
        );
        factors.fill(0.0);
        vectorized!(simd, || pack::measure_rows(
            simd, matmul, values, peaks, factors
        ));
        Right {
            values,
            peaks,
            factors,
            floats: take(memory, matmul.depth + 1),
            panels: take(memory, places * self.panel_steps()),
            scales: take(memory, places),
        }
    }

    pub fn pack_panel(&self, right: &mut Right<'_, S>, panel: usize, place: usize) {
        let (simd, matmul, values) = (self.simd, self.matmul, right.values);
        let steps = &mut right.panels[place * self.panel_steps()..][..self.panel_steps()];
        let floats = if self.is_float() {
            &mut *steps
        } else {
            &mut *right.floats
        };
        vectorized!(simd, || pack::pack_columns(
            simd,
            matmul,
            values,
            self.columns(panel),
            floats
        ));
        if self.is_float() {
            return;
        }
        let (floats, row_factors) = (&*right.floats, right.factors);
        let [scales, factors] = match row_factors {
            [] => vectorized!(simd, || pack::measure_columns(simd, matmul, floats)),
            _ => [[vectorized!(simd, || simd.splat_float(1.0 / matmul.largest_word())); 2]; 2],
        };
        right.scales[place] = scales;
        let places = steps.chunks_mut(S::WordProduct::steps(self.block));
        for (block, words) in self.blocks(0..matmul.depth).zip(places) {
            let words = &mut words[..S::WordProduct::steps(block.len())];
            let floats = &floats[block.start..block.end.next_multiple_of(2)];
            vectorized!(simd, || match row_factors.get(block.start..) {
                None | Some([]) => pack::panel_to_words(simd, floats, inlined!(|_| factors), words),
                Some(factors) => {
                    let of_row = inlined!(|row: usize| [simd.splat_float(factors[row]); 2]);
                    pack::panel_to_words(simd, floats, of_row, words);
                }
            });
            simd.word_product().complete_panel(words);
        }
    }

    /// What [`Product::pack_panel`] left in a place.
    pub fn panel<'b>(&self, right: &'b Right<'_, S>, place: usize) -> Panel<'b, S> {
        Panel {
            steps: &right.panels[place * self.panel_steps()..],
            pitch: S::WordProduct::steps(self.block),
            ahead: None,
            scales: (!self.is_float()).then(|| right.scales[place]),
        }
    }

    pub fn left_bytes(&self, rows: usize) -> usize {
        let (sums, lines) = (rows * Self::PAIR, 4 * self.matmul.depth * GROUP.min(rows));
        total(&[
            rows * self.row_bytes(),
            4 * rows,
            lines,
            sums,
            sums,
            2 * sums,
        ])
    }

    /// `values` start at the first of `rows`, and at the start of `depth`, which is that of a block. So do the `peaks`
    /// of the right rows.
    pub fn left<'b>(
        &self,
        values: &'b [f32],
        strides: Strides,
        [rows, depth]: [Range<usize>; 2],
        peaks: &[f32],
        mut memory: &'b mut [u8],
    ) -> Left<'b, S> {
        let (simd, rows, memory) = (self.simd, rows.len(), &mut memory);
        let (stride, block) = if self.is_float() {
            (4 * depth.len(), depth.len())
        } else {
            (self.stride(), self.block)
        };
        let mut packed = PackedRows {
            bytes: take(memory, rows * stride * depth.len().div_ceil(block)),
            stride,
            depth: depth.len(),
            block,
            scales: take(memory, rows),
        };
        let mut values = Band {
            bytes: cast_slice(values),
            stride: 4 * strides.row,
            rows,
        };
        // The float tile reads rows where they lie.
        if !(self.is_float() && strides.column == 1) {
            let lines = take(memory, depth.len() * GROUP.min(rows));
            let left = (cast_slice(values.bytes), strides);
            vectorized!(simd, || pack::pack_rows(
                simd,
                self.matmul,
                left,
                peaks,
                lines,
                &mut packed
            ));
            values.rows = 0;
        }
        if !self.is_float() {
            for (block, band) in self
                .blocks(depth.clone())
                .zip(packed.bytes.chunks_mut(rows * stride))
            {
                simd.word_product()
                    .complete_rows(band, stride, S::WordProduct::steps(block.len()));
            }
        }
        let (sums, block_sums, totals) = (
            take(memory, rows),
            take(memory, rows),
            take(memory, rows * 2 * S::LANES),
        );
        Left {
            values,
            packed,
            depth,
            sums,
            block_sums,
            totals,
        }
    }

    /// Gives `emit` each left row times `panel`.
    #[inline(always)]
    pub fn multiply(
        &self,
        left: &mut Left<'_, S>,
        panel: Panel<'_, S>,
        mut emit: impl FnMut(usize, [S::Floats; 2]),
    ) {
        let (simd, are_floats, scales) = (self.simd, self.sum(left, &panel), panel.scales);
        let rows = left.sums.iter().zip(&*left.packed.scales).enumerate();
        vectorized!(simd, move || {
            for (row, (&sums, &row_scale)) in rows {
                emit(
                    row,
                    each!(2, |half| {
                        let sum = if are_floats {
                            cast(sums[half])
                        } else {
                            simd.to_floats(sums[half])
                        };
                        match scales {
                            Some(scales) => simd.mul_floats(
                                sum,
                                simd.mul_floats(simd.splat_float(row_scale), scales[half]),
                            ),
                            None => sum,
                        }
                    }),
                );
            }
        });
    }

    /// Leaves the left rows' sums, and says whether they are floats.
    fn sum(&self, left: &mut Left<'_, S>, panel: &Panel<'_, S>) -> bool {
        let (simd, depth) = (self.simd, left.depth.clone());
        if self.is_float() {
            let band = if left.values.rows > 0 {
                left.values
            } else {
                left.packed.band(0)
            };
            float_conv::multiply::<S, 2>(simd, band, &panel.steps[depth], left.sums);
            return true;
        }
        let (exact, is_deep) = (self.matmul.block(), depth.len() > self.matmul.block());
        for (index, block) in self.blocks(depth.clone()).enumerate() {
            let words = &panel.steps[block.start / self.block * panel.pitch..];
            let (band, words) = (
                left.packed.band(index),
                &words[..S::WordProduct::steps(block.len())],
            );
            let done = block.start - depth.start;
            let starts = done.is_multiple_of(exact);
            match panel.ahead {
                Some(ahead) => {
                    if starts {
                        left.sums.fill(Zeroable::zeroed());
                    }
                    add_streamed(
                        simd,
                        band,
                        &words[..block.len().div_ceil(2)],
                        ahead,
                        left.sums,
                    );
                }
                None => simd.word_product().multiply_words(
                    band,
                    words,
                    if starts { left.sums } else { left.block_sums },
                ),
            }
            let (must_add, ends) = (
                !starts && panel.ahead.is_none(),
                block.end == depth.end || (done + block.len()).is_multiple_of(exact),
            );
            if !(must_add || (is_deep && ends)) {
                continue;
            }
            vectorized!(simd, || {
                if must_add {
                    for (sums, more) in left.sums.iter_mut().zip(&*left.block_sums) {
                        *sums = each!(2, |half| simd.add(sums[half], more[half]));
                    }
                }
                if is_deep && ends {
                    for (total, sum) in left
                        .totals
                        .iter_mut()
                        .zip(cast_slice_mut::<_, i32>(left.sums))
                    {
                        *total = if done < exact { 0.0 } else { *total } + f64::from(*sum);
                        *sum = cast(*total as f32);
                    }
                }
            });
        }
        is_deep
    }
}

/// Adds the rows of `band` times `twins` to `sums`, and asks evenly for the memory `ahead` of those.
fn add_streamed<S: Simd>(
    simd: S,
    band: Band<'_>,
    twins: &[Pair<S>],
    ahead: usize,
    sums: &mut [Pair<S>],
) {
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize>(
        simd: S,
        mut rows: Cursor<'_>,
        twins: &[Pair<S>],
        ahead: usize,
        sums: &mut [Pair<S>],
    ) {
        let mut tile: [Pair<S>; ROWS] = sums.try_into().expect("a sum for each row");
        for step in twins {
            prefetch_ahead(simd, std::slice::from_ref(step), ahead, 1);
            for (row, sums) in tile.iter_mut().enumerate() {
                // SAFETY: the cursor has these rows, and a step for each of the twins.
                *sums =
                    simd.dot_twins(*sums, simd.splat_twins(unsafe { rows.read(row, 0) }), *step);
            }
            rows.advance(1);
        }
        sums.copy_from_slice(&tile);
    }
    vectorized!(simd, || {
        for (first, sums) in (0..).step_by(4).zip(sums.chunks_mut(4)) {
            let rows = band.cursor(first..first + sums.len(), twins.len());
            match sums.len() {
                1 => tile::<S, 1>(simd, rows, twins, ahead, sums),
                2 => tile::<S, 2>(simd, rows, twins, ahead, sums),
                3 => tile::<S, 3>(simd, rows, twins, ahead, sums),
                _ => tile::<S, 4>(simd, rows, twins, ahead, sums),
            }
        }
    });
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
