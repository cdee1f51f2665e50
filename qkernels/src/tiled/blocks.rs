//! Products with weights in blocks.
//!
//! A panel holds the words of its channels' runs side by side, so it takes no more memory than they do. One row
//! multiplies the codes as it takes them out of those words. More rows share the codes of each run.

use std::array::{from_mut, from_ref};
use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};

use super::simd::{each, inlined, load, prefetch_ahead};
use super::tasks::{Partition, Shared};
use super::{Pair, Simd, vectorized};
use crate::blocks::{Field, LARGEST_INPUT, RUN, SHORT_SHIFT, SHORT_ZERO, cut, fields};
use crate::contract::ROUNDER;
use crate::word_conv::scale_of_peak;
use crate::{BlockHeader, BlockKernel, Blocks, Scratch, Workers};

/// The rows of a register tile, and of a band, whose inputs stay in cache for all panels.
const TILE_ROWS: usize = 4;
const BAND_ROWS: usize = 128;
/// A vocabulary can be a quarter of a model, so its stored bytes go while it is packed, so many at a time.
const FREED_AT_ONCE: usize = 8 << 20;
/// A step is four inputs, and four codes of each channel.
const STEPS: usize = RUN / 4;

/// Products of codes below 64 with signed inputs above -128. Every method must be `#[inline(always)]`.
pub trait CodeDot: Simd {
    /// Whether each word of a lane sums two of its four products, rather than the lane all.
    const SUMS_IN_WORDS: bool;

    /// Adds the products of each lane's bytes to `sums`.
    fn add_products(self, sums: Self::Ints, codes: Self::Ints, inputs: Self::Ints) -> Self::Ints;

    /// Adds such sums to whole lanes.
    #[inline(always)]
    fn add_sums(self, total: Self::Ints, sums: Self::Ints) -> Self::Ints {
        match Self::SUMS_IN_WORDS {
            true => self.dot_words(total, sums, self.splat(0x0001_0001)),
            false => self.add(total, sums),
        }
    }
}

/// The rounded inputs of one run of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Inputs {
    steps: [i32; STEPS],
    scale: f32,
    /// Of the codes. Times a zero point it is exact, and so is the sum of that and the products.
    negated_sum: f32,
}

type Reals<S> = [<S as Simd>::Floats; 2];

/// The grids of a panel's channels in one block.
#[derive(Clone, Copy)]
struct Grids<S: Simd> {
    scales: Reals<S>,
    zero_points: Reals<S>,
}

/// One run of a panel.
struct Run<'a, S: Simd, const BITS: usize> {
    grids: Grids<S>,
    words: &'a [Pair<S>; BITS],
}

struct Packed<S: Simd> {
    simd: S,
    blocks: Blocks,
    outputs: usize,
    /// For each block of each panel: a vector whose words are the short headers or the zero points of both halves,
    /// a pair of scales if the headers are long, and a pair for each word of each run.
    panels: Vec<S::Ints>,
    panel_len: usize,
}

pub(super) fn pack<S: CodeDot>(
    simd: S,
    blocks: Blocks,
    mut stored: Cow<'_, [u8]>,
) -> Box<dyn BlockKernel> {
    let outputs = stored.len() / blocks.row_bytes();
    let panel_len = blocks.count() * header_len(blocks) + blocks.runs() * 2 * blocks.bits;
    let mut panels = Vec::with_capacity(outputs.div_ceil(2 * S::LANES) * panel_len);
    // Only the end of a buffer can be freed, so the panels are made backwards and then turned round.
    for rows in cut(0..stored.len(), 2 * S::LANES * blocks.row_bytes()).rev() {
        let start = panels.len();
        panels.resize(start + panel_len, S::Ints::zeroed());
        let panel = &mut panels[start..];
        interleave(
            blocks,
            &stored[rows.clone()],
            S::LANES,
            bytemuck::cast_slice_mut(panel),
        );
        panel.reverse();
        if let Cow::Owned(bytes) = &mut stored
            && bytes.len() - rows.start >= FREED_AT_ONCE
        {
            bytes.truncate(rows.start);
            bytes.shrink_to_fit();
        }
    }
    panels.reverse();
    Box::new(Packed {
        simd,
        blocks,
        outputs,
        panels,
        panel_len,
    })
}

/// In vectors.
#[inline(always)]
fn header_len(blocks: Blocks) -> usize {
    match blocks.header {
        BlockHeader::Short => 1,
        BlockHeader::Long => 3,
    }
}

fn interleave(blocks: Blocks, rows: &[u8], lanes: usize, panel: &mut [u32]) {
    for (channel, row) in rows.chunks(blocks.row_bytes()).enumerate() {
        let mut at = 0;
        for (_, header, runs) in blocks.split(row) {
            let (scale, word) = match *header {
                [low, high] => (&[][..], u16::from_le_bytes([low, high])),
                _ => (&header[..4], header[4].into()),
            };
            panel[at + channel % lanes] |= u32::from(word) << (channel / lanes * 16);
            at += lanes;
            for words in [scale, runs] {
                for &word in words.as_chunks().0 {
                    panel[at + channel] = u32::from_le_bytes(word);
                    at += 2 * lanes;
                }
            }
        }
    }
}

/// The weights of one channel of a panel.
fn read_channel(blocks: Blocks, panel: &[u32], lanes: usize, channel: usize, output: &mut [f32]) {
    let mut at = 0;
    for block in output.chunks_mut(blocks.block) {
        let word = (panel[at + channel % lanes] >> (channel / lanes * 16)) as u16;
        at += lanes;
        let mut next = || {
            at += 2 * lanes;
            panel[at - 2 * lanes + channel].to_le_bytes()
        };
        let grid = match blocks.header {
            BlockHeader::Short => blocks.short_grid(word),
            BlockHeader::Long => blocks.grid([next(), [word as u8; 4]].as_flattened()),
        };
        for weights in block.chunks_mut(RUN) {
            let mut run = [[0; 4]; 8];
            run[..blocks.bits].fill_with(&mut next);
            for (weight, code) in weights.iter_mut().zip(blocks.codes(run.as_flattened())) {
                *weight = grid.real(code);
            }
        }
    }
}

impl<S: CodeDot> BlockKernel for Packed<S> {
    fn name(&self) -> &'static str {
        "blocks"
    }

    fn multiply(&self, input: &[f32], bias: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let rows = input.len() / self.blocks.depth;
        assert_eq!(
            [input.len(), output.len()],
            [rows * self.blocks.depth, rows * self.outputs],
            "the lengths"
        );
        assert!(bias.is_empty() || bias.len() == self.outputs, "the bias");
        if output.is_empty() {
            return;
        }
        let panels = self.panels.len() / self.panel_len;
        let partition = Partition::new(rows, BAND_ROWS, TILE_ROWS, panels, workers.threads());
        let task = Task {
            input,
            bias,
            output: Shared::new(output),
        };
        let multiply = match self.blocks.bits {
            4 => Self::multiply_band::<4>,
            5 => Self::multiply_band::<5>,
            6 => Self::multiply_band::<6>,
            _ => Self::multiply_band::<8>,
        };
        partition.run(workers, 1, |_, rows, panels, scratch| {
            multiply(self, &task, rows, panels, scratch)
        });
    }

    fn row(&self, index: usize, output: &mut [f32]) {
        assert!(index < self.outputs && output.len() == self.blocks.depth);
        let panel = bytemuck::cast_slice(&self.panels[index / (2 * S::LANES) * self.panel_len..]);
        read_channel(self.blocks, panel, S::LANES, index % (2 * S::LANES), output);
    }
}

struct Task<'a> {
    input: &'a [f32],
    bias: &'a [f32],
    output: Shared<'a, f32>,
}

impl<S: CodeDot> Packed<S> {
    /// A core reads memory fastest from several places at once, so the panels are cut into stretches that are read
    /// side by side, and asked for so many bytes ahead. With the widest vectors a run is nine cache lines, and turns
    /// of that length are slower than one stream.
    const STRETCHES: usize = if S::LANES < 16 { 4 } else { 1 };
    const LEAD: usize = if S::LANES < 16 { 1024 } else { 8192 };

    fn multiply_band<const BITS: usize>(
        &self,
        task: &Task<'_>,
        rows: Range<usize>,
        panels: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (simd, depth) = (self.simd, self.blocks.depth);
        let [inputs, sums] = scratch.take([
            self.blocks.runs() * rows.len() * size_of::<Inputs>(),
            Self::STRETCHES * rows.len() * size_of::<Reals<S>>(),
        ]);
        let inputs: &mut [Inputs] = bytemuck::cast_slice_mut(inputs);
        let sums: &mut [Reals<S>] = bytemuck::cast_slice_mut(sums);
        self.round_inputs(&task.input[rows.start * depth..rows.end * depth], inputs);
        let (inputs, first, count) = (&*inputs, rows.start, rows.len());
        if count == 1 {
            return vectorized!(simd, || {
                let add = inlined!(|run: Run<S, BITS>,
                                    inputs: &[Inputs],
                                    sums: &mut [Reals<S>]| {
                    let codes = inlined!(|step| unpack(simd, run.words, step));
                    let (inputs, sums) = (from_ref(&inputs[0]), from_mut(&mut sums[0]));
                    add_run::<S, BITS, 1>(simd, &run.grids, codes, inputs, sums);
                });
                self.sum_runs(task, [first, 1], panels, inputs, sums, add)
            });
        }
        vectorized!(simd, || {
            let mut unpacked = [Pair::<S>::zeroed(); 2 * STEPS];
            let add = inlined!(
                |run: Run<S, BITS>, inputs: &[Inputs], sums: &mut [Reals<S>]| {
                    each_step!(BITS, |step| unpacked[step] = unpack(simd, run.words, step));
                    // Out of the compiler's sight they stay in the first cache, and leave the registers to the sums.
                    let unpacked = std::hint::black_box(&unpacked);
                    let codes = inlined!(|step: usize| unpacked[step]);
                    let ((tiles, rest), (tile_sums, rest_sums)) =
                        (inputs.as_chunks(), sums.as_chunks_mut());
                    for (inputs, sums) in tiles.iter().zip(tile_sums) {
                        add_run::<S, BITS, TILE_ROWS>(simd, &run.grids, codes, inputs, sums);
                    }
                    for (inputs, sums) in rest.iter().zip(rest_sums) {
                        let (inputs, sums) = (from_ref(inputs), from_mut(sums));
                        add_run::<S, BITS, 1>(simd, &run.grids, codes, inputs, sums);
                    }
                }
            );
            self.sum_runs(task, [first, count], panels, inputs, sums, add)
        });
    }

    /// Writes the inputs of each run, for all rows.
    #[inline(never)]
    fn round_inputs(&self, rows: &[f32], inputs: &mut [Inputs]) {
        let (simd, blocks) = (self.simd, self.blocks);
        let count = rows.len() / blocks.depth;
        vectorized!(simd, || {
            for (mut at, row) in rows.chunks(blocks.depth).enumerate() {
                for block in row.chunks(blocks.block) {
                    for run in block.chunks(RUN) {
                        round_run(simd, &load(run), &mut inputs[at]);
                        at += count;
                    }
                }
            }
        })
    }

    /// Has `add` take each run of each panel into the sums of so many `rows` from `first` on, and stores those.
    #[inline(always)]
    fn sum_runs<const BITS: usize>(
        &self,
        task: &Task<'_>,
        [first, rows]: [usize; 2],
        panels: Range<usize>,
        inputs: &[Inputs],
        sums: &mut [Reals<S>],
        mut add: impl FnMut(Run<S, BITS>, &[Inputs], &mut [Reals<S>]),
    ) {
        let (stretch, runs) = (
            panels.len().div_ceil(Self::STRETCHES),
            self.blocks.block.div_ceil(RUN),
        );
        let all = &self.panels[..panels.end * self.panel_len];
        for start in panels.clone().take(stretch) {
            let sums = &mut sums[..(panels.end - start).div_ceil(stretch) * rows];
            sums.fill(Zeroable::zeroed());
            let (mut header, mut at, mut left) = (0, start * self.panel_len, 0);
            for inputs in inputs.chunks_exact(rows) {
                if left == 0 {
                    (header, at, left) = (at, at + header_len(self.blocks), runs);
                }
                for (index, sums) in sums.chunks_exact_mut(rows).enumerate() {
                    let offset = index * stretch * self.panel_len;
                    let words = &all[offset + at..][..2 * BITS];
                    prefetch_ahead(self.simd, words, Self::LEAD / (4 * S::LANES), 2 * BITS + 1);
                    let run = Run {
                        grids: self.grids::<BITS>(&all[offset + header..]),
                        words: (words.as_chunks().0.as_array()).expect("it has so many pairs"),
                    };
                    add(run, inputs, sums);
                }
                (at, left) = (at + 2 * BITS, left - 1);
            }
            for (index, sums) in sums.chunks_exact(rows).enumerate() {
                self.finish(task, first, start + index * stretch, sums);
            }
        }
    }

    #[inline(always)]
    fn grids<const BITS: usize>(&self, header: &[S::Ints]) -> Grids<S> {
        let simd = self.simd;
        let words = [header[0], simd.shift_right(header[0], 16)];
        let bits =
            inlined!(|half: usize, mask: u16| simd.and(words[half], simd.splat(mask.into())));
        let (scales, zero_points) = match self.blocks.header {
            BlockHeader::Short => (
                each!(2, |half| simd
                    .shift_left(bits(half, !SHORT_ZERO), SHORT_SHIFT)),
                each!(2, |half| simd
                    .shift_left(bits(half, SHORT_ZERO), BITS as i32 - 4)),
            ),
            BlockHeader::Long => ([header[1], header[2]], each!(2, |half| bits(half, 0xff))),
        };
        Grids {
            scales: cast(scales),
            zero_points: each!(2, |half| simd.to_floats(zero_points[half])),
        }
    }

    /// Adds the bias to a panel's sums for the rows from `first` on, and stores them.
    #[inline(always)]
    fn finish(&self, task: &Task<'_>, first: usize, panel: usize, sums: &[Reals<S>]) {
        let (simd, start) = (self.simd, panel * 2 * S::LANES);
        let channels = start..self.outputs.min(start + 2 * S::LANES);
        for (half, channels) in cut(channels, S::LANES).enumerate() {
            // No sum is -0, so adding 0 changes nothing.
            let bias = match task.bias {
                [] => Zeroable::zeroed(),
                bias => load(&bias[channels.clone()]),
            };
            for (row, sums) in (first..).zip(sums) {
                let at = row * self.outputs + channels.start;
                // SAFETY: no other task has both this row and this panel.
                let output = unsafe { task.output.slice(at, channels.len()) };
                simd.store_floats(simd.add_floats(sums[half], bias), output);
            }
        }
    }
}

/// Runs `$body` for each step. Codes of 8 bits take a second round of steps, for their low halves.
macro_rules! each_step {
    ($bits:expr, |$step:ident| $body:expr) => {
        each!(
            [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
            |$step| {
                if $step < STEPS || $bits == 8 {
                    $body
                }
            }
        )
    };
}
use each_step;

/// The codes of a step, a byte each. Of 8 bits, the first round of steps has the high halves.
#[inline(always)]
fn unpack<S: Simd, const BITS: usize>(simd: S, words: &[Pair<S>; BITS], step: usize) -> Pair<S> {
    let read = inlined!(|field: Field, half: usize| {
        let moved = simd.shift_right(words[field.word][half], field.shift - field.place);
        simd.and(moved, simd.splat((field.mask << field.place) as i32))
    });
    if BITS == 8 {
        let nibble = Field::new(step % STEPS, if step < STEPS { 4 } else { 0 }, 4, 0);
        return each!(2, |half| read(nibble, half));
    }
    let [a, b, c] = fields(BITS, step);
    each!(2, |half| simd
        .add(simd.add(read(a, half), read(b, half)), read(c, half)))
}

#[inline(always)]
fn add_run<S: CodeDot, const BITS: usize, const ROWS: usize>(
    simd: S,
    grids: &Grids<S>,
    codes: impl Fn(usize) -> Pair<S>,
    inputs: &[Inputs; ROWS],
    results: &mut [Reals<S>; ROWS],
) {
    // A word holds 16 products of 15 and 127, 8 of 31 and 127, or 4 of 63 and 127.
    let together = match (S::SUMS_IN_WORDS, BITS) {
        (true, 5) => STEPS / 2,
        (true, 6) => STEPS / 4,
        _ => STEPS,
    };
    let [mut totals, mut sums] = [[Pair::<S>::zeroed(); ROWS]; 2];
    each_step!(BITS, |turn| {
        let codes = codes(turn);
        for row in 0..ROWS {
            let inputs = simd.splat(inputs[row].steps[turn % STEPS]);
            each!(2, |half| {
                let (sum, total) = (&mut sums[row][half], &mut totals[row][half]);
                *sum = simd.add_products(*sum, codes[half], inputs);
                if (turn + 1).is_multiple_of(together) {
                    (*total, *sum) = (simd.add_sums(*total, *sum), Zeroable::zeroed());
                }
                if BITS == 8 && turn + 1 == STEPS {
                    *total = simd.shift_left(*total, 4);
                }
            });
        }
    });
    for row in 0..ROWS {
        let scale = simd.splat_float(inputs[row].scale);
        let negated_sum = simd.splat_float(inputs[row].negated_sum);
        results[row] = each!(2, |half| {
            let offset = simd.mul_floats(grids.zero_points[half], negated_sum);
            let sum = simd.add_floats(simd.to_floats(totals[row][half]), offset);
            let term = simd.mul_floats(sum, simd.mul_floats(grids.scales[half], scale));
            simd.add_floats(results[row][half], term)
        });
    }
}

#[inline(always)]
fn round_run<S: Simd>(simd: S, run: &[f32; RUN], inputs: &mut Inputs) {
    let mut peaks = simd.splat(0);
    for values in run.chunks_exact(S::LANES) {
        peaks = simd.max_signed(peaks, simd.and(load(values), simd.splat(i32::MAX)));
    }
    let peak = lanes(&peaks).iter().fold(0, |peak, &lane| lane.max(peak));
    inputs.scale = scale_of_peak(f32::from_bits(peak as u32), LARGEST_INPUT);
    let (factor, rounder) = (
        simd.splat_float(1.0 / inputs.scale),
        simd.splat_float(ROUNDER),
    );
    let mut sums = simd.splat(0);
    let bytes = bytemuck::bytes_of_mut(&mut inputs.steps).chunks_exact_mut(S::LANES);
    for (values, bytes) in run.chunks_exact(S::LANES).zip(bytes) {
        let codes = cast(simd.add_floats(simd.mul_floats(load(values), factor), rounder));
        sums = simd.add(sums, codes);
        bytes.copy_from_slice(&bytemuck::bytes_of(&simd.low_bytes(codes))[..S::LANES]);
    }
    // The rounder has no bit in the low word.
    let sum = (lanes(&sums).iter()).fold(0i32, |sum, &lane| sum.wrapping_add(lane));
    inputs.negated_sum = -f32::from(sum as i16);
}

#[inline(always)]
fn lanes<V: Pod>(vector: &V) -> &[i32] {
    bytemuck::cast_slice(std::slice::from_ref(vector))
}
