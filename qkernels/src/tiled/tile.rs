//! The register tiles: the inner loops of matrix products and of depthwise convolution.

use bytemuck::Zeroable;

use super::simd::{each, inlined};
use super::{Band, Pair, Simd, vectorized};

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

/// For each row of `band`, folds `dot` over its 4-byte groups, each broadcast, and the steps of the first
/// of `panels`. What follows the second is fetched meanwhile. Only the first `VECTORS` vectors of each pair are computed.
#[inline(always)]
pub(super) fn multiply_tiles<S: Simd, const VECTORS: usize>(
    simd: S,
    band: Band<'_>,
    panels: [&[Pair<S>]; 2],
    sums: &mut [Pair<S>],
    dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints + Copy,
) {
    let dot = inlined!(move |sums: &mut Pair<S>, inputs, weights: Pair<S>| {
        for half in 0..VECTORS {
            sums[half] = dot(sums[half], inputs, weights[half]);
        }
    });
    vectorized!(simd, || fold_tiles::<S, VECTORS, 1>(
        simd, band, panels, sums, dot
    ));
}

/// A loop that `needs_room` would spill a tile of six rows from 16 registers.
pub(super) const fn tile_rows<S: Simd>(needs_room: bool) -> usize {
    match (needs_room, S::TILE_ROWS) {
        (true, ..=6) => 4,
        (true, _) => 8,
        (false, rows) => rows,
    }
}

/// [`multiply_tiles`] with a `dot` on pairs, and `STEPS` steps, at most 4, to each turn of the loop.
#[inline(always)]
pub(super) fn fold_tiles<S: Simd, const VECTORS: usize, const STEPS: usize>(
    simd: S,
    band: Band<'_>,
    [panel, source]: [&[Pair<S>]; 2],
    sums: &mut [Pair<S>],
    dot: impl Fn(&mut Pair<S>, S::Ints, Pair<S>) + Copy,
) {
    let (turns, rest) = panel.as_chunks::<STEPS>();
    let mut ahead = Lookahead::new(
        source,
        turns.len() * (band.rows / tile_rows::<S>(STEPS > 1)),
    );
    for_each_tile!(band.rows, tile_rows::<S>(STEPS > 1), |first, HEIGHT| {
        let mut tile = [Pair::<S>::zeroed(); HEIGHT];
        let mut rows = band.cursor(first..first + HEIGHT, panel.len());
        let mut add = inlined!(|steps: &[Pair<S>]| {
            ahead.step(simd);
            each!(4, |step| if let Some(&weights) = steps.get(step) {
                for (row, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the cursor has these rows, and a step for each of the panel's.
                    dot(sums, simd.splat(unsafe { rows.read(row, step) }), weights);
                }
            });
            rows.advance(steps.len());
        });
        for steps in turns {
            add(steps);
        }
        for step in rest {
            add(std::slice::from_ref(step));
        }
        store_tile::<S, VECTORS>(&tile, &mut sums[first..][..HEIGHT]);
    });
}

/// Copies the first `VECTORS` vectors of each pair.
#[inline(always)]
pub(super) fn store_tile<S: Simd, const VECTORS: usize>(tile: &[Pair<S>], sums: &mut [Pair<S>]) {
    for row in 0..tile.len() {
        for half in 0..VECTORS {
            sums[row][half] = tile[row][half];
        }
    }
}

/// For each pixel `x` of `sums`, folds `dot` over `inputs[offsets[tap] + x * stride]` and `weights[tap]`.
#[inline(always)]
pub(super) fn sum_taps<S: Simd>(
    simd: S,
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
    assert!(
        offsets.len() == weights.len()
            && !offsets.is_empty()
            && offsets.iter().all(|&offset| offset < starts)
    );
    let taps = Taps::<S> {
        inputs: inputs.as_ptr(),
        offsets,
        stride,
        weights,
    };
    vectorized!(simd, move || {
        // SAFETY: the last pixel of every tap is in bounds.
        unsafe {
            match offsets.len() {
                3 => taps.few::<3>(sums, dot),
                6 => taps.few::<6>(sums, dot),
                _ => taps.many(sums, dot),
            }
        }
    },);
}

/// The arguments of [`sum_taps`]. The methods are safe where every tap has a pixel for each of `sums`.
struct Taps<'a, S: Simd> {
    inputs: *const Pair<S>,
    offsets: &'a [usize],
    stride: usize,
    weights: &'a [Pair<S>],
}

impl<S: Simd> Taps<'_, S> {
    /// The registers hold all the weights.
    #[inline(always)]
    unsafe fn few<const TAPS: usize>(
        mut self,
        sums: &mut [Pair<S>],
        dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints,
    ) {
        let (Some(&offsets), Some(&weights)) = (
            self.offsets.first_chunk::<TAPS>(),
            self.weights.first_chunk::<TAPS>(),
        ) else {
            return;
        };
        for target in sums {
            let mut sum = Pair::<S>::zeroed();
            for tap in 0..TAPS {
                // SAFETY: the caller's promise.
                let pixel = unsafe { *self.inputs.add(offsets[tap]) };
                sum = [
                    dot(sum[0], pixel[0], weights[tap][0]),
                    dot(sum[1], pixel[1], weights[tap][1]),
                ];
            }
            *target = sum;
            self.inputs = self.inputs.wrapping_add(self.stride);
        }
    }

    /// The registers hold the sums of several pixels.
    #[inline(always)]
    unsafe fn many(self, sums: &mut [Pair<S>], dot: impl Fn(S::Ints, S::Ints, S::Ints) -> S::Ints) {
        for_each_tile!(sums.len(), tile_rows::<S>(true), |first, HEIGHT| {
            let mut tile = [Pair::<S>::zeroed(); HEIGHT];
            let inputs = self.inputs.wrapping_add(first * self.stride);
            for (&offset, &weights) in self.offsets.iter().zip(self.weights) {
                let mut pixel = inputs.wrapping_add(offset);
                for sum in &mut tile {
                    // SAFETY: the caller's promise.
                    let values = unsafe { *pixel };
                    *sum = [
                        dot(sum[0], values[0], weights[0]),
                        dot(sum[1], values[1], weights[1]),
                    ];
                    pixel = pixel.wrapping_add(self.stride);
                }
            }
            sums[first..][..HEIGHT].copy_from_slice(&tile);
        });
    }
}
