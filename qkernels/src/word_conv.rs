//! Convolution of 16-bit inputs, which are scaled at run time.

use std::borrow::Cow;

use crate::contract::ROUNDER;
use crate::error::{Error, check_length, require};
use crate::{ConvShape, Epilogue, Hints, Image, Output, RowScales, Window, Workers};

/// The largest magnitude of a 16-bit operand. Two of them still add up to a word, which one way to
/// multiply needs.
pub const LARGEST_WORD: u16 = 16383;

/// The inputs that share a scale. All that meet in one sum do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// One image of the batch.
    Sample,
    /// One pixel, where the window is [`Window::POINT`].
    Pixel,
    /// One channel of one image, where each channel is filtered alone.
    Channel,
}

/// The weights of a [`WordConv`], in whichever type the caller has them.
#[derive(Clone, Copy, Debug)]
pub enum WordWeights<'a> {
    /// Of 8 bits.
    Bytes(&'a [i8]),
    /// Of up to 15.
    Words(&'a [i16]),
}

impl<'a> WordWeights<'a> {
    /// All of them as words.
    pub fn words(self) -> Cow<'a, [i16]> {
        match self {
            Self::Bytes(bytes) => bytes.iter().map(|&byte| i16::from(byte)).collect(),
            Self::Words(words) => words.into(),
        }
    }

    fn len(self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Words(words) => words.len(),
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub(crate) fn fit_bytes(self) -> bool {
        match self {
            Self::Bytes(_) => true,
            Self::Words(words) => words.iter().all(|&word| i8::try_from(word).is_ok()),
        }
    }

    /// The largest magnitude in a channel of `depth` weights, and the sum of them all.
    fn magnitudes(self, channel: usize, depth: usize) -> (u16, u64) {
        fn of<T: Copy + Into<i16>>(weights: &[T]) -> (u16, u64) {
            let sizes = || weights.iter().map(|&weight| weight.into().unsigned_abs());
            (sizes().fold(0, u16::max), sizes().map(u64::from).sum())
        }
        match self {
            Self::Bytes(bytes) => of(&bytes[channel * depth..][..depth]),
            Self::Words(words) => of(&words[channel * depth..][..depth]),
        }
    }
}

/// An integer convolution that takes real inputs, and rounds them to words itself.
///
/// An input `x` with the scale `s` becomes `round_ties_even(x * (1 / s))`. Output channel `c` is the exact
/// `sum = Σ word * w`, then [`rescale`](crate::rescale)`(sum, multipliers[c] * s, offsets[c])`, then the epilogue.
#[derive(Clone, Debug)]
pub struct WordConv<'a> {
    /// The sizes.
    pub shape: ConvShape,
    /// The weights, less their zero points.
    pub weights: WordWeights<'a>,
    /// The inputs that share a scale.
    pub sharing: Sharing,
    /// The largest magnitude that the scales give an input.
    pub limit: u16,
    /// One multiplier for each output channel.
    pub multipliers: &'a [f32],
    /// One float bias for each output channel, in the units of the result.
    pub offsets: &'a [f32],
    /// What becomes of the result. It cannot be [`Epilogue::Add`].
    pub epilogue: Epilogue,
    /// What to optimize for.
    pub hints: Hints,
}

/// A [`WordConv`] with packed weights.
pub trait WordConvKernel: Send + Sync {
    /// The algorithm, for profiles.
    fn name(&self) -> &'static str;

    /// Convolves `input`, which has the sizes `image`. `scales` are those that
    /// [`word_scales`](crate::VectorKernels::word_scales) gives for it at the layer's limit; with others the results are unspecified.
    fn run(
        &self,
        image: Image,
        input: &[f32],
        scales: &[f32],
        output: Output<'_>,
        workers: &mut dyn Workers,
    );

    /// As [`IntConvKernel::read_filter`](crate::IntConvKernel::read_filter).
    fn read_filter(&self, _output: usize, _weights: &mut [f32]) -> bool {
        false
    }

    /// A kernel with the same results whose input is channels-first, if that is the faster.
    fn on_planes(&self) -> Option<&dyn WordConvKernel> {
        None
    }
}

impl WordConv<'_> {
    /// Checks the lengths, and that no input can take a sum beyond 32 bits.
    pub fn check(&self) -> Result<(), Error> {
        let shape = &self.shape;
        shape.check(self.weights.len())?;
        check_length("the multipliers", self.multipliers.len(), shape.outputs)?;
        check_length("the offsets", self.offsets.len(), shape.outputs)?;
        let shares = match self.sharing {
            Sharing::Sample => true,
            Sharing::Pixel => shape.window == Window::POINT,
            Sharing::Channel => shape.groups == shape.inputs && shape.groups == shape.outputs,
        };
        require(shares, "the inputs of each sum must share a scale")?;
        require(
            !matches!(self.epilogue, Epilogue::Add { .. }),
            "run-time scales cannot go with an addition of bytes",
        )?;
        let of_channel = |channel| self.weights.magnitudes(channel, shape.depth());
        let (largest, totals): (Vec<_>, Vec<_>) = (0..shape.outputs).map(of_channel).unzip();
        require(
            self.limit > 0 && largest.into_iter().fold(self.limit, u16::max) <= LARGEST_WORD,
            "the limit must be positive, and it and the weights at most 16383",
        )?;
        let overflows = |&total: &u64| total * u64::from(self.limit) > i32::MAX as u64;
        match totals.iter().position(overflows) {
            Some(channel) => Err(Error::Overflow { channel }),
            None => Ok(()),
        }
    }
}

impl Sharing {
    /// The input as `[groups, len, inner]`, where each of the `groups * inner` scales covers the middle axis.
    pub fn axes(self, image: Image) -> [usize; 3] {
        let area = image.height * image.width;
        match self {
            Self::Sample => [image.batch, area * image.channels, 1],
            Self::Pixel => [image.pixels(), image.channels, 1],
            Self::Channel => [image.batch, area, image.channels],
        }
    }

    /// The scales as those of a result's pixels, after checking their number. By channel they are not.
    pub(crate) fn rows(self, [image, result]: [Image; 2], scales: &[f32]) -> Option<RowScales<'_>> {
        let [groups, _, inner] = self.axes(image);
        assert_eq!(scales.len(), groups * inner, "the number of scales");
        let pixels = match self {
            Self::Sample => result.height * result.width,
            Self::Pixel => 1,
            Self::Channel => return None,
        };
        Some(RowScales {
            scales,
            zero_points: None,
            pixels,
        })
    }
}

/// The scale that takes the magnitude `peak` to `limit`.
#[inline(always)]
pub(crate) fn scale_of_peak(peak: f32, limit: u16) -> f32 {
    // Dead channels are common, and the least scale would make their multipliers denormal, which is slow.
    if peak == 0.0 {
        1.0
    } else {
        crate::dynamic::word_scale(peak, limit.into())
    }
}

/// The word of `value`. Where the scale is NaN, so is the result, whatever this gives.
pub(crate) fn to_word(value: f32, scale: f32) -> i16 {
    (value * (1.0 / scale) + ROUNDER).to_bits() as i16
}
