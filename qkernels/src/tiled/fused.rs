//! A product of bytes whose sums go from the register tile straight through the epilogue.
//!
//! With a dot product of bytes, a shallow layer would spend as long on storing and finishing its sums
//! as on making them. Here the two kinds of work overlap, on different ports.

use super::epilogue::Producer;
use super::simd::each;
use super::tile::{Lookahead, for_each_tile};
use super::{Band, ByteDot, Pair, Target};

/// [`Dot::multiply_into`](super::Dot::multiply_into).
pub(super) fn multiply<S: ByteDot>(
    simd: S,
    band: Band<'_>,
    panel: &[Pair<S>],
    target: &mut Target<'_, S>,
) -> bool {
    // With 16 registers, a table would push the tile out of them.
    if S::TILE_ROWS <= 6 && target.has_table() {
        return false;
    }
    if target.width() <= S::LANES {
        let tiles = Tiles::<S, 1> { simd, band, panel };
        target.stream_bytes(tiles) || target.stream_addition(tiles)
    } else {
        let tiles = Tiles::<S, 2> { simd, band, panel };
        target.stream_bytes(tiles) || target.stream_addition(tiles) || target.stream_floats(tiles)
    }
}

/// `band` times the first `VECTORS` vectors of each step of `panel`.
#[derive(Clone, Copy)]
struct Tiles<'a, S: ByteDot, const VECTORS: usize> {
    simd: S,
    band: Band<'a>,
    panel: &'a [Pair<S>],
}

// SAFETY: tiles cover the band's rows and no more.
unsafe impl<S: ByteDot, const VECTORS: usize> Producer<S> for Tiles<'_, S, VECTORS> {
    const VECTORS: usize = VECTORS;

    fn pixels(&self) -> usize {
        self.band.rows
    }

    #[inline(always)]
    fn produce(self, start: &Pair<S>, finish: impl Fn([Pair<S>; 2], [usize; 2])) {
        let Self { simd, band, panel } = self;
        let mut ahead = Lookahead::new(panel, panel.len() * (band.rows / S::TILE_ROWS));
        let all = band.cursor(0..band.rows, panel.len());
        for_each_tile!(band.rows, S::TILE_ROWS, |first, HEIGHT| {
            let (mut tile, mut rows) = ([*start; HEIGHT], all.down(first));
            for &weights in panel {
                ahead.step(simd);
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the cursor has these rows, and a step for each of the panel's.
                    let inputs = simd.splat(unsafe { rows.read(row, 0) });
                    for half in 0..VECTORS {
                        sums[half] = simd.dot_bytes(sums[half], inputs, weights[half]);
                    }
                }
                rows.advance(1);
            }
            // The compiler would not unroll a loop this long, and the tile would go through memory.
            macro_rules! finish_rows {
                ($row:literal) => {
                    if const { $row < HEIGHT } {
                        let rows = each!(2, |index| ($row + index).min(HEIGHT - 1));
                        finish(
                            each!(2, |index| tile[rows[index]]),
                            each!(2, |index| first + rows[index]),
                        );
                    }
                };
            }
            finish_rows!(0);
            finish_rows!(2);
            finish_rows!(4);
            finish_rows!(6);
            finish_rows!(8);
            finish_rows!(10);
        });
    }
}
