//! Depthwise convolution of 16-bit inputs with a scale for each channel.
//!
//! A *unit* of channels, `V` vectors wide, goes down the image. Each input row is rounded once into a ring
//! of lines in the first cache, in which a lane holds *twins*: one channel of two neighbouring taps.

use std::ops::Range;

use bytemuck::{Zeroable, cast, cast_slice_mut};

use super::depthwise::{BAND_BYTES, split_for_threads};
use super::epilogue::{Destination, Finisher};
use super::simd::{each, inlined, load, prefetch_after};
use super::{Pair, ROUNDER, Simd, for_each_tile, tasks};
use crate::{ConvShape, Image, Output, Scratch, Sharing, WordConv, WordConvKernel, Workers};

/// The bytes of lines that a strip of columns may keep in the first cache.
const RING_BYTES: usize = 24 << 10;
/// The pixels whose sums are finished together.
const BATCHED_PIXELS: usize = 64;

pub(super) fn pack<S: Simd>(simd: S, conv: &WordConv<'_>) -> Box<dyn WordConvKernel> {
    // A cache line of floats is enough, and narrow layers would waste half of any more.
    if const { S::LANES >= 16 } {
        Box::new(Depthwise::<S, 1>::new(simd, conv))
    } else {
        Box::new(Depthwise::<S, 2>::new(simd, conv))
    }
}

type Unit<S, const V: usize> = [<S as Simd>::Ints; V];

/// The unit as a pair. What is computed from a repeated vector is dropped, and so compiles away.
#[inline(always)]
fn widened<T: Copy, const V: usize>(unit: [T; V]) -> [T; 2] {
    [unit[0], unit[V - 1]]
}

#[inline(always)]
fn narrowed<T: Copy, const V: usize>(pair: [T; 2]) -> [T; V] {
    let mut unit = [pair[0]; V];
    unit[V - 1] = pair[V - 1];
    unit
}

struct Depthwise<S: Simd, const V: usize> {
    simd: S,
    shape: ConvShape,
    /// The twins that cover the window's width.
    twins: usize,
    /// The columns between the twins of a line.
    pitch: usize,
    /// By unit, row and twin.
    weights: Vec<Unit<S, V>>,
    finisher: Finisher<S>,
}

/// The outputs of one task.
struct Region {
    image: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    units: Range<usize>,
}

impl<S: Simd, const V: usize> Depthwise<S, V> {
    const WIDTH: usize = V * S::LANES;

    fn new(simd: S, conv: &WordConv<'_>) -> Self {
        let (shape, window) = (conv.shape, conv.shape.window);
        let ([height, width], twins) = (window.size, window.size[1].div_ceil(2));
        let mut weights = Vec::new();
        for filters in conv.weights.chunks(Self::WIDTH * height * width) {
            let lanes = |row: usize, column: usize| {
                let mut pair = Pair::<S>::zeroed();
                let taps = filters
                    .chunks_exact(height * width)
                    .filter(|_| column < width);
                for (lane, filter) in cast_slice_mut::<_, i32>(&mut pair).iter_mut().zip(taps) {
                    *lane = filter[row * width + column].into();
                }
                pair
            };
            for (row, twin) in (0..height * twins).map(|index| (index / twins, index % twins)) {
                let (first, second) = (lanes(row, 2 * twin), lanes(row, 2 * twin + 1));
                weights.push(narrowed(simd.vectorize(
                    #[inline(always)]
                    || simd.twins(first, second),
                )));
            }
        }
        let divides = |pitch: &usize| {
            (2 * window.dilation[1]).is_multiple_of(*pitch)
                && window.stride[1].is_multiple_of(*pitch)
        };
        Self {
            simd,
            shape,
            twins,
            pitch: [window.stride[1], 2].into_iter().find(divides).unwrap_or(1),
            weights,
            finisher: Finisher::of_words(simd, conv, Self::WIDTH),
        }
    }

    /// The places of a line between outputs, and between the twins of a window.
    #[inline(always)]
    fn steps(&self) -> [usize; 2] {
        let window = &self.shape.window;
        [
            window.stride[1] / self.pitch,
            2 * window.dilation[1] / self.pitch,
        ]
    }

    /// Fills `line` from the padded column `left` on. `pixel` gives the floats of a column of the image.
    #[inline(always)]
    fn round_line(
        &self,
        image: Image,
        left: usize,
        factors: [S::Floats; 2],
        line: &mut [Unit<S, V>],
        pixel: impl Fn(usize) -> [S::Floats; 2],
    ) {
        let (simd, window, pitch) = (self.simd, &self.shape.window, self.pitch);
        let words = inlined!(|x: usize| -> Pair<S> {
            if x >= image.width {
                return Zeroable::zeroed();
            }
            let values = pixel(x);
            each!(2, |half| cast(simd.add_floats(
                simd.mul_floats(values[half], factors[half]),
                simd.splat_float(ROUNDER)
            )))
        });
        let (mut x, gap) = (left.wrapping_sub(window.pad_before[1]), window.dilation[1]);
        if pitch == gap {
            let mut first = words(x);
            for twins in line {
                x = x.wrapping_add(pitch);
                let second = words(x);
                (*twins, first) = (narrowed(simd.twins(first, second)), second);
            }
        } else {
            for twins in line {
                *twins = narrowed(simd.twins(words(x), words(x.wrapping_add(gap))));
                x = x.wrapping_add(pitch);
            }
        }
    }

    /// One row of sums. `lines` has the start in `ring` of the line for each row of the window.
    ///
    /// # Safety
    /// Each line must have every twin of a window for each of `sums`.
    #[inline(always)]
    unsafe fn sum_row(
        &self,
        ring: &[Unit<S, V>],
        lines: &[usize],
        [twins, step, twin_step]: [usize; 3],
        weights: &[Unit<S, V>],
        sums: &mut [Pair<S>],
    ) {
        let weights = &weights[..lines.len() * twins];
        for_each_tile!(sums.len(), if V == 1 { 8 } else { 4 }, |first, PIXELS| {
            let mut tile = [Pair::<S>::zeroed(); PIXELS];
            for (row, &line) in lines.iter().enumerate() {
                let line = ring.as_ptr().wrapping_add(line + first * step);
                for twin in 0..twins {
                    let weights = widened(weights[row * twins + twin]);
                    for (pixel, sums) in tile.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        let inputs = widened(unsafe { *line.add(pixel * step + twin * twin_step) });
                        *sums = self.simd.dot_twins(*sums, inputs, weights);
                    }
                }
            }
            for (sums, tile) in sums[first..][..PIXELS].iter_mut().zip(tile) {
                sums[..V].copy_from_slice(&tile[..V]);
            }
        });
    }

    /// # Safety
    /// No other thread may work on an output of `region`.
    #[inline(always)]
    unsafe fn convolve(
        &self,
        [image, result]: [Image; 2],
        (input, scales): (&[f32], &[f32]),
        region: Region,
        output: &Destination<'_>,
        scratch: &mut Scratch,
    ) {
        let (simd, window, pixels) = (self.simd, &self.shape.window, region.columns.len());
        let ([step, twin_step], height, slots) = (self.steps(), window.size[0], self.slots());
        let len = (pixels - 1) * step + (self.twins - 1) * twin_step + 1;
        let rows_at_once = if pixels == result.width {
            (BATCHED_PIXELS / pixels).max(1)
        } else {
            1
        };
        let [ring, sums, lines, held] = scratch.take([
            slots * len * size_of::<Unit<S, V>>(),
            rows_at_once * pixels * size_of::<Pair<S>>(),
            height * size_of::<usize>(),
            slots * size_of::<usize>(),
        ]);
        let ring: &mut [Unit<S, V>] = cast_slice_mut::<_, S::Ints>(ring).as_chunks_mut().0;
        let sums: &mut [Pair<S>] = cast_slice_mut(sums);
        let (lines, held): (&mut [usize], &mut [usize]) =
            (cast_slice_mut(lines), cast_slice_mut(held));
        let left = region.columns.start * window.stride[1];
        let line_len = image.width.saturating_sub(1) * image.channels + Self::WIDTH;
        for unit in region.units {
            let weights = &self.weights[unit * height * self.twins..][..height * self.twins];
            prefetch_after(simd, weights);
            let scales: [S::Floats; 2] =
                load(&scales[region.image * image.channels + unit * Self::WIDTH..]);
            let factors = each!(2, |half| simd
                .div_floats(simd.splat_float(1.0), scales[half]));
            held.fill(usize::MAX);
            let mut waiting = 0;
            for y in region.rows.clone() {
                for (row, start) in lines.iter_mut().enumerate() {
                    let padded = y * window.stride[0] + row * window.dilation[0];
                    let slot = if slots < window.extent(0) {
                        row
                    } else {
                        padded & (slots - 1)
                    };
                    *start = slot * len;
                    if std::mem::replace(&mut held[slot], padded) == padded {
                        continue;
                    }
                    let (line, y) = (
                        &mut ring[*start..][..len],
                        padded.wrapping_sub(window.pad_before[0]),
                    );
                    if y >= image.height || image.width == 0 {
                        line.fill([simd.splat(0); V]);
                        continue;
                    }
                    // Lanes past a pixel's last channel hold its neighbour's, and are dropped.
                    let values = &input[image.offset(region.image, y, 0) + unit * Self::WIDTH..];
                    if values.len() >= line_len {
                        self.round_line(
                            image,
                            left,
                            factors,
                            line,
                            inlined!(|x: usize| each!(2, |half| {
                                let start = x * image.channels + half.min(V - 1) * S::LANES;
                                // SAFETY: the line has a whole unit for each pixel of the image.
                                load(unsafe { values.get_unchecked(start..start + S::LANES) })
                            })),
                        );
                    } else {
                        self.round_line(
                            image,
                            left,
                            factors,
                            line,
                            inlined!(|x: usize| load(&values[x * image.channels..])),
                        );
                    }
                }
                let row = &mut sums[waiting * pixels..][..pixels];
                // SAFETY: each line has `len` twins, which reach the end of the last window.
                unsafe {
                    // As constants, the usual sizes unroll.
                    match [self.twins, step, twin_step] {
                        [2, 1, 2] => self.sum_row(ring, lines, [2, 1, 2], weights, row),
                        [2, 1, 1] => self.sum_row(ring, lines, [2, 1, 1], weights, row),
                        [3, 1, 2] => self.sum_row(ring, lines, [3, 1, 2], weights, row),
                        [twins, 1, twin_step] => {
                            self.sum_row(ring, lines, [twins, 1, twin_step], weights, row)
                        }
                        sizes => self.sum_row(ring, lines, sizes, weights, row),
                    }
                }
                waiting += 1;
                if waiting == rows_at_once || y + 1 == region.rows.end {
                    let first = (region.image * result.height + y + 1 - waiting) * result.width
                        + region.columns.start;
                    // SAFETY: these pixels and this unit are in the region.
                    unsafe {
                        self.finisher.finish_scaled(
                            unit,
                            scales,
                            first,
                            &sums[..waiting * pixels],
                            output,
                        )
                    };
                    waiting = 0;
                }
            }
        }
    }

    /// The lines of the ring. A row stays in the slot that its last bits name until no window needs it.
    /// Rows that lie far apart are instead rounded for each window.
    #[inline(always)]
    fn slots(&self) -> usize {
        let (window, height) = (&self.shape.window, self.shape.window.size[0]);
        Some(window.extent(0).next_power_of_two())
            .filter(|&slots| slots <= 8 * height)
            .unwrap_or(height)
    }
}

impl<S: Simd, const V: usize> WordConvKernel for Depthwise<S, V> {
    fn name(&self) -> &'static str {
        "depthwise int16"
    }

    fn run(
        &self,
        image: Image,
        input: &[f32],
        scales: &[f32],
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let result = self.shape.checked_output(image, input.len(), output.len());
        let output = self.finisher.destination(
            output,
            Sharing::Channel.rows([image, result], scales),
            result,
        );
        if result.elements() == 0 {
            return;
        }
        let strip = RING_BYTES / (self.slots() * self.steps()[0] * size_of::<Unit<S, V>>());
        let strips = result.width.div_ceil(strip.max(32));
        let row_bytes = 4 * image.width / strips * image.channels * self.shape.window.stride[0];
        let bands = result
            .height
            .div_ceil((2 * BAND_BYTES / row_bytes.max(1)).max(14));
        let units = result.channels.div_ceil(Self::WIDTH);
        let [bands, unit_parts] =
            split_for_threads(bands, [result.height, 1], units, workers.threads());
        tasks::run(
            workers,
            result.batch * bands * strips * unit_parts,
            &|task, scratch| {
                let region = Region {
                    units: tasks::part(units, unit_parts, task % unit_parts),
                    columns: tasks::part(result.width, strips, task / unit_parts % strips),
                    rows: tasks::part(result.height, bands, task / unit_parts / strips % bands),
                    image: task / unit_parts / strips / bands,
                };
                // SAFETY: the regions of two tasks have no output in common.
                self.simd.vectorize(
                    #[inline(always)]
                    || unsafe {
                        self.convolve([image, result], (input, scales), region, &output, scratch)
                    },
                );
            },
        );
    }
}
