//! The functions that transformers spend their time in, written once for a float and for vectors.

use std::f32::consts::LOG2_E;
use std::ops::{Add, Div, Mul, Sub};

/// One float, or many side by side. Every operation rounds as it does on one.
pub(crate) trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `value`, as many times as `self` has floats.
    fn splat(self, value: f32) -> Self;
    /// `bound` where that is greater, so that NaN stays.
    fn at_least(self, bound: f32) -> Self;
    /// `bound` where that is less, so that NaN stays.
    fn at_most(self, bound: f32) -> Self;
    /// The floats whose sign and exponent are the last 9 bits of these.
    fn last_bits_as_exponent(self) -> Self;
}

impl Real for f32 {
    crate::operations! {
        fn splat(self, value: f32) -> f32 { value }
        fn at_least(self, bound: f32) -> f32 { if bound > self { bound } else { self } }
        fn at_most(self, bound: f32) -> f32 { if bound < self { bound } else { self } }
        fn last_bits_as_exponent(self) -> f32 { f32::from_bits(self.to_bits() << 23) }
    }
}

/// Horner's rule, the constant coefficient first.
#[inline(always)]
pub(super) fn polynomial<R: Real, const N: usize>(x: R, coefficients: [f32; N]) -> R {
    let mut sum = x.splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum * x + x.splat(coefficients[power]);
    }
    sum
}

/// `2^t` for `|t| <= 127`, from the coefficients of a `fit` between -1/2 and 1/2.
#[inline(always)]
pub(crate) fn power_of_two<R: Real, const N: usize>(t: R, fit: [f32; N]) -> R {
    // This leaves the nearest integer in the last bits, with an exponent's bias.
    const ROUNDER: f32 = crate::contract::ROUNDER + 127.0;
    let shifted = t + t.splat(ROUNDER);
    polynomial(t - (shifted - t.splat(ROUNDER)), fit) * shifted.last_bits_as_exponent()
}

/// `2^t` for `t <= 0`: exactly 1 at 0, and exactly 0 below -126.5.
#[inline(always)]
fn halvings<R: Real>(t: R) -> R {
    // A minimax fit of the relative error between -1/2 and 1/2.
    #[expect(clippy::approx_constant, reason = "the fit is near ln 2, not at it")]
    const FIT: [f32; 6] = [
        1.0,
        0.693_147,
        0.240_222_42,
        0.055_507_336,
        0.009_671_52,
        0.001_326_475,
    ];
    power_of_two(t.at_least(-127.0), FIT)
}

/// `e^x` for `x <= 0`, within 2e-7.
#[inline(always)]
pub(crate) fn decay<R: Real>(x: R) -> R {
    halvings(x * x.splat(LOG2_E))
}

/// `x * Φ(x)` as `max(x, 0) - |x| * Φ(-|x|)`, within 3e-7 and the result's own rounding.
#[inline(always)]
pub(crate) fn gelu<R: Real>(x: R) -> R {
    gelu_from_tail(x, log_tail(x))
}

/// `|x|`, as far as `Φ(-|x|)` is above zero.
#[inline(always)]
fn reach<R: Real>(x: R) -> R {
    (x.at_least(0.0) - x.at_most(0.0)).at_most(14.0)
}

/// The first half of [`gelu`]: `log2 Φ(-|x|)`.
#[inline(always)]
pub(crate) fn log_tail<R: Real>(x: R) -> R {
    // A minimax fit of log2 Φ(-a), weighted by its effect on the result. It passes -127 before 14.
    const FIT: [f32; 7] = [
        -1.0,
        -1.151_121_9,
        -0.459_041_5,
        -0.053_027_66,
        0.007_823_503,
        -0.000_689_341_1,
        2.386_160_9e-5,
    ];
    polynomial(reach(x), FIT)
}

/// The second half of [`gelu`].
#[inline(always)]
pub(crate) fn gelu_from_tail<R: Real>(x: R, log_tail: R) -> R {
    x.at_least(0.0) - reach(x) * halvings(log_tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_keep_their_stated_error() {
        for bits in (0..f32::INFINITY.to_bits()).step_by(4099) {
            let a = f32::from_bits(bits);
            assert!(
                (f64::from(decay(-a)) - libm::exp(-f64::from(a))).abs() < 2e-7,
                "{a}"
            );
            for x in [a, -a] {
                let want = 0.5 * f64::from(x) * libm::erfc(-f64::from(x) / 2f64.sqrt());
                let error = (f64::from(gelu(x)) - want).abs();
                assert!(error < 3e-7 + 6e-8 * want.abs(), "{error:e} at {x}");
            }
        }
    }

    #[test]
    fn limits_are_exact() {
        let inf = f32::INFINITY;
        assert_eq!(
            [0.0, -88.0, f32::MIN, -inf].map(decay),
            [1.0, 0.0, 0.0, 0.0]
        );
        assert_eq!(
            [-inf, -20.0, 0.0, 20.0, inf].map(gelu),
            [0.0, 0.0, 0.0, 20.0, inf]
        );
        assert!(decay(f32::NAN).is_nan() && gelu(f32::NAN).is_nan());
    }
}
