//! A first layer on 16-bit inputs, read straight from channels-first images.
//!
//! With so few channels, moving the inputs into place would take longer than multiplying them. In a row of
//! words, two neighbouring taps already are the twins that a dot product takes.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::epilogue::{Destination, Finisher};
use super::tile::store_tile;
use super::word_dense::round_to_words;
use super::word_depthwise::{Unit, pack_twins, widened};
use super::{Pair, Simd, tasks, vectorized};
use crate::{ConvShape, Image, Output, Sharing, WordConv, WordConvKernel, Workers};

/// With more channels, a matrix product wastes fewer multiplies on odd taps.
const MOST_INPUTS: usize = 4;
/// The outputs of a task down the image, and along a row.
const BLOCK: [usize; 2] = [16, 128];

/// The kernel, if the layer suits it.
pub(super) fn pack<S: Simd>(simd: S, conv: &WordConv<'_>) -> Option<Box<dyn WordConvKernel>> {
    let (shape, window) = (&conv.shape, &conv.shape.window);
    let overlaps = (0..2).all(|axis| window.stride[axis] <= window.size[axis]);
    let is_first = shape.inputs <= MOST_INPUTS && shape.groups == 1 && window.size[1] > 1;
    if !(conv.sharing == Sharing::Sample && is_first && overlaps && window.dilation == [1; 2]) {
        return None;
    }
    Some(match shape.outputs > S::LANES || S::TWINS_SPAN_A_PAIR {
        true if const { S::TILE_ROWS > 6 } => Box::new(Planes::<S, 2, 8>::new(simd, conv)),
        true => Box::new(Planes::<S, 2, 4>::new(simd, conv)),
        false => Box::new(Planes::<S, 1, 8>::new(simd, conv)),
    })
}

/// For tiles of `PIXELS` pixels by `V` vectors of channels.
struct Planes<S: Simd, const V: usize, const PIXELS: usize> {
    simd: S,
    shape: ConvShape,
    /// By panel, input channel, row and twin.
    weights: Vec<Unit<S, V>>,
    finisher: Finisher<S>,
}

impl<S: Simd, const V: usize, const PIXELS: usize> Planes<S, V, PIXELS> {
    fn new(simd: S, conv: &WordConv<'_>) -> Self {
        let shape = conv.shape;
        Self {
            simd,
            shape,
            weights: pack_twins::<S, V>(
                simd,
                &conv.weights.words(),
                shape.depth(),
                shape.window.size[1],
            ),
            finisher: Finisher::of_words(simd, conv, shape.outputs),
        }
    }

    /// Sets `sums[x]` from the twins at `words[x * stride + tap]`.
    #[inline(always)]
    fn multiply(
        &self,
        words: &[i16],
        stride: usize,
        taps: &[usize],
        weights: &[Unit<S, V>],
        sums: &mut [[Pair<S>; PIXELS]],
    ) {
        assert!((sums.len() * PIXELS - 1) * stride + taps[taps.len() - 1] + 2 <= words.len());
        let mut first = words.as_ptr();
        for sums in sums {
            let mut tile = [Pair::<S>::zeroed(); PIXELS];
            for (&tap, &weights) in taps.iter().zip(weights) {
                for (pixel, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the last tap lies furthest, and that of the last pixel is in bounds.
                    let both = unsafe {
                        first
                            .add(tap + pixel * stride)
                            .cast::<i32>()
                            .read_unaligned()
                    };
                    *sums =
                        self.simd
                            .dot_twins(*sums, self.simd.splat_twins(both), widened(weights));
                }
            }
            store_tile::<S, V>(&tile, sums);
            first = first.wrapping_add(PIXELS * stride);
        }
    }

    /// # Safety
    /// No other thread may work on these pixels.
    unsafe fn finish_row(
        &self,
        words: &[i16],
        taps: &[usize],
        pixels: std::ops::Range<usize>,
        sums: &mut [Pair<S>],
        output: &Destination<'_>,
    ) {
        for (panel, weights) in self.weights.chunks_exact(taps.len()).enumerate() {
            vectorized!(self.simd, || {
                let tiles = sums.as_chunks_mut().0;
                // As constants, the usual strides go into the addresses.
                match self.shape.window.stride[1] {
                    1 => self.multiply(words, 1, taps, weights, tiles),
                    2 => self.multiply(words, 2, taps, weights, tiles),
                    stride => self.multiply(words, stride, taps, weights, tiles),
                }
            },);
            // SAFETY: the caller's promise.
            unsafe {
                self.finisher
                    .finish(panel, pixels.start, &sums[..pixels.len()], output)
            };
        }
    }
}

impl<S: Simd, const V: usize, const PIXELS: usize> WordConvKernel for Planes<S, V, PIXELS> {
    fn name(&self) -> &'static str {
        "int16 planes"
    }

    fn run(
        &self,
        image: Image,
        input: &[f32],
        scales: &[f32],
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let (simd, window) = (self.simd, &self.shape.window);
        let result = self.shape.checked_output(image, input.len(), output.len());
        let output = self.finisher.destination(
            output,
            Sharing::Sample.rows([image, result], scales),
            result,
        );
        let [bands, strips] = [0, 1].map(|axis| result.size()[axis].div_ceil(BLOCK[axis]));
        let bands = bands
            .next_multiple_of(workers.threads().max(1))
            .min(result.height);
        let twins = window.size[1].div_ceil(2);
        tasks::run(workers, result.batch * bands * strips, &|task, scratch| {
            let (sample, rows) = (
                task / strips / bands,
                tasks::part(result.height, bands, task / strips % bands),
            );
            let columns = tasks::part(result.width, strips, task % strips);
            let (pixels, lines) = (
                columns.len().next_multiple_of(PIXELS),
                (rows.len() - 1) * window.stride[0] + window.size[0],
            );
            let len = (pixels - 1) * window.stride[1] + 2 * twins;
            let [words, taps, sums] = scratch.take([
                2 * lines * image.channels * len,
                image.channels * window.size[0] * twins * size_of::<usize>(),
                pixels * size_of::<Pair<S>>(),
            ]);
            words.fill(0);
            let left = columns.start * window.stride[1];
            let (skipped, first) = (
                window.pad_before[1].saturating_sub(left).min(len),
                left.saturating_sub(window.pad_before[1]),
            );
            let inside = image.width.saturating_sub(first).min(len - skipped);
            vectorized!(simd, || {
                for (channel, plane) in cast_slice_mut(words)
                    .chunks_exact_mut(lines * len)
                    .enumerate()
                {
                    for (row, line) in plane.chunks_exact_mut(len).enumerate() {
                        let y = (rows.start * window.stride[0] + row)
                            .wrapping_sub(window.pad_before[0]);
                        if y < image.height && inside > 0 {
                            let start = ((sample * image.channels + channel) * image.height + y)
                                * image.width
                                + first;
                            round_to_words(
                                simd,
                                &input[start..],
                                scales[sample],
                                &mut line[skipped..][..inside],
                            );
                        }
                    }
                }
            },);
            let taps: &mut [usize] = cast_slice_mut(taps);
            for (index, tap) in taps.iter_mut().enumerate() {
                let (channel, row) = (
                    index / twins / window.size[0],
                    index / twins % window.size[0],
                );
                *tap = (channel * lines + row) * len + index % twins * 2;
            }
            for (row, y) in rows.enumerate() {
                let first = (sample * result.height + y) * result.width + columns.start;
                let words = &cast_slice(words)[row * window.stride[0] * len..];
                // SAFETY: no other task has one of these pixels.
                unsafe {
                    self.finish_row(
                        words,
                        taps,
                        first..first + columns.len(),
                        cast_slice_mut(sums),
                        &output,
                    )
                };
            }
        });
    }
}
