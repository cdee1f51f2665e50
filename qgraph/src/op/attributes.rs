//! The settings that operators carry.

use serde::{Deserialize, Serialize};

/// A convolution's geometry. Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv {
    /// The distance between windows.
    pub stride: Vec<usize>,
    /// The distance between a window's taps.
    pub dilation: Vec<usize>,
    /// Zeros added in front.
    pub pad_before: Vec<usize>,
    /// Zeros added behind.
    pub pad_after: Vec<usize>,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl Conv {
    /// One group and no dilation, with the same stride and padding on all `axes` spatial axes.
    pub fn uniform(axes: usize, stride: usize, pad: usize) -> Self {
        Self {
            stride: vec![stride; axes],
            dilation: vec![1; axes],
            pad_before: vec![pad; axes],
            pad_after: vec![pad; axes],
            groups: 1,
        }
    }
}

/// Pooling windows over `x[n, c, ..]`. Each list has one entry for each of one or two spatial axes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The number of taps.
    pub kernel: Vec<usize>,
    /// The distance between windows.
    pub stride: Vec<usize>,
    /// The distance between a window's taps.
    pub dilation: Vec<usize>,
    /// Padding in front.
    pub pad_before: Vec<usize>,
    /// Padding behind.
    pub pad_after: Vec<usize>,
    /// Whether a last, partial window counts, provided that it starts before the padding behind.
    pub ceil_mode: bool,
}

impl Pool {
    /// Whole windows without dilation, alike on all `axes` spatial axes.
    pub fn uniform(axes: usize, kernel: usize, stride: usize, pad: usize) -> Self {
        let Conv {
            stride,
            dilation,
            pad_before,
            pad_after,
            ..
        } = Conv::uniform(axes, stride, pad);
        Self {
            kernel: vec![kernel; axes],
            stride,
            dilation,
            pad_before,
            pad_after,
            ceil_mode: false,
        }
    }
}

/// Arithmetic on two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * clamp(x + 3, 0, 6) / 6`.
    Hardswish,
    /// `clamp(x + 3, 0, 6) / 6`.
    Hardsigmoid,
    /// GELU by the error function.
    Gelu,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f32),
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// `e` to the power `x`.
    Exp,
    /// The square root.
    Sqrt,
}

/// Limits on a real value; an open side is infinite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clamp {
    /// The lower limit.
    #[serde(with = "any_float")]
    pub min: f32,
    /// The upper limit, not below `min`.
    #[serde(with = "any_float")]
    pub max: f32,
}

impl Clamp {
    /// No limit.
    pub const NONE: Self = Self {
        min: f32::NEG_INFINITY,
        max: f32::INFINITY,
    };
    /// `max(x, 0)`.
    pub const RELU: Self = Self {
        min: 0.0,
        max: f32::INFINITY,
    };
    /// `min(max(x, 0), 6)`.
    pub const RELU6: Self = Self { min: 0.0, max: 6.0 };

    pub(crate) fn for_kernels(self) -> qkernels::Clamp {
        qkernels::Clamp {
            min: self.min,
            max: self.max,
        }
    }

    /// The one clamp that does `first`, if there is one, and then `next`.
    pub(crate) fn chain(first: Option<Self>, next: Self) -> Self {
        let (first, next) = (first.unwrap_or(Self::NONE), next.for_kernels());
        Self {
            min: next.apply(first.min),
            max: next.apply(first.max),
        }
    }
}

/// JSON has no infinity, so such a value is stored as text.
pub(super) mod any_float {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f32, serializer: S) -> Result<S::Ok, S::Error> {
        if value.is_finite() {
            serializer.serialize_f64(f64::from(*value))
        } else {
            serializer.collect_str(value)
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f32, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a float is a number, \"inf\" or \"-inf\"")]
        enum Stored {
            Number(f64),
            Text(String),
        }
        match Stored::deserialize(deserializer)? {
            Stored::Number(number) => Ok(number as f32),
            Stored::Text(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}
