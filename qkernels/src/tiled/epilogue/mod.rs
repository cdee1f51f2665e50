//! Turns a panel's exact sums into output, for every integer convolution.

mod block;
mod floats;
mod target;
mod tile;

use std::ops::Range;

use bytemuck::Zeroable;

use self::block::Block;
pub(super) use self::floats::{FloatLoop, Function};
pub(super) use self::target::Producer;
pub use self::target::Target;
use super::simd::{each, load, prefetch_after};
use super::tasks::Shared;
use super::{Pair, Simd};
use crate::{Clamp, Dequantizer, Epilogue, Image, IntConv, Output, RowScales, WordConv};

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
    /// Those of a layer whose sums start at zero. They start anew every `section` channels.
    fn all([multipliers, offsets]: [&[f32]; 2], section: usize) -> Vec<Self> {
        let (channels, most) = (multipliers.len(), 2 * S::LANES);
        let panel = |first_channel: usize| Self {
            start: Zeroable::zeroed(),
            totals: Zeroable::zeroed(),
            multipliers: load(&multipliers[first_channel..]),
            offsets: load(&offsets[first_channel..]),
            first_channel,
            width: (section - first_channel % section)
                .min(channels - first_channel)
                .min(most),
            moderate: false,
            starts_at_zero: true,
        };
        let firsts = (0..channels).filter(|channel| (channel % section).is_multiple_of(most));
        firsts.map(panel).collect()
    }

    /// The constants for sums that already hold their start.
    #[inline(always)]
    fn after_start(&self) -> Self {
        Self {
            start: Zeroable::zeroed(),
            ..*self
        }
    }

    #[inline(always)]
    fn rescale(
        &self,
        simd: S,
        sums: &Pair<S>,
        scales: Option<PixelScales<'_>>,
        pixel: usize,
    ) -> [S::Floats; 2] {
        each!(2, |half| {
            let (start, multiplier) = self.scaled(simd, scales, pixel, half);
            let sum = simd.to_floats(simd.add(sums[half], start));
            simd.add_floats(simd.mul_floats(sum, multiplier), self.offsets[half])
        })
    }

    /// The start and the multiplier of one vector of a pixel.
    #[inline(always)]
    fn scaled(
        &self,
        simd: S,
        scales: Option<PixelScales<'_>>,
        pixel: usize,
        half: usize,
    ) -> (S::Ints, S::Floats) {
        let (mut start, mut multiplier) = (self.start[half], self.multipliers[half]);
        if let Some(scales) = scales {
            let at = pixel * scales.advance;
            multiplier = simd.mul_floats(multiplier, simd.splat_float(scales.scales[at]));
            if let Some(zero_points) = scales.zero_points {
                let shift = i32::from(scales.packed_zero_point) - i32::from(zero_points[at]);
                start = simd.add(start, simd.mul(self.totals[half], simd.splat(shift)));
            }
        }
        (start, multiplier)
    }
}

/// An [`Output`] that threads share.
pub(super) struct Destination<'a> {
    bytes: Shared<'a, u8>,
    floats: Shared<'a, f32>,
    addend: &'a [u8],
    real_addend: &'a [f32],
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
        let mut panels = Panel::all([conv.multipliers, conv.offsets], section);
        for panel in &mut panels {
            let own = panel.first_channel..channels.min(panel.first_channel + 2 * S::LANES);
            (panel.start, panel.totals) = (load(&starts[own.clone()]), load(&totals[own.clone()]));
            panel.starts_at_zero = starts[own.clone()].iter().all(|&start| start == 0);
            panel.moderate = own.into_iter().all(moderate);
        }
        Self {
            simd,
            channels,
            input_zero_point: conv.input_zero_point,
            panels,
            epilogue: conv.epilogue.clone(),
        }
    }

    /// Panels start anew every `section` channels.
    pub(super) fn of_words(simd: S, conv: &WordConv<'_>, section: usize) -> Self {
        Self {
            simd,
            channels: conv.shape.outputs,
            input_zero_point: 0,
            panels: Panel::all([conv.multipliers, conv.offsets], section),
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
            rows.check(result.pixels(), &output);
        }
        let mut real_addend: &[f32] = &[];
        let (bytes, floats, addend): (&mut [u8], &mut [f32], &[u8]) = match (&self.epilogue, output)
        {
            (Epilogue::Bytes { .. }, Output::Bytes(bytes)) => (bytes, &mut [], &[]),
            (Epilogue::Floats(_) | Epilogue::Activated(_), Output::Floats(floats)) => {
                (&mut [], floats, &[])
            }
            (Epilogue::Floats(_) | Epilogue::Activated(_), Output::FloatAdd { addend, sum }) => {
                real_addend = addend;
                (&mut [], sum, &[])
            }
            (Epilogue::Add { .. }, Output::Add { addend, sum }) => (sum, &mut [], addend),
            _ => panic!("the output is not of the epilogue's kind"),
        };
        Destination {
            bytes: Shared::new(bytes),
            floats: Shared::new(floats),
            addend,
            real_addend,
            scales,
        }
    }

    /// Whether [`Target::stream_bytes`] takes every panel of a run without scales.
    pub(super) fn streams_bytes(&self) -> bool {
        matches!(self.epilogue, Epilogue::Bytes { .. })
            && self.panels.iter().all(|panel| panel.moderate)
    }

    /// The scales at the start of `pixels`, and the number of pixels that they cover.
    #[inline]
    fn scales<'a>(
        &self,
        output: &Destination<'a>,
        pixels: Range<usize>,
    ) -> (Option<PixelScales<'a>>, usize) {
        let Some(rows) = output.scales else {
            return (None, pixels.len());
        };
        let (row, advance, end) = if rows.pixels == 1 {
            (pixels.start, 1, pixels.end)
        } else {
            let row = pixels.start / rows.pixels;
            (row, 0, pixels.end.min((row + 1) * rows.pixels))
        };
        let scales = PixelScales {
            scales: &rows.scales[row..],
            zero_points: rows.zero_points.map(|zeros| &zeros[row..]),
            packed_zero_point: self.input_zero_point,
            advance,
        };
        (Some(scales), end - pixels.start)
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
        let panel = &self.panels[panel];
        prefetch_after(self.simd, std::slice::from_ref(panel));
        self.write(panel, first_pixel, sums, output);
    }

    /// As [`Finisher::finish`], where each channel's input has one of these `scales`.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub(super) unsafe fn finish_scaled(
        &self,
        panel: usize,
        scales: [S::Floats; 2],
        first_pixel: usize,
        sums: &[Pair<S>],
        output: &Destination<'_>,
    ) {
        let panel = &self.panels[panel];
        prefetch_after(self.simd, std::slice::from_ref(panel));
        let multipliers = each!(2, |half| self
            .simd
            .mul_floats(panel.multipliers[half], scales[half]));
        self.write(
            &Panel {
                multipliers,
                ..*panel
            },
            first_pixel,
            sums,
            output,
        );
    }

    /// The caller has these outputs alone.
    fn write(
        &self,
        panel: &Panel<S>,
        first_pixel: usize,
        sums: &[Pair<S>],
        output: &Destination<'_>,
    ) {
        let (channels, mut pixel, mut rest) = (self.channels, first_pixel, sums);
        while !rest.is_empty() {
            let (scales, len) = self.scales(output, pixel..pixel + rest.len());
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

/// [`Clamp::apply`] on every lane.
#[inline(always)]
pub(super) fn clamp_vector<S: Simd>(simd: S, clamp: Clamp, values: S::Floats) -> S::Floats {
    let bounded = simd.lesser(
        simd.splat_float(clamp.max),
        simd.greater(simd.splat_float(clamp.min), values),
    );
    simd.add_floats(bounded, simd.splat_float(0.0))
}
