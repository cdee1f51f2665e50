//! Turns a panel's exact sums into output, for every integer convolution.

use bytemuck::Zeroable;

use super::elementwise::{dequantize_vector, to_steps};
use super::simd::{copy_short, each, inlined, load, prefetch_after, store};
use super::tasks::Shared;
use super::{Pair, Simd};
use crate::{
    Clamp, Dequantizer, Epilogue, Grid, Image, IntConv, Output, Quantizer, Rounding, RowScales,
    Table,
};

/// Adding and subtracting it rounds a small float to an integer, ties to even.
pub(super) const ROUNDER: f32 = 12_582_912.0;

/// Whether the epilogue's addition could give NaN, which the vector code does not look for.
pub(super) fn may_add_to_nan(conv: &IntConv<'_>) -> bool {
    let Epilogue::Add {
        rounded,
        addend,
        sum,
        ..
    } = &conv.epilogue
    else {
        return false;
    };
    let finite = conv
        .multipliers
        .iter()
        .chain(conv.offsets)
        .all(|value| value.is_finite());
    let rounded_finite = rounded.is_none_or(|(_, scale)| {
        Dequantizer {
            scale,
            zero_point: 0,
        }
        .stays_finite()
    });
    !(finite && rounded_finite && addend.stays_finite() && sum.keeps_numbers())
}

/// The constants of a panel's channels.
#[derive(Clone, Copy)]
struct Panel<S: Simd> {
    /// The integer bias, and what the input's zero point adds to every sum.
    start: Pair<S>,
    /// The sum of each channel's centred weights.
    totals: Pair<S>,
    multipliers: [S::Floats; 2],
    offsets: [S::Floats; 2],
    first_channel: usize,
    width: usize,
    /// Whether no rescaled sum can reach 2^30.
    moderate: bool,
    starts_at_zero: bool,
}

/// The [`RowScales`] of a block's pixels: one for each if `advance` is 1, and one for all if it is 0.
#[derive(Clone, Copy)]
struct PixelScales<'a> {
    scales: &'a [f32],
    zero_points: Option<&'a [u8]>,
    packed_zero_point: u8,
    advance: usize,
}

impl<S: Simd> Panel<S> {
    #[inline(always)]
    fn rescale(
        &self,
        simd: S,
        sums: &Pair<S>,
        scales: Option<PixelScales<'_>>,
        pixel: usize,
    ) -> [S::Floats; 2] {
        each!(2, |half| {
            let (mut sum, mut multiplier) = (
                simd.add(sums[half], self.start[half]),
                self.multipliers[half],
            );
            if let Some(PixelScales {
                scales,
                zero_points,
                packed_zero_point,
                advance,
            }) = scales
            {
                multiplier = simd.mul_floats(multiplier, simd.splat_float(scales[pixel * advance]));
                if let Some(zero_points) = zero_points {
                    let shift =
                        i32::from(packed_zero_point) - i32::from(zero_points[pixel * advance]);
                    sum = simd.add(sum, simd.mul(self.totals[half], simd.splat(shift)));
                }
            }
            simd.add_floats(
                simd.mul_floats(simd.to_floats(sum), multiplier),
                self.offsets[half],
            )
        })
    }
}

/// An [`Output`] that threads share.
pub(super) struct Destination<'a> {
    bytes: Shared<'a, u8>,
    floats: Shared<'a, f32>,
    addend: &'a [u8],
    scales: Option<RowScales<'a>>,
}

pub(super) struct Finisher<S: Simd> {
    simd: S,
    channels: usize,
    input_zero_point: u8,
    panels: Vec<Panel<S>>,
    epilogue: Epilogue,
}

impl<S: Simd> Finisher<S> {
    /// Panels start anew every `section` channels. The sums of section `i` take the byte `centre(i)` as zero.
    pub(super) fn new(
        simd: S,
        conv: &IntConv<'_>,
        section: usize,
        centre: impl Fn(usize) -> u8,
    ) -> Self {
        let channels = conv.shape.outputs;
        let total = |channel: usize| {
            conv.centred(channel)
                .fold(0i32, |sum, weight| sum.wrapping_add(weight.into()))
        };
        let totals: Vec<i32> = (0..channels).map(total).collect();
        let start = |channel: usize| {
            let shift = i32::from(centre(channel / section)) - i32::from(conv.input_zero_point);
            conv.bias[channel].wrapping_add(shift.wrapping_mul(totals[channel]))
        };
        let starts: Vec<i32> = (0..channels).map(start).collect();
        let moderate = |channel: usize| {
            let largest_sum =
                255.0 * 255.0 * conv.shape.depth() as f32 + (conv.bias[channel] as f32).abs();
            largest_sum * conv.multipliers[channel].abs() + conv.offsets[channel].abs()
                < (1 << 30) as f32
        };
        let panel = |first_channel: usize| Panel {
            start: load(&starts[first_channel..]),
            totals: load(&totals[first_channel..]),
            multipliers: load(&conv.multipliers[first_channel..]),
            offsets: load(&conv.offsets[first_channel..]),
            first_channel,
            starts_at_zero: starts[first_channel..]
                .iter()
                .take(2 * S::LANES)
                .all(|&start| start == 0),
            moderate: (first_channel..channels).take(2 * S::LANES).all(moderate),
            width: (section - first_channel % section).min(2 * S::LANES),
        };
        let firsts =
            (0..channels).filter(|channel| (channel % section).is_multiple_of(2 * S::LANES));
        Self {
            simd,
            channels,
            input_zero_point: conv.input_zero_point,
            panels: firsts.map(panel).collect(),
            epilogue: conv.epilogue.clone(),
        }
    }

    pub(super) fn destination<'a>(
        &self,
        output: Output<'a>,
        scales: Option<RowScales<'a>>,
        result: Image,
    ) -> Destination<'a> {
        if let Some(rows) = scales {
            rows.check(result.pixels());
            assert!(
                !matches!(output, Output::Add { .. }),
                "run-time scales cannot go with an addition"
            );
        }
        let (bytes, floats, addend): (&mut [u8], &mut [f32], &[u8]) = match (&self.epilogue, output)
        {
            (Epilogue::Bytes { .. }, Output::Bytes(bytes)) => (bytes, &mut [], &[]),
            (Epilogue::Floats(_), Output::Floats(floats)) => (&mut [], floats, &[]),
            (Epilogue::Add { .. }, Output::Add { addend, sum }) => (sum, &mut [], addend),
            _ => panic!("the output is not of the epilogue's kind"),
        };
        Destination {
            bytes: Shared::new(bytes),
            floats: Shared::new(floats),
            addend,
            scales,
        }
    }

    /// Writes the channels of `panel` for consecutive pixels, one for each of `sums`.
    ///
    /// # Safety
    /// No other thread may finish this panel for one of those pixels.
    pub(super) unsafe fn finish(
        &self,
        panel: usize,
        first_pixel: usize,
        sums: &[Pair<S>],
        output: &Destination<'_>,
    ) {
        let (panel, channels) = (&self.panels[panel], self.channels);
        prefetch_after(self.simd, std::slice::from_ref(panel));
        let (mut pixel, mut rest) = (first_pixel, sums);
        while !rest.is_empty() {
            let mut len = rest.len();
            let scales = output.scales.map(|rows| {
                let (row, advance) = if rows.pixels == 1 {
                    (pixel, 1)
                } else {
                    (pixel / rows.pixels, 0)
                };
                if advance == 0 {
                    len = len.min((row + 1) * rows.pixels - pixel);
                }
                PixelScales {
                    scales: &rows.scales[row..],
                    zero_points: rows.zero_points.map(|zeros| &zeros[row..]),
                    packed_zero_point: self.input_zero_point,
                    advance,
                }
            });
            let block = Block {
                simd: self.simd,
                panel,
                sums: &rest[..len],
                output,
                channels,
                offset: pixel * channels + panel.first_channel,
                scales,
            };
            if panel.width == 2 * S::LANES {
                block.write::<true>(&self.epilogue)
            } else {
                block.write::<false>(&self.epilogue)
            }
            (pixel, rest) = (pixel + len, &rest[len..]);
        }
    }
}

/// A vector whose first half is the bytes of a panel at the start of `bytes`, with zeros past their end.
#[inline(always)]
pub(super) fn load_panel<S: Simd>(bytes: &[u8]) -> S::Ints {
    let mut vector: S::Ints = Zeroable::zeroed();
    match bytes.get(..2 * S::LANES) {
        Some(whole) => bytemuck::bytes_of_mut(&mut vector)[..2 * S::LANES].copy_from_slice(whole),
        None => vector = load(bytes),
    }
    vector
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

/// [`Clamp::apply`] on every lane.
#[inline(always)]
pub(super) fn clamp_vector<S: Simd>(simd: S, clamp: Clamp, values: S::Floats) -> S::Floats {
    let bounded = simd.lesser(
        simd.splat_float(clamp.max),
        simd.greater(simd.splat_float(clamp.min), values),
    );
    simd.add_floats(bounded, simd.splat_float(0.0))
}

/// The arguments of one [`Finisher::finish`], whose caller has the block's outputs alone. It has a pixel at least.
#[derive(Clone, Copy)]
struct Block<'a, S: Simd> {
    simd: S,
    panel: &'a Panel<S>,
    sums: &'a [Pair<S>],
    output: &'a Destination<'a>,
    channels: usize,
    offset: usize,
    scales: Option<PixelScales<'a>>,
}

impl<S: Simd> Block<'_, S> {
    /// Each case is a function of its own, so that its constants stay in registers.
    #[inline(always)]
    fn write<const WHOLE: bool>(&self, epilogue: &Epilogue) {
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
            Epilogue::Floats(clamp) => simd.vectorize(
                #[inline(always)]
                || self.write_floats::<WHOLE>(clamp),
            ),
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
                simd.vectorize(
                    #[inline(always)]
                    move || {
                        let panel = &Panel {
                            start: Zeroable::zeroed(),
                            ..*self.panel
                        };
                        Block { panel, ..*self }.write_bytes::<WHOLE>(
                            None,
                            None,
                            #[inline(always)]
                            |steps| simd.round_moderate_to_bytes(steps, Grid::UNSIGNED),
                        );
                    },
                );
            }
            Epilogue::Bytes { grid, ref table }
                if self.panel.moderate && self.scales.is_none() && (WHOLE || table.is_none()) =>
            {
                simd.vectorize(
                    #[inline(always)]
                    move || {
                        self.write_bytes::<WHOLE>(
                            None,
                            None,
                            #[inline(always)]
                            |steps| simd.round_moderate_to_bytes(steps, grid),
                        )
                    },
                );
                if WHOLE && let Some(table) = table {
                    simd.vectorize(
                        #[inline(always)]
                        move || self.look_up(table),
                    );
                }
            }
            Epilogue::Bytes { grid, ref table } => simd.vectorize(
                #[inline(always)]
                move || {
                    self.write_bytes::<WHOLE>(self.scales, None, to_bytes(grid, table.as_deref()))
                },
            ),
            Epilogue::Add {
                rounded: None,
                addend,
                sum,
                table: None,
            } if sum.rule == Rounding::PyTorch => simd.vectorize(
                #[inline(always)]
                move || {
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
                },
            ),
            Epilogue::Add {
                rounded,
                addend,
                sum,
                ref table,
            } => simd.vectorize(
                #[inline(always)]
                move || {
                    self.write_bytes::<WHOLE>(
                        None,
                        Some(Residual {
                            rounded,
                            addend,
                            sum,
                        }),
                        to_bytes(sum.grid, table.as_deref()),
                    );
                },
            ),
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
    fn write_floats<const WHOLE: bool>(self, clamp: Clamp) {
        let (simd, panel) = (self.simd, *self.panel);
        let width = if WHOLE { 2 * S::LANES } else { panel.width };
        let extent = (self.sums.len() - 1) * self.channels + width;
        let output = self.output.floats.pointer(self.offset, extent);
        for (pixel, sums) in self.sums.iter().enumerate() {
            let values = panel.rescale(simd, sums, self.scales, pixel);
            let values = each!(2, |half| clamp_vector(simd, clamp, values[half]));
            // SAFETY: these are the panel's channels of one of the block's pixels.
            let target =
                unsafe { std::slice::from_raw_parts_mut(output.add(pixel * self.channels), width) };
            prefetch_after(simd, target);
            store(values, target);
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
struct Residual {
    rounded: Option<(Grid, f32)>,
    addend: Dequantizer,
    sum: Quantizer,
}

impl Residual {
    /// The steps of the sum of a pixel's rescaled `values` and its `bytes` of the addend.
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, mut values: [S::Floats; 2], bytes: &[u8]) -> [S::Floats; 2] {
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
