//! Functions of one element.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::math::{erf, exp, limit, tanh};
use super::real::gelu;
use crate::Clamp;

/// A function of one element, with PyTorch's meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// [`Clamp::apply`].
    Clamp(Clamp),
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
    /// The error function.
    Erf,
    /// The square root.
    Sqrt,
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

impl Unary {
    /// Applies the function to each element.
    ///
    /// # Panics
    /// If the slices differ in length.
    pub fn apply(self, input: &[f32], output: &mut [f32]) {
        self.apply_inline(input, output);
    }

    /// The same, compiled for the caller's instruction set.
    #[inline(always)]
    pub(crate) fn apply_inline(self, input: &[f32], output: &mut [f32]) {
        assert_eq!(input.len(), output.len(), "the output's length");
        macro_rules! map {
            (|$x:ident| $y:expr) => {
                for (y, &$x) in output.iter_mut().zip(input) {
                    *y = $y;
                }
            };
        }
        const SQRT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        match self {
            Self::Clamp(clamp) => map!(|x| clamp.apply(x)),
            Self::Sigmoid => map!(|x| 1.0 / (1.0 + exp(-x))),
            Self::Tanh => map!(|x| tanh(x)),
            Self::Silu => map!(|x| x / (1.0 + exp(-x))),
            Self::Hardswish => map!(|x| x * limit(x + 3.0, 0.0, 6.0) / 6.0),
            Self::Hardsigmoid => map!(|x| limit(x + 3.0, 0.0, 6.0) / 6.0),
            Self::Gelu => map!(|x| gelu(x)),
            Self::GeluTanh => {
                map!(|x| 0.5 * x * (1.0 + tanh(SQRT_2_OVER_PI * (x + 0.044_715 * (x * x * x)))))
            }
            Self::LeakyRelu(slope) => map!(|x| if x > 0.0 { x } else { x * slope }),
            Self::Neg => map!(|x| -x),
            Self::Abs => map!(|x| x.abs()),
            Self::Exp => map!(|x| exp(x)),
            Self::Erf => map!(|x| erf(x)),
            Self::Sqrt => map!(|x| x.sqrt()),
            Self::Log => map!(|x| libm::logf(x)),
            Self::Sin => map!(|x| libm::sinf(x)),
            Self::Cos => map!(|x| libm::cosf(x)),
            Self::Floor => map!(|x| x.floor()),
            Self::Round => map!(|x| x.round_ties_even()),
            Self::Softplus => map!(|x| limit(x, 0.0, f32::INFINITY) + libm::log1pf(exp(-x.abs()))),
            Self::Elu(factor) => map!(|x| if x > 0.0 { x } else { factor * libm::expm1f(x) }),
        }
    }
}

/// Copies, giving every NaN the bits `0x7fc00000`. CPUs disagree on the sign and payload of theirs.
///
/// # Panics
/// If the slices differ in length.
pub fn unify_nans(input: &[f32], output: &mut [f32]) {
    assert_eq!(input.len(), output.len(), "the output's length");
    for (y, x) in output.iter_mut().zip(input) {
        // On integers, since the compiler may treat all NaNs as one value.
        let is_nan = x.to_bits() & !(1 << 31) > f32::INFINITY.to_bits();
        *y = f32::from_bits(if is_nan { 0x7fc0_0000 } else { x.to_bits() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activations_have_their_known_values() {
        let known = [
            (Unary::Sigmoid, [0.119_202_92, 0.731_058_6]),
            (Unary::Silu, [-0.238_405_84, 0.731_058_6]),
            (Unary::Hardswish, [-1.0 / 3.0, 2.0 / 3.0]),
            (Unary::Hardsigmoid, [1.0 / 6.0, 2.0 / 3.0]),
            (Unary::Gelu, [-0.045_500_26, 0.841_344_7]),
            (Unary::GeluTanh, [-0.045_402_3, 0.841_192]),
            (Unary::LeakyRelu(0.25), [-0.5, 1.0]),
            (Unary::Softplus, [0.126_928, 1.313_261_7]),
            (Unary::Elu(2.0), [-1.729_329_4, 1.0]),
            (Unary::Sin, [-0.909_297_4, 0.841_471]),
            (Unary::Cos, [-0.416_146_84, 0.540_302_3]),
        ];
        for (function, want) in known {
            let mut got = [0.0; 3];
            function.apply(&[-2.0, 1.0, f32::NAN], &mut got);
            let close = got.iter().zip(want).all(|(a, b)| (a - b).abs() < 3e-7);
            assert!(close && got[2].is_nan(), "{function:?} gives {got:?}");
        }
    }

    #[test]
    fn only_nans_are_changed() {
        let mut output = [0.0; 4];
        let input = [0xffc0_0000, 0x7f80_0001, 0xff80_0000, 1 << 31];
        unify_nans(&input.map(f32::from_bits), &mut output);
        assert_eq!(
            output.map(f32::to_bits),
            [0x7fc0_0000, 0x7fc0_0000, 0xff80_0000, 1 << 31]
        );
    }
}
