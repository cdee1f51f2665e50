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
//! the unsigned one. The positive inputs must then sum to at most 127, and so must the negative ones. In long
//! blocks that holds only for each pair, and the rest is up to the [`norms`]. Bands with many zeros become [`lists`].

mod choice;
mod lists;
mod norms;
mod scan;
mod signs;
mod tile;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use qkernels::tiled::{
    Band, Candidate, Matrix, Multiplier, Pair, Simd, Stream, read_lane, vectorized,
};

use super::{Saturating, rate};
use choice::{Choice, History};
use lists::Lists;
use norms::Limits;
use scan::{Remainder, Scan};
use tile::Blocks;

/// Below this zero point, bytes are small enough as they are.
const LOWEST_SIGNED_ZERO_POINT: u8 = 24;

pub(super) fn candidate<'a, S: Saturating>(simd: S, weights: &'a Matrix<'a>) -> Candidate<'a, S> {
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
            + (row_bytes * weights.outputs.next_multiple_of(S::LANES)) as f64
                / rate::<S>(macs_per_cycle),
        build: Box::new(move || {
            let (packed, outputs) = (weights.pack::<S>(4, row_bytes / 4), weights.outputs);
            match weights.input_zero_point {
                ..LOWEST_SIGNED_ZERO_POINT => Box::new(SplitInputs::<S, false>::new(
                    simd, packed, row_bytes, outputs, 0,
                )),
                centre => Box::new(SplitInputs::<S, true>::new(
                    simd, packed, row_bytes, outputs, centre,
                )),
            }
        }),
    }
}

struct SplitInputs<S: Simd, const SIGNED: bool> {
    simd: S,
    centre: u8,
    limits: Limits,
    history: History,
    row_bytes: usize,
    outputs: usize,
    weights: Vec<Pair<S>>,
    /// For each panel, what takes sums around 128 to sums around the centre.
    offsets: Vec<Pair<S>>,
}

impl<S: Saturating, const SIGNED: bool> SplitInputs<S, SIGNED> {
    fn new(
        simd: S,
        mut weights: Vec<Pair<S>>,
        row_bytes: usize,
        outputs: usize,
        centre: u8,
    ) -> Self {
        let mut offsets = vec![[simd.splat(0); 2]; outputs.div_ceil(2 * S::LANES)];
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
        let mut limits = Limits::default();
        if SIGNED {
            limits = Limits::of(simd, &weights, row_bytes / 4);
            cast_slice_mut::<_, u8>(&mut weights)
                .iter_mut()
                .for_each(|weight| *weight ^= 128);
        }
        Self {
            simd,
            centre,
            limits,
            history: History::default(),
            row_bytes,
            outputs,
            weights,
            offsets,
        }
    }

    fn scan(&self, steps: usize) -> Scan<'_, SIGNED> {
        Scan {
            simd: self.simd.avx2(),
            centre: self.centre,
            steps,
            limits: &self.limits,
        }
    }

    fn panels(&self, panels: Range<usize>) -> &[Pair<S>] {
        &self.weights[panels.start * (self.row_bytes / 4)..panels.end * (self.row_bytes / 4)]
    }

    /// Whether only the first vector of a panel has outputs.
    fn is_half(&self, panel: usize) -> bool {
        self.outputs <= (2 * panel + 1) * S::LANES
    }

    /// The bytes of each part of [`Memory`].
    fn buffers(&self, rows: usize) -> [usize; 5] {
        let bytes = rows * self.row_bytes;
        [
            Stream::<S>::sums(lists::PANELS * rows) * size_of::<Pair<S>>(),
            3 * (bytes.next_multiple_of(32) + 32),
            rows * size_of::<i32>(),
            (bytes / 16 + 2) * size_of::<i32>(),
            (bytes / 16 + 1) * size_of::<Remainder>(),
        ]
    }

    fn choose(&self, band: Band<'_>, panels: usize) -> Choice {
        let steps = self.row_bytes / 4;
        if band.rows < 4 {
            return Choice::Signs;
        }
        // The sample may cost a hundredth of the products.
        let (count, longest) = (
            (band.bytes.len() / 32 * panels / 80).clamp(3, 128),
            (1 << steps.trailing_zeros()).min(8),
        );
        let (shares, sampled) = self.scan(steps).sample(band.bytes, count, longest);
        let has_lists = !SIGNED && longest == 8 && panels >= lists::PANELS;
        choice::fastest(
            self.history.add(shares, sampled),
            panels,
            longest,
            has_lists.then(|| lists::stretch::<S>(steps) / 8),
        )
    }

    /// `None`, with nothing emitted, if there are too many remainders. So too for lists.
    fn in_blocks(
        &self,
        band: Band<'_>,
        block: usize,
        panels: Range<usize>,
        memory: &mut Memory<'_, S>,
        emit: Emit<'_, S>,
    ) -> Option<()> {
        let (simd, scan, sums) = (
            self.simd,
            self.scan(self.row_bytes / 4),
            &mut memory.sums[..band.rows],
        );
        let remainders = &*scan.split(band.bytes, block, memory.planes, memory.remainders)?;
        let split = &memory.planes[..band.bytes.len().next_multiple_of(32)];
        if Scan::<SIGNED>::by_norm(block) {
            scan.word_starts(split, block, memory.by_block, remainders, memory.starts);
        } else if SIGNED {
            scan.row_starts(band.bytes, memory.starts);
        }
        let word_starts = Band {
            bytes: cast_slice(memory.by_block),
            stride: band.stride / block,
            ..band
        };
        let band = Blocks {
            inputs: Band {
                bytes: split,
                ..band
            },
            block,
            starts: memory.starts,
            word_starts,
        };
        for index in panels {
            let weights = self.panels(index..index + 1);
            tile::multiply::<S, SIGNED>(simd, band, self.is_half(index), weights, sums);
            vectorized!(simd, || add_remainders::<S, SIGNED>(
                simd, remainders, weights, sums
            ));
            emit(sums);
        }
        Some(())
    }

    fn in_lists(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        memory: &mut Memory<'_, S>,
        emit: Emit<'_, S>,
    ) -> Option<()> {
        let (simd, len) = (self.simd, memory.planes.len() / 3);
        let (split, rest) = memory.planes.split_at_mut(len);
        let (entries, offsets) = cast_slice_mut(rest).split_at_mut(len / 4);
        let (lists, entries) = Lists::new(
            simd,
            band,
            entries,
            offsets,
            cast_slice_mut(memory.by_block),
        );
        // To the scan, all lists are one row.
        let remainders = self.scan(len / 4).split(
            cast_slice(entries),
            lists::BLOCK,
            split,
            memory.remainders,
        )?;
        lists.place::<S>(remainders);
        for next in panels.clone().step_by(lists::PANELS) {
            // The last panels overlap those before.
            let first = next.min(panels.end - lists::PANELS);
            let sums = &mut memory.sums[..lists::PANELS * band.rows];
            lists.multiply(
                simd,
                &cast_slice(split)[..entries.len()],
                self.panels(first..first + lists::PANELS),
                sums,
            );
            for (index, sums) in (first..).zip(sums.chunks_mut(band.rows)).skip(next - first) {
                vectorized!(simd, || add_remainders::<S, SIGNED>(
                    simd,
                    remainders,
                    self.panels(index..index + 1),
                    sums
                ));
                emit(sums);
            }
        }
        Some(())
    }

    fn in_signs(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        memory: &mut Memory<'_, S>,
        emit: Emit<'_, S>,
    ) {
        let simd = self.simd;
        signs::split(
            simd,
            band,
            if SIGNED { 128 } else { 0 },
            memory.planes,
            memory.starts,
        );
        let (band, starts) = (
            Band {
                bytes: memory.planes,
                ..band
            },
            &*memory.starts,
        );
        let weights = self.panels(panels.clone());
        if let Some(stream) = Stream::new(simd, weights, band.stride / 4, band.rows) {
            let offsets = &self.offsets[panels];
            return signs::stream(simd, (stream, band), starts, offsets, memory.sums, emit);
        }
        let sums = &mut memory.sums[..band.rows];
        for index in panels {
            let (offsets, weights, target) = (
                &self.offsets[index],
                self.panels(index..index + 1),
                &mut *sums,
            );
            match self.is_half(index) {
                true => vectorized!(simd, move || signs::multiply::<S, 1>(
                    simd, band, starts, *offsets, weights, target
                )),
                false => vectorized!(simd, move || signs::multiply::<S, 2>(
                    simd, band, starts, *offsets, weights, target
                )),
            }
            emit(sums);
        }
    }
}

type Emit<'a, S> = &'a mut dyn FnMut(&[Pair<S>]);

struct Memory<'a, S: Simd> {
    sums: &'a mut [Pair<S>],
    /// Room for the band three times.
    planes: &'a mut [u8],
    starts: &'a mut [i32],
    /// A number for each four steps.
    by_block: &'a mut [i32],
    remainders: &'a mut [Remainder],
}

impl<S: Saturating, const SIGNED: bool> Multiplier<S> for SplitInputs<S, SIGNED> {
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
        self.centre
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        let signed = |lane: [u8; 4]| lane.map(|byte| if SIGNED { byte ^ 128 } else { byte });
        read_lane::<S>(&self.weights, self.row_bytes / 4, output, weights, signed);
        true
    }

    fn workspace(&self, rows: usize) -> usize {
        self.buffers(rows).iter().sum()
    }

    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        mut workspace: &mut [u8],
        emit: Emit<'_, S>,
    ) {
        let [sums, planes, starts, by_block, remainders] = self.buffers(band.rows).map(|size| {
            workspace
                .split_off_mut(..size)
                .expect("the workspace is large enough")
        });
        let memory = &mut Memory {
            sums: cast_slice_mut(sums),
            planes,
            starts: cast_slice_mut(starts),
            by_block: cast_slice_mut(by_block),
            remainders: cast_slice_mut(remainders),
        };
        let band = Band {
            bytes: &band.bytes[..band.rows * self.row_bytes],
            ..band
        };
        let done = match self.choose(band, panels.len()) {
            Choice::Blocks(block) => self.in_blocks(band, block, panels.clone(), memory, emit),
            Choice::Lists => self.in_lists(band, panels.clone(), memory, emit),
            Choice::Signs => None,
        };
        if done.is_none() {
            self.in_signs(band, panels, memory, emit);
        }
    }
}

#[inline(always)]
fn add_remainders<S: Saturating, const SIGNED: bool>(
    simd: S,
    remainders: &[Remainder],
    weights: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    // Neighbours share a row, and each would wait for the other's store. So four parts take turns.
    let quarter = remainders.len() / 4;
    for index in 0..quarter {
        for part in 0..4 {
            add_remainder::<S, SIGNED>(simd, remainders[part * quarter + index], weights, sums);
        }
    }
    for &remainder in &remainders[4 * quarter..] {
        add_remainder::<S, SIGNED>(simd, remainder, weights, sums);
    }
}

#[inline(always)]
fn add_remainder<S: Saturating, const SIGNED: bool>(
    simd: S,
    remainder: Remainder,
    weights: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    let inputs = simd.splat(remainder.inputs as i32);
    for (sum, weights) in sums[remainder.row as usize]
        .iter_mut()
        .zip(weights[remainder.step as usize])
    {
        *sum = simd.add_word_pairs(*sum, tile::products::<S, SIGNED>(simd, inputs, weights));
    }
}
