//! The operators on elements and rows.

use bytemuck::cast_slice_mut;

use super::elementwise::{dequantize_vector, to_steps};
use super::quad::Quad;
use super::simd::{each, inlined, load, prefetch_ahead, store};
use super::{Simd, extremes, normalize, tasks, transpose, vectorized};
use crate::float::real::{gelu, gelu_from_tail, log_tail};
use crate::float::{
    Bag, Binary, Broadcast, LayerNorm, Pooled, Softmax, StridedCopy, Sums, Unary, rows,
};
use crate::vector::{row_length, scaled_length};
use crate::{Channelwise, Image, Pooling, Reference, VectorKernels, Workers};

/// The floats that go through each half of GELU at a time: a multiple of every [`Quad::LEN`].
const GELU_BLOCK: usize = 1024;

pub(super) struct Vectors<S>(pub S);

impl<S: Simd> VectorKernels for Vectors<S> {
    fn unary(&self, function: Unary, input: &[f32], output: &mut [f32]) {
        assert_eq!(input.len(), output.len(), "the lengths");
        let simd = self.0;
        match function {
            Unary::Gelu => vectorized!(simd, || {
                let (len, whole) = (Quad::<S>::LEN, input.len() - input.len() % Quad::<S>::LEN);
                // In one loop, the chain of dependent instructions would be too long for the core to overlap.
                for (input, output) in input.chunks(GELU_BLOCK).zip(output.chunks_mut(GELU_BLOCK)) {
                    for (x, y) in input.chunks_exact(len).zip(output.chunks_exact_mut(len)) {
                        store(log_tail(Quad::load(simd, x)).1, y);
                    }
                    for (x, y) in input.chunks_exact(len).zip(output.chunks_exact_mut(len)) {
                        prefetch_ahead(simd, x, GELU_BLOCK, len);
                        store(
                            gelu_from_tail(Quad::load(simd, x), Quad::load(simd, y)).1,
                            y,
                        );
                    }
                }
                for (y, &x) in output[whole..].iter_mut().zip(&input[whole..]) {
                    *y = gelu(x);
                }
            },),
            _ => vectorized!(simd, || function.apply_inline(input, output),),
        }
    }

    fn binary(
        &self,
        op: Binary,
        pairing: &Broadcast<2>,
        operands: [&[f32]; 2],
        first: usize,
        output: &mut [f32],
    ) {
        vectorized!(self.0, || pairing.apply_inline(op, operands, first, output),);
    }

    fn pool(
        &self,
        pooled: Pooled,
        pooling: &Pooling,
        image: Image,
        input: &[f32],
        first_row: usize,
        output: &mut [f32],
    ) {
        vectorized!(self.0, || crate::float::pool(
            pooled, pooling, image, input, first_row, output
        ));
    }

    fn copy(&self, copy: &StridedCopy, source: &[u8], target: &mut [u8]) {
        transpose::copy(self.0, copy, source, target);
    }

    fn add_bag(&self, bag: &Bag<'_>, sums: Sums<'_>) {
        let simd = self.0;
        vectorized!(simd, move || bag
            .add_to(sums, inlined!(move |address| simd.prefetch(address))),);
    }

    fn softmax(&self, softmax: Softmax, len: usize, input: &[f32], output: &mut [f32]) {
        rows::check(len, input, output);
        if len > 0 {
            normalize::softmax(self.0, softmax, len, input, output);
        }
    }

    fn layer_norm(&self, norm: &LayerNorm<'_>, len: usize, input: &[f32], output: &mut [f32]) {
        rows::check(len, input, output);
        if len > 0 {
            normalize::layer_norm(self.0, norm, len, input, output);
        }
    }

    fn mean(&self, input: &[f32], len: usize, inner: usize, output: &mut [f32]) {
        vectorized!(self.0, || crate::float::mean(input, len, inner, output),);
    }

    fn quantize_min_max(
        &self,
        input: &[f32],
        gains: Option<&[f32]>,
        output: &mut [u8],
        scales: &mut [f32],
        zero_points: &mut [u8],
    ) {
        match row_length(input, gains, output, scales, zero_points) {
            len if len < S::LANES => {
                Reference.quantize_min_max(input, gains, output, scales, zero_points)
            }
            len => {
                extremes::quantize_min_max(self.0, len, (input, gains), output, scales, zero_points)
            }
        }
    }

    fn word_scales(
        &self,
        limit: u16,
        input: &[f32],
        inner: usize,
        scales: &mut [f32],
        workers: &mut dyn Workers,
    ) {
        match (scaled_length(input, inner, scales), inner) {
            (len, 1) if len >= S::LANES => {
                extremes::row_scales(self.0, limit, len, input, scales, workers)
            }
            (pixels @ 1.., 2..) => {
                extremes::channel_scales(self.0, limit, [pixels, inner], input, scales, workers)
            }
            _ => Reference.word_scales(limit, input, inner, scales, workers),
        }
    }

    fn channelwise(
        &self,
        channelwise: &Channelwise<'_>,
        input: &[u8],
        output: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        assert_eq!(input.len(), output.len(), "the lengths");
        let (simd, operands) = (self.0, channelwise.operands);
        let gives_numbers = channelwise.input.stays_finite()
            && channelwise.output.keeps_numbers()
            && (operands.iter()).fold(!operands.is_empty(), |all, b| all & b.is_finite());
        macro_rules! run {
            (|$a:ident, $b:ident| $body:expr) => {
                by_channel(
                    simd,
                    channelwise,
                    input,
                    output,
                    workers,
                    #[inline(always)]
                    move |$a, $b| $body,
                )
            };
        }
        // The sign of a zero, which these forms may change, is lost in quantizing.
        match channelwise.op {
            Binary::Add if gives_numbers => run!(|a, b| simd.add_floats(a, b)),
            Binary::Mul if gives_numbers => run!(|a, b| simd.mul_floats(a, b)),
            Binary::Sub if gives_numbers => {
                run!(|a, b| simd.add_floats(a, simd.mul_floats(b, simd.splat_float(-1.0))))
            }
            Binary::Prelu if gives_numbers => run!(|a, b| {
                let zero = simd.splat_float(0.0);
                simd.add_floats(
                    simd.greater(a, zero),
                    simd.mul_floats(simd.lesser(a, zero), b),
                )
            }),
            _ => Reference.channelwise(channelwise, input, output, workers),
        }
    }
}

/// The operands are repeated past their end, so that a vector may run from one pixel into the next.
fn by_channel<S: Simd>(
    simd: S,
    channelwise: &Channelwise<'_>,
    input: &[u8],
    output: &mut [u8],
    workers: &mut dyn Workers,
    op: impl Fn(S::Floats, S::Floats) -> S::Floats + Copy + Sync,
) {
    let (channels, width) = (channelwise.operands.len(), 4 * S::LANES);
    let task_len = (16usize << 10).next_multiple_of(channels * width);
    tasks::run_on_chunks(workers, output, task_len, &|range, output, scratch| {
        let [repeated] = scratch.take([4 * (channels + width)]);
        let repeated: &mut [f32] = cast_slice_mut(repeated);
        for part in repeated.chunks_mut(channels) {
            part.copy_from_slice(&channelwise.operands[..part.len()]);
        }
        let (input, repeated, channelwise) = (&input[range], &*repeated, *channelwise);
        vectorized!(simd, move || {
            // Copies of their own can stay in registers.
            let (from, to, width) = (channelwise.input, channelwise.output, 4 * S::LANES);
            let combine = inlined!(|bytes: &[u8], channel: usize, output: &mut [u8]| {
                let operands: [S::Floats; 4] = load(&repeated[channel..][..width]);
                let steps = each!(4, |part| {
                    let a = dequantize_vector(simd, from, &bytes[part * S::LANES..]);
                    to_steps(simd, &to, op(a, operands[part]))
                });
                store(simd.round_to_bytes(steps, to.grid), output);
            });
            let (mut channel, advance) = (0, width % channels);
            for (bytes, output) in input
                .chunks_exact(width)
                .zip(output.chunks_exact_mut(width))
            {
                combine(bytes, channel, output);
                channel += advance;
                if channel >= channels {
                    channel -= channels;
                }
            }
            let whole = input.len() / width * width;
            if whole < input.len() {
                let padded: S::Ints = load(&input[whole..]);
                combine(bytemuck::bytes_of(&padded), channel, &mut output[whole..]);
            }
        },);
    });
}
