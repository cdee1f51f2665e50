//! Elementary functions from additions, multiplications and divisions alone.
//!
//! Every choice is a selection between two computed values, so loops over these vectorize.

use std::f32::consts::LOG2_E;

use super::real::polynomial;
use crate::contract::ROUNDER;

/// The larger value, with -0 below +0. NaN if either is.
#[inline(always)]
pub(super) fn maximum(a: f32, b: f32) -> f32 {
    let (first, second) = (if a > b { a } else { b }, if b > a { b } else { a });
    // The two differ only for zeros of opposite sign, and for NaN.
    let larger = f32::from_bits(first.to_bits() & second.to_bits());
    if a.is_nan() | b.is_nan() {
        f32::NAN
    } else {
        larger
    }
}

/// Limits `x` to an interval, and lets NaN through.
#[inline(always)]
pub(super) fn limit(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

/// `(n, p)` such that `exp(x) = 2^n * (1 + p)`, for `|x| < 128`.
#[inline(always)]
fn split_exp(x: f32) -> (i32, f32) {
    // ln 2 in two parts, the first so short that its product with `n` is exact.
    const LN_2_HEAD: f32 = 355.0 / 512.0;
    const LN_2_TAIL: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    const TAYLOR: [f32; 6] = [
        1.0 / 2.0,
        1.0 / 6.0,
        1.0 / 24.0,
        1.0 / 120.0,
        1.0 / 720.0,
        1.0 / 5040.0,
    ];
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = (x - n * LN_2_HEAD) - n * LN_2_TAIL;
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    (exponent, r + r * r * polynomial(r, TAYLOR))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

/// `e` to the power `x`, within 2 units in the last place.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let (n, p) = split_exp(limit(x, -105.0, 89.0));
    // Two factors reach the denormals and infinity, which one exponent field cannot.
    let half = n >> 1;
    (1.0 + p) * power_of_two(half) * power_of_two(n.wrapping_sub(half))
}

/// The hyperbolic tangent, within 4 units in the last place.
#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let (n, p) = split_exp(2.0 * limit(x.abs(), 0.0, 10.0));
    let scale = power_of_two(n);
    let exp_minus_one = scale * p + (scale - 1.0);
    (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
}

/// The error function, within 4 units in the last place.
#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    // Least-squares fits: of erf(a) / a in a^2 below 1, and of erfc(a) * exp(a^2) in 1 / (1 + a) above.
    const NEAR: [f32; 7] = [
        std::f32::consts::FRAC_2_SQRT_PI,
        -0.376_126_3,
        0.112_836_346,
        -0.026_856_052,
        0.005_192_918,
        -0.000_805_334_54,
        8.005_353e-5,
    ];
    const FAR: [f32; 6] = [
        0.000_362_618_6,
        0.561_657_67,
        0.551_158_1,
        0.474_296_27,
        -1.049_269_8,
        0.476_638_8,
    ];
    let a = limit(x.abs(), 0.0, 4.0);
    let near = a * polynomial(a * a, NEAR);
    let (n, p) = split_exp(-(a * a));
    let far = 1.0 - (1.0 + p) * power_of_two(n) * polynomial(1.0 / (1.0 + a), FAR);
    (if a < 1.0 { near } else { far }).copysign(x)
}

/// The natural logarithm of a finite `x` that is at least 1, or NaN.
pub(crate) fn ln_from_one(x: f32) -> f32 {
    let exponent = (x.to_bits() >> 23 & 0xff) as i32 - 127;
    let mantissa = f64::from(x / power_of_two(exponent));
    // ln m = 2 artanh s, whose series shrinks ninefold with each term.
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..10)
        .rev()
        .fold(0.0, |sum, n| sum * s * s + 1.0 / f64::from(2 * n + 1));
    (f64::from(exponent) * std::f64::consts::LN_2 + 2.0 * s * series) as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(ours: fn(f32) -> f32, exact: fn(f64) -> f64, units: u32) {
        for bits in (0..=u32::MAX).step_by(4099) {
            let x = f32::from_bits(bits);
            let (got, want) = (ours(x), exact(f64::from(x)) as f32);
            let close = got.to_bits().abs_diff(want.to_bits()) <= units;
            assert!(
                if want.is_nan() { got.is_nan() } else { close },
                "at {x:e}: {got:e}, not {want:e}"
            );
        }
    }

    /// The series whose terms are all positive, so that nothing cancels.
    fn erf_by_series(x: f64) -> f64 {
        let x = x.clamp(-5.0, 5.0);
        let (mut term, mut sum) = (x, x);
        for n in 1..90 {
            term *= 2.0 * x * x / f64::from(2 * n + 1);
            sum += term;
            if term.abs() < 1e-12 * sum.abs() {
                break;
            }
        }
        sum * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI
    }

    #[test]
    fn functions_keep_their_stated_error() {
        assert_close(exp, f64::exp, 2);
        assert_close(tanh, f64::tanh, 4);
        assert_close(erf, erf_by_series, 4);
        assert_close(
            |x| ln_from_one(x.clamp(1.0, f32::MAX)),
            |x| x.clamp(1.0, f32::MAX.into()).ln(),
            1,
        );
    }

    #[test]
    fn limits_are_exact() {
        let inf = f32::INFINITY;
        assert_eq!([exp(-inf), exp(0.0), exp(inf)], [0.0, 1.0, inf]);
        assert_eq!([tanh(-inf), tanh(0.0), tanh(inf)], [-1.0, 0.0, 1.0]);
        assert_eq!([erf(-inf), erf(0.0), erf(inf)], [-1.0, 0.0, 1.0]);
    }

    #[test]
    fn maximum_orders_zeros_and_keeps_nan() {
        for (a, b) in [(0.0, -0.0), (-0.0, 0.0)] {
            assert_eq!(maximum(a, b).to_bits(), 0);
        }
        for (a, b) in [(f32::NAN, 1.0), (-1.0, f32::NAN)] {
            assert!(maximum(a, b).is_nan());
        }
        assert_eq!([maximum(-2.0, 3.0), maximum(-2.0, -3.0)], [3.0, -2.0]);
    }
}
