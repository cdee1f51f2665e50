//! Vectors that go through a formula in step. One alone would leave the core waiting on each result.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;

use super::Simd;
use super::simd::load;
use crate::float::real::Real;

#[derive(Clone, Copy)]
pub(super) struct Group<S: Simd, const N: usize>(pub S, pub [S::Floats; N]);

pub(super) type Quad<S> = Group<S, 4>;

impl<S: Simd> Quad<S> {
    pub const LEN: usize = 4 * S::LANES;

    /// The start of `values`, with zeros past their end.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32]) -> Self {
        Self(simd, load(values))
    }
}

macro_rules! on_each {
    ($quad:ident, |$simd:ident, $part:ident| $body:expr) => {{
        let $simd = $quad.0;
        let mut result = $quad;
        for $part in 0..N {
            result.1[$part] = $body;
        }
        result
    }};
}

impl<S: Simd, const N: usize> Add for Group<S, N> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        on_each!(self, |simd, part| simd
            .add_floats(self.1[part], other.1[part]))
    }
}

impl<S: Simd, const N: usize> Mul for Group<S, N> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        on_each!(self, |simd, part| simd
            .mul_floats(self.1[part], other.1[part]))
    }
}

impl<S: Simd, const N: usize> Div for Group<S, N> {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        on_each!(self, |simd, part| simd
            .div_floats(self.1[part], other.1[part]))
    }
}

impl<S: Simd, const N: usize> Sub for Group<S, N> {
    type Output = Self;

    /// The compiler makes one subtraction of this.
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + other * self.splat(-1.0)
    }
}

impl<S: Simd, const N: usize> Real for Group<S, N> {
    crate::operations! {
        fn splat(self, value: f32) -> Self { Self(self.0, [self.0.splat_float(value); N]) }
        fn at_least(self, bound: f32) -> Self { on_each!(self, |simd, part| simd.greater(simd.splat_float(bound), self.1[part])) }
        fn at_most(self, bound: f32) -> Self { on_each!(self, |simd, part| simd.lesser(simd.splat_float(bound), self.1[part])) }
        fn last_bits_as_exponent(self) -> Self { on_each!(self, |simd, part| cast(simd.shift_left(cast(self.1[part]), 23))) }
    }
}
