//! The register tile that adds a block's products as words.

use std::arch::asm;
use std::arch::x86_64::__m256i;

use qkernels::tiled::{Band, Cursor, Lookahead, Pair, Simd, for_each_tile};

use crate::avx2::Avx2;
use crate::avx2::vector::pinned;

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

/// Adds each two words, with the ones read from memory because no register is left for them.
#[inline]
#[target_feature(enable = "avx2")]
fn widened(mut words: __m256i) -> __m256i {
    #[repr(align(32))]
    struct Ones(#[expect(dead_code, reason = "the instruction reads it")] [i16; 16]);
    static ONES: Ones = Ones([1; 16]);
    // SAFETY: the instruction reads the 32 bytes of `ONES`.
    unsafe {
        asm!("vpmaddwd {0}, {0}, [{1}]", inout(ymm_reg) words, in(reg) &raw const ONES, options(pure, readonly, nostack, preserves_flags))
    };
    words
}

#[target_feature(enable = "avx2")]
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
    let all = band.cursor(0..band.rows, panel.len());
    for_each_tile!(band.rows, 4, |first, HEIGHT| {
        let tile: &mut [_; HEIGHT] = sums[first..].first_chunk_mut().expect("a whole tile");
        let start = |row: usize| simd.splat(if SIGNED { starts[first + row] } else { 0 });
        let inputs = all.down(first);
        // SAFETY: the band has the tile's rows, each with as many steps as the panel.
        unsafe {
            if BLOCK <= 2 {
                short_blocks::<SIGNED, BLOCK, VECTORS, HEIGHT>(
                    simd, inputs, blocks, start, tile, &mut ahead,
                );
            } else {
                long_blocks::<SIGNED, BLOCK, HEIGHT>(simd, inputs, blocks, start, tile, &mut ahead);
            }
        }
    });
}

/// The registers hold a block's weights and all the sums.
///
/// # Safety
/// The CPU must have AVX2, and `inputs` must have `HEIGHT` rows with the steps of `blocks`.
#[inline(always)]
unsafe fn short_blocks<
    const SIGNED: bool,
    const BLOCK: usize,
    const VECTORS: usize,
    const HEIGHT: usize,
>(
    simd: Avx2,
    mut inputs: Cursor<'_>,
    blocks: &[[Pair<Avx2>; BLOCK]],
    start: impl Fn(usize) -> __m256i,
    sums: &mut [Pair<Avx2>; HEIGHT],
    ahead: &mut Lookahead,
) {
    let mut tile = [[simd.splat(0); VECTORS]; HEIGHT];
    for (row, sums) in tile.iter_mut().enumerate() {
        *sums = [start(row); VECTORS];
    }
    for &weights in blocks {
        ahead.step(simd);
        for (row, sums) in tile.iter_mut().enumerate() {
            let mut words = [simd.splat(0); VECTORS];
            // SAFETY: the caller's promise.
            unsafe {
                for (step, weights) in weights.iter().enumerate() {
                    add_products::<SIGNED>(
                        simd,
                        &mut words,
                        simd.splat(inputs.read(row, step)),
                        weights,
                    );
                }
                for (sum, words) in sums.iter_mut().zip(words) {
                    *sum = pinned(simd.add(*sum, widened(words)));
                }
            }
        }
        inputs.advance(BLOCK);
    }
    for (sums, tile) in sums.iter_mut().zip(tile) {
        sums[..VECTORS].copy_from_slice(&tile);
    }
}

/// The registers hold the words, and the sums wait in memory.
///
/// # Safety
/// As for [`short_blocks`].
#[inline(always)]
unsafe fn long_blocks<const SIGNED: bool, const BLOCK: usize, const HEIGHT: usize>(
    simd: Avx2,
    mut inputs: Cursor<'_>,
    blocks: &[[Pair<Avx2>; BLOCK]],
    start: impl Fn(usize) -> __m256i,
    sums: &mut [Pair<Avx2>; HEIGHT],
    ahead: &mut Lookahead,
) {
    for (row, sums) in sums.iter_mut().enumerate() {
        *sums = [start(row); 2];
    }
    for block in blocks {
        ahead.step(simd);
        let mut words = [[simd.splat(0); 2]; HEIGHT];
        // The compiler would not unroll a loop this long.
        macro_rules! steps {
            ($($step:literal)*) => {$(
                if let Some(&weights) = block.get($step) {
                    for (row, words) in words.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        unsafe { add_products::<SIGNED>(simd, words, simd.splat(inputs.read(row, $step)), &weights) };
                    }
                }
            )*};
        }
        steps!(0 1 2 3 4 5 6 7);
        for (sum, &words) in sums.as_flattened_mut().iter_mut().zip(words.as_flattened()) {
            // SAFETY: `sum` is a reference. Volatile keeps the sums from competing for registers.
            unsafe { std::ptr::write_volatile(sum, simd.add_word_pairs(*sum, words)) };
        }
        inputs.advance(BLOCK);
    }
}

/// # Safety
/// The CPU must have AVX2.
#[inline(always)]
unsafe fn add_products<const SIGNED: bool>(
    simd: Avx2,
    words: &mut [__m256i],
    inputs: __m256i,
    weights: &Pair<Avx2>,
) {
    for (words, &weights) in words.iter_mut().zip(weights) {
        // SAFETY: the caller's promise.
        *words =
            unsafe { pinned(simd.add_words(*words, products::<SIGNED>(simd, inputs, weights))) };
    }
}
