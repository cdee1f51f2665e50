//! `vpmaddubsw` on any inputs, as magnitudes and signs.
//!
//! An input less 128 has a magnitude of at most 128, so two products always fit 16 bits. Where it is negative, the
//! weight's bits are inverted, which gives `-weight - 1`, and the row's start makes up for the 1.

use qkernels::tiled::{Band, Lookahead, Pair, for_each_tile, vectorized};

use crate::saturating::Saturating;

/// Writes the magnitudes of `band`, and after them the bits to invert in weights that are stored with `flip` inverted.
pub(super) fn split<S: Saturating>(
    simd: S,
    band: Band<'_>,
    flip: u8,
    split: &mut [u8],
    starts: &mut [i32],
) {
    let (magnitudes, masks) = split.split_at_mut(band.rows * band.stride);
    vectorized!(simd, move || {
        for ((&byte, magnitude), mask) in band.bytes.iter().zip(magnitudes).zip(masks) {
            (*magnitude, *mask) = (byte.abs_diff(128), if byte < 128 { !flip } else { flip });
        }
        for (row, start) in band.bytes.chunks_exact(band.stride).zip(starts) {
            *start = (row.len() as i32)
                .wrapping_mul(128)
                .wrapping_sub(simd.avx2().total(row, 128));
        }
    },);
}

/// Sets `sums` to `offsets` plus the rows of a [`split`] band, less 128, times the first `VECTORS` vectors of `panel`.
#[inline(always)]
pub(super) fn multiply<S: Saturating, const VECTORS: usize>(
    simd: S,
    band: Band<'_>,
    starts: &[i32],
    offsets: Pair<S>,
    panel: &[Pair<S>],
    sums: &mut [Pair<S>],
) {
    let twos = panel.as_chunks::<2>().0;
    let (all, mut ahead) = (
        band.cursor(0..2 * band.rows, panel.len()),
        Lookahead::new(panel, twos.len() * (band.rows / 4)),
    );
    for_each_tile!(band.rows, 4, |first, HEIGHT| {
        let mut tile = [offsets; HEIGHT];
        for (sums, &start) in tile.iter_mut().zip(&starts[first..]) {
            *sums = [
                simd.add(sums[0], simd.splat(start)),
                simd.add(sums[1], simd.splat(start)),
            ];
        }
        let (mut magnitudes, mut masks) = (all.down(first), all.down(band.rows + first));
        for two in twos {
            ahead.step(simd);
            for (step, &weights) in two.iter().enumerate() {
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the cursor has both planes, each row with as many steps as the panel.
                    let (magnitude, mask) = unsafe {
                        (
                            simd.splat(magnitudes.read(row, step)),
                            simd.splat(masks.read(row, step)),
                        )
                    };
                    for (sum, weights) in sums[..VECTORS].iter_mut().zip(weights) {
                        let words = simd.multiply_bytes(magnitude, simd.xor(weights, mask));
                        *sum = simd.pin(simd.add_word_pairs(*sum, words));
                    }
                }
            }
            magnitudes.advance(2);
            masks.advance(2);
        }
        sums[first..][..HEIGHT].copy_from_slice(&tile);
    });
}

/// The panels that a single row takes at once, so that each of its inputs is loaded less often.
pub(super) const ROW_PANELS: usize = 4;

/// As [`multiply`], for a band of one row and that many `panels`.
#[inline(always)]
pub(super) fn multiply_row<S: Saturating>(
    simd: S,
    band: Band<'_>,
    start: i32,
    offsets: &[Pair<S>; ROW_PANELS],
    panels: &[Pair<S>],
) -> [Pair<S>; ROW_PANELS] {
    let steps = panels.len() / ROW_PANELS;
    let planes = band.cursor(0..2, steps);
    let mut sums = [[simd.splat(start); 2]; ROW_PANELS];
    for step in 0..steps {
        // SAFETY: the cursor has both planes, with these steps.
        let (magnitude, mask) = unsafe {
            (
                simd.splat(planes.read(0, step)),
                simd.splat(planes.read(1, step)),
            )
        };
        for (panel, sums) in sums.iter_mut().enumerate() {
            // SAFETY: each of the panels has these steps.
            let weights = unsafe { panels.get_unchecked(panel * steps + step) };
            simd.prefetch(std::ptr::from_ref(weights).wrapping_add(8).cast());
            for (sum, &weights) in sums.iter_mut().zip(weights) {
                let words = simd.multiply_bytes(magnitude, simd.xor(weights, mask));
                *sum = simd.pin(simd.add_word_pairs(*sum, words));
            }
        }
    }
    // A new array, or the loop would keep its sums in the caller's memory.
    let mut totals = *offsets;
    for panel in 0..ROW_PANELS {
        for half in 0..2 {
            totals[panel][half] = simd.add(totals[panel][half], sums[panel][half]);
        }
    }
    totals
}
