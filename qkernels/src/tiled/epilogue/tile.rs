//! The epilogue for a kernel that finishes a tile of sums in registers. They start at zero.

use super::floats::{FloatLoop, Function, with_function};
use super::{Destination, Finisher};
use crate::tiled::quad::Group;
use crate::tiled::simd::{copy_short, each, inlined};
use crate::tiled::tasks::Shared;
use crate::tiled::{Pair, Simd};
use crate::{Epilogue, Grid, Table};

/// A panel's outputs of type `T`.
#[derive(Clone, Copy)]
pub(in crate::tiled) struct TilePanel<S: Simd, T> {
    multipliers: [S::Floats; 2],
    offsets: [S::Floats; 2],
    /// The panel's first channel of the first pixel.
    output: *mut T,
    channels: usize,
    width: usize,
}

impl<S: Simd> Finisher<S> {
    /// Runs `body` if the outputs are real and take no addend.
    pub(in crate::tiled) fn stream(
        &self,
        output: &Destination<'_>,
        body: impl FloatLoop<S>,
    ) -> bool {
        output.real_addend.is_empty() && with_function(self.simd, &self.epilogue, body)
    }

    /// The grid and the table, if the outputs are bytes and take no addend.
    pub(in crate::tiled) fn byte_grid(&self) -> Option<(Grid, Option<&Table>)> {
        match &self.epilogue {
            Epilogue::Bytes { grid, table } => Some((*grid, table.as_deref())),
            _ => None,
        }
    }

    /// For the first `pixels` real outputs, from inputs with these `scales`.
    #[inline(always)]
    pub(in crate::tiled) fn float_panel(
        &self,
        panel: usize,
        scales: [S::Floats; 2],
        pixels: usize,
        output: &Destination<'_>,
    ) -> TilePanel<S, f32> {
        self.tile_panel(panel, scales, pixels, &output.floats)
    }

    /// The same for bytes.
    #[inline(always)]
    pub(in crate::tiled) fn byte_panel(
        &self,
        panel: usize,
        scales: [S::Floats; 2],
        pixels: usize,
        output: &Destination<'_>,
    ) -> TilePanel<S, u8> {
        self.tile_panel(panel, scales, pixels, &output.bytes)
    }

    #[inline(always)]
    fn tile_panel<T>(
        &self,
        panel: usize,
        scales: [S::Floats; 2],
        pixels: usize,
        output: &Shared<'_, T>,
    ) -> TilePanel<S, T> {
        let panel = &self.panels[panel];
        TilePanel {
            multipliers: each!(2, |half| self
                .simd
                .mul_floats(panel.multipliers[half], scales[half])),
            offsets: panel.offsets,
            output: output.pointer(
                panel.first_channel,
                (pixels - 1) * self.channels + panel.width,
            ),
            channels: self.channels,
            width: panel.width,
        }
    }
}

impl<S: Simd, T> TilePanel<S, T> {
    /// The `V` vectors of each pixel in turn, of which there are at most 8 in all.
    #[inline(always)]
    fn rescale<const V: usize, const PIXELS: usize>(
        &self,
        simd: S,
        sums: [Pair<S>; PIXELS],
    ) -> [S::Floats; 8] {
        each!([0, 1, 2, 3, 4, 5, 6, 7], |part| {
            let sum = simd.to_floats(sums[(part / V).min(PIXELS - 1)][part % V]);
            simd.add_floats(
                simd.mul_floats(sum, self.multipliers[part % V]),
                self.offsets[part % V],
            )
        })
    }

    /// Calls `write` with the number and the place of each of those vectors, for the pixels from `first` on.
    ///
    /// # Safety
    /// The pixels must be among those that the panel was made for, and the caller must have them alone.
    #[inline(always)]
    unsafe fn for_each_place<const V: usize, const PIXELS: usize>(
        &self,
        first: usize,
        write: impl Fn(usize, &mut [T]),
    ) {
        let write = inlined!(|width: usize| {
            each!([0, 1, 2, 3, 4, 5, 6, 7], |part| if part < PIXELS * V {
                let start = part % V * S::LANES;
                let place = self
                    .output
                    .wrapping_add((first + part / V) * self.channels + start);
                let len = width.saturating_sub(start).min(S::LANES);
                // SAFETY: the caller's promise.
                write(part, unsafe { std::slice::from_raw_parts_mut(place, len) });
            })
        });
        // Floats of one vector are stored under a mask, which is as fast.
        if (V == 1 && size_of::<T>() > 1) || self.width < V * S::LANES {
            write(self.width)
        } else {
            write(V * S::LANES)
        };
    }
}

impl<S: Simd> TilePanel<S, f32> {
    /// Writes `PIXELS` pixels from `first` on.
    ///
    /// # Safety
    /// As for [`TilePanel::for_each_place`].
    #[inline(always)]
    pub(in crate::tiled) unsafe fn write<const V: usize, const PIXELS: usize>(
        &self,
        simd: S,
        function: impl Function,
        first: usize,
        sums: [Pair<S>; PIXELS],
    ) {
        let Group(_, values) = function.apply(Group(simd, self.rescale::<V, PIXELS>(simd, sums)));
        let write =
            inlined!(|part: usize, place: &mut [f32]| simd.store_floats(values[part], place));
        // SAFETY: the caller's promise.
        unsafe { self.for_each_place::<V, PIXELS>(first, write) }
    }
}

impl<S: Simd> TilePanel<S, u8> {
    /// Writes `PIXELS` pixels from `first` on.
    ///
    /// # Safety
    /// As for [`TilePanel::for_each_place`].
    #[inline(always)]
    pub(in crate::tiled) unsafe fn write<const V: usize, const PIXELS: usize>(
        &self,
        simd: S,
        (grid, table): (Grid, Option<&Table>),
        first: usize,
        sums: [Pair<S>; PIXELS],
    ) {
        let steps = self.rescale::<V, PIXELS>(simd, sums);
        let mut bytes = each!(2, |half| simd
            .round_to_bytes(each!(4, |part| steps[4 * half + part]), grid));
        if let Some(table) = table {
            bytes = each!(2, |half| simd.lookup(table, bytes[half]));
        }
        let bytes = bytemuck::bytes_of(&bytes);
        let write = inlined!(|part: usize, place: &mut [u8]| copy_short(
            &bytes[part * S::LANES..][..S::LANES],
            place
        ));
        // SAFETY: the caller's promise.
        unsafe { self.for_each_place::<V, PIXELS>(first, write) }
    }
}
