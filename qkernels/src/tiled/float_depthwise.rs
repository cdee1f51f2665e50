//! Depthwise float convolution. One panel of a patch of the input, padding included, is laid out in the first cache.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::float_conv::{add_product, finish};
use super::simd::{inlined, load};
use super::tasks::{self, Shared};
use super::{Pair, Simd, tile, vectorized};
use crate::{
    Backend, Clamp, ConvShape, Error, FloatConv, FloatConvKernel, Image, Reference, Workers,
};

const PATCH_BYTES: usize = 24 << 10;
/// Past this, a dilated window is mostly gaps, and its patch would take memory for nothing.
const MOST_PIXELS_IN_A_WINDOW: usize = 1 << 16;

pub(super) fn pack<S: Simd>(
    simd: S,
    conv: &FloatConv<'_>,
) -> Result<Box<dyn FloatConvKernel>, Error> {
    let (shape, width) = (conv.shape, 2 * S::LANES);
    if shape
        .window
        .extent(0)
        .saturating_mul(shape.window.extent(1))
        > MOST_PIXELS_IN_A_WINDOW
    {
        return Reference.float_conv(conv);
    }
    let taps = shape.depth();
    let mut weights = vec![Pair::<S>::zeroed(); shape.outputs.div_ceil(width) * taps];
    for (channel, filter) in conv.weights.chunks_exact(taps).enumerate() {
        for (step, &weight) in weights[channel / width * taps..].iter_mut().zip(filter) {
            cast_slice_mut(step)[channel % width] = weight;
        }
    }
    let (bias, clamp) = (conv.bias.to_vec(), conv.clamp);
    Ok(Box::new(Depthwise {
        simd,
        shape,
        weights,
        bias,
        clamp,
    }))
}

struct Depthwise<S: Simd> {
    simd: S,
    shape: ConvShape,
    /// By panel, then by tap.
    weights: Vec<Pair<S>>,
    bias: Vec<f32>,
    clamp: Clamp,
}

impl<S: Simd> Depthwise<S> {
    /// The padded pixels that these outputs read along an axis.
    fn reach(&self, axis: usize, outputs: &Range<usize>) -> Range<usize> {
        let window = &self.shape.window;
        outputs.start * window.stride[axis]
            ..(outputs.end - 1) * window.stride[axis] + window.extent(axis)
    }

    /// The rows and columns of outputs that share a patch. Neighbouring patches overlap by a window, so each spans two.
    fn tile(&self, result: Image) -> [usize; 2] {
        let (window, pixels) = (&self.shape.window, PATCH_BYTES / size_of::<Pair<S>>());
        let outputs = |axis: usize, room: usize, all: usize| {
            let most =
                (room.max(3 * window.extent(axis)) - window.extent(axis)) / window.stride[axis] + 1;
            all.div_ceil(all.div_ceil(most))
        };
        let rows = outputs(0, 12, result.height);
        [
            rows,
            outputs(1, pixels / self.reach(0, &(0..rows)).len(), result.width),
        ]
    }

    /// `input` starts at the panel's first channel in one sample.
    #[inline(always)]
    fn stage(
        &self,
        image: Image,
        input: &[f32],
        [rows, columns]: [Range<usize>; 2],
        patch: &mut [Pair<S>],
    ) {
        let [top, left] = self.shape.window.pad_before;
        let before = left.saturating_sub(columns.start).min(columns.len());
        let first = columns.start.saturating_sub(left);
        let inside = image
            .width
            .saturating_sub(first)
            .min(columns.len() - before);
        for (row, line) in rows.zip(patch.chunks_exact_mut(columns.len())) {
            let y = row.wrapping_sub(top);
            let inside = if y < image.height { inside } else { 0 };
            for outside in [0..before, before + inside..line.len()] {
                // Too few for a call to `memset`.
                line[outside].iter_mut().for_each(|pixel| {
                    *pixel = [bytemuck::cast(self.simd.settle(self.simd.splat_float(0.0))); 2]
                });
            }
            for (x, pixel) in (first..).zip(&mut line[before..before + inside]) {
                let values = &input[image.offset(0, y, x)..];
                self.simd
                    .prefetch(values.as_ptr().wrapping_add(4 * S::LANES - 1).cast());
                *pixel = load(values);
            }
        }
    }
}

impl<S: Simd> FloatConvKernel for Depthwise<S> {
    fn name(&self) -> &'static str {
        "depthwise float"
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let (simd, window, width) = (self.simd, &self.shape.window, 2 * S::LANES);
        let result = self.shape.checked_output(image, input.len(), output.len());
        if output.is_empty() {
            return;
        }
        let (output, [height, breadth]) = (Shared::new(output), self.tile(result));
        let (bands, strips) = (
            result.height.div_ceil(height),
            result.width.div_ceil(breadth),
        );
        tasks::run(workers, result.batch * bands * strips, &|task, scratch| {
            let (sample, top, left) = (
                task / strips / bands,
                task / strips % bands * height,
                task % strips * breadth,
            );
            let (rows, columns) = (
                top..result.height.min(top + height),
                left..result.width.min(left + breadth),
            );
            let reach = [self.reach(0, &rows), self.reach(1, &columns)];
            let (pitch, pair) = (reach[1].len(), size_of::<Pair<S>>());
            let [patch, sums, offsets] = scratch.take([
                reach[0].len() * pitch * pair,
                columns.len() * pair,
                window.taps() * size_of::<usize>(),
            ]);
            let ([patch, sums], offsets) =
                ([patch, sums].map(cast_slice_mut), cast_slice_mut(offsets));
            for (tap, offset) in offsets.iter_mut().enumerate() {
                *offset = tap / window.size[1] * window.dilation[0] * pitch
                    + tap % window.size[1] * window.dilation[1];
            }
            for (channel, weights) in (0..)
                .step_by(width)
                .zip(self.weights.chunks_exact(window.taps()))
            {
                let input = input
                    .get(image.offset(sample, 0, 0) + channel..)
                    .unwrap_or_default();
                vectorized!(simd, || self.stage(image, input, reach.clone(), patch));
                for y in rows.clone() {
                    let (lines, dot) = (
                        &patch[(y - top) * window.stride[0] * pitch..],
                        inlined!(move |sum, a, b| add_product(simd, sum, a, b)),
                    );
                    tile::sum_taps(simd, lines, offsets, window.stride[1], weights, sums, dot);
                    let (first, len) = (
                        result.offset(sample, y, left) + channel,
                        width.min(result.channels - channel),
                    );
                    // SAFETY: no other task has these pixels.
                    unsafe {
                        finish(
                            simd,
                            sums,
                            &self.bias[channel..],
                            self.clamp,
                            &output,
                            [first, result.channels, len],
                        )
                    };
                }
            }
        });
    }
}
