//! NEON's product of bytes: `smull` and `smlal` sum two products in a word, and `sadalp` adds pairs of words
//! to the lanes. That takes half the multiplies of a product of words.

use std::arch::aarch64::*;

use bytemuck::{Zeroable, cast};
use qkernels::tiled::{Band, for_each_tile};

use crate::bounds::checked_rows;
use crate::staged::Product;
use crate::vector::{Lanes, instructions};

#[derive(Clone, Copy, Debug)]
pub(crate) struct BytePairs;

impl Product for BytePairs {
    const NAME: &'static str = "byte pairs";
    const RUN: usize = 2;
    const STEP: usize = 4;
    const CENTRE: u8 = 128;
    const MACS_PER_CYCLE: f64 = 8.0;

    /// Weights two apart in a step share a word, which only twice -128 times -128 overflows.
    fn is_exact(weights: &[i16]) -> bool {
        let overflows = |step: &[i16]| matches!(step, [-128, _, -128, ..] | [_, -128, _, -128]);
        !weights.chunks(Self::STEP).any(overflows)
    }

    fn multiply_staged(self, band: Band<'_>, panel: &[Lanes], sums: &mut [Lanes]) {
        let start = checked_rows(band, Self::STEP * panel.len(), sums);
        // Eight rows would leave too few registers for the inputs and their products.
        for_each_tile!(band.rows, 4, |first, HEIGHT| {
            let mut tile = [Lanes::zeroed(); HEIGHT];
            let mut inputs = start.wrapping_add(first * band.stride);
            for &weights in panel {
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: each row has a step for each of the panel's, and the load needs no alignment.
                    let pairs = unsafe { vld2q_dup_s16(inputs.add(row * band.stride).cast()) };
                    *sums = add_step(*sums, [cast(pairs.0), cast(pairs.1)], cast(weights));
                }
                inputs = inputs.wrapping_add(Self::STEP);
            }
            sums[first..][..HEIGHT].copy_from_slice(&tile);
        });
    }
}

instructions! {
    /// Each vector holds two inputs again and again, or two weights of each channel.
    fn add_step(sums: Lanes, [x, y]: [int8x16_t; 2], [v, w]: [int8x16_t; 2]) -> Lanes {
        let low = vmlal_s8(vmull_s8(vget_low_s8(x), vget_low_s8(v)), vget_low_s8(y), vget_low_s8(w));
        let high = vmlal_high_s8(vmull_high_s8(x, v), y, w);
        [vpadalq_s16(sums[0], low), vpadalq_s16(sums[1], high)]
    }
}
