//! Functions of one element.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::math::{erf, exp, limit, tanh};
use super::real::gelu;
use crate::Clamp;

const SQRT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Makes [`Unary`] from a row for each function: its name, any parameter with an example of it, and its value.
macro_rules! functions {
    (|$x:ident| $($(#[$doc:meta])* $variant:ident $(($parameter:ident = $example:literal))? $name:literal => $y:expr,)*) => {
        /// A function of one f32, with PyTorch's meaning.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum Unary {
            $($(#[$doc])* #[cfg_attr(feature = "serde", serde(rename = $name))] $variant $((#[doc = stringify!($parameter)] f32))?,)*
            /// For kernels alone. In a graph it is an operator of its own.
            #[doc(hidden)]
            #[cfg_attr(feature = "serde", serde(skip))]
            Clamp(Clamp),
        }

        impl Unary {
            /// One of each.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant $(($example))?),*];

            /// Its name, and that of its parameter with the value.
            #[doc(hidden)]
            pub fn describe(self) -> (&'static str, Option<(&'static str, f32)>) {
                match self {
                    $(Self::$variant $(($parameter))? => ($name, None $(.or(Some((stringify!($parameter), $parameter))))?),)*
                    Self::Clamp(_) => ("clamp", None),
                }
            }

            /// As [`Unary::apply`], compiled for the caller's instruction set.
            #[inline(always)]
            pub(crate) fn apply_inline(self, input: &[f32], output: &mut [f32]) {
                assert_eq!(input.len(), output.len(), "the output's length");
                let pairs = output.iter_mut().zip(input);
                match self {
                    $(Self::$variant $(($parameter))? => for (y, &$x) in pairs { *y = $y },)*
                    Self::Clamp(clamp) => for (y, &x) in pairs { *y = clamp.apply(x) },
                }
            }
        }
    };
}

functions! { |x|
    /// `1 / (1 + exp(-x))`.
    Sigmoid "sigmoid" => 1.0 / (1.0 + exp(-x)),
    /// The hyperbolic tangent.
    Tanh "tanh" => tanh(x),
    /// `x * sigmoid(x)`.
    Silu "silu" => x / (1.0 + exp(-x)),
    /// `x * clamp(x + 3, 0, 6) / 6`.
    Hardswish "hardswish" => x * limit(x + 3.0, 0.0, 6.0) / 6.0,
    /// `clamp(x + 3, 0, 6) / 6`.
    Hardsigmoid "hardsigmoid" => limit(x + 3.0, 0.0, 6.0) / 6.0,
    /// GELU by the error function.
    Gelu "gelu" => gelu(x),
    /// GELU by its tanh approximation.
    GeluTanh "gelu_tanh" => 0.5 * x * (1.0 + tanh(SQRT_2_OVER_PI * (x + 0.044_715 * (x * x * x)))),
    /// `x`, times this slope where it is negative.
    LeakyRelu(slope = 0.1) "leaky_relu" => if x > 0.0 { x } else { x * slope },
    /// `x` where it is positive, and else this factor times `exp(x) - 1`.
    Elu(alpha = 0.7) "elu" => if x > 0.0 { x } else { alpha * libm::expm1f(x) },
    /// `log(1 + exp(x))`, without overflow.
    Softplus "softplus" => limit(x, 0.0, f32::INFINITY) + libm::log1pf(exp(-x.abs())),
    /// `-x`.
    Neg "neg" => -x,
    /// `|x|`.
    Abs "abs" => x.abs(),
    /// `e` to the power `x`.
    Exp "exp" => exp(x),
    /// The natural logarithm.
    Log "log" => libm::logf(x),
    /// The square root.
    Sqrt "sqrt" => x.sqrt(),
    /// The error function.
    Erf "erf" => erf(x),
    /// The sine.
    Sin "sin" => libm::sinf(x),
    /// The cosine.
    Cos "cos" => libm::cosf(x),
    /// The whole number below.
    Floor "floor" => x.floor(),
    /// The nearest whole number; a tie goes to the even one.
    Round "round" => x.round_ties_even(),
    /// `log(1 + x)`, also for a small `x`.
    Log1p "log1p" => libm::log1pf(x),
    /// `exp(x) - 1`, also for a small `x`.
    Expm1 "expm1" => libm::expm1f(x),
    /// `1 - erf(x)`, also for a large `x`.
    Erfc "erfc" => libm::erfcf(x),
    /// The tangent.
    Tan "tan" => libm::tanf(x),
    /// The inverse sine.
    Asin "asin" => libm::asinf(x),
    /// The inverse cosine.
    Acos "acos" => libm::acosf(x),
    /// The inverse tangent.
    Atan "atan" => libm::atanf(x),
    /// The hyperbolic sine.
    Sinh "sinh" => libm::sinhf(x),
    /// The hyperbolic cosine.
    Cosh "cosh" => libm::coshf(x),
    /// The inverse hyperbolic sine.
    Asinh "asinh" => libm::asinhf(x),
    /// The inverse hyperbolic cosine.
    Acosh "acosh" => libm::acoshf(x),
    /// The inverse hyperbolic tangent.
    Atanh "atanh" => libm::atanhf(x),
}

impl Unary {
    /// Applies the function to each element.
    ///
    /// # Panics
    /// If the slices differ in length.
    pub fn apply(self, input: &[f32], output: &mut [f32]) {
        self.apply_inline(input, output);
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
