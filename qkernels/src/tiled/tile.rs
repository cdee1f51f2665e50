//! The register tiles: the inner loops of matrix products and of depthwise convolution.

use bytemuck::Zeroable;

use super::{Band, Pair, Simd};

/// Evaluates `$body` for each tile of `$rows` rows, with its `$first` row and its constant `$height`.
///
/// Tiles have `$most` rows (4, 6, 8 or 12), and fewer at the end.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_tile {
    ($rows:expr, $most:expr, |$first:ident, $height:ident| $body:expr) => {{
        let mut $first = 0;
        $crate::for_each_tile!(@heights $rows, $most, $first, $height, $body, 12 8 6 4 2 1);
    }};
    (@heights $rows:expr, $most:expr, $first:ident, $height:ident, $body:expr, $($size:literal)*) => {$(
        if const { $size == $most || ($size <= 4 && $size < $most) } {
            const $height: usize = $size;
            while $rows - $first >= $height {
                $body;
                $first += $height;
            }
        }
    )*};
}
pub use crate::for_each_tile;

/// Brings the next panel into the cache a little at a time, while the tiles of this one run.
///
/// Without it, the first tile of each panel waits for memory and the others leave the bus idle.
#[derive(Clone, Copy, Debug)]
pub struct Lookahead {
    next: *const u8,
    advance: usize,
}

impl Lookahead {
    /// For the memory after `panel`, to be covered by `calls` calls of [`Lookahead::step`].
    #[inline(always)]
    pub fn new<T>(panel: &[T], calls: usize) -> Self {
        Self {
            next: panel.as_ptr_range().end.cast(),
            advance: size_of_val(panel).div_ceil(calls.max(1)).min(64),
        }
    }

    /// Asks for one more piece.
    #[inline(always)]
    pub fn step<S: Simd>(&mut self, simd: S) {
        simd.prefetch(self.next);
        self.next = self.next.wrapping_add(self.advance);
    }
}

/// For each row of `band`, folds `dot` over its 4-byte groups, each broadcast, and the steps of `panel`.
#[inline(always)]
pub fn multiply_tiles<S: Simd>(
    simd: S,
    band: Band<'_>,
    panel: &[Pair<S>],
    sums: &mut [Pair<S>],
    dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints + Copy,
) {
    let mut ahead = Lookahead::new(panel, panel.len() * (band.rows / S::TILE_ROWS));
    for_each_tile!(band.rows, S::TILE_ROWS, |first, HEIGHT| {
        let rows = band.tile::<HEIGHT>(first, panel.len());
        let mut tile = [Pair::<S>::zeroed(); HEIGHT];
        for (step, &weights) in panel.iter().enumerate() {
            ahead.step(simd);
            for row in 0..HEIGHT {
                let inputs = simd.splat(i32::from_ne_bytes(rows[row][step]));
                tile[row] = [
                    dot(tile[row][0], inputs, weights[0]),
                    dot(tile[row][1], inputs, weights[1]),
                ];
            }
        }
        sums[first..][..HEIGHT].copy_from_slice(&tile);
    });
}

/// For each pixel `x` of `sums`, folds `dot` over `inputs[offsets[tap] + x * stride]` and `weights[tap]`.
#[inline(always)]
pub fn sum_taps<S: Simd>(
    inputs: &[Pair<S>],
    offsets: &[usize],
    stride: usize,
    weights: &[Pair<S>],
    sums: &mut [Pair<S>],
    dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints + Copy,
) {
    let Some(last) = sums.len().checked_sub(1) else {
        return;
    };
    let starts = inputs.len().saturating_sub(last.saturating_mul(stride));
    assert!(offsets.len() == weights.len() && !offsets.is_empty());
    for_each_tile!(
        sums.len(),
        if S::TILE_ROWS > 6 { 8 } else { 4 },
        |first, HEIGHT| {
            let mut tile = [Pair::<S>::zeroed(); HEIGHT];
            // The first tap stands apart so that its addition to zero compiles away.
            add_tap::<S, HEIGHT>(
                &mut tile,
                inputs,
                [offsets[0], starts],
                [first, stride],
                weights[0],
                dot,
            );
            for (&offset, &weights) in offsets[1..].iter().zip(&weights[1..]) {
                add_tap::<S, HEIGHT>(
                    &mut tile,
                    inputs,
                    [offset, starts],
                    [first, stride],
                    weights,
                    dot,
                );
            }
            sums[first..][..HEIGHT].copy_from_slice(&tile);
        }
    );
}

#[inline(always)]
fn add_tap<S: Simd, const HEIGHT: usize>(
    tile: &mut [Pair<S>; HEIGHT],
    inputs: &[Pair<S>],
    [offset, starts]: [usize; 2],
    [first, stride]: [usize; 2],
    weights: Pair<S>,
    dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints,
) {
    assert!(offset < starts);
    for (row, sum) in tile.iter_mut().enumerate() {
        // SAFETY: `sum_taps` chose `starts` so that the last pixel of an offset below it is in bounds.
        let pixel = unsafe { inputs.get_unchecked(offset + (first + row) * stride) };
        *sum = [
            dot(sum[0], pixel[0], weights[0]),
            dot(sum[1], pixel[1], weights[1]),
        ];
    }
}
