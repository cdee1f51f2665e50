//! The numeric contract in plain scalar Rust. Every backend gives these bits.

use std::ops::RangeInclusive;

/// 1.5 * 2^23, whose last bit is worth 1. Adding it rounds a small float to an integer, ties to even,
/// and leaves that integer in the last bits.
pub const ROUNDER: f32 = 12_582_912.0;

mod sealed {
    pub trait Sealed {}
    impl Sealed for i8 {}
    impl Sealed for u8 {}
}

/// An 8-bit quantized value: `i8` or `u8`.
///
/// Kernels see both as *bytes*: a `u8` as it is, and an `i8` plus 128.
pub trait Code: sealed::Sealed + bytemuck::Pod + Ord + Into<i32> + Default {
    /// The byte of code 0. Exclusive-or with it turns a code's bits into its byte, and back.
    const ZERO_BYTE: u8;

    /// The byte that stands for this code.
    fn to_byte(self) -> u8 {
        bytemuck::cast::<Self, u8>(self) ^ Self::ZERO_BYTE
    }

    /// The code that a byte stands for.
    fn from_byte(byte: u8) -> Self {
        bytemuck::cast(byte ^ Self::ZERO_BYTE)
    }
}

impl Code for u8 {
    const ZERO_BYTE: u8 = 0;
}

impl Code for i8 {
    const ZERO_BYTE: u8 = 128;
}

/// How a real value is divided by its scale. The two rules differ next to ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum Rounding {
    /// Multiply by `1 / scale`, taken in `f64` and rounded to `f32`.
    PyTorch,
    /// Divide by the scale in `f32`.
    Onnx,
}

/// The bytes that a result may take, and the one among all bytes that means zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    zero_point: u8,
    min: u8,
    max: u8,
}

impl Grid {
    /// All bytes, counted from zero.
    pub(crate) const UNSIGNED: Self = Self {
        zero_point: 0,
        min: 0,
        max: 255,
    };

    /// A grid over `range`. A reversed range gives its end for every value, as `torch.clamp` does.
    pub fn new<T: Code>(zero_point: T, range: RangeInclusive<T>) -> Self {
        let max = range.end().to_byte();
        Self {
            zero_point: zero_point.to_byte(),
            min: range.start().to_byte().min(max),
            max,
        }
    }

    /// The byte that means zero.
    #[inline]
    pub fn zero_point(self) -> u8 {
        self.zero_point
    }

    /// The lowest byte.
    #[inline]
    pub fn min(self) -> u8 {
        self.min
    }

    /// The highest byte.
    #[inline]
    pub fn max(self) -> u8 {
        self.max
    }

    /// `clamp(round_ties_even(steps) + zero_point)`. NaN gives the lowest byte.
    pub fn round(self, steps: f32) -> u8 {
        let byte = steps.round_ties_even() + f32::from(self.zero_point);
        byte.max(f32::from(self.min)).min(f32::from(self.max)) as u8
    }

    /// The lowest and highest number of steps from zero.
    #[inline]
    pub fn steps(self) -> [f32; 2] {
        [self.min, self.max].map(|byte| f32::from(byte) - f32::from(self.zero_point))
    }
}

/// Turns real values into bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantizer {
    /// The multiplier or the divisor, by the rule.
    pub(crate) factor: f32,
    pub(crate) rule: Rounding,
    pub(crate) grid: Grid,
    pub(crate) nan: u8,
}

impl Quantizer {
    /// A quantizer to codes of type `T`. NaN gives code 0, as in PyTorch.
    pub fn new<T: Code>(
        scale: f64,
        zero_point: T,
        range: RangeInclusive<T>,
        rule: Rounding,
    ) -> Self {
        let factor = match rule {
            Rounding::PyTorch => (1.0 / scale) as f32,
            Rounding::Onnx => scale as f32,
        };
        Self {
            factor,
            rule,
            grid: Grid::new(zero_point, range),
            nan: T::ZERO_BYTE,
        }
    }

    /// The quantizer that gives the bits of `clamp` followed by this one, for a positive scale.
    pub fn after(self, clamp: Clamp) -> Self {
        let byte = |bound: f32, open: u8| {
            if bound.is_infinite() {
                open
            } else {
                self.quantize(bound)
            }
        };
        let max = byte(
            clamp.max,
            if clamp.max > 0.0 {
                self.grid.max
            } else {
                self.grid.min
            },
        );
        let min = byte(
            clamp.min,
            if clamp.min < 0.0 {
                self.grid.min
            } else {
                self.grid.max
            },
        );
        Self {
            grid: Grid::new(self.grid.zero_point, min..=max),
            ..self
        }
    }

    /// The bytes that this quantizer gives.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// Whether only NaN gives a number of steps that is NaN.
    pub(crate) fn keeps_numbers(&self) -> bool {
        self.factor.is_finite() && self.factor != 0.0
    }

    /// The byte of one value.
    pub fn quantize(&self, value: f32) -> u8 {
        let steps = match self.rule {
            Rounding::PyTorch => value * self.factor,
            Rounding::Onnx => value / self.factor,
        };
        if steps.is_nan() {
            self.nan
        } else {
            self.grid.round(steps)
        }
    }
}

/// Turns bytes into real values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dequantizer {
    #[doc(hidden)]
    pub scale: f32,
    #[doc(hidden)]
    pub zero_point: u8,
}

impl Dequantizer {
    /// A dequantizer from codes of type `T`.
    pub fn new<T: Code>(scale: f64, zero_point: T) -> Self {
        Self {
            scale: scale as f32,
            zero_point: zero_point.to_byte(),
        }
    }

    /// Whether every byte has a finite value.
    pub(crate) fn stays_finite(&self) -> bool {
        (255.0 * self.scale).is_finite()
    }

    /// The value of one byte.
    #[inline]
    pub fn dequantize(&self, byte: u8) -> f32 {
        (f32::from(byte) - f32::from(self.zero_point)) * self.scale
    }
}

/// Bounds on a real value, as in ReLU and hardtanh.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct Clamp {
    /// The lower bound, or minus infinity.
    #[cfg_attr(feature = "serde", serde(with = "crate::float::stored"))]
    pub min: f32,
    /// The upper bound, or infinity. It wins where the bounds cross.
    #[cfg_attr(feature = "serde", serde(with = "crate::float::stored"))]
    pub max: f32,
}

impl Clamp {
    /// No bounds.
    pub const NONE: Self = Self {
        min: f32::NEG_INFINITY,
        max: f32::INFINITY,
    };

    /// `max(x, 0)`.
    pub const RELU: Self = Self {
        min: 0.0,
        ..Self::NONE
    };
    /// `min(max(x, 0), 6)`.
    pub const RELU6: Self = Self { min: 0.0, max: 6.0 };

    /// The one clamp that does `first`, if there is one, and then `next`.
    #[doc(hidden)]
    pub fn chain(first: Option<Self>, next: Self) -> Self {
        let Self { min, max } = first.unwrap_or(Self::NONE);
        Self {
            min: next.apply(min),
            max: next.apply(max),
        }
    }

    /// Bounds one value. NaN stays NaN, and a zero result is +0, on which all CPUs then agree.
    #[inline(always)]
    pub fn apply(self, value: f32) -> f32 {
        let raised = if self.min > value { self.min } else { value };
        (if self.max < raised { self.max } else { raised }) + 0.0
    }
}

/// An exact integer sum as a real value: one rounded product, then one rounded addition.
pub fn rescale(sum: i32, multiplier: f32, offset: f32) -> f32 {
    sum as f32 * multiplier + offset
}

/// The byte that stands for each byte: any chain of unary operators on 8-bit values.
pub type Table = [u8; 256];
