//! Float convolution. Lanes and threads only ever split outputs, so each sum keeps the reference's order.

use bytemuck::Zeroable;

use super::direct::band_rows;
use super::epilogue::clamp_vector;
use super::gather::Patches;
use super::simd::{each, inlined, load, store};
use super::tasks::{self, Partition, Shared};
use super::{Band, Pair, Simd, multiply_tiles, vectorized};
use crate::{Clamp, ConvShape, FloatConv, FloatConvKernel, Image, Workers};

pub(super) fn pack<S: Simd>(simd: S, conv: &FloatConv<'_>) -> Box<dyn FloatConvKernel> {
    let (shape, bias, clamp) = (conv.shape, conv.bias.to_vec(), conv.clamp);
    let depth = shape.depth();
    if shape.is_depthwise() {
        let weights = (0..depth)
            .flat_map(|tap| conv.weights.iter().skip(tap).step_by(depth).copied())
            .collect();
        return Box::new(Depthwise {
            simd,
            shape,
            weights,
            bias,
            clamp,
        });
    }
    let (width, outputs) = (2 * S::LANES, shape.group_outputs());
    let panels = outputs.div_ceil(width);
    let mut weights = vec![Pair::<S>::zeroed(); shape.groups * panels * depth];
    let mut ordered = vec![0.0; depth];
    for (channel, filter) in conv.weights.chunks_exact(depth).enumerate() {
        shape.order_by_tap(filter, &mut ordered, |weight| weight);
        let panel = channel / outputs * panels + channel % outputs / width;
        for (step, &weight) in weights[panel * depth..].iter_mut().zip(&ordered) {
            bytemuck::cast_slice_mut(step)[channel % outputs % width] = weight;
        }
    }
    Box::new(Dense {
        simd,
        shape,
        weights,
        bias,
        clamp,
    })
}

struct Dense<S: Simd> {
    simd: S,
    shape: ConvShape,
    /// The bits of the floats, so that the integer tile serves.
    weights: Vec<Pair<S>>,
    bias: Vec<f32>,
    clamp: Clamp,
}

impl<S: Simd> FloatConvKernel for Dense<S> {
    fn name(&self) -> &'static str {
        "float"
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let (simd, shape, depth) = (self.simd, &self.shape, self.shape.depth());
        let result = shape.checked_output(image, input.len(), output.len());
        let (output, outputs, width) = (Shared::new(output), shape.group_outputs(), 2 * S::LANES);
        let panels = outputs.div_ceil(width);
        let band_rows = band_rows(4 * depth, 4 * depth * outputs);
        let partition = Partition::new(
            result.pixels(),
            band_rows,
            S::TILE_ROWS,
            panels,
            workers.threads().div_ceil(shape.groups),
        );
        partition.run(workers, shape.groups, |group, pixels, range, scratch| {
            let patches = Patches {
                shape,
                image,
                result,
                input,
                padding: 0.0,
                group,
                stride: depth,
            };
            let rows = partition.most_rows();
            let [buffer, sums] =
                scratch.take([patches.buffer_bytes(rows), rows * size_of::<Pair<S>>()]);
            let sums: &mut [Pair<S>] = bytemuck::cast_slice_mut(sums);
            let band = Band {
                bytes: bytemuck::cast_slice(patches.rows(simd, pixels.clone(), buffer)),
                stride: 4 * depth,
                rows: pixels.len(),
            };
            for panel in range {
                multiply(
                    simd,
                    band,
                    &self.weights[(group * panels + panel) * depth..][..depth],
                    sums,
                );
                let (channel, len) = (
                    group * outputs + panel * width,
                    width.min(outputs - panel * width),
                );
                vectorized!(simd, || {
                    let bias: [S::Floats; 2] = load(&self.bias[channel..]);
                    for (pixel, sums) in pixels.clone().zip(&*sums) {
                        let values = each!(2, |half| clamp_vector(
                            simd,
                            self.clamp,
                            simd.add_floats(bytemuck::cast(sums[half]), bias[half])
                        ));
                        // SAFETY: no other task has both this panel and this pixel.
                        store(values, unsafe {
                            output.slice(pixel * shape.outputs + channel, len)
                        });
                    }
                },);
            }
        });
    }
}

pub(super) fn multiply<S: Simd>(simd: S, band: Band<'_>, panel: &[Pair<S>], sums: &mut [Pair<S>]) {
    use bytemuck::cast;
    let dot = inlined!(move |sum, a, b| cast(
        simd.add_floats(cast(sum), simd.mul_floats(cast(a), cast(b)))
    ));
    multiply_tiles::<S, 2>(simd, band, panel, sums, dot);
}

struct Depthwise<S> {
    simd: S,
    shape: ConvShape,
    /// By tap, then by channel.
    weights: Vec<f32>,
    bias: Vec<f32>,
    clamp: Clamp,
}

impl<S: Simd> Depthwise<S> {
    /// One output pixel. `sources` holds each tap's offset in `input`; that of padding is out of bounds.
    #[inline(always)]
    fn pixel(&self, input: &[f32], sources: &[usize], output: &mut [f32]) {
        let (simd, channels, width) = (self.simd, self.shape.outputs, 2 * S::LANES);
        for (part, output) in output.chunks_mut(width).enumerate() {
            let zeros = [simd.splat_float(0.0); 2];
            let mut sums = zeros;
            for (tap, &source) in sources.iter().enumerate() {
                let values = if source < input.len() {
                    load(&input[source + part * width..])
                } else {
                    zeros
                };
                let weights: [S::Floats; 2] = load(&self.weights[tap * channels + part * width..]);
                sums = each!(2, |half| simd
                    .add_floats(sums[half], simd.mul_floats(values[half], weights[half])));
            }
            let bias: [S::Floats; 2] = load(&self.bias[part * width..]);
            store(
                each!(2, |half| clamp_vector(
                    simd,
                    self.clamp,
                    simd.add_floats(sums[half], bias[half])
                )),
                output,
            );
        }
    }
}

impl<S: Simd> FloatConvKernel for Depthwise<S> {
    fn name(&self) -> &'static str {
        "depthwise float"
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        let (window, channels) = (&self.shape.window, result.channels);
        tasks::run_on_chunks(
            workers,
            output,
            channels * (8usize << 10).div_ceil(channels),
            &|range, output, scratch| {
                let [sources] = scratch.take([window.taps() * size_of::<usize>()]);
                let sources: &mut [usize] = bytemuck::cast_slice_mut(sources);
                for (pixel, output) in
                    (range.start / channels..).zip(output.chunks_exact_mut(channels))
                {
                    let [n, y, x] = result.locate(pixel);
                    for (row, sources) in sources.chunks_exact_mut(window.size[1]).enumerate() {
                        for (column, source) in sources.iter_mut().enumerate() {
                            let inside = window.source(0, y, row, image.height).zip(window.source(
                                1,
                                x,
                                column,
                                image.width,
                            ));
                            *source = inside.map_or(usize::MAX, |(y, x)| image.offset(n, y, x));
                        }
                    }
                    vectorized!(self.simd, || self.pixel(input, sources, output),);
                }
            },
        );
    }
}
