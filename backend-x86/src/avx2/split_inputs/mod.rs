//! `vpmaddubsw` where the inputs prove it safe.
//!
//! Whatever the 8-bit weights, products fit 16 bits while their inputs sum to at most 256. Real
//! activations lie mostly near zero, so that holds for 4, 8 or even 16 inputs at a time, whose products
//! are then added as words and widened only once. Each band of rows is scanned first, and the few
//! inputs that break the bound move to a remainder. A band with too many, or with too few rows to
//! repay the scan, is multiplied as magnitudes and [`signs`]. So the inputs decide the time, within a factor of about two, and
//! never the result.
//!
//! Inputs on both sides of their zero point take the signed operand instead, and the weights, plus 128,
//! the unsigned one. The positive inputs must then sum to at most 127, and so must the negative ones.

mod scan;
mod signs;
mod tile;

use std::ops::Range;

use qkernels::tiled::{Band, Candidate, Matrix, Multiplier, Pair, Simd, vectorized};

use super::Avx2;
use scan::{Remainder, Scan};

/// Below this zero point, bytes are small enough as they are.
const LOWEST_SIGNED_ZERO_POINT: u8 = 24;

pub(super) fn candidate<'a>(simd: Avx2, weights: &'a Matrix<'a>) -> Candidate<'a, Avx2> {
    // Longer blocks are faster, if the padding that they need is small.
    let padded = [32, 16]
        .map(|block| weights.depth.next_multiple_of(block))
        .into_iter()
        .find(|padded| 24 * (padded - weights.depth) < weights.depth);
    let row_bytes = padded.unwrap_or(weights.depth.next_multiple_of(8));
    // A few rows wait for their weights, which the other products would make twice as large.
    let macs_per_cycle = if weights.fills_range && weights.typical_rows >= 8 {
        19.0
    } else {
        36.0
    };
    let scan = row_bytes as f64 / 8.0;
    Candidate {
        cycles_per_row: scan
            + (row_bytes * weights.outputs.next_multiple_of(8)) as f64 / macs_per_cycle,
        build: Box::new(move || {
            let (packed, outputs) = (weights.pack::<Avx2>(4, row_bytes / 4), weights.outputs);
            match weights.input_zero_point {
                ..LOWEST_SIGNED_ZERO_POINT => Box::new(SplitInputs::<false>::new(
                    simd, packed, row_bytes, outputs, 0,
                )),
                centre => Box::new(SplitInputs::<true>::new(
                    simd, packed, row_bytes, outputs, centre,
                )),
            }
        }),
    }
}

struct SplitInputs<const SIGNED: bool> {
    scan: Scan<SIGNED>,
    row_bytes: usize,
    outputs: usize,
    weights: Vec<Pair<Avx2>>,
    /// For each panel, what takes sums around 128 to sums around the centre.
    offsets: Vec<Pair<Avx2>>,
}

impl<const SIGNED: bool> SplitInputs<SIGNED> {
    fn new(
        simd: Avx2,
        mut weights: Vec<Pair<Avx2>>,
        row_bytes: usize,
        outputs: usize,
        centre: u8,
    ) -> Self {
        let mut offsets = vec![[simd.splat(0); 2]; outputs.div_ceil(16)];
        vectorized!(simd, || {
            let (ones, shift) = (simd.splat(0x0101_0101), simd.splat(128 - i32::from(centre)));
            for (offsets, panel) in offsets.iter_mut().zip(weights.chunks(row_bytes / 4)) {
                for (half, offset) in offsets.iter_mut().enumerate() {
                    for step in panel {
                        *offset =
                            simd.add_word_pairs(*offset, simd.multiply_bytes(ones, step[half]));
                    }
                    *offset = simd.mul(*offset, shift);
                }
            }
        },);
        if SIGNED {
            bytemuck::cast_slice_mut::<_, u8>(&mut weights)
                .iter_mut()
                .for_each(|weight| *weight ^= 128);
        }
        Self {
            scan: Scan { simd, centre },
            row_bytes,
            outputs,
            weights,
            offsets,
        }
    }

    /// The bytes of the sums, the split inputs, the rows' starts and the remainders; the inputs take two planes.
    fn buffers(&self, rows: usize) -> [usize; 4] {
        let bytes = rows * self.row_bytes;
        [
            rows * size_of::<Pair<Avx2>>(),
            2 * bytes.next_multiple_of(32),
            rows * size_of::<i32>(),
            (bytes / 16 + 1) * size_of::<Remainder>(),
        ]
    }
}

impl<const SIGNED: bool> Multiplier<Avx2> for SplitInputs<SIGNED> {
    fn name(&self) -> &'static str {
        if SIGNED {
            "split signed inputs"
        } else {
            "split inputs"
        }
    }

    fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    fn centre(&self) -> u8 {
        self.scan.centre
    }

    fn workspace(&self, rows: usize) -> usize {
        self.buffers(rows).iter().sum()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        mut panels: Range<usize>,
        mut workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<Avx2>]),
    ) {
        let (scan, simd, rows, stride) = (self.scan, self.scan.simd, band.rows, self.row_bytes);
        let [sums, split, starts, remainders] = self.buffers(rows).map(|size| {
            workspace
                .split_off_mut(..size)
                .expect("the workspace is large enough")
        });
        let (sums, starts): (&mut [Pair<Avx2>], &mut [i32]) = (
            bytemuck::cast_slice_mut(sums),
            bytemuck::cast_slice_mut(starts),
        );
        let inputs = &band.bytes[..rows * stride];

        let longest = (1 << (stride / 4).trailing_zeros()).min(8);
        let sparse = (rows >= 4)
            .then(|| scan.best_block(inputs, longest, panels.len()))
            .flatten()
            .and_then(|block| {
                Some((
                    block,
                    scan.split(
                        inputs,
                        stride,
                        block,
                        split,
                        bytemuck::cast_slice_mut(remainders),
                    )?,
                ))
            });
        let panel = |index: usize| &self.weights[index * (stride / 4)..][..stride / 4];
        let Some((block, remainders)) = sparse else {
            signs::split(simd, band, if SIGNED { 128 } else { 0 }, split, starts);
            let band = Band {
                bytes: split,
                ..band
            };
            while rows == 1
                && let Some(offsets) = self.offsets[panels.clone()].first_chunk()
            {
                let weights = &self.weights[panels.start * (stride / 4)..]
                    [..signs::ROW_PANELS * (stride / 4)];
                // SAFETY: `simd` exists only where the CPU has AVX2.
                let sums = unsafe { signs::multiply_row(simd, band, starts[0], offsets, weights) };
                sums.chunks(1).for_each(&mut *emit);
                panels.start += signs::ROW_PANELS;
            }
            for index in panels {
                // SAFETY: `simd` exists only where the CPU has AVX2.
                unsafe {
                    signs::multiply(simd, band, starts, self.offsets[index], panel(index), sums)
                };
                emit(sums);
            }
            return;
        };
        if SIGNED {
            scan.row_starts(inputs, stride, starts);
        }
        let band = Band {
            bytes: split,
            ..band
        };
        for index in panels {
            let (weights, half) = (panel(index), self.outputs - 16 * index <= 8);
            tile::multiply::<SIGNED>(simd, block, half, band, starts, weights, sums);
            vectorized!(simd, || add_remainders::<SIGNED>(
                simd, remainders, weights, sums
            ),);
            emit(sums);
        }
    }
}

#[inline(always)]
fn add_remainders<const SIGNED: bool>(
    simd: Avx2,
    remainders: &[Remainder],
    weights: &[Pair<Avx2>],
    sums: &mut [Pair<Avx2>],
) {
    // Neighbours share a row, and each would wait for the other's store. So four parts take turns.
    let quarter = remainders.len() / 4;
    for index in 0..quarter {
        for part in 0..4 {
            add_remainder::<SIGNED>(simd, remainders[part * quarter + index], weights, sums);
        }
    }
    for &remainder in &remainders[4 * quarter..] {
        add_remainder::<SIGNED>(simd, remainder, weights, sums);
    }
}

#[inline(always)]
fn add_remainder<const SIGNED: bool>(
    simd: Avx2,
    remainder: Remainder,
    weights: &[Pair<Avx2>],
    sums: &mut [Pair<Avx2>],
) {
    let inputs = simd.splat(remainder.inputs as i32);
    for (sum, weights) in sums[remainder.row as usize]
        .iter_mut()
        .zip(weights[remainder.step as usize])
    {
        *sum = simd.add_word_pairs(*sum, tile::products::<SIGNED>(simd, inputs, weights));
    }
}
