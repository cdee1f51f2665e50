//! `vpmaddubsw` on any inputs, as magnitudes and signs.
//!
//! An input less 128 has a magnitude of at most 128, so two products always fit 16 bits. Where it is negative, the
//! weight's bits are inverted, which gives `-weight - 1`, and the row's start makes up for the 1.

use qkernels::tiled::{Band, Lookahead, Pair, Stream, for_each_tile, vectorized};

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

/// As [`multiply`], for all the panels of a `stream`, each with its `offsets`.
pub(super) fn stream<S: Saturating>(
    simd: S,
    (stream, band): (Stream<'_, S>, Band<'_>),
    starts: &[i32],
    offsets: &[Pair<S>],
    sums: &mut [Pair<S>],
    emit: super::Emit<'_, S>,
) {
    let magnitudes = band.cursor(0..2 * band.rows, band.stride / 4);
    let masks = magnitudes.down(band.rows);
    stream.multiply(
        #[inline(always)]
        |panel, row| {
            let ([low, high], start) = (offsets[panel], simd.splat(starts[row]));
            [simd.add(low, start), simd.add(high, start)]
        },
        #[inline(always)]
        // SAFETY: the cursor has both planes, with the stream's rows and steps.
        move |row, step| unsafe {
            [
                simd.splat(magnitudes.read(row, step)),
                simd.splat(masks.read(row, step)),
            ]
        },
        #[inline(always)]
        move |mut sums, [magnitude, mask], weights| {
            for (sum, weights) in sums.iter_mut().zip(weights) {
                let words = simd.multiply_bytes(magnitude, simd.xor(weights, mask));
                *sum = simd.pin(simd.add_word_pairs(*sum, words));
            }
            sums
        },
        sums,
        emit,
    );
}
