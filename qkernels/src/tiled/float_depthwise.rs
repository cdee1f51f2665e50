//! Depthwise float convolution, straight from the image. Taps in the padding are left out.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::float_conv::{add_products, finished};
use super::simd::{inlined, load, store};
use super::tasks::{self, Shared};
use super::tile::tile_rows;
use super::{Pair, Simd, for_each_tile, vectorized};
use crate::{
    Backend, Clamp, ConvShape, Error, FloatConv, FloatConvKernel, Image, Reference, Workers,
};

/// The inputs in each row of a task. The rows of a window then stay in the second cache.
const STRIP_FLOATS: usize = 8 << 10;
const BAND_ROWS: usize = 16;

pub(super) fn pack<S: Simd>(
    simd: S,
    conv: &FloatConv<'_>,
) -> Result<Box<dyn FloatConvKernel>, Error> {
    // Such a weight turns padding into NaN.
    if !conv.weights.iter().all(|weight| weight.is_finite()) {
        return Reference.float_conv(conv);
    }
    let (shape, width, taps) = (conv.shape, 2 * S::LANES, conv.shape.depth());
    let panel = |first: usize| {
        // The last overlaps the one before.
        let channel = first.min(shape.outputs.saturating_sub(width));
        let mut weights = vec![Pair::<S>::zeroed(); taps];
        let filters = conv.weights.chunks_exact(taps).skip(channel).take(width);
        for (lane, filter) in filters.enumerate() {
            for (step, &weight) in weights.iter_mut().zip(filter) {
                cast_slice_mut(step)[lane] = weight;
            }
        }
        Panel {
            channel,
            weights,
            bias: load(&conv.bias[channel..]),
        }
    };
    Ok(Box::new(Depthwise {
        simd,
        shape,
        panels: (0..shape.outputs).step_by(width).map(panel).collect(),
        clamp: conv.clamp,
    }))
}

struct Depthwise<S: Simd> {
    simd: S,
    shape: ConvShape,
    panels: Vec<Panel<S>>,
    clamp: Clamp,
}

struct Panel<S: Simd> {
    channel: usize,
    weights: Vec<Pair<S>>,
    bias: [S::Floats; 2],
}

/// Neighbouring outputs of one row, whose windows have the same taps in the image.
struct Run<'a> {
    pixels: usize,
    taps: [Range<usize>; 2],
    /// From the first pixel's first such tap on.
    input: &'a [f32],
    input_row: usize,
    output: &'a mut [f32],
}

impl<S: Simd> Depthwise<S> {
    /// `WHOLE` says that a pixel fills a panel.
    #[inline(always)]
    fn convolve<const WHOLE: bool>(&self, run: Run<'_>) {
        let (simd, clamp, window, channels) =
            (self.simd, self.clamp, self.shape.window, self.shape.outputs);
        let Run {
            pixels,
            taps: [rows, columns],
            input,
            input_row,
            output,
        } = run;
        let width = if WHOLE { 2 * S::LANES } else { channels };
        let [advance, down, across] = [
            window.stride[1] * channels,
            window.dilation[0] * input_row,
            window.dilation[1] * channels,
        ];
        if !rows.is_empty() && !columns.is_empty() {
            let last =
                (pixels - 1) * advance + (rows.len() - 1) * down + (columns.len() - 1) * across;
            assert!(last + channels <= input.len());
        }
        let read = inlined!(|offset: usize| match WHOLE {
            // SAFETY: the last pixel's last tap is in bounds, and such a panel lies within a pixel.
            true => unsafe {
                input
                    .as_ptr()
                    .add(offset)
                    .cast::<Pair<S>>()
                    .read_unaligned()
            },
            false => load(&input[offset..]),
        });
        for_each_tile!(pixels, tile_rows::<S>(true), |first, HEIGHT| {
            for panel in &self.panels {
                let mut tile = [Pair::<S>::zeroed(); HEIGHT];
                let mut line = first * advance + panel.channel;
                for row in rows.clone() {
                    let mut tap = line;
                    for &weights in &panel.weights[row * window.size[1]..][columns.clone()] {
                        for (pixel, sums) in tile.iter_mut().enumerate() {
                            add_products::<S, 2>(simd, sums, weights, read(tap + pixel * advance));
                        }
                        tap += across;
                    }
                    line += down;
                }
                let targets = &mut output[first * channels + panel.channel..]
                    [..(HEIGHT - 1) * channels + width];
                for (pixel, &sums) in tile.iter().enumerate() {
                    // SAFETY: the targets reach to the end of the last pixel's panel.
                    let target = unsafe {
                        targets.get_unchecked_mut(pixel * channels..pixel * channels + width)
                    };
                    store(finished(simd, sums, panel.bias, clamp), target);
                }
            }
        });
    }

    /// Fills `output` with these `columns` of row `y` of a sample.
    fn convolve_row(
        &self,
        image: Image,
        input: &[f32],
        [sample, y]: [usize; 2],
        columns: Range<usize>,
        mut output: &mut [f32],
    ) {
        let window = &self.shape.window;
        let (rows, mut x) = (window.taps_inside(0, y, image.height), columns.start);
        let last_whole = (image.width + window.pad_before[1]).saturating_sub(window.extent(1))
            / window.stride[1];
        while x < columns.end {
            let taps = window.taps_inside(1, x, image.width);
            let pixels = match taps.len() == window.size[1] {
                true => columns.end.min(last_whole + 1) - x,
                false => 1,
            };
            let corner = window
                .source(0, y, rows.start, image.height)
                .zip(window.source(1, x, taps.start, image.width));
            let run = Run {
                pixels,
                taps: [rows.clone(), taps],
                input: corner.map_or(&[], |(y, x)| &input[image.offset(sample, y, x)..]),
                input_row: image.width * image.channels,
                output: output
                    .split_off_mut(..pixels * image.channels)
                    .expect("it has these columns"),
            };
            match image.channels >= 2 * S::LANES {
                true => vectorized!(self.simd, || self.convolve::<true>(run)),
                false => vectorized!(self.simd, || self.convolve::<false>(run)),
            }
            x += pixels;
        }
    }
}

impl<S: Simd> FloatConvKernel for Depthwise<S> {
    fn name(&self) -> &'static str {
        "depthwise float"
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        if output.is_empty() {
            return;
        }
        let (output, threads) = (Shared::new(output), workers.threads().max(1));
        let bands = result
            .height
            .div_ceil(BAND_ROWS)
            .next_multiple_of(threads)
            .min(result.height);
        let strips = result
            .width
            .div_ceil((STRIP_FLOATS / result.channels).max(24));
        tasks::run(workers, result.batch * bands * strips, &|task, _| {
            let (sample, columns) = (
                task / strips / bands,
                tasks::part(result.width, strips, task % strips),
            );
            for y in tasks::part(result.height, bands, task / strips % bands) {
                // SAFETY: no other task has these pixels.
                let row = unsafe {
                    output.slice(
                        result.offset(sample, y, columns.start),
                        columns.len() * result.channels,
                    )
                };
                self.convolve_row(image, input, [sample, y], columns.clone(), row);
            }
        });
    }
}
