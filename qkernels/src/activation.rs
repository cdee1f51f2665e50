//! The functions that an integer convolution applies to its rescaled sums.

use std::f32::consts::LOG2_E;

use crate::float::real::{Real, gelu, power_of_two};

/// A function of a rescaled sum, in few enough operations to run on every output of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * (clamp(x, -3, 3) * f32(1 / 6) + 0.5)`.
    Hardswish,
    /// `x / (1 + e^-x)`, with the power to one part in 9,000.
    Silu,
    /// The very bits of [`Unary::Gelu`](crate::float::Unary::Gelu).
    Gelu,
}

impl Activation {
    /// The function of one value.
    pub fn apply(self, value: f32) -> f32 {
        self.of(value)
    }

    #[inline(always)]
    pub(crate) fn of<R: Real>(self, x: R) -> R {
        // A minimax fit of the relative error of 2^t between -1/2 and 1/2.
        const POWER: [f32; 4] = [1.0, 0.693_282_9, 0.242_210_96, 0.055_008_93];
        match self {
            Self::Hardswish => {
                x * (x.at_least(-3.0).at_most(3.0) * x.splat(1.0 / 6.0) + x.splat(0.5))
            }
            Self::Silu => {
                let exponent = (x * x.splat(-LOG2_E)).at_least(-64.0).at_most(64.0);
                x / (x.splat(1.0) + power_of_two(exponent, POWER))
            }
            Self::Gelu => gelu(x),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_close_to_their_definitions() {
        for step in -40_000..=40_000 {
            let x = f64::from(step as f32 / 1000.0);
            let error = |function: Activation, want: f64| {
                (f64::from(function.apply(x as f32)) - want).abs()
            };
            let silu = x / (1.0 + libm::exp(-x));
            assert!(error(Activation::Silu, silu) <= 1.1e-4 * silu.abs(), "{x}");
            let hardswish = x * (x + 3.0).clamp(0.0, 6.0) / 6.0;
            assert!(error(Activation::Hardswish, hardswish) <= 5e-7, "{x}");
        }
    }

    #[test]
    fn far_values_pass_or_vanish() {
        for function in [Activation::Hardswish, Activation::Silu, Activation::Gelu] {
            assert_eq!([0.0, 1e30].map(|x| function.apply(x)), [0.0, 1e30]);
            assert!(function.apply(-1e6).abs() < 1e-12 && function.apply(f32::NAN).is_nan());
        }
    }
}
