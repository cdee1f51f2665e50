//! Depthwise convolution on a dot product.
//!
//! A channel's taps come from different pixels, so the input is first interleaved into *stacks*: lines
//! in which each lane holds one channel of two or four vertically neighbouring taps. A stack serves
//! every column of the window, and later output rows too. Where the stacks are higher than the window,
//! neighbouring output rows share all of them, each with the weights shifted to its *phase*.

use std::ops::Range;

use bytemuck::Zeroable;

use super::epilogue::{Destination, Finisher, load_panel};
use super::multiplier::pack_channel;
use super::simd::{each, prefetch_after};
use super::{Checked, Dot, InstructionSet, Pair, Simd, Words, tasks, vectorized};
use crate::{ConvShape, Image, IntConv, IntConvKernel, Output, RowScales, Scratch, Workers};

/// The bytes of stacks that a strip of columns may keep in the first cache.
const STACK_BYTES: usize = 16 << 10;
/// The pixels whose sums are finished together.
const BATCHED_PIXELS: usize = 64;
/// The input bytes that the panels of a band share in the second cache.
pub(super) const BAND_BYTES: usize = 128 << 10;

pub(super) fn pack<S: InstructionSet>(simd: S, conv: &IntConv<'_>) -> Box<dyn IntConvKernel> {
    if !(0..conv.shape.outputs).all(|channel| conv.fits_bytes(channel)) {
        return Box::new(Depthwise::new(simd, Words(simd), conv));
    }
    let special = simd.dot().special_depthwise(&Checked(conv));
    special.unwrap_or_else(|| Box::new(Depthwise::new(simd, simd.dot(), conv)))
}

/// The bands and the parts of the panels that keep `threads` busy, for `units` of `rows` rows each.
///
/// Rows are split where there are enough, as the layers before and after are split by rows too.
pub(super) fn split_for_threads(
    bands: usize,
    [units, rows]: [usize; 2],
    panels: usize,
    threads: usize,
) -> [usize; 2] {
    let threads = threads.max(1);
    if units * rows / 4 >= threads {
        [bands.next_multiple_of(threads).min(units), 1]
    } else {
        [bands, threads.min(panels)]
    }
}

pub(super) struct Depthwise<S: Simd, D> {
    pub simd: S,
    dot: D,
    pub shape: ConvShape,
    /// The stacks that cover the window's height.
    levels: usize,
    /// The output rows that share their stacks.
    phases: usize,
    /// By panel, phase, column and level.
    weights: Vec<Pair<S>>,
    /// A vector of the input's zero point.
    padding: S::Ints,
    pub finisher: Finisher<S>,
}

/// The outputs of one task.
struct Region {
    image: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    panels: Range<usize>,
}

impl<S: Simd, D: Dot<S>> Depthwise<S, D> {
    pub(super) fn new(simd: S, dot: D, conv: &IntConv<'_>) -> Self {
        let (shape, width) = (conv.shape, 2 * S::LANES);
        let [height, columns] = shape.window.size;
        let levels = height.div_ceil(D::DEPTH);
        let (stride, spare_rows) = (shape.window.stride[0], levels * D::DEPTH - height);
        let phases = if shape.window.dilation[0] == 1 {
            1 + spare_rows / stride
        } else {
            1
        };
        let panel_len = phases * columns * levels;
        let mut weights = vec![Pair::<S>::zeroed(); shape.outputs.div_ceil(width) * panel_len];
        let mut taps = Vec::new();
        for channel in 0..shape.outputs {
            let panel = &mut weights[channel / width * panel_len..][..panel_len];
            for (index, steps) in panel.chunks_exact_mut(levels).enumerate() {
                taps.clear();
                taps.resize(index / columns * stride, 0);
                taps.extend(conv.centred(channel).skip(index % columns).step_by(columns));
                pack_channel::<S>(&taps, D::DEPTH, channel % width, steps);
            }
        }
        let mut padding = S::Ints::zeroed();
        bytemuck::bytes_of_mut(&mut padding).fill(conv.input_zero_point);
        Self {
            simd,
            dot,
            shape,
            levels,
            phases,
            weights,
            padding,
            finisher: Finisher::new(simd, conv, shape.outputs, |_| 0),
        }
    }

    /// The stacks kept at a time. Those of a level are used again where a later row lands on them.
    fn slots(&self) -> usize {
        (self.levels - 1) * self.turns_between_reuse().unwrap_or(1) + 1
    }

    /// After how many turns, each of all the phases, the stack of one level serves the level above it, if that is soon.
    fn turns_between_reuse(&self) -> Option<usize> {
        let window = &self.shape.window;
        let (distance, advance) = (
            D::DEPTH * window.dilation[0],
            self.phases * window.stride[0],
        );
        Some(distance / advance).filter(|&turns| distance.is_multiple_of(advance) && turns <= 4)
    }

    /// Fills `stack` from the padded rows `top`, `top + dilation`, ... starting at the padded column `left`.
    #[inline(always)]
    fn stack(&self, image: Image, input: &[u8], [top, left]: [usize; 2], stack: &mut [Pair<S>]) {
        let (window, dot, width) = (&self.shape.window, self.dot, 2 * S::LANES);
        let padding = bytemuck::bytes_of(&self.padding);
        let before = window.pad_before[1].saturating_sub(left).min(stack.len());
        let first = left.saturating_sub(window.pad_before[1]);
        let inside = image.width.saturating_sub(first).min(stack.len() - before);
        let (border, rest) = stack.split_at_mut(before);
        let (pixels, after) = rest.split_at_mut(inside);
        let blank = dot.interleave([padding; 4]);
        border.fill(blank);
        after.fill(blank);
        if inside == 0 {
            return;
        }
        // Each line with the distance between its pixels; padding is one pixel read again and again.
        let lines = each!(4, |index| {
            let y = (top + index * window.dilation[0]).wrapping_sub(window.pad_before[0]);
            if index < D::DEPTH && y < image.height {
                (&input[image.offset(0, y, first)..], image.channels)
            } else {
                (padding, 0)
            }
        });
        if lines
            .iter()
            .all(|(line, step)| (inside - 1) * step + width <= line.len())
        {
            for (x, pixel) in pixels.iter_mut().enumerate() {
                // SAFETY: the last pixel of each line was just found to be in bounds.
                *pixel = dot.interleave(each!(4, |index| unsafe {
                    lines[index]
                        .0
                        .get_unchecked(x * lines[index].1..x * lines[index].1 + width)
                }));
            }
        } else {
            for (x, pixel) in pixels.iter_mut().enumerate() {
                let vectors = each!(4, |index| load_panel::<S>(
                    &lines[index].0[x * lines[index].1..]
                ));
                *pixel = dot.interleave(each!(4, |index| bytemuck::bytes_of(&vectors[index])));
            }
        }
    }

    /// # Safety
    /// No other thread may work on an output of `region`.
    #[inline(always)]
    unsafe fn convolve(
        &self,
        [image, result]: [Image; 2],
        input: &[u8],
        region: Region,
        output: &Destination<'_>,
        scratch: &mut Scratch,
    ) {
        let (window, levels, slots) = (&self.shape.window, self.levels, self.slots());
        let (pixels, taps) = (region.columns.len(), levels * window.size[1]);
        let len = (pixels - 1) * window.stride[1] + window.extent(1);
        let rows_at_once = if pixels == result.width {
            (BATCHED_PIXELS / pixels).max(1)
        } else {
            1
        };
        let pair = size_of::<Pair<S>>();
        let [stacks, sums, offsets] = scratch.take([
            slots * len * pair,
            rows_at_once * pixels * pair,
            slots * taps * size_of::<usize>(),
        ]);
        let (stacks, sums): (&mut [Pair<S>], &mut [Pair<S>]) = (
            bytemuck::cast_slice_mut(stacks),
            bytemuck::cast_slice_mut(sums),
        );
        let offsets: &mut [usize] = bytemuck::cast_slice_mut(offsets);

        // The slots are a ring that turns by one after all the phases.
        let reuse = self.turns_between_reuse();
        let slot = |turn: usize, level: usize| {
            let slot = turn + level * reuse.unwrap_or(1);
            if slot < slots { slot } else { slot - slots }
        };
        for (turn, offsets) in offsets.chunks_exact_mut(taps).enumerate() {
            for (column, offsets) in offsets.chunks_exact_mut(levels).enumerate() {
                for (level, offset) in offsets.iter_mut().enumerate() {
                    *offset = slot(turn, level) * len + column * window.dilation[1];
                }
            }
        }

        for panel in region.panels {
            let input = input
                .get(image.offset(region.image, 0, 0) + panel * 2 * S::LANES..)
                .unwrap_or_default();
            let weights = &self.weights[panel * self.phases * taps..][..self.phases * taps];
            prefetch_after(self.simd, weights);
            let (mut turn, mut phase, mut waiting) = (0, 0, 0);
            for y in region.rows.clone() {
                if phase == 0 {
                    let reused =
                        reuse.is_some_and(|turns| y - region.rows.start >= turns * self.phases);
                    for level in if reused { levels - 1 } else { 0 }..levels {
                        let corner = [
                            y * window.stride[0] + level * D::DEPTH * window.dilation[0],
                            region.columns.start * window.stride[1],
                        ];
                        self.stack(
                            image,
                            input,
                            corner,
                            &mut stacks[slot(turn, level) * len..][..len],
                        );
                    }
                }
                let (offsets, weights) = (
                    &offsets[turn * taps..][..taps],
                    &weights[phase * taps..][..taps],
                );
                self.dot.sum_taps(
                    stacks,
                    offsets,
                    window.stride[1],
                    weights,
                    &mut sums[waiting * pixels..][..pixels],
                );
                (phase, waiting) = (phase + 1, waiting + 1);
                if phase == self.phases {
                    (phase, turn) = (0, if turn + 1 == slots { 0 } else { turn + 1 });
                }
                if waiting == rows_at_once || y + 1 == region.rows.end {
                    let first = (region.image * result.height + y + 1 - waiting) * result.width
                        + region.columns.start;
                    // SAFETY: these pixels and this panel are in the region.
                    unsafe {
                        self.finisher
                            .finish(panel, first, &sums[..waiting * pixels], output)
                    };
                    waiting = 0;
                }
            }
        }
    }
}

impl<S: Simd, D: Dot<S>> IntConvKernel for Depthwise<S, D> {
    fn name(&self) -> &'static str {
        D::NAMES[1]
    }

    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        let output = self.finisher.destination(output, scales, result);
        if result.elements() == 0 {
            return;
        }
        let window = &self.shape.window;
        let strip = STACK_BYTES / (self.slots() * window.stride[1] * size_of::<Pair<S>>());
        let strips = result.width.div_ceil(strip.max(16));
        let row_bytes = (image.width / strips * image.channels * window.stride[0]).max(1);
        let bands = result.height.div_ceil((BAND_BYTES / row_bytes).max(8));
        let panels = result.channels.div_ceil(2 * S::LANES);
        let [bands, panel_parts] =
            split_for_threads(bands, [result.height, 1], panels, workers.threads());
        tasks::run(
            workers,
            result.batch * bands * strips * panel_parts,
            &|task, scratch| {
                let region = Region {
                    panels: tasks::part(panels, panel_parts, task % panel_parts),
                    columns: tasks::part(result.width, strips, task / panel_parts % strips),
                    rows: tasks::part(result.height, bands, task / panel_parts / strips % bands),
                    image: task / panel_parts / strips / bands,
                };
                // SAFETY: the regions of two tasks have no output in common.
                vectorized!(self.simd, || unsafe {
                    self.convolve([image, result], input, region, &output, scratch)
                },);
            },
        );
    }
}
