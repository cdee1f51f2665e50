//! Depthwise convolution of 16-bit inputs with a scale for each channel.
//!
//! The image is cut into blocks, and its channels into *units* of `V` vectors. A unit of a block is rounded into
//! the first cache, where a lane holds *twins*: one channel of two neighbouring taps. Tiles of `PIXELS`
//! outputs then go from their sums to their results in registers.

mod layout;
mod round;

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use self::layout::{Axis, Run};
use super::epilogue::{Destination, Finisher, FloatLoop, Function};
use super::simd::{inlined, load, prefetch_after};
use super::{Pair, Simd, tasks};
use crate::tiled::vectorized;
use crate::{
    ConvShape, Grid, Image, Output, Scratch, Sharing, Table, WordConv, WordConvKernel, Workers,
};

/// The bytes of twins that a block should keep in the first cache.
const BLOCK_BYTES: usize = 24 << 10;

pub(super) fn pack<S: Simd>(simd: S, conv: &WordConv<'_>) -> Box<dyn WordConvKernel> {
    // A cache line of floats is enough, and narrow layers would waste half of any more.
    if const { S::LANES >= 16 } {
        Box::new(Depthwise::<S, 1, 7>::new(simd, conv))
    } else {
        Box::new(Depthwise::<S, 2, 4>::new(simd, conv))
    }
}

pub(super) type Unit<S, const V: usize> = [<S as Simd>::Ints; V];

/// The unit as a pair. What is computed from a repeated vector is dropped, and so compiles away.
#[inline(always)]
pub(super) fn widened<T: Copy, const V: usize>(unit: [T; V]) -> [T; 2] {
    [unit[0], unit[V - 1]]
}

#[inline(always)]
fn narrowed<T: Copy, const V: usize>(pair: [T; 2]) -> [T; V] {
    let mut unit = [pair[0]; V];
    unit[V - 1] = pair[V - 1];
    unit
}

/// The twins of `filters`, one in each lane: by unit, by line of `width` taps, and by place in the line.
pub(super) fn pack_twins<S: Simd, const V: usize>(
    simd: S,
    filters: &[i16],
    depth: usize,
    width: usize,
) -> Vec<Unit<S, V>> {
    let mut packed = Vec::new();
    for filters in filters.chunks(V * S::LANES * depth) {
        let lanes = |line: usize, column: usize| {
            let mut pair = Pair::<S>::zeroed();
            let taps = filters.chunks_exact(depth).filter(|_| column < width);
            for (lane, filter) in cast_slice_mut::<_, i32>(&mut pair).iter_mut().zip(taps) {
                *lane = filter[line + column].into();
            }
            pair
        };
        for line in (0..depth).step_by(width) {
            for column in (0..width).step_by(2) {
                let (first, second) = (lanes(line, column), lanes(line, column + 1));
                packed.push(narrowed(vectorized!(simd, || simd.twins(first, second),)));
            }
        }
    }
    packed
}

struct Depthwise<S: Simd, const V: usize, const PIXELS: usize> {
    simd: S,
    shape: ConvShape,
    /// By unit, row and twin.
    weights: Vec<Unit<S, V>>,
    finisher: Finisher<S>,
}

/// The outputs of one task, which no other thread works on.
struct Block<'a, S: Simd, const V: usize, const PIXELS: usize> {
    kernel: &'a Depthwise<S, V, PIXELS>,
    image: Image,
    result: Image,
    /// One sample, and what follows it.
    input: &'a [f32],
    scales: &'a [f32],
    output: &'a Destination<'a>,
    first_pixel: usize,
    axes: [Axis; 2],
}

/// One unit of a block, once it is rounded.
#[derive(Clone, Copy)]
struct Rounded<'a, S: Simd, const V: usize, const PIXELS: usize> {
    block: &'a Block<'a, S, V, PIXELS>,
    unit: usize,
    scales: [S::Floats; 2],
    twins: &'a [Unit<S, V>],
    /// Where the first output finds the twins of each of its weights.
    taps: &'a [usize],
}

impl<S: Simd, const V: usize, const PIXELS: usize> Depthwise<S, V, PIXELS> {
    const WIDTH: usize = V * S::LANES;

    fn new(simd: S, conv: &WordConv<'_>) -> Self {
        Self {
            simd,
            shape: conv.shape,
            weights: pack_twins::<S, V>(
                simd,
                &conv.weights.words(),
                conv.shape.depth(),
                conv.shape.window.size[1],
            ),
            finisher: Finisher::of_words(simd, conv, Self::WIDTH),
        }
    }
}

impl<S: Simd, const V: usize, const PIXELS: usize> Block<'_, S, V, PIXELS> {
    fn convolve(&self, units: Range<usize>, scratch: &mut Scratch) {
        let (simd, [rows, columns]) = (self.kernel.simd, &self.axes);
        // A tile is whole even where the block is narrower.
        let len = rows.len() * columns.len() + PIXELS;
        let [twins, taps, runs] = scratch.take([
            len * size_of::<Unit<S, V>>(),
            rows.taps * columns.taps * size_of::<usize>(),
            (rows.sections() + columns.sections()) * size_of::<Run>(),
        ]);
        twins.fill(0);
        let twins: &mut [Unit<S, V>] = cast_slice_mut::<_, S::Ints>(twins).as_chunks_mut().0;
        let (taps, runs): (&mut [usize], &mut [Run]) = (cast_slice_mut(taps), cast_slice_mut(runs));
        for (row, taps) in taps.chunks_exact_mut(columns.taps).enumerate() {
            for (column, tap) in taps.iter_mut().enumerate() {
                *tap = rows.offset(row) * columns.len() + columns.offset(column);
            }
        }
        let (bands, runs) = runs.split_at_mut(rows.sections());
        for (section, band) in bands.iter_mut().enumerate() {
            *band = rows.run(section, 0, self.image.height);
        }
        let gap = self.kernel.shape.window.dilation[1];
        for (section, run) in runs.iter_mut().enumerate() {
            *run = columns.run(section, gap, self.image.width);
        }
        for unit in units {
            let scales = load(&self.scales[unit * V * S::LANES..]);
            self.round(unit, scales, [bands, runs], twins);
            let rounded = Rounded {
                block: self,
                unit,
                scales,
                twins,
                taps,
            };
            let finisher = &self.kernel.finisher;
            match (columns.outputs >= PIXELS, finisher.byte_grid()) {
                (true, Some(grid)) => vectorized!(simd, move || rounded.finish_to_bytes(grid),),
                (true, None) if finisher.stream(self.output, rounded) => {}
                _ => vectorized!(simd, || rounded.finish_from_memory(),),
            }
        }
    }
}

impl<S: Simd, const V: usize, const PIXELS: usize> Rounded<'_, S, V, PIXELS> {
    /// Calls `finish` with each tile's first pixel and sums. The last of a row may overlap the one before.
    #[inline(always)]
    fn for_each_tile(self, finish: impl Fn(usize, [Pair<S>; PIXELS])) {
        let (block, taps) = (self.block, self.taps);
        let (simd, [rows, columns]) = (block.kernel.simd, &block.axes);
        let weights = &block.kernel.weights[self.unit * taps.len()..][..taps.len()];
        prefetch_after(simd, weights);
        let (last, advance, width) = (
            columns.outputs.saturating_sub(PIXELS),
            rows.advance * columns.len(),
            block.result.width,
        );
        assert!(
            (rows.outputs - 1) * advance + last + taps[taps.len() - 1] + PIXELS <= self.twins.len()
        );
        let (mut line, mut pixel) = (self.twins.as_ptr(), block.first_pixel);
        for _ in 0..rows.outputs {
            let mut x = 0;
            loop {
                let mut tile = [Pair::<S>::zeroed(); PIXELS];
                for (&tap, &weights) in taps.iter().zip(weights) {
                    for (pixel, sums) in tile.iter_mut().enumerate() {
                        // SAFETY: the last tap lies furthest, and that of the last tile is in bounds.
                        let inputs = unsafe { *line.add(x + tap + pixel) };
                        *sums = simd.dot_twins(*sums, widened(inputs), widened(weights));
                    }
                }
                finish(pixel + x, tile);
                if x == last {
                    break;
                }
                x = last.min(x + PIXELS);
            }
            (line, pixel) = (line.wrapping_add(advance), pixel + width);
        }
    }

    #[inline(always)]
    fn finish_to_bytes(self, grid: (Grid, Option<&Table>)) {
        let (block, kernel) = (self.block, self.block.kernel);
        let (simd, pixels) = (kernel.simd, block.result.pixels());
        let panel = (kernel.finisher).byte_panel(self.unit, self.scales, pixels, block.output);
        // SAFETY: the block is as wide as a tile, so these pixels and this unit are its own.
        self.for_each_tile(inlined!(|pixel, sums| unsafe {
            panel.write::<V, PIXELS>(simd, grid, pixel, sums)
        }));
    }

    /// For an addend, or rows that are shorter than a tile.
    #[inline(always)]
    fn finish_from_memory(self) {
        let (block, count) = (self.block, self.block.axes[1].outputs.min(PIXELS));
        self.for_each_tile(inlined!(|pixel, sums: [Pair<S>; PIXELS]| {
            // SAFETY: these pixels and this unit are the block's.
            unsafe {
                (block.kernel.finisher).finish_scaled(
                    self.unit,
                    self.scales,
                    pixel,
                    &sums[..count],
                    block.output,
                )
            }
        }));
    }
}

impl<S: Simd, const V: usize, const PIXELS: usize> FloatLoop<S> for Rounded<'_, S, V, PIXELS> {
    #[inline(always)]
    fn run<F: Function>(self, function: F) {
        let (block, kernel) = (self.block, self.block.kernel);
        let (simd, panel) = (
            kernel.simd,
            kernel.finisher.float_panel(
                self.unit,
                self.scales,
                block.result.pixels(),
                block.output,
            ),
        );
        // SAFETY: the block is as wide as a tile, so these pixels and this unit are its own.
        self.for_each_tile(inlined!(|pixel, sums| unsafe {
            panel.write::<V, PIXELS>(simd, function, pixel, sums)
        }));
    }
}

impl<S: Simd, const V: usize, const PIXELS: usize> WordConvKernel for Depthwise<S, V, PIXELS> {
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
        let (window, room) = (&self.shape.window, BLOCK_BYTES / size_of::<Unit<S, V>>());
        // Neighbouring blocks round the same margins, which are least in a square.
        let strips = result
            .width
            .div_ceil(if result.height < 8 { room / 4 } else { 28 });
        let lines = room / (result.width.div_ceil(strips) + window.size[1]);
        let rows = lines
            .saturating_sub(window.size[0] - 1)
            .div_ceil(window.stride[0]);
        let mut bands = result.height.div_ceil(rows.max(2 * window.size[0]));
        let (threads, units) = (workers.threads(), result.channels.div_ceil(Self::WIDTH));
        // Rows are split where there are enough, as the layers before and after are split by rows too.
        let mut unit_parts = 1;
        match result.height >= 4 * threads {
            true => bands = bands.next_multiple_of(threads).min(result.height),
            false => unit_parts = threads.div_ceil(strips).min(units),
        }
        tasks::run(
            workers,
            result.batch * bands * strips * unit_parts,
            &|task, scratch| {
                let (place, sample) = (task / unit_parts, task / unit_parts / strips / bands);
                let rows = tasks::part(result.height, bands, place / strips % bands);
                let columns = tasks::part(result.width, strips, place % strips);
                let block = Block {
                    kernel: self,
                    image,
                    result,
                    input: &input[image.offset(sample, 0, 0)..],
                    scales: &scales[sample * image.channels..],
                    output: &output,
                    first_pixel: (sample * result.height + rows.start) * result.width
                        + columns.start,
                    axes: [Axis::rows(window, rows), Axis::twins(window, columns)],
                };
                block.convolve(tasks::part(units, unit_parts, task % unit_parts), scratch);
            },
        );
    }
}
