//! The outputs of one task, which take sums from memory or straight from a kernel's registers.

use std::ops::Range;

use super::block::Residual;
use super::{Destination, Finisher, Panel, clamp_vector};
use crate::tiled::multiplier::Emit;
use crate::tiled::simd::{each, inlined, prefetch_after, prefetch_ahead, store};
use crate::tiled::{Pair, Simd, Stream, vectorized};
use crate::{Epilogue, Table};

/// The most panels whose constants are asked for at once.
const FETCHED_PANELS: usize = 128;

/// A kernel that hands over the sums of a panel while they are in registers.
///
/// # Safety
/// `produce` must name only pixels below `pixels()`.
pub(in crate::tiled) unsafe trait Producer<S: Simd>: Copy {
    /// The vectors of a pair that it computes.
    const VECTORS: usize = 2;

    /// The number of pixels.
    fn pixels(&self) -> usize;

    /// Calls `finish` with the sums of two pixels at a time, counted from `start`, and with their
    /// numbers. If those are equal, the first sums count. It must be `#[inline(always)]`.
    fn produce(self, start: &Pair<S>, finish: impl Fn([Pair<S>; 2], [usize; 2]));
}

/// Some panels of some consecutive pixels, to be finished one panel after the other.
pub struct Target<'a, S: Simd> {
    finisher: &'a Finisher<S>,
    output: &'a Destination<'a>,
    pixels: Range<usize>,
    panels: Range<usize>,
}

impl<'a, S: Simd> Target<'a, S> {
    /// # Safety
    /// No other thread may finish one of these panels for one of these pixels.
    pub(in crate::tiled) unsafe fn new(
        finisher: &'a Finisher<S>,
        output: &'a Destination<'a>,
        pixels: Range<usize>,
        panels: Range<usize>,
    ) -> Self {
        assert!(!pixels.is_empty());
        Self {
            finisher,
            output,
            pixels,
            panels,
        }
    }

    fn panel(&self) -> &'a Panel<S> {
        &self.finisher.panels[self.panels.clone()][0]
    }

    /// The channels of the next panel.
    pub(in crate::tiled) fn width(&self) -> usize {
        self.panel().width
    }

    /// Whether the epilogue ends in a table.
    pub(in crate::tiled) fn has_table(&self) -> bool {
        matches!(
            self.finisher.epilogue,
            Epilogue::Bytes { table: Some(_), .. } | Epilogue::Add { table: Some(_), .. }
        )
    }

    /// Finishes the next panel from the sums of its pixels.
    pub(in crate::tiled) fn finish(&mut self, sums: &[Pair<S>]) {
        let panel = self.panels.next().expect("one call for each panel");
        let (first, sums) = (self.pixels.start, &sums[..self.pixels.len()]);
        // SAFETY: the promise made to `new`.
        unsafe { self.finisher.finish(panel, first, sums, self.output) };
    }

    /// Finishes a panel each time that `produce` gives the sums of its pixels.
    pub(in crate::tiled) fn finish_all(&mut self, produce: impl FnOnce(Emit<'_, S>)) {
        if Stream::<S>::suits(self.pixels.len(), self.panels.len()) {
            // These have left the cache too, and one by one they would take as long as some panels of weights.
            let panels = &self.finisher.panels[self.panels.clone()];
            prefetch_ahead(
                self.finisher.simd,
                panels,
                0,
                panels.len().min(FETCHED_PANELS),
            );
        }
        // For one row, starting on a panel would take as long as finishing it.
        let (mut row, mut len) = (None, 0);
        produce(&mut |sums| {
            if self.pixels.len() > 1 {
                return self.finish(sums);
            }
            let row = row.get_or_insert_with(|| [sums[0]; 16]);
            (row[len], len) = (sums[0], (len + 1) % row.len());
            if len == 0 {
                self.finish_row(row);
            }
        });
        if let Some(row) = &row {
            self.finish_row(&row[..len]);
        }
    }

    /// Finishes the next panels of a single pixel.
    fn finish_row(&mut self, sums: &[Pair<S>]) {
        let (finisher, output) = (self.finisher, self.output);
        let (&Epilogue::Floats(clamp), []) = (&finisher.epilogue, output.real_addend) else {
            return sums.chunks(1).for_each(|sums| self.finish(sums));
        };
        let (simd, first) = (finisher.simd, self.pixels.start * finisher.channels);
        let (scales, _) = finisher.scales(output, self.pixels.clone());
        let panels = &finisher.panels[self.panels.clone()][..sums.len()];
        self.panels.start += sums.len();
        vectorized!(simd, move || {
            for (panel, sums) in panels.iter().zip(sums) {
                let values = panel.rescale(simd, sums, scales, 0);
                // SAFETY: these are the panel's channels of the target's pixel.
                let pixel = unsafe {
                    output
                        .floats
                        .slice(first + panel.first_channel, panel.width)
                };
                store(
                    each!(2, |half| clamp_vector(simd, clamp, values[half])),
                    pixel,
                );
            }
        },);
    }

    /// Takes the next panel, with the offset and the extent of its outputs.
    fn take(&mut self, producer: &impl Producer<S>) -> (&'a Panel<S>, [usize; 2]) {
        assert_eq!(producer.pixels(), self.pixels.len());
        let (panel, channels) = (self.panel(), self.finisher.channels);
        self.panels.start += 1;
        prefetch_after(self.finisher.simd, std::slice::from_ref(panel));
        let offset = self.pixels.start * channels + panel.first_channel;
        (
            panel,
            [offset, (self.pixels.len() - 1) * channels + panel.width],
        )
    }

    /// Finishes the next panel if the output is bytes, in the usual case of [`Finisher::streams_bytes`].
    pub(in crate::tiled) fn stream_bytes(&mut self, producer: impl Producer<S>) -> bool {
        let Epilogue::Bytes { grid, ref table } = self.finisher.epilogue else {
            return false;
        };
        if !self.panel().moderate || self.output.scales.is_some() {
            return false;
        }
        let simd = self.finisher.simd;
        self.stream(
            producer,
            table.as_deref(),
            inlined!(|values, _| values),
            inlined!(move |steps| simd.round_moderate_to_bytes(steps, grid)),
        );
        true
    }

    /// Finishes the next panel if it is added to a tensor that can be read in whole panels.
    pub(in crate::tiled) fn stream_addition(&mut self, producer: impl Producer<S>) -> bool {
        let Epilogue::Add {
            rounded,
            addend,
            sum,
            ref table,
        } = self.finisher.epilogue
        else {
            return false;
        };
        let (simd, channels) = (self.finisher.simd, self.finisher.channels);
        let bytes =
            &self.output.addend[self.pixels.start * channels + self.panel().first_channel..];
        if bytes.len() < (self.pixels.len() - 1) * channels + 2 * S::LANES {
            return false;
        }
        let residual = Residual {
            rounded,
            addend,
            sum,
        };
        self.stream(
            producer,
            table.as_deref(),
            inlined!(move |values, offset: usize| {
                // SAFETY: the last pixel was just found to have a whole panel.
                let bytes = unsafe { bytes.get_unchecked(offset..offset + 2 * S::LANES) };
                residual.add(simd, values, bytes)
            }),
            inlined!(move |steps| simd.round_to_bytes(steps, sum.grid)),
        );
        true
    }

    /// `to_steps` gets a pixel's rescaled sums, and its distance from the first pixel.
    #[inline(always)]
    fn stream<P: Producer<S>>(
        &mut self,
        producer: P,
        table: Option<&Table>,
        to_steps: impl Fn([S::Floats; 2], usize) -> [S::Floats; 2] + Copy,
        to_bytes: impl Fn([S::Floats; 4]) -> S::Ints + Copy,
    ) {
        let (panel, [offset, extent]) = self.take(&producer);
        let (simd, channels) = (self.finisher.simd, self.finisher.channels);
        let output = self.output.bytes.pointer(offset, extent);
        vectorized!(simd, move || {
            let (to_steps, to_bytes, rest) = (to_steps, to_bytes, panel.after_start());
            let finish = inlined!(move |sums: [Pair<S>; 2], pixels: [usize; 2]| {
                let offsets = each!(2, |index| pixels[index] * channels);
                let [[a, b], [c, d]] = each!(2, |index| to_steps(
                    rest.rescale(simd, &sums[index], None, 0),
                    offsets[index]
                ));
                let mut bytes = to_bytes(if P::VECTORS == 1 {
                    [a, a, c, c]
                } else {
                    [a, b, c, d]
                });
                if let Some(table) = table {
                    bytes = simd.lookup(table, bytes);
                }
                each!([1, 0], |index| {
                    // SAFETY: these are the panel's channels of one of the target's pixels.
                    let pixel = unsafe {
                        std::slice::from_raw_parts_mut(output.add(offsets[index]), rest.width)
                    };
                    simd.store_half(bytes, index, pixel);
                });
            });
            producer.produce(&panel.start, finish);
        },);
    }

    /// Finishes the next panel if it is a whole one of floats, and one [`PixelScales`](super::PixelScales) covers it.
    pub(in crate::tiled) fn stream_floats(&mut self, producer: impl Producer<S>) -> bool {
        let Epilogue::Floats(clamp) = self.finisher.epilogue else {
            return false;
        };
        let (scales, len) = self.finisher.scales(self.output, self.pixels.clone());
        if self.width() < 2 * S::LANES
            || len < self.pixels.len()
            || !self.output.real_addend.is_empty()
        {
            return false;
        }
        let (panel, [offset, extent]) = self.take(&producer);
        let (simd, channels) = (self.finisher.simd, self.finisher.channels);
        let output = self.output.floats.pointer(offset, extent);
        vectorized!(simd, move || {
            let (scales, clamp, rest) = (scales, clamp, panel.after_start());
            let finish = inlined!(move |sums: [Pair<S>; 2], pixels: [usize; 2]| {
                each!([1, 0], |index| {
                    let values = rest.rescale(simd, &sums[index], scales, pixels[index]);
                    // SAFETY: these are the panel's channels of one of the target's pixels.
                    let pixel = unsafe {
                        std::slice::from_raw_parts_mut(
                            output.add(pixels[index] * channels),
                            2 * S::LANES,
                        )
                    };
                    prefetch_after(simd, pixel);
                    store(
                        each!(2, |half| clamp_vector(simd, clamp, values[half])),
                        pixel,
                    );
                });
            });
            producer.produce(&panel.start, finish);
        },);
        true
    }
}
