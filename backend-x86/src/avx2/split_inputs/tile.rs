//! The register tile that adds a block's products as words.

use std::arch::asm;
use std::arch::x86_64::__m256i;

use qkernels::tiled::{Band, Lookahead, Pair, Simd, for_each_tile};

use crate::avx2::Avx2;

#[inline(always)]
pub(super) fn products<const SIGNED: bool>(
    simd: Avx2,
    inputs: __m256i,
    weights: __m256i,
) -> __m256i {
    if SIGNED {
        simd.multiply_bytes(weights, inputs)
    } else {
        simd.multiply_bytes(inputs, weights)
    }
}

/// Sets `sums` to `band` times `panel`, or only its first `half`. Signed rows begin at their `starts`.
pub(super) fn multiply<const SIGNED: bool>(
    simd: Avx2,
    block: usize,
    half: bool,
    band: Band<'_>,
    starts: &[i32],
    panel: &[Pair<Avx2>],
    sums: &mut [Pair<Avx2>],
) {
    let tiles = match (block, half) {
        (1, false) => tiles::<SIGNED, 1, 2>,
        (2, false) => tiles::<SIGNED, 2, 2>,
        (4, false) => tiles::<SIGNED, 4, 2>,
        (_, false) => tiles::<SIGNED, 8, 2>,
        (1, true) => tiles::<SIGNED, 1, 1>,
        (_, true) => tiles::<SIGNED, 2, 1>,
    };
    // SAFETY: `simd` exists only where the CPU has AVX2.
    unsafe { tiles(simd, band, starts, panel, sums) }
}

/// Keeps `vector` in a register at this point. Left alone, the compiler reorders a block's additions
/// into trees that need more registers than there are.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut vector: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

#[target_feature(enable = "avx2")]
#[allow(
    clippy::needless_range_loop,
    reason = "the indices address several arrays of registers"
)]
fn tiles<const SIGNED: bool, const BLOCK: usize, const VECTORS: usize>(
    simd: Avx2,
    band: Band<'_>,
    starts: &[i32],
    panel: &[Pair<Avx2>],
    sums: &mut [Pair<Avx2>],
) {
    let blocks = panel.as_chunks::<BLOCK>().0;
    let mut ahead = Lookahead::new(panel, blocks.len() * (band.rows / 4));
    let (sums, starts) = (&mut sums[..band.rows], &starts[..band.rows]);
    assert!(band.stride == 4 * panel.len() && band.bytes.len() / band.stride >= band.rows);
    for_each_tile!(band.rows, 4, |first, HEIGHT| {
        let mut tile = [[simd.splat(0); VECTORS]; HEIGHT];
        if SIGNED {
            for row in 0..HEIGHT {
                tile[row] = [simd.splat(starts[first + row]); VECTORS];
            }
        }
        let mut inputs = band.bytes[first * band.stride..].as_ptr();
        for weights in blocks {
            ahead.step(simd);
            // SAFETY: the band has this row, with as many steps as the panel.
            let load = |row: usize, step: usize| {
                simd.splat(unsafe {
                    inputs
                        .add(row * band.stride + 4 * step)
                        .cast::<i32>()
                        .read_unaligned()
                })
            };
            if BLOCK <= 2 {
                // The block's weights and all the sums fit the registers.
                let weights = *weights;
                for row in 0..HEIGHT {
                    let mut words = [simd.splat(0); VECTORS];
                    for step in 0..BLOCK {
                        let inputs = load(row, step);
                        for part in 0..VECTORS {
                            words[part] = pinned(simd.add_words(
                                words[part],
                                products::<SIGNED>(simd, inputs, weights[step][part]),
                            ));
                        }
                    }
                    for part in 0..VECTORS {
                        tile[row][part] = pinned(simd.add_word_pairs(tile[row][part], words[part]));
                    }
                }
            } else {
                // The words take the registers, and the sums wait in memory.
                let mut words = [[simd.splat(0); VECTORS]; HEIGHT];
                for step in 0..BLOCK {
                    let weights = weights[step];
                    for row in 0..HEIGHT {
                        let inputs = load(row, step);
                        for part in 0..VECTORS {
                            words[row][part] = pinned(simd.add_words(
                                words[row][part],
                                products::<SIGNED>(simd, inputs, weights[part]),
                            ));
                        }
                    }
                }
                for row in 0..HEIGHT {
                    for part in 0..VECTORS {
                        tile[row][part] = simd.add_word_pairs(tile[row][part], words[row][part]);
                    }
                }
            }
            inputs = inputs.wrapping_add(4 * BLOCK);
        }
        for row in 0..HEIGHT {
            sums[first + row][..VECTORS].copy_from_slice(&tile[row]);
        }
    });
}
