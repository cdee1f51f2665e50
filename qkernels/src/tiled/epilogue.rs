//! Turns a panel's exact sums into output, for every integer convolution.

use super::elementwise::{dequantize_vector, to_steps};
use super::simd::{copy_short, each, load, store};
use super::tasks::Shared;
use super::{Pair, Simd};
use crate::{Clamp, Dequantizer, Epilogue, Grid, IntConv, Output, Table};

/// Adding and subtracting it rounds a small float to an integer, ties to even.
const ROUNDER: f32 = 12_582_912.0;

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
    multipliers: [S::Floats; 2],
    offsets: [S::Floats; 2],
    first_channel: usize,
    width: usize,
}

impl<S: Simd> Panel<S> {
    #[inline(always)]
    fn rescale(&self, simd: S, sums: &Pair<S>, half: usize) -> S::Floats {
        let sum = simd.to_floats(simd.add(sums[half], self.start[half]));
        simd.add_floats(
            simd.mul_floats(sum, self.multipliers[half]),
            self.offsets[half],
        )
    }
}

/// An [`Output`] that threads share.
pub(super) struct Destination<'a> {
    bytes: Shared<'a, u8>,
    floats: Shared<'a, f32>,
    addend: &'a [u8],
}

pub(super) struct Finisher<S: Simd> {
    simd: S,
    channels: usize,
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
        let start = |channel: usize| {
            let shift = i32::from(centre(channel / section)) - i32::from(conv.input_zero_point);
            let total = if shift == 0 {
                0
            } else {
                conv.centred(channel)
                    .fold(0i32, |sum, weight| sum.wrapping_add(weight.into()))
            };
            conv.bias[channel].wrapping_add(shift.wrapping_mul(total))
        };
        let starts: Vec<i32> = (0..channels).map(start).collect();
        let panel = |first_channel: usize| Panel {
            start: load(&starts[first_channel..]),
            multipliers: load(&conv.multipliers[first_channel..]),
            offsets: load(&conv.offsets[first_channel..]),
            first_channel,
            width: (section - first_channel % section).min(2 * S::LANES),
        };
        let firsts =
            (0..channels).filter(|channel| (channel % section).is_multiple_of(2 * S::LANES));
        Self {
            simd,
            channels,
            panels: firsts.map(panel).collect(),
            epilogue: conv.epilogue.clone(),
        }
    }

    pub(super) fn destination<'a>(&self, output: Output<'a>) -> Destination<'a> {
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
        let (simd, panel, channels) = (self.simd, &self.panels[panel], self.channels);
        let block = Block {
            simd,
            panel,
            sums,
            output,
            channels,
            offset: first_pixel * channels + panel.first_channel,
        };
        match self.epilogue {
            Epilogue::Floats(clamp) => simd.vectorize(
                #[inline(always)]
                || block.write_floats(clamp),
            ),
            Epilogue::Bytes { grid, table: None } => simd.vectorize(
                #[inline(always)]
                || {
                    block.write_bytes(
                        grid,
                        None,
                        #[inline(always)]
                        |steps, _| steps,
                    )
                },
            ),
            Epilogue::Bytes {
                grid,
                table: Some(ref table),
            } => simd.vectorize(
                #[inline(always)]
                || {
                    block.write_bytes(
                        grid,
                        Some(table),
                        #[inline(always)]
                        |steps, _| steps,
                    )
                },
            ),
            Epilogue::Add {
                rounded,
                addend,
                sum,
                ref table,
            } => simd.vectorize(
                #[inline(always)]
                || {
                    let other = output.addend;
                    block.write_bytes(
                        sum.grid,
                        table.as_deref(),
                        #[inline(always)]
                        |mut values, offset| {
                            if let Some((grid, scale)) = rounded {
                                values = each!(2, |half| simd.mul_floats(
                                    round_to_grid(simd, values[half], grid),
                                    simd.splat_float(scale)
                                ));
                            }
                            let bytes = load_panel::<S>(&other[offset..]);
                            let bytes = bytemuck::bytes_of(&bytes);
                            each!(2, |half| {
                                let other =
                                    dequantize_vector(simd, addend, &bytes[half * S::LANES..]);
                                to_steps(simd, &sum, simd.add_floats(values[half], other))
                            })
                        },
                    );
                },
            ),
        }
    }
}

/// A vector whose first half is the bytes of a panel at the start of `bytes`, with zeros past their end.
#[inline(always)]
pub(super) fn load_panel<S: Simd>(bytes: &[u8]) -> S::Ints {
    let mut vector: S::Ints = bytemuck::Zeroable::zeroed();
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

/// The arguments of one [`Finisher::finish`], whose caller has the block's outputs alone.
struct Block<'a, S: Simd> {
    simd: S,
    panel: &'a Panel<S>,
    sums: &'a [Pair<S>],
    output: &'a Destination<'a>,
    channels: usize,
    offset: usize,
}

impl<S: Simd> Block<'_, S> {
    #[inline(always)]
    fn write_floats(self, clamp: Clamp) {
        let (simd, panel) = (self.simd, *self.panel);
        for (pixel, sums) in self.sums.iter().enumerate() {
            let values = each!(2, |half| clamp_vector(
                simd,
                clamp,
                panel.rescale(simd, sums, half)
            ));
            // SAFETY: these are the panel's channels of one of the block's pixels.
            store(values, unsafe {
                self.output
                    .floats
                    .slice(self.offset + pixel * self.channels, panel.width)
            });
        }
    }

    /// `to_steps` gets a pixel's rescaled sums and their offset in the output.
    #[inline(always)]
    fn write_bytes(
        self,
        grid: Grid,
        table: Option<&Table>,
        to_steps: impl Fn([S::Floats; 2], usize) -> [S::Floats; 2],
    ) {
        let (simd, panel, output) = (self.simd, *self.panel, self.output.bytes.reborrow());
        let full = 2 * S::LANES;
        // Two pixels fill a vector of bytes. A last odd one is paired with itself.
        let mut first = 0;
        while first < self.sums.len() {
            let pixels = [first, (first + 1).min(self.sums.len() - 1)];
            let offsets = each!(2, |index| self.offset + pixels[index] * self.channels);
            let [[a, b], [c, d]] = each!(2, |index| to_steps(
                each!(2, |half| panel.rescale(
                    simd,
                    &self.sums[pixels[index]],
                    half
                )),
                offsets[index]
            ));
            let mut bytes = simd.round_to_bytes([a, b, c, d], grid);
            if let Some(table) = table {
                bytes = simd.lookup(table, bytes);
            }
            if panel.width == full {
                // SAFETY: these are the panel's channels of one of the block's pixels.
                each!(2, |index| unsafe { output.slice(offsets[index], full) }
                    .copy_from_slice(
                        &bytemuck::bytes_of(&bytes)[index * full..][..full]
                    ));
            } else {
                let spilled = bytes;
                // SAFETY: as above.
                each!(2, |index| copy_short(
                    &bytemuck::bytes_of(&spilled)[index * full..],
                    unsafe { output.slice(offsets[index], panel.width) }
                ));
            }
            first += 2;
        }
    }
}
