//! The epilogue's inner loops, one for each kind of output.

use bytemuck::Zeroable;

use super::floats::with_function;
use super::{Destination, Panel, PixelScales, load_panel};
use crate::tiled::elementwise::{dequantize_vector, to_steps};
use crate::tiled::simd::{copy_short, each, inlined};
use crate::tiled::{Pair, ROUNDER, Simd, vectorized};
use crate::{Dequantizer, Epilogue, Grid, Quantizer, Rounding, Table};

/// The arguments of one [`Finisher::finish`], whose caller has the block's outputs alone. It has a pixel at least.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, S: Simd> {
    pub simd: S,
    pub panel: &'a Panel<S>,
    pub sums: &'a [Pair<S>],
    pub output: &'a Destination<'a>,
    pub channels: usize,
    pub offset: usize,
    pub scales: Option<PixelScales<'a>>,
}

impl<S: Simd> Block<'_, S> {
    /// Each case is a function of its own, so that its constants stay in registers.
    #[inline(always)]
    pub(super) fn write<const WHOLE: bool>(&self, epilogue: &Epilogue) {
        let simd = self.simd;
        let to_bytes = |grid: Grid, table| {
            inlined!(
                move |steps| match (simd.round_to_bytes(steps, grid), table) {
                    (bytes, None) => bytes,
                    (bytes, Some(table)) => simd.lookup(table, bytes),
                }
            )
        };
        match *epilogue {
            Epilogue::Floats(_) | Epilogue::Activated(_) => {
                _ = with_function(simd, epilogue, *self)
            }
            // After ReLU the grid is usually all bytes from zero, and most sums need no start. Given as
            // constants, both compile away.
            Epilogue::Bytes {
                grid: Grid::UNSIGNED,
                table: None,
            } if WHOLE
                && self.panel.moderate
                && self.panel.starts_at_zero
                && self.scales.is_none() =>
            {
                vectorized!(simd, move || {
                    let panel = &self.panel.after_start();
                    Block { panel, ..*self }.write_bytes::<WHOLE>(
                        None,
                        None,
                        #[inline(always)]
                        |steps| simd.round_moderate_to_bytes(steps, Grid::UNSIGNED),
                    );
                },);
            }
            Epilogue::Bytes { grid, ref table }
                if self.panel.moderate && self.scales.is_none() && (WHOLE || table.is_none()) =>
            {
                vectorized!(simd, move || {
                    self.write_bytes::<WHOLE>(
                        None,
                        None,
                        #[inline(always)]
                        |steps| simd.round_moderate_to_bytes(steps, grid),
                    )
                },);
                if WHOLE && let Some(table) = table {
                    vectorized!(simd, move || self.look_up(table),);
                }
            }
            Epilogue::Bytes { grid, ref table } => vectorized!(simd, move || {
                self.write_bytes::<WHOLE>(self.scales, None, to_bytes(grid, table.as_deref()))
            },),
            Epilogue::Add {
                rounded: None,
                addend,
                sum,
                table: None,
            } if sum.rule == Rounding::PyTorch => vectorized!(simd, move || {
                let sum = Quantizer {
                    rule: Rounding::PyTorch,
                    ..sum
                };
                self.write_bytes::<WHOLE>(
                    None,
                    Some(Residual {
                        rounded: None,
                        addend,
                        sum,
                    }),
                    to_bytes(sum.grid, None),
                );
            },),
            Epilogue::Add {
                rounded,
                addend,
                sum,
                ref table,
            } => vectorized!(simd, move || {
                self.write_bytes::<WHOLE>(
                    None,
                    Some(Residual {
                        rounded,
                        addend,
                        sum,
                    }),
                    to_bytes(sum.grid, table.as_deref()),
                );
            },),
        }
    }

    /// Replaces the bytes that a whole panel has just written. In one loop with the rounding, the chain
    /// of dependent instructions would be too long for the core to overlap.
    #[inline(always)]
    fn look_up(self, table: &Table) {
        let (full, last) = (2 * S::LANES, self.sums.len() - 1);
        let output = self
            .output
            .bytes
            .pointer(self.offset, last * self.channels + full);
        let pixel = inlined!(|pixel: usize| {
            // SAFETY: these are the panel's channels of one of the block's pixels, and each use ends before the next.
            unsafe {
                std::slice::from_raw_parts_mut(output.add(pixel.min(last) * self.channels), full)
            }
        });
        for first in (0..last + 1).step_by(2) {
            let mut bytes: S::Ints = Zeroable::zeroed();
            let (low, high) = bytemuck::bytes_of_mut(&mut bytes).split_at_mut(full);
            low.copy_from_slice(pixel(first));
            high.copy_from_slice(pixel(first + 1));
            let bytes = self.simd.lookup(table, bytes);
            let (low, high) = bytemuck::bytes_of(&bytes).split_at(full);
            pixel(first).copy_from_slice(low);
            pixel(first + 1).copy_from_slice(high);
        }
    }

    #[inline(always)]
    fn write_bytes<const WHOLE: bool>(
        self,
        scales: Option<PixelScales<'_>>,
        residual: Option<Residual>,
        to_bytes: impl Fn([S::Floats; 4]) -> S::Ints,
    ) {
        let (simd, panel, full) = (self.simd, *self.panel, 2 * S::LANES);
        let (width, last) = (if WHOLE { full } else { panel.width }, self.sums.len() - 1);
        let extent = last * self.channels + width;
        let output = self.output.bytes.pointer(self.offset, extent);
        let addend = if residual.is_some() {
            &self.output.addend[self.offset..]
        } else {
            &[]
        };
        assert!(residual.is_none() || extent <= addend.len());
        // Two pixels fill a vector of bytes.
        let to_steps = inlined!(|sums: [&Pair<S>; 2], pixels: [usize; 2]| {
            let [[a, b], [c, d]] = each!(2, |index| {
                let (values, offset) = (
                    panel.rescale(simd, sums[index], scales, pixels[index]),
                    pixels[index] * self.channels,
                );
                match residual {
                    None => values,
                    // SAFETY: the addend holds the block's extent.
                    Some(residual) if WHOLE => residual.add(simd, values, unsafe {
                        addend.get_unchecked(offset..offset + full)
                    }),
                    Some(residual) => residual.add(
                        simd,
                        values,
                        bytemuck::bytes_of(&load_panel::<S>(&addend[offset..])),
                    ),
                }
            });
            [
                simd.settle(a),
                simd.settle(b),
                simd.settle(c),
                simd.settle(d),
            ]
        });
        let write = inlined!(|bytes: S::Ints, pixels: [usize; 2]| {
            each!(2, |index| {
                // SAFETY: these are the panel's channels of one of the block's pixels, inside its extent.
                let target = unsafe {
                    std::slice::from_raw_parts_mut(output.add(pixels[index] * self.channels), width)
                };
                copy_short(&bytemuck::bytes_of(&bytes)[index * full..][..full], target);
            });
        });
        let (twos, odd) = self.sums.as_chunks();
        if let [odd] = odd {
            write(to_bytes(to_steps([odd; 2], [last; 2])), [last; 2]);
        }
        // Each turn ends the two pixels that the turn before began. One long chain of dependent
        // instructions would fill the core's scheduler and leave its ports idle.
        let [[first, second], rest @ ..] = twos else {
            return;
        };
        let mut pixels = [0, 1];
        let mut steps = to_steps([first, second], pixels);
        for [first, second] in rest {
            let next = each!(2, |index| pixels[index] + 2);
            let bytes = to_bytes(steps);
            steps = to_steps([first, second], next);
            write(bytes, pixels);
            pixels = next;
        }
        write(to_bytes(steps), pixels);
    }
}

/// The fields of [`Epilogue::Add`].
#[derive(Clone, Copy)]
pub(super) struct Residual {
    pub rounded: Option<(Grid, f32)>,
    pub addend: Dequantizer,
    pub sum: Quantizer,
}

impl Residual {
    /// The steps of the sum of a pixel's rescaled `values` and its `bytes` of the addend.
    #[inline(always)]
    pub(super) fn add<S: Simd>(
        self,
        simd: S,
        mut values: [S::Floats; 2],
        bytes: &[u8],
    ) -> [S::Floats; 2] {
        if let Some((grid, scale)) = self.rounded {
            values = each!(2, |half| simd.mul_floats(
                round_to_grid(simd, values[half], grid),
                simd.splat_float(scale)
            ));
        }
        each!(2, |half| {
            let other = dequantize_vector(simd, self.addend, &bytes[half * S::LANES..]);
            to_steps(simd, &self.sum, simd.add_floats(values[half], other))
        })
    }
}

#[inline(always)]
fn round_to_grid<S: Simd>(simd: S, steps: S::Floats, grid: Grid) -> S::Floats {
    let [low, high] = grid.steps();
    let bounded = simd.lesser(
        simd.greater(steps, simd.splat_float(low)),
        simd.splat_float(high),
    );
    simd.add_floats(
        simd.add_floats(bounded, simd.splat_float(ROUNDER)),
        simd.splat_float(-ROUNDER),
    )
}
