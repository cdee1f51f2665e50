use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, invalid};
use crate::{DType, Dim, Rounding};

/// A grid of integer codes: code `q` stands for `(q - zero_point) * scale`.
///
/// It is checked when a node that carries it joins a graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quantization {
    /// One scale, or one for each position along `axis`.
    pub scales: Vec<f64>,
    /// As many zero points as scales.
    pub zero_points: Vec<i32>,
    /// The axis of the channels, if each has its own scale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub axis: Option<usize>,
    /// The lowest code.
    pub qmin: i32,
    /// The highest code.
    pub qmax: i32,
    /// The type of the codes: i8 or u8, or i32 for a bias.
    pub dtype: DType,
    /// The rule for quantizing.
    pub rounding: Rounding,
}

impl Quantization {
    /// One scale for a whole tensor, over the whole range of `dtype`, with PyTorch's rule.
    pub fn per_tensor(dtype: DType, scale: f64, zero_point: i32) -> Self {
        Self {
            axis: None,
            ..Self::per_channel(dtype, 0, vec![scale], vec![zero_point])
        }
    }

    /// One scale for each channel, over the whole range of `dtype`, with PyTorch's rule.
    pub fn per_channel(dtype: DType, axis: usize, scales: Vec<f64>, zero_points: Vec<i32>) -> Self {
        let (qmin, qmax) = code_range(dtype).unwrap_or_default();
        Self {
            scales,
            zero_points,
            axis: Some(axis),
            qmin,
            qmax,
            dtype,
            rounding: Rounding::PyTorch,
        }
    }

    /// The same with codes limited to `qmin..=qmax`.
    pub fn with_range(self, qmin: i32, qmax: i32) -> Self {
        Self { qmin, qmax, ..self }
    }

    /// The same with another rule.
    pub fn with_rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// The scale and zero point of a channel; any channel will do for a per-tensor grid.
    ///
    /// # Panics
    /// If there is no such channel.
    pub fn channel(&self, channel: usize) -> (f64, i32) {
        let index = if self.axis.is_some() { channel } else { 0 };
        (self.scales[index], self.zero_points[index])
    }

    /// Whether this is one 8-bit grid for a whole tensor, as kernels want for activations.
    #[doc(hidden)]
    pub fn suits_activations(&self) -> bool {
        self.axis.is_none() && self.dtype.size() == 1
    }

    pub(crate) fn check(&self, shape: &[Dim]) -> Result<()> {
        let Self {
            qmin, qmax, dtype, ..
        } = *self;
        let (low, high) = code_range(dtype)
            .ok_or_else(|| invalid!("quantized values must be i8, u8 or i32, not {dtype}"))?;
        ensure!(
            low <= qmin && qmin <= qmax && qmax <= high,
            "the codes {qmin} to {qmax} are not a range of {dtype}"
        );
        let channels = match self.axis {
            None => &Dim::number(1),
            Some(axis) => shape.get(axis).ok_or_else(|| {
                invalid!("the channel axis {axis} is outside the shape {shape:?}")
            })?,
        };
        let (scales, zero_points) = (self.scales.len(), self.zero_points.len());
        ensure!(
            channels.size() == Some(scales) && zero_points == scales,
            "there are {scales} scales and {zero_points} zero points, but {channels} of each are needed"
        );
        for &scale in &self.scales {
            ensure!(
                scale as f32 > 0.0 && (scale as f32).is_finite(),
                "the scale {scale:?} is not a positive, finite f32"
            );
        }
        for zero_point in &self.zero_points {
            ensure!(
                (low..=high).contains(zero_point),
                "the zero point {zero_point} does not fit {dtype}"
            );
        }
        Ok(())
    }
}

/// The lowest and highest value of a type that can hold codes.
pub(crate) fn code_range(dtype: DType) -> Option<(i32, i32)> {
    match dtype {
        DType::I8 => Some((-128, 127)),
        DType::U8 => Some((0, 255)),
        DType::I32 => Some((i32::MIN, i32::MAX)),
        DType::F32 | DType::I64 | DType::Bool => None,
    }
}
