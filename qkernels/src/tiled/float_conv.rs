//! Float convolution. Lanes and threads only ever split outputs, so each sum keeps the reference's order.

use bytemuck::{Zeroable, cast};

use super::direct::band_rows;
use super::epilogue::clamp_vector;
use super::gather::Patches;
use super::simd::{each, inlined, load, store};
use super::tasks::{Partition, Shared};
use super::tile::{fold_tiles, tile_rows};
use super::{Band, Pair, Simd, groups, row_ranges, vectorized};
use crate::{Clamp, ConvShape, FloatConv, FloatConvKernel, Image, Workers};

pub(super) fn pack<S: Simd>(simd: S, conv: &FloatConv<'_>) -> Box<dyn FloatConvKernel> {
    let apart = dense(simd, conv);
    let Some((shape, weights)) = &groups::joined(conv.shape, conv.weights, |_| 0.0, S::LANES)
    else {
        return Box::new(apart);
    };
    let joined = dense(
        simd,
        &FloatConv {
            shape: *shape,
            weights,
            ..*conv
        },
    );
    Box::new(Joined { joined, apart })
}

fn dense<S: Simd>(simd: S, conv: &FloatConv<'_>) -> Dense<S> {
    let (shape, bias, clamp) = (conv.shape, conv.bias.to_vec(), conv.clamp);
    let depth = shape.depth();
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
    Dense {
        simd,
        shape,
        weights,
        bias,
        clamp,
    }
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
            tile_rows::<S>(unrolls::<S>()),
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
                let (channel, len) = (
                    group * outputs + panel * width,
                    width.min(outputs - panel * width),
                );
                let weights = &self.weights[(group * panels + panel) * depth..][..depth];
                match len > S::LANES {
                    true => multiply::<S, 2>(simd, band, weights, sums),
                    false => multiply::<S, 1>(simd, band, weights, sums),
                }
                let place = [pixels.start * shape.outputs + channel, shape.outputs, len];
                // SAFETY: no other task has both this panel and one of these pixels.
                unsafe {
                    finish(
                        simd,
                        &sums[..pixels.len()],
                        &self.bias[channel..],
                        self.clamp,
                        &output,
                        place,
                    )
                };
            }
        });
    }
}

/// Adds the bias to each pixel's `sums`, and clamps them into `len` outputs each, from `first` on and `pitch` apart.
///
/// # Safety
/// No other thread may use those outputs.
unsafe fn finish<S: Simd>(
    simd: S,
    sums: &[Pair<S>],
    bias: &[f32],
    clamp: Clamp,
    output: &Shared<'_, f32>,
    [first, pitch, len]: [usize; 3],
) {
    let start = output.pointer(first, (sums.len() - 1) * pitch + len);
    vectorized!(simd, move || {
        let (bias, clamp): ([S::Floats; 2], _) = (load(bias), clamp);
        let write = inlined!(|len: usize| {
            for (pixel, sums) in sums.iter().enumerate() {
                let values = finished(simd, *sums, bias, clamp);
                // SAFETY: the last pixel is in bounds, and the caller has them all alone.
                let target =
                    unsafe { std::slice::from_raw_parts_mut(start.add(pixel * pitch), len) };
                simd.prefetch(target.as_ptr().wrapping_add(4 * S::LANES - 1).cast());
                store(values, target);
            }
        });
        if len == 2 * S::LANES {
            write(2 * S::LANES)
        } else {
            write(len)
        }
    });
}

/// Adds `a * b` to the first `VECTORS` of `sums`, all as the bits of floats.
///
/// Both products come before both sums. Taking turns, they can all land on one of Zen 3's two schedulers.
#[inline(always)]
pub(super) fn add_products<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: &mut Pair<S>,
    a: Pair<S>,
    b: Pair<S>,
) {
    let mut products = [simd.splat_float(0.0); VECTORS];
    for half in 0..VECTORS {
        products[half] = simd.settle(simd.mul_floats(cast(a[half]), cast(b[half])));
    }
    for half in 0..VECTORS {
        sums[half] = cast(simd.settle(simd.add_floats(cast(sums[half]), products[half])));
    }
}

/// With 32 registers, one step of a taller tile outweighs the loop's own instructions.
const fn unrolls<S: Simd>() -> bool {
    S::TILE_ROWS <= 6
}

/// Only the first `VECTORS` vectors of each pair are computed.
pub(super) fn multiply<S: Simd, const VECTORS: usize>(
    simd: S,
    band: Band<'_>,
    panel: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    let dot =
        inlined!(move |sums: &mut Pair<S>, a, b| add_products::<S, VECTORS>(simd, sums, [a; 2], b));
    if const { unrolls::<S>() } {
        vectorized!(simd, || fold_tiles::<S, VECTORS, 4>(
            simd, band, [panel; 2], sums, dot
        ));
    } else {
        vectorized!(simd, || fold_tiles::<S, VECTORS, 1>(
            simd, band, [panel; 2], sums, dot
        ));
    }
}

/// The outputs that `sums` come to.
#[inline(always)]
pub(super) fn finished<S: Simd>(
    simd: S,
    sums: Pair<S>,
    bias: [S::Floats; 2],
    clamp: Clamp,
) -> [S::Floats; 2] {
    each!(2, |half| clamp_vector(
        simd,
        clamp,
        simd.add_floats(cast(sums[half]), bias[half])
    ))
}

/// Narrow groups, joined with zero weights between them. Those would turn an infinite input into NaN.
struct Joined<S: Simd> {
    joined: Dense<S>,
    apart: Dense<S>,
}

impl<S: Simd> FloatConvKernel for Joined<S> {
    fn name(&self) -> &'static str {
        self.joined.name()
    }

    fn run(&self, image: Image, input: &[f32], output: &mut [f32], workers: &mut dyn Workers) {
        let range = vectorized!(self.joined.simd, || row_ranges::range(input));
        match range.iter().all(|end| end.is_finite()) {
            true => self.joined.run(image, input, output, workers),
            false => self.apart.run(image, input, output, workers),
        }
    }
}
