//! PyTorch's `quantized_decomposed` quantize and dequantize operators, on slices.

use std::ops::RangeInclusive;

use crate::error::{Error, check_length, require};
use crate::portable::Portable;
use crate::tiled::{dequantize_slice, quantize_slice};
use crate::{Code, Dequantizer, Grid, Quantizer, Rounding};

/// Quantizes with one scale, as `quantized_decomposed.quantize_per_tensor` does.
///
/// ```
/// let mut codes = [0i8; 4];
/// qkernels::quantize_per_tensor(&[0.5, 1.5, 2.5, 1e9], 1.0, 0, -128..=127, &mut codes)?;
/// assert_eq!(codes, [0, 2, 2, 127]);
/// # Ok::<(), qkernels::Error>(())
/// ```
pub fn quantize_per_tensor<T: Code>(
    input: &[f32],
    scale: f64,
    zero_point: T,
    range: RangeInclusive<T>,
    output: &mut [T],
) -> Result<(), Error> {
    let _environment = crate::FloatEnvironment::standard();
    check_length("the output", output.len(), input.len())?;
    check_parameters(&[scale], &range)?;
    let quantizer = Quantizer::new(scale, zero_point, range, Rounding::PyTorch);
    quantize_slice(
        Portable,
        &quantizer,
        input,
        T::ZERO_BYTE,
        bytemuck::cast_slice_mut(output),
    );
    Ok(())
}

/// Dequantizes with one scale, as `quantized_decomposed.dequantize_per_tensor` does.
pub fn dequantize_per_tensor<T: Code>(
    input: &[T],
    scale: f64,
    zero_point: T,
    output: &mut [f32],
) -> Result<(), Error> {
    let _environment = crate::FloatEnvironment::standard();
    check_length("the output", output.len(), input.len())?;
    let dequantizer = Dequantizer::new(scale, zero_point);
    dequantize_slice(
        Portable,
        &dequantizer,
        bytemuck::cast_slice(input),
        T::ZERO_BYTE,
        output,
    );
    Ok(())
}

/// The type of per-channel scales, `f32` or `f64`. PyTorch computes in that type.
pub trait Scale: Copy + Into<f64> + sealed::Arithmetic {}

impl Scale for f32 {}
impl Scale for f64 {}

mod sealed {
    pub trait Arithmetic {
        fn reciprocal(self) -> Self;
        /// `value * self`, to be rounded to an integer.
        fn steps(self, value: f32) -> f32;
        fn times(self, steps: i32) -> f32;
    }

    impl Arithmetic for f32 {
        fn reciprocal(self) -> Self {
            1.0 / self
        }
        fn steps(self, value: f32) -> f32 {
            value * self
        }
        fn times(self, steps: i32) -> f32 {
            steps as f32 * self
        }
    }

    impl Arithmetic for f64 {
        fn reciprocal(self) -> Self {
            1.0 / self
        }
        fn steps(self, value: f32) -> f32 {
            // Narrowing first could move a value onto a tie.
            (f64::from(value) * self).round_ties_even() as f32
        }
        fn times(self, steps: i32) -> f32 {
            (f64::from(steps) * self) as f32
        }
    }
}

/// A scale and a zero point for each index along one axis of a row-major tensor.
#[derive(Clone, Copy, Debug)]
pub struct PerChannel<'a, T, S> {
    /// The tensor's sizes.
    pub shape: &'a [usize],
    /// The axis of the channels.
    pub axis: usize,
    /// One scale for each channel.
    pub scales: &'a [S],
    /// One zero point for each channel.
    pub zero_points: &'a [T],
}

impl<T: Code, S: Scale> PerChannel<'_, T, S> {
    /// Calls `convert` on each run of elements that share a channel.
    fn for_each_run<A, B>(
        &self,
        input: &[A],
        output: &mut [B],
        convert: impl Fn(&[A], S, T, &mut [B]),
    ) -> Result<(), Error> {
        require(
            self.axis < self.shape.len(),
            "the axis must be below the tensor's rank",
        )?;
        let product = |sizes: &[usize]| {
            sizes
                .iter()
                .fold(1usize, |product, &size| product.saturating_mul(size))
        };
        check_length("the input", input.len(), product(self.shape))?;
        check_length("the output", output.len(), input.len())?;
        check_length("the scales", self.scales.len(), self.shape[self.axis])?;
        check_length("the zero points", self.zero_points.len(), self.scales.len())?;
        let run = product(&self.shape[self.axis + 1..]).max(1);
        let channels = self.scales.iter().zip(self.zero_points).cycle();
        for ((input, output), (&scale, &zero_point)) in
            input.chunks(run).zip(output.chunks_mut(run)).zip(channels)
        {
            convert(input, scale, zero_point, output);
        }
        Ok(())
    }
}

/// Quantizes by channel, as `quantized_decomposed.quantize_per_channel` does.
pub fn quantize_per_channel<T: Code, S: Scale>(
    input: &[f32],
    channels: &PerChannel<'_, T, S>,
    range: RangeInclusive<T>,
    output: &mut [T],
) -> Result<(), Error> {
    let _environment = crate::FloatEnvironment::standard();
    check_parameters(channels.scales, &range)?;
    channels.for_each_run(input, output, |input, scale, zero_point, output| {
        let (factor, grid) = (scale.reciprocal(), Grid::new(zero_point, range.clone()));
        for (code, &value) in output.iter_mut().zip(input) {
            let steps = factor.steps(value);
            *code = if steps.is_nan() {
                T::default()
            } else {
                T::from_byte(grid.round(steps))
            };
        }
    })
}

/// Dequantizes by channel, as `quantized_decomposed.dequantize_per_channel` does.
pub fn dequantize_per_channel<T: Code, S: Scale>(
    input: &[T],
    channels: &PerChannel<'_, T, S>,
    output: &mut [f32],
) -> Result<(), Error> {
    let _environment = crate::FloatEnvironment::standard();
    channels.for_each_run(input, output, |input, scale, zero_point, output| {
        for (value, &code) in output.iter_mut().zip(input) {
            *value = scale.times(code.into() - zero_point.into());
        }
    })
}

fn check_parameters<T: Code, S: Scale>(
    scales: &[S],
    range: &RangeInclusive<T>,
) -> Result<(), Error> {
    let usable = |scale: f64| scale > 0.0 && scale.is_finite();
    require(
        scales.iter().all(|&scale| usable(scale.into())),
        "a scale must be positive and finite",
    )?;
    require(range.start() <= range.end(), "qmin must not be above qmax")
}
