//! The register tile that adds a block's products as words.

use qkernels::tiled::{Band, Cursor, Lookahead, Pair, for_each_tile, vectorized};

use crate::saturating::Saturating;

/// A band that the scan has made safe in blocks of so many steps.
#[derive(Clone, Copy)]
pub(super) struct Blocks<'a> {
    pub inputs: Band<'a>,
    pub block: usize,
    /// For signed inputs: what each row's sums start at, and in long blocks what each block's words start at.
    pub starts: &'a [i32],
    pub word_starts: Band<'a>,
}

#[inline(always)]
pub(super) fn products<S: Saturating, const SIGNED: bool>(
    simd: S,
    inputs: S::Ints,
    weights: S::Ints,
) -> S::Ints {
    if SIGNED {
        simd.multiply_bytes(weights, inputs)
    } else {
        simd.multiply_bytes(inputs, weights)
    }
}

/// Sets `sums` to `band` times `panel`, or only its first `half`.
pub(super) fn multiply<S: Saturating, const SIGNED: bool>(
    simd: S,
    band: Blocks<'_>,
    half: bool,
    panel: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    let tiles = match (band.block, half) {
        (1, false) => tiles::<S, SIGNED, 1, 2>,
        (1, true) => tiles::<S, SIGNED, 1, 1>,
        (2, false) => tiles::<S, SIGNED, 2, 2>,
        (2, true) => tiles::<S, SIGNED, 2, 1>,
        (_, true) if !SIGNED => tiles::<S, SIGNED, 2, 1>,
        (4, _) => tiles::<S, SIGNED, 4, 2>,
        _ => tiles::<S, SIGNED, 8, 2>,
    };
    tiles(simd, band, panel, sums);
}

fn tiles<S: Saturating, const SIGNED: bool, const BLOCK: usize, const VECTORS: usize>(
    simd: S,
    band: Blocks<'_>,
    panel: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    vectorized!(simd, move || {
        let (blocks, rows) = (panel.as_chunks::<BLOCK>().0, band.inputs.rows);
        let mut ahead = Lookahead::new(panel, blocks.len() * (rows / 4));
        let (sums, starts) = (&mut sums[..rows], &band.starts[..rows]);
        let all = band.inputs.cursor(0..rows, panel.len());
        let word_starts = if SIGNED && BLOCK > 2 {
            band.word_starts.cursor(0..rows, blocks.len())
        } else {
            all
        };
        for_each_tile!(rows, 4, |first, HEIGHT| {
            let tile: &mut [_; HEIGHT] = sums[first..].first_chunk_mut().expect("a whole tile");
            let starts: &[_; HEIGHT] = starts[first..].first_chunk().expect("a whole tile");
            let (inputs, starts) = (all.down(first), if SIGNED { starts } else { &[0; HEIGHT] });
            // SAFETY: the band has the tile's rows, each with as many steps as the panel, and any starts of their blocks.
            unsafe {
                if BLOCK <= 2 {
                    short_blocks::<S, SIGNED, BLOCK, VECTORS, HEIGHT>(
                        simd, inputs, blocks, starts, tile, &mut ahead,
                    );
                } else {
                    long_blocks::<S, SIGNED, BLOCK, HEIGHT>(
                        simd,
                        [inputs, word_starts.down(first)],
                        blocks,
                        starts,
                        tile,
                        &mut ahead,
                    );
                }
            }
        });
    });
}

/// The registers hold a block's weights and all the sums.
///
/// # Safety
/// `inputs` must have `HEIGHT` rows with the steps of `blocks`.
#[inline(always)]
unsafe fn short_blocks<
    S: Saturating,
    const SIGNED: bool,
    const BLOCK: usize,
    const VECTORS: usize,
    const HEIGHT: usize,
>(
    simd: S,
    mut inputs: Cursor<'_>,
    blocks: &[[Pair<S>; BLOCK]],
    starts: &[i32; HEIGHT],
    sums: &mut [Pair<S>; HEIGHT],
    ahead: &mut Lookahead,
) {
    let mut tile = [[simd.splat(0); VECTORS]; HEIGHT];
    for (sums, &start) in tile.iter_mut().zip(starts) {
        *sums = [simd.splat(start); VECTORS];
    }
    for &weights in blocks {
        ahead.step(simd);
        for (row, sums) in tile.iter_mut().enumerate() {
            let mut words = [simd.splat(0); VECTORS];
            for (step, weights) in weights.iter().enumerate() {
                // SAFETY: the caller's promise.
                add_products::<S, SIGNED>(
                    simd,
                    &mut words,
                    unsafe { inputs.read(row, step) },
                    weights,
                );
            }
            for (sum, words) in sums.iter_mut().zip(words) {
                *sum = simd.pin(simd.add_word_pairs_tightly(*sum, words));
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
/// As for [`short_blocks`]. Signed rows must have a start for each block.
#[inline(always)]
unsafe fn long_blocks<
    S: Saturating,
    const SIGNED: bool,
    const BLOCK: usize,
    const HEIGHT: usize,
>(
    simd: S,
    [mut inputs, mut word_starts]: [Cursor<'_>; 2],
    blocks: &[[Pair<S>; BLOCK]],
    starts: &[i32; HEIGHT],
    sums: &mut [Pair<S>; HEIGHT],
    ahead: &mut Lookahead,
) {
    for (sums, &start) in sums.iter_mut().zip(starts) {
        *sums = [simd.splat(start); 2];
    }
    for block in blocks {
        ahead.step(simd);
        let mut words = [[simd.splat(0); 2]; HEIGHT];
        for (row, words) in words.iter_mut().enumerate().filter(|_| SIGNED) {
            // SAFETY: the caller's promise.
            *words = [simd.splat(unsafe { word_starts.read(row, 0) }); 2];
        }
        // The compiler would not unroll a loop this long.
        macro_rules! steps {
            ($($step:literal)*) => {$(
                if let Some(&weights) = block.get($step) {
                    for (row, words) in words.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        add_products::<S, SIGNED>(simd, words, unsafe { inputs.read(row, $step) }, &weights);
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
        word_starts.advance(1);
    }
}

#[inline(always)]
fn add_products<S: Saturating, const SIGNED: bool>(
    simd: S,
    words: &mut [S::Ints],
    step: i32,
    weights: &Pair<S>,
) {
    let inputs = simd.splat(step);
    for (words, &weights) in words.iter_mut().zip(weights) {
        *words = simd.pin(simd.add_words(*words, products::<S, SIGNED>(simd, inputs, weights)));
    }
}
