//! What describes a convolution or a linear layer to a backend.

use crate::error::{Error, check_length, require};
use crate::{Activation, Clamp, Dequantizer, Grid, Image, Quantizer, Table, Window};

/// The sizes of a convolution that do not depend on the image.
///
/// Weights are in PyTorch's order: output channel, input channel of the group, row, column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvShape {
    /// The input channels of all groups.
    pub inputs: usize,
    /// The output channels of all groups.
    pub outputs: usize,
    /// The number of groups.
    pub groups: usize,
    /// The window. Padding is real zero.
    pub window: Window,
}

impl ConvShape {
    /// A linear layer.
    pub fn linear(inputs: usize, outputs: usize) -> Self {
        Self {
            inputs,
            outputs,
            groups: 1,
            window: Window::POINT,
        }
    }

    /// The products in each output.
    pub fn depth(&self) -> usize {
        self.group_inputs().saturating_mul(self.window.taps())
    }

    /// The sizes of the result.
    pub fn output(&self, input: Image) -> Image {
        let [height, width] =
            [0, 1].map(|axis| self.window.outputs(axis, input.size()[axis], false));
        Image {
            batch: input.batch,
            height,
            width,
            channels: self.outputs,
        }
    }

    #[inline]
    pub(crate) fn group_inputs(&self) -> usize {
        self.inputs / self.groups
    }

    /// Whether each of several channels is filtered alone.
    pub(crate) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.inputs && self.groups == self.outputs
    }

    pub(crate) fn group_outputs(&self) -> usize {
        self.outputs / self.groups
    }

    /// Reorders one output channel's weights by tap and then by input channel, as its inputs lie.
    pub(crate) fn order_by_tap<T: Copy, U>(
        &self,
        weights: &[T],
        ordered: &mut [U],
        convert: impl Fn(T) -> U,
    ) {
        let taps = self.window.taps();
        if taps == 1 {
            return ordered
                .iter_mut()
                .zip(weights)
                .for_each(|(target, &weight)| *target = convert(weight));
        }
        for (tap, ordered) in ordered.chunks_exact_mut(self.group_inputs()).enumerate() {
            for (target, filter) in ordered.iter_mut().zip(weights.chunks_exact(taps)) {
                *target = convert(filter[tap]);
            }
        }
    }

    pub(crate) fn check(&self, weights: usize) -> Result<(), Error> {
        let divides = |channels: usize| self.groups > 0 && channels.is_multiple_of(self.groups);
        require(
            divides(self.inputs) && divides(self.outputs),
            "the groups must divide the input and the output channels",
        )?;
        require(
            self.window.is_valid(),
            "a window's sizes, strides and dilations must be from 1 to 2^24",
        )?;
        check_length(
            "the weight",
            weights,
            self.depth().saturating_mul(self.outputs),
        )
    }

    /// The sizes of the result, after checking the lengths of a run's slices.
    pub(crate) fn checked_output(&self, image: Image, input: usize, output: usize) -> Image {
        let result = self.output(image);
        assert_eq!(image.channels, self.inputs, "the input's channels");
        assert_eq!(input, image.elements(), "the input's length");
        assert_eq!(output, result.elements(), "the output's length");
        result
    }
}

/// An integer convolution.
///
/// Output channel `c` is the exact `sum = bias[c] + Σ (x - input_zero_point) * (w - weight_zero_points[c])`,
/// then [`rescale`](crate::rescale)`(sum, multipliers[c], offsets[c])`, then the epilogue.
#[derive(Clone, Debug)]
pub struct IntConv<'a> {
    /// The sizes.
    pub shape: ConvShape,
    /// The weights. Unsigned ones are given less 128, with their zero points.
    pub weights: &'a [i8],
    /// One zero point for each output channel.
    pub weight_zero_points: &'a [i8],
    /// The input byte that means zero.
    pub input_zero_point: u8,
    /// One integer bias for each output channel.
    pub bias: &'a [i32],
    /// One multiplier for each output channel.
    pub multipliers: &'a [f32],
    /// One float bias for each output channel, in the units of the result.
    pub offsets: &'a [f32],
    /// What becomes of the result.
    pub epilogue: Epilogue,
    /// What guides the choice of an algorithm.
    pub hints: Hints,
}

/// What guides the choice of an integer convolution's algorithm. No hint changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hints {
    /// The input that the kernel should be fastest on. It runs on any.
    pub typical_input: Image,
    /// Whether to avoid algorithms that enlarge the weights, as suits a layer that may also run on a single row.
    pub compact: bool,
    /// Whether each row of inputs is expected to span all bytes, as it does at a scale of its own.
    pub fills_range: bool,
}

impl Hints {
    /// Asks for the fastest algorithm on `typical_input`.
    pub fn new(typical_input: Image) -> Self {
        Self {
            typical_input,
            compact: false,
            fills_range: false,
        }
    }

    /// The same hints with this value of [`compact`](Self::compact).
    #[must_use]
    pub fn with_compact(self, compact: bool) -> Self {
        Self { compact, ..self }
    }

    /// The same hints with this value of [`fills_range`](Self::fills_range).
    #[must_use]
    pub fn with_fills_range(self, fills_range: bool) -> Self {
        Self {
            fills_range,
            ..self
        }
    }
}

/// What an integer convolution does with each rescaled sum.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Epilogue {
    /// The result is in steps of the output's scale: round it, then look it up.
    Bytes {
        /// The output's grid, narrowed by any clamp.
        grid: Grid,
        /// Unary operators that follow.
        table: Option<Box<Table>>,
    },
    /// The result is real, and stays so.
    Floats(Clamp),
    /// The result is real, and goes through a function.
    Activated(Activation),
    /// Add a second 8-bit tensor, quantize the sum, then look it up.
    Add {
        /// Where the result is in steps: the grid that it is first rounded to, and that grid's scale.
        rounded: Option<(Grid, f32)>,
        /// The meaning of the second tensor.
        addend: Dequantizer,
        /// The quantizer of the sum.
        sum: Quantizer,
        /// Unary operators that follow.
        table: Option<Box<Table>>,
    },
}

/// Where an integer convolution writes. It is of the type that its [`Epilogue`] gives.
#[derive(Debug)]
pub enum Output<'a> {
    /// Bytes.
    Bytes(&'a mut [u8]),
    /// Real values.
    Floats(&'a mut [f32]),
    /// Real values, with `addend` added before the clamp or after the activation.
    FloatAdd {
        /// The second tensor, of the output's sizes.
        addend: &'a [f32],
        /// The result.
        sum: &'a mut [f32],
    },
    /// Bytes, after adding `addend`.
    Add {
        /// The second tensor, of the output's sizes.
        addend: &'a [u8],
        /// The result.
        sum: &'a mut [u8],
    },
}

impl Output<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Floats(floats) => floats.len(),
            Self::FloatAdd { addend, sum } => {
                assert_eq!(addend.len(), sum.len(), "the addend's length");
                sum.len()
            }
            Self::Add { addend, sum } => {
                assert_eq!(addend.len(), sum.len(), "the addend's length");
                sum.len()
            }
        }
    }
}

impl IntConv<'_> {
    /// Checks the lengths, and that no input can take a sum beyond 32 bits.
    pub fn check(&self) -> Result<(), Error> {
        let outputs = self.shape.outputs;
        self.shape.check(self.weights.len())?;
        check_length(
            "the weight's zero points",
            self.weight_zero_points.len(),
            outputs,
        )?;
        check_length("the integer bias", self.bias.len(), outputs)?;
        check_length("the multipliers", self.multipliers.len(), outputs)?;
        check_length("the offsets", self.offsets.len(), outputs)?;
        let reach = u64::from(self.input_zero_point.max(255 - self.input_zero_point));
        let fits = |channel: usize, magnitude: u64| {
            reach * magnitude + u64::from(self.bias[channel].unsigned_abs()) <= i32::MAX as u64
        };
        let most = 255 * self.shape.depth() as u64;
        match (0..outputs)
            .find(|&channel| !fits(channel, most) && !fits(channel, self.magnitude(channel)))
        {
            Some(channel) => Err(Error::Overflow { channel }),
            None => Ok(()),
        }
    }

    /// The weights of an output channel, less their zero point.
    pub(crate) fn centred(&self, channel: usize) -> impl Iterator<Item = i16> {
        let (depth, zero) = (
            self.shape.depth(),
            i16::from(self.weight_zero_points[channel]),
        );
        self.weights[channel * depth..][..depth]
            .iter()
            .map(move |&weight| i16::from(weight) - zero)
    }

    /// Whether an output channel's centred weights fit signed bytes.
    pub(crate) fn fits_bytes(&self, channel: usize) -> bool {
        self.weight_zero_points[channel] == 0
            || (self.centred(channel))
                .fold(true, |fits, weight| fits & (-128..128).contains(&weight))
    }

    /// The sum of the magnitudes of an output channel's centred weights.
    pub(crate) fn magnitude(&self, channel: usize) -> u64 {
        self.centred(channel)
            .map(|weight| u64::from(weight.unsigned_abs()))
            .sum()
    }
}

/// A float convolution.
///
/// Each output starts at +0 and adds its rounded products one by one: by row, then column, then input
/// channel, padding included. The bias comes last, then the clamp.
#[derive(Clone, Debug)]
pub struct FloatConv<'a> {
    /// The sizes.
    pub shape: ConvShape,
    /// The weights.
    pub weights: &'a [f32],
    /// One bias for each output channel.
    pub bias: &'a [f32],
    /// The bounds on the result.
    pub clamp: Clamp,
}

impl FloatConv<'_> {
    /// Checks the lengths.
    pub fn check(&self) -> Result<(), Error> {
        self.shape.check(self.weights.len())?;
        check_length("the bias", self.bias.len(), self.shape.outputs)
    }
}
