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

/// A function of two operands of one type: f32, i32 or i64 unless it says otherwise.
///
/// Integers wrap around, and an integer divided by 0 gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`; integers round towards 0.
    Div,
    /// `a - floor(a / b) * b`, which has the sign of `b`.
    Remainder,
    /// The smaller; NaN if either is.
    Min,
    /// The larger; NaN if either is.
    Max,
    /// `a` to the power `b`, in f32.
    Pow,
    /// `a` where it is positive, and else `a * b`, in f32.
    Prelu,
    /// Both, of bools.
    And,
    /// Either, of bools.
    Or,
}

/// A comparison of f32, i32 or i64; bools can be equal or not. "Greater" swaps the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    /// `a == b`.
    Equal,
    /// `a != b`, which alone holds for NaN.
    NotEqual,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
}

/// How many elements of f32, i32 or i64 become one. None at all give the neutral element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The smallest, or NaN if there is one. Of bools, whether all hold.
    Min,
    /// The largest, or NaN if there is one. Of bools, whether any holds.
    Max,
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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
    /// The error function.
    Erf,
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The whole number below.
    Floor,
    /// The nearest whole number; a tie goes to the even one.
    Round,
    /// `log(1 + exp(x))`, without overflow.
    Softplus,
    /// `x` where it is positive, and else this factor times `exp(x) - 1`.
    Elu(f32),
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
