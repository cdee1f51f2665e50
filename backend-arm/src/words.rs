//! Products of words by `smlal`, which adds one product to each lane.
//!
//! The drivers pack two words into a lane. Here they are taken apart, into one vector for each.

use std::arch::aarch64::*;

use bytemuck::{Zeroable, cast};
use qkernels::tiled::{Band, Dot, Simd, WordProduct, Words, for_each_tile};

use crate::bounds::{check_taps, checked_rows};
use crate::neon::Baseline;
use crate::vector::{Extensions, Lanes, Neon, add_products, instructions};

#[derive(Clone, Copy, Debug)]
pub(crate) struct LongWords;

/// Two words of each channel of a panel: the first ones, and the second ones.
type Apart = [int16x8_t; 2];

instructions! {
    fn apart(lanes: Lanes) -> Apart {
        let [low, high] = cast(lanes);
        [vuzp1q_s16(low, high), vuzp2q_s16(low, high)]
    }

    fn all_zero([a, b, c]: [int16x8_t; 3]) -> bool {
        vmaxvq_u32(cast(vorrq_s16(vorrq_s16(a, b), c))) == 0
    }
}

/// Adds word `LANE` of each row's `inputs`, times `weights`, to that row of `tile`.
#[inline(always)]
fn add_lane<const LANE: i32>(tile: &mut [Lanes], inputs: &[int16x8_t], weights: int16x8_t) {
    for (sums, &inputs) in tile.iter_mut().zip(inputs) {
        // SAFETY: this is compiled only for targets that have NEON.
        *sums = add_products(*sums, weights, unsafe { vdupq_laneq_s16::<LANE>(inputs) });
    }
}

/// # Safety
/// The `HEIGHT` rows at `start`, `stride` bytes apart, must each have two words for each step of `panel`.
#[inline(always)]
unsafe fn multiply_tile<const HEIGHT: usize>(
    mut start: *const u8,
    stride: usize,
    panel: &[Apart],
) -> [Lanes; HEIGHT] {
    let mut tile = [Lanes::zeroed(); HEIGHT];
    let mut inputs = [int16x8_t::zeroed(); HEIGHT];
    let (fours, rest) = panel.as_chunks();
    for [a, b, c, d] in fours {
        for (row, inputs) in inputs.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *inputs = unsafe { start.add(row * stride).cast::<int16x8_t>().read_unaligned() };
        }
        add_lane::<0>(&mut tile, &inputs, a[0]);
        add_lane::<1>(&mut tile, &inputs, a[1]);
        add_lane::<2>(&mut tile, &inputs, b[0]);
        add_lane::<3>(&mut tile, &inputs, b[1]);
        add_lane::<4>(&mut tile, &inputs, c[0]);
        add_lane::<5>(&mut tile, &inputs, c[1]);
        add_lane::<6>(&mut tile, &inputs, d[0]);
        add_lane::<7>(&mut tile, &inputs, d[1]);
        start = start.wrapping_add(16);
    }
    for step in rest {
        for (row, inputs) in inputs.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *inputs = cast(unsafe {
                vdupq_n_s32(start.add(row * stride).cast::<i32>().read_unaligned())
            });
        }
        add_lane::<0>(&mut tile, &inputs, step[0]);
        add_lane::<1>(&mut tile, &inputs, step[1]);
        start = start.wrapping_add(4);
    }
    tile
}

#[inline(never)]
fn multiply(band: Band<'_>, panel: &[Apart], sums: &mut [Lanes]) {
    let start = checked_rows(band, 4 * panel.len(), sums);
    for_each_tile!(band.rows, 8, |first, HEIGHT| {
        // SAFETY: these rows are in the band, and were found to be long enough.
        let tile = unsafe {
            multiply_tile::<HEIGHT>(start.wrapping_add(first * band.stride), band.stride, panel)
        };
        sums[first..][..HEIGHT].copy_from_slice(&tile);
    });
}

impl<E: Extensions> WordProduct<Neon<E>> for LongWords {
    const NAME: &'static str = "words";
    const MACS_PER_CYCLE: f64 = 4.0;
    const MOVES_WEIGHTS: bool = true;

    fn complete_panel(self, panel: &mut [Lanes]) {
        for step in panel {
            *step = cast(apart(*step));
        }
    }

    fn multiply_words(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        multiply(band, bytemuck::cast_slice(panel), sums);
    }
}

impl Dot<Neon<Baseline>> for LongWords {
    const NAMES: [&'static str; 2] = ["words", "depthwise long words"];
    const DEPTH: usize = 2;
    const MACS_PER_CYCLE: f64 = Neon::<Baseline>::WORD_MACS_PER_CYCLE;

    fn multiply(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        Words(Neon(Baseline)).multiply(band, panel, sums);
    }

    /// Only `sum_taps` reads the result, so the two pixels can stay apart.
    #[inline(always)]
    fn interleave(self, pixels: [&[u8]; 4]) -> Lanes {
        let simd = Neon(Baseline);
        [
            simd.widen_to_words(pixels[0]),
            simd.widen_to_words(pixels[1]),
        ]
    }

    fn sum_taps(
        self,
        inputs: &[Lanes],
        offsets: &[usize],
        stride: usize,
        weights: &[Lanes],
        sums: &mut [Lanes],
    ) {
        check_taps(inputs, offsets, stride, weights, sums);
        let inputs: *const Apart = inputs.as_ptr().cast();
        // SAFETY: every tap has an input for each of `sums`.
        unsafe {
            match three_by_three(offsets, weights) {
                Some(columns) => sum_nine(inputs, columns, stride, sums),
                None => sum_any(inputs, offsets, stride, weights, sums),
            }
        }
    }
}

/// A column of a 3x3 window. Its two taps have four rows, of which the first or the last is padding.
#[derive(Clone, Copy)]
struct Column {
    /// In vectors: where the two rows of the whole tap are, and where the third is.
    offsets: [usize; 2],
    weights: [int16x8_t; 3],
}

#[inline(always)]
fn three_by_three(offsets: &[usize], weights: &[Lanes]) -> Option<[Column; 3]> {
    let (offsets, weights): (&[usize; 6], &[Lanes; 6]) =
        (offsets.try_into().ok()?, weights.try_into().ok()?);
    let weights = weights.map(apart);
    let columns = |whole: usize| {
        let (half, row) = (1 - whole, whole);
        all_zero([0, 2, 4].map(|tap| weights[tap + half][1 - row])).then(|| {
            [0, 2, 4].map(|tap| Column {
                offsets: [2 * offsets[tap + whole], 2 * offsets[tap + half] + row],
                weights: [
                    weights[tap + whole][0],
                    weights[tap + whole][1],
                    weights[tap + half][row],
                ],
            })
        })
    };
    columns(0).or_else(|| columns(1))
}

/// The registers hold all the weights.
///
/// # Safety
/// Each tap of `columns` must have an input for each of `sums`.
#[inline(always)]
unsafe fn sum_nine(inputs: *const Apart, columns: [Column; 3], stride: usize, sums: &mut [Lanes]) {
    let mut inputs: *const int16x8_t = inputs.cast();
    for target in sums {
        let mut sum = Lanes::zeroed();
        for Column { offsets, weights } in &columns {
            // SAFETY: the caller's promise.
            let ([first, second], third) = unsafe {
                (
                    *inputs.add(offsets[0]).cast::<Apart>(),
                    *inputs.add(offsets[1]),
                )
            };
            sum = add_products(sum, first, weights[0]);
            sum = add_products(sum, second, weights[1]);
            sum = add_products(sum, third, weights[2]);
        }
        *target = sum;
        inputs = inputs.wrapping_add(2 * stride);
    }
}

/// The registers hold the sums of several pixels.
///
/// # Safety
/// Each tap must have an input for each of `sums`.
#[inline(always)]
unsafe fn sum_any(
    inputs: *const Apart,
    offsets: &[usize],
    stride: usize,
    weights: &[Lanes],
    sums: &mut [Lanes],
) {
    for_each_tile!(sums.len(), 8, |first, HEIGHT| {
        let mut tile = [Lanes::zeroed(); HEIGHT];
        for (&offset, &weights) in offsets.iter().zip(weights) {
            let (mut pixel, weights) =
                (inputs.wrapping_add(first * stride + offset), apart(weights));
            for sum in &mut tile {
                // SAFETY: the caller's promise.
                let [upper, lower] = unsafe { *pixel };
                *sum = add_products(add_products(*sum, upper, weights[0]), lower, weights[1]);
                pixel = pixel.wrapping_add(stride);
            }
        }
        sums[first..][..HEIGHT].copy_from_slice(&tile);
    });
}
