//! Depthwise 3x3 and 5x5 convolution on a dot product of bytes, with the window in registers.
//!
//! The window slides along two output rows at once. Each of its columns is interleaved once, four input
//! rows to a lane (a *level*), and serves both rows and every place of the window that covers it.

use std::ops::Range;

use bytemuck::Zeroable;

use super::depthwise::{BAND_BYTES, Depthwise, split_for_threads};
use super::epilogue::Producer;
use super::multiplier::pack_channel;
use super::overhang::Overhang;
use super::simd::{each, inlined, prefetch_after};
use super::{ByteDot, Bytes, Pair, Target, tasks};
use crate::{Image, IntConv, IntConvKernel, Output, RowScales, Workers};

/// The kernel, if the layer has one of the usual windows and gives bytes.
pub(super) fn pack<S: ByteDot>(simd: S, conv: &IntConv<'_>) -> Option<Box<dyn IntConvKernel>> {
    let window = &conv.shape.window;
    match (window.size, window.stride, window.dilation) {
        ([3, 3], [1, 1], [1, 1]) => Sliding::<S, 3, 1>::pack(simd, conv),
        ([3, 3], [2, 2], [1, 1]) => Sliding::<S, 3, 2>::pack(simd, conv),
        ([5, 5], [1, 1], [1, 1]) => Sliding::<S, 5, 1>::pack(simd, conv),
        ([5, 5], [2, 2], [1, 1]) => Sliding::<S, 5, 2>::pack(simd, conv),
        _ => None,
    }
}

struct Sliding<S: ByteDot, const SIZE: usize, const STRIDE: usize> {
    /// Has the epilogue, and takes the runs that bring their own scales.
    general: Depthwise<S, Bytes<S>>,
    /// By panel, column, output row and level.
    weights: Vec<Pair<S>>,
    input_zero_point: u8,
}

impl<S: ByteDot, const SIZE: usize, const STRIDE: usize> Sliding<S, SIZE, STRIDE> {
    /// The levels that cover the input rows of two output rows: one or two.
    const LEVELS: usize = (SIZE + STRIDE).div_ceil(4);
    const PANEL_LEN: usize = SIZE * 2 * Self::LEVELS;

    fn pack(simd: S, conv: &IntConv<'_>) -> Option<Box<dyn IntConvKernel>> {
        let general = Depthwise::new(simd, Bytes(simd), conv);
        if !general.finisher.streams_bytes() {
            return None;
        }
        let (channels, width) = (conv.shape.outputs, 2 * S::LANES);
        let mut weights = vec![Pair::<S>::zeroed(); channels.div_ceil(width) * Self::PANEL_LEN];
        for channel in 0..channels {
            let panel = &mut weights[channel / width * Self::PANEL_LEN..][..Self::PANEL_LEN];
            for (index, levels) in panel.chunks_exact_mut(Self::LEVELS).enumerate() {
                let column = conv.centred(channel).skip(index / 2).step_by(SIZE);
                let mut taps = [0; 8];
                for (tap, weight) in taps[index % 2 * STRIDE..].iter_mut().zip(column) {
                    *tap = weight;
                }
                pack_channel::<S>(&taps[..4 * Self::LEVELS], 4, channel % width, levels);
            }
        }
        Some(Box::new(Self {
            general,
            weights,
            input_zero_point: conv.input_zero_point,
        }))
    }
}

impl<S: ByteDot, const SIZE: usize, const STRIDE: usize> IntConvKernel
    for Sliding<S, SIZE, STRIDE>
{
    fn name(&self) -> &'static str {
        "sliding bytes"
    }

    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let Depthwise {
            simd,
            shape,
            finisher,
            ..
        } = &self.general;
        let result = shape.checked_output(image, input.len(), output.len());
        if scales.is_some() || input.is_empty() || result.elements() == 0 {
            return self.general.run(image, input, scales, output, workers);
        }
        let output = finisher.destination(output, None, result);
        let (width, pairs) = (2 * S::LANES, result.height.div_ceil(2));
        let (line_len, panels) = (
            (image.width - 1) * image.channels + width,
            image.channels.div_ceil(width),
        );
        let bands = pairs.div_ceil((BAND_BYTES / (2 * STRIDE * line_len)).max(4));
        let [bands, panel_parts] = split_for_threads(bands, [pairs, 2], panels, workers.threads());
        tasks::run(
            workers,
            result.batch * bands * panel_parts,
            &|task, scratch| {
                let panels = tasks::part(panels, panel_parts, task % panel_parts);
                let pairs = tasks::part(pairs, bands, task / panel_parts % bands);
                let (sample, rows) = (
                    task / panel_parts / bands,
                    2 * pairs.start..result.height.min(2 * pairs.end),
                );
                let ragged = !image.channels.is_multiple_of(width);
                let [padding, tail] =
                    scratch.take([line_len, if ragged { 2 * line_len } else { 0 }]);
                padding.fill(self.input_zero_point);
                let input = Overhang::new(input, tail);
                let pixel = |row: usize| (sample * result.height + row) * result.width;
                // SAFETY: no other task has both one of these rows and one of these panels.
                let mut target = unsafe {
                    Target::new(
                        finisher,
                        &output,
                        pixel(rows.start)..pixel(rows.end),
                        panels.clone(),
                    )
                };
                for panel in panels {
                    let weights = &self.weights[panel * Self::PANEL_LEN..][..Self::PANEL_LEN];
                    prefetch_after(*simd, weights);
                    let streamed = target.stream_bytes(Slide::<S, SIZE, STRIDE> {
                        simd: *simd,
                        weights,
                        image,
                        input,
                        origin: image.offset(sample, 0, 0) + panel * width,
                        padding,
                        pad_before: shape.window.pad_before,
                        rows: &rows,
                        columns: result.width,
                    });
                    assert!(streamed, "the epilogue was checked at load");
                }
            },
        );
    }
}

/// One panel of some whole output rows.
#[derive(Clone, Copy)]
struct Slide<'a, S: ByteDot, const SIZE: usize, const STRIDE: usize> {
    simd: S,
    weights: &'a [Pair<S>],
    image: Image,
    input: Overhang<'a>,
    /// Where the panel starts in the sample's first pixel.
    origin: usize,
    /// A line of the zero point, as long as one of the input with a whole panel in its last pixel.
    padding: &'a [u8],
    pad_before: [usize; 2],
    rows: &'a Range<usize>,
    columns: usize,
}

// SAFETY: the lower row is named only where it is among `rows`.
unsafe impl<S: ByteDot, const SIZE: usize, const STRIDE: usize> Producer<S>
    for Slide<'_, S, SIZE, STRIDE>
{
    fn pixels(&self) -> usize {
        self.rows.len() * self.columns
    }

    #[inline(always)]
    fn produce(self, start: &Pair<S>, finish: impl Fn([Pair<S>; 2], [usize; 2])) {
        let Self {
            simd,
            image,
            rows,
            columns,
            ..
        } = self;
        let (levels, width) = (Sliding::<S, SIZE, STRIDE>::LEVELS, 2 * S::LANES);
        let weights = &self.weights[..Sliding::<S, SIZE, STRIDE>::PANEL_LEN];
        let padding = &self.padding[..(image.width - 1) * image.channels + width];
        let blank = [[simd.splat(i32::from_ne_bytes([padding[0]; 4])); 2]; 2];
        // Each turn finishes the sums of the turn before: one long chain of dependent instructions would
        // fill the core's scheduler. The first pixel's bytes are written over by the right ones.
        let mut waiting = ([*start; 2], [0; 2]);
        for y in rows.clone().step_by(2) {
            let lines = each!([0, 1, 2, 3, 4, 5, 6], |row| {
                let y = (y * STRIDE + row).wrapping_sub(self.pad_before[0]);
                if row < SIZE + STRIDE && y < image.height {
                    self.input
                        .read(self.origin + image.offset(0, y, 0), padding.len())
                } else {
                    padding
                }
            });
            let column = inlined!(|x: usize| {
                let x = x.wrapping_sub(self.pad_before[1]);
                if x >= image.width {
                    return blank;
                }
                let channels = x * image.channels..x * image.channels + width;
                // Rows past the last meet zero weights.
                let pixel = inlined!(|row: usize| {
                    // SAFETY: every line has a whole panel for each pixel of the image.
                    unsafe { lines[row.min(SIZE + STRIDE - 1)].get_unchecked(channels.clone()) }
                });
                let lower = match SIZE + STRIDE {
                    4 => blank[1],
                    5 => each!(2, |half| simd.widen_to_ints(&pixel(4)[half * S::LANES..])),
                    _ => simd.interleave_bytes(each!(4, |row| pixel(4 + row))),
                };
                [simd.interleave_bytes(each!(4, |row| pixel(row))), lower]
            });
            let mut window = [blank; SIZE];
            for x in 0..SIZE - STRIDE {
                window[x + STRIDE] = column(x);
            }
            let first = (y - rows.start) * columns;
            let below = if y + 1 < rows.end { columns } else { 0 };
            for x in 0..columns {
                let mut sums = [*start; 2];
                for tap in 0..SIZE {
                    window[tap] = match window.get(tap + STRIDE) {
                        Some(&kept) => kept,
                        None => column(x * STRIDE + tap),
                    };
                    each!(2, |row| each!(
                        2,
                        |level| if 4 * level < row * STRIDE + SIZE {
                            let weights = &weights[(2 * tap + row) * levels + level];
                            sums[row] = each!(2, |half| simd.dot_bytes(
                                sums[row][half],
                                window[tap][level][half],
                                weights[half]
                            ));
                        }
                    ));
                }
                finish(waiting.0, waiting.1);
                waiting = (sums, [first + x, first + x + below]);
            }
        }
        finish(waiting.0, waiting.1);
    }
}
