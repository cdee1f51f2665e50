//! Exact integer Winograd F(4x4, 3x3): 36 multiplies for 16 outputs instead of 144.
//!
//! The weight transform is scaled to integers, which makes every result 576 = 9 * 64 times too large.
//! Everything is computed modulo 2^32, where 9 has an inverse. That leaves 64 times the true sum, so a
//! shift recovers any sum that fits 26 bits.

use std::ops::Range;

use bytemuck::Zeroable;

use super::direct::integer_tile;
use super::epilogue::{Destination, Finisher};
use super::multiplier::pack_channel;
use super::overhang::Overhang;
use super::simd::each;
use super::tasks::{self, Partition};
use super::{Band, InstructionSet, Pair, Simd, WordProduct, Words, vectorized};
use crate::{ConvShape, Image, IntConv, IntConvKernel, Output, RowScales, Workers};

const POINTS: usize = 36;
const INVERSE_OF_NINE: i32 = 954_437_177;
/// Inputs are centred here, so that none is further than 128 from zero.
const CENTRE: u8 = 128;
/// The most that a transformed input can be, and that the transform multiplies a weight by.
const LARGEST_INPUT: u32 = 100 * 128;
const WEIGHT_GAIN: u32 = 144;
/// The transformed inputs of a group of tiles, which stay in the second cache.
const GROUP_BYTES: usize = 300 << 10;

/// The kernel, if Winograd applies to the layer, is exact for every input, and should beat `cycles`.
pub(super) fn pack_if_faster<S: InstructionSet>(
    simd: S,
    conv: &IntConv<'_>,
    cycles: f64,
) -> Option<Box<dyn IntConvKernel>> {
    let (shape, window) = (&conv.shape, &conv.shape.window);
    let applies = shape.groups == 1
        && window.size == [3; 2]
        && window.stride == [1; 2]
        && window.dilation == [1; 2];
    if conv.hints.compact || !applies {
        return None;
    }
    pack_with(simd, simd.word_product(), conv, cycles)
        .or_else(|| pack_with(simd, Words(simd), conv, cycles))
}

fn pack_with<S: Simd, P: WordProduct<S>>(
    simd: S,
    product: P,
    conv: &IntConv<'_>,
    cycles: f64,
) -> Option<Box<dyn IntConvKernel>> {
    let room = i16::MAX as u32 - if P::ADDS_OPERANDS { LARGEST_INPUT } else { 0 };
    let exact = |channel| {
        let largest = conv
            .centred(channel)
            .fold(0, |largest, weight| weight.unsigned_abs().max(largest));
        128 * conv.magnitude(channel) < 1 << 25 && WEIGHT_GAIN * u32::from(largest) <= room
    };
    let chosen = typical_cycles::<S, P>(conv) < cycles && (0..conv.shape.outputs).all(exact);
    chosen.then(|| Box::new(Winograd::new(simd, product, conv)) as _)
}

fn typical_cycles<S: Simd, P: WordProduct<S>>(conv: &IntConv<'_>) -> f64 {
    let shape = &conv.shape;
    let tiles = tiles(shape.output(conv.hints.typical_input)).pixels() as f64;
    let [inputs, outputs] =
        [shape.inputs, shape.outputs].map(|channels| channels.div_ceil(2 * S::LANES) as f64);
    let weights = (POINTS * shape.inputs.next_multiple_of(2) * 2 * S::LANES) as f64 * outputs;
    let transforms = tiles * (100.0 * inputs + 200.0 * outputs + POINTS as f64 * P::ROW_CYCLES);
    // Weights this large come from memory, at about four bytes a cycle.
    (tiles * weights / P::MACS_PER_CYCLE).max(weights / 2.0) + transforms
}

/// The output's tiles, as the pixels of a smaller image.
fn tiles(result: Image) -> Image {
    Image {
        height: result.height.div_ceil(4),
        width: result.width.div_ceil(4),
        ..result
    }
}

fn transform_weights([a, b, c]: [i16; 3]) -> [i16; 6] {
    [
        6 * a,
        -4 * (a + b + c),
        -4 * (a - b + c),
        a + 2 * b + 4 * c,
        a - 2 * b + 4 * c,
        6 * c,
    ]
}

#[inline(always)]
fn transform_inputs<S: Simd>(simd: S, d: [S::Ints; 6]) -> [S::Ints; 6] {
    let (outer, inner) = (
        simd.sub_words(d[4], d[2]),
        simd.shift_words_left(simd.sub_words(d[3], d[1]), 1),
    );
    let even = simd.sub_words(d[4], simd.shift_words_left(d[2], 2));
    let odd = simd.sub_words(d[3], simd.shift_words_left(d[1], 2));
    [
        simd.add_words(simd.shift_words_left(simd.sub_words(d[0], d[2]), 2), outer),
        simd.add_words(even, odd),
        simd.sub_words(even, odd),
        simd.add_words(outer, inner),
        simd.sub_words(outer, inner),
        simd.sub_words(simd.sub_words(d[5], d[3]), simd.shift_words_left(inner, 1)),
    ]
}

#[inline(always)]
fn transform_outputs<S: Simd>(simd: S, m: [S::Ints; 6]) -> [S::Ints; 4] {
    let (near_sum, near_difference) = (simd.add(m[1], m[2]), simd.sub(m[1], m[2]));
    let (far_sum, far_difference) = (simd.add(m[3], m[4]), simd.sub(m[3], m[4]));
    let twice = simd.shift_left(far_difference, 1);
    [
        simd.add(simd.add(m[0], near_sum), far_sum),
        simd.add(near_difference, twice),
        simd.add(near_sum, simd.shift_left(far_sum, 2)),
        simd.add(near_difference, simd.shift_left(simd.add(twice, m[5]), 2)),
    ]
}

struct Winograd<S: Simd, P> {
    simd: S,
    product: P,
    shape: ConvShape,
    /// By panel, point and pair of input channels.
    weights: Vec<Pair<S>>,
    /// One pixel of the input's zero point, in whole panels.
    padding: Vec<u8>,
    finisher: Finisher<S>,
}

impl<S: Simd, P: WordProduct<S>> Winograd<S, P> {
    fn new(simd: S, product: P, conv: &IntConv<'_>) -> Self {
        let (shape, width) = (conv.shape, 2 * S::LANES);
        let steps = P::steps(shape.inputs);
        let mut weights = vec![Pair::<S>::zeroed(); shape.outputs.div_ceil(width) * POINTS * steps];
        let mut points = vec![0; POINTS * 2 * steps];
        for output in 0..shape.outputs {
            let filters: Vec<i16> = conv.centred(output).collect();
            for (input, filter) in filters.as_chunks::<9>().0.iter().enumerate() {
                let rows = [0, 3, 6]
                    .map(|row| transform_weights([filter[row], filter[row + 1], filter[row + 2]]));
                for column in 0..6 {
                    for (row, weight) in transform_weights(rows.map(|row| row[column]))
                        .into_iter()
                        .enumerate()
                    {
                        points[(6 * row + column) * 2 * steps + input] = weight;
                    }
                }
            }
            pack_channel::<S>(
                &points,
                2,
                output % width,
                &mut weights[output / width * POINTS * steps..][..POINTS * steps],
            );
        }
        weights
            .chunks_exact_mut(steps)
            .for_each(|panel| product.complete_panel(panel));
        let padding = vec![conv.input_zero_point; shape.inputs.next_multiple_of(width)];
        Self {
            simd,
            product,
            shape,
            weights,
            padding,
            finisher: Finisher::new(simd, conv, shape.outputs, |_| CENTRE),
        }
    }

    /// Writes the points of the tile at `[image, y, x]`, each a row of words, `pitch` vectors apart.
    #[inline(always)]
    fn transform_tile(
        &self,
        image: Image,
        input: Overhang<'_>,
        [n, y, x]: [usize; 3],
        points: &mut [S::Ints],
        pitch: usize,
    ) {
        let (simd, window, width) = (self.simd, &self.shape.window, 2 * S::LANES);
        let mut pixels: [&[u8]; POINTS] = [&self.padding; POINTS];
        for row in 0..6 {
            let Some(y) = window.source(0, 4 * y, row, image.height) else {
                continue;
            };
            for column in 0..6 {
                if let Some(x) = window.source(1, 4 * x, column, image.width) {
                    pixels[6 * row + column] =
                        input.read(image.offset(n, y, x), self.padding.len());
                }
            }
        }
        let parts = self.padding.len() / width;
        assert!((POINTS - 1) * pitch + parts <= points.len());
        for part in 0..parts {
            let rows = each!(6, |row| transform_inputs(
                simd,
                each!(6, |column| {
                    // SAFETY: each pixel was found to hold whole panels, or replaced by one that does.
                    simd.widen_to_words(unsafe {
                        pixels[6 * row + column].get_unchecked(part * width..(part + 1) * width)
                    })
                })
            ));
            // A constant input shows in this one point alone, 36-fold, so centring takes one subtraction.
            let centring = simd.splat(36 * i32::from(CENTRE) * 0x1_0001);
            each!(6, |column| {
                let mut line = transform_inputs(simd, each!(6, |row| rows[row][column]));
                if column == 1 {
                    line[1] = simd.sub_words(line[1], centring);
                }
                // SAFETY: the last point's last part was found to be in bounds.
                each!(6, |row| *unsafe {
                    points.get_unchecked_mut((6 * row + column) * pitch + part)
                } = line[row]);
            });
        }
    }

    /// Turns the products of one tile, `pitch` apart, into its sums: four lines, `line` apart.
    #[inline(always)]
    fn recover_tile(&self, products: &[Pair<S>], pitch: usize, sums: &mut [Pair<S>], line: usize) {
        let simd = self.simd;
        assert!((POINTS - 1) * pitch < products.len() && 3 * line + 4 <= sums.len());
        for half in 0..2 {
            // SAFETY: the last point was just found to be in bounds.
            let product = |point: usize| unsafe { products.get_unchecked(point * pitch) };
            let rows = each!(6, |row| transform_outputs(
                simd,
                each!(6, |column| product(6 * row + column)[half])
            ));
            each!(4, |column| {
                let scaled = transform_outputs(simd, each!(6, |row| rows[row][column]));
                each!(4, |row| {
                    // SAFETY: so was the end of the last line.
                    let sum = unsafe { sums.get_unchecked_mut(row * line + column) };
                    sum[half] =
                        simd.shift_right(simd.mul(scaled[row], simd.splat(INVERSE_OF_NINE)), 6);
                });
            });
        }
    }

    /// Finishes a panel for the tiles `group`, a stretch of one row of tiles at a time.
    ///
    /// # Safety
    /// No other thread may work on this panel of those tiles.
    #[inline(always)]
    unsafe fn finish(
        &self,
        result: Image,
        (group, panel): (Range<usize>, usize),
        (products, pitch): (&[Pair<S>], usize),
        sums: &mut [Pair<S>],
        output: &Destination<'_>,
    ) {
        let (grid, mut done) = (tiles(result), 0);
        while done < group.len() {
            let [n, y, x] = grid.locate(group.start + done);
            let count = (grid.width - x).min(group.len() - done);
            for tile in 0..count {
                self.recover_tile(
                    &products[done + tile..],
                    pitch,
                    &mut sums[4 * tile..],
                    4 * count,
                );
            }
            let pixels = (4 * count).min(result.width - 4 * x);
            for row in 0..(result.height - 4 * y).min(4) {
                let first = (n * result.height + 4 * y + row) * result.width + 4 * x;
                // SAFETY: these pixels belong to the group's tiles.
                unsafe {
                    self.finisher
                        .finish(panel, first, &sums[row * 4 * count..][..pixels], output)
                };
            }
            done += count;
        }
    }
}

impl<S: Simd, P: WordProduct<S>> IntConvKernel for Winograd<S, P> {
    fn name(&self) -> &'static str {
        "winograd"
    }

    fn run(
        &self,
        image: Image,
        input: &[u8],
        scales: Option<RowScales<'_>>,
        output: Output<'_>,
        workers: &mut dyn Workers,
    ) {
        let (simd, shape) = (self.simd, &self.shape);
        let result = shape.checked_output(image, input.len(), output.len());
        let output = self.finisher.destination(output, scales, result);
        let (grid, steps, vectors) = (
            tiles(result),
            P::steps(shape.inputs),
            P::steps(shape.inputs).div_ceil(S::LANES),
        );
        let (vector, pair) = (size_of::<S::Ints>(), size_of::<Pair<S>>());
        let group_tiles = (GROUP_BYTES / (POINTS * vectors * vector)).clamp(16, 30);
        let partition = Partition::new(
            grid.pixels(),
            group_tiles,
            integer_tile::<S>(),
            shape.outputs.div_ceil(2 * S::LANES),
            workers.threads(),
        );
        // An odd number of cache lines between points spreads a tile's 36 over the cache's sets.
        let most = partition.most_rows();
        let input_pitch = ((most * vectors * vector).div_ceil(64) | 1) * 64 / vector;
        let product_pitch = most | 1;
        tasks::run(workers, partition.tasks(), &|task, scratch| {
            let (group, panels) = partition.task(task);
            let [tail, points, products, sums] = scratch.take([
                2 * self.padding.len(),
                POINTS * input_pitch * vector,
                POINTS * product_pitch * pair,
                16 * most * pair,
            ]);
            let input = Overhang::new(input, tail);
            let points: &mut [S::Ints] = bytemuck::cast_slice_mut(points);
            let (products, sums): (&mut [Pair<S>], &mut [Pair<S>]) = (
                bytemuck::cast_slice_mut(products),
                bytemuck::cast_slice_mut(sums),
            );
            vectorized!(simd, || {
                for (index, tile) in group.clone().enumerate() {
                    self.transform_tile(
                        image,
                        input,
                        grid.locate(tile),
                        &mut points[index * vectors..],
                        input_pitch,
                    );
                }
            },);
            for points in points.chunks_exact_mut(input_pitch) {
                self.product.complete_rows(
                    bytemuck::cast_slice_mut(&mut points[..group.len() * vectors]),
                    vectors * vector,
                    steps,
                );
            }
            for panel in panels {
                for point in 0..POINTS {
                    let band = Band {
                        bytes: bytemuck::cast_slice(&points[point * input_pitch..]),
                        stride: vectors * vector,
                        rows: group.len(),
                    };
                    self.product.multiply_words(
                        band,
                        &self.weights[(panel * POINTS + point) * steps..][..steps],
                        &mut products[point * product_pitch..],
                    );
                }
                // SAFETY: no other task has both this panel and one of these tiles.
                vectorized!(simd, || unsafe {
                    self.finish(
                        result,
                        (group.clone(), panel),
                        (products, product_pitch),
                        sums,
                        &output,
                    )
                },);
            }
        });
    }
}
