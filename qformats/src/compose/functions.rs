//! Arithmetic that is no operator of ours.

use std::f64::consts::{FRAC_PI_2, PI};

use super::*;

impl Term<'_> {
    pub fn abs(self) -> Self {
        if self.dtype() == DType::F32 {
            self.map(Unary::Abs)
        } else {
            self.max(-self)
        }
    }

    pub fn floor(self) -> Self {
        if self.dtype() == DType::F32 {
            self.map(Unary::Floor)
        } else {
            self
        }
    }

    pub fn ceil(self) -> Self {
        -(-self).floor()
    }

    pub fn trunc(self) -> Self {
        let whole = self.abs().floor();
        whole.unless(self.lt(0), -whole)
    }

    pub fn sqrt(self) -> Self {
        self.map(Unary::Sqrt)
    }

    pub fn exp(self) -> Self {
        self.map(Unary::Exp)
    }

    pub fn log(self) -> Self {
        self.map(Unary::Log)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// 0 for NaN.
    pub fn sign(self) -> Self {
        self.gt(0).cast(self.dtype()) - self.lt(0).cast(self.dtype())
    }

    /// Whether it is negative or -0.
    pub fn has_sign(self) -> Self {
        self.lt(0) | (1.0 / self.float()).lt(0)
    }

    /// The remainder with the sign of this term, exactly.
    pub fn fmod(self, by: Self) -> Self {
        if self.dtype() != DType::F32 {
            return self - self / by * by;
        }
        let rest = self.abs() % by.abs();
        rest.unless(self.lt(0), -rest)
    }

    /// Python's `//`, which floors the true quotient and not the rounded one.
    pub fn floor_divide(self, by: Self) -> Self {
        if self.dtype() != DType::F32 {
            return (self - self % by) / by;
        }
        let rest = self.fmod(by);
        let is_short = rest.ne(0) & rest.lt(0).ne(by.lt(0));
        ((self - rest) / by - is_short.float())
            .map(Unary::Round)
            .unless(by.eq(0), self / by)
    }

    pub fn xor(self, other: Self) -> Self {
        if self.dtype() == DType::Bool {
            self.ne(other)
        } else {
            (self | other) - (self & other)
        }
    }

    /// A shift by more bits than there are leaves 0, or the sign.
    pub fn shifted(self, by: Self, left: bool) -> Self {
        let (x, by) = (self.long(), by.long());
        let by = by.unless(by.lt(0), 64);
        let shifted = match left {
            true => x * x.like(2).pow(by),
            false => x
                .floor_divide(x.like(2).pow(by.min(62)))
                .unless(by.gt(62), -x.lt(0).long()),
        };
        shifted.cast(self.dtype())
    }

    pub fn atan2(self, x: Self) -> Self {
        let (up, across) = (self.abs(), x.abs());
        let angle = (up / across)
            .map(Unary::Atan)
            .unless(up.eq(across), FRAC_PI_2 / 2.0);
        let angle = angle.unless(up.eq(0) & across.eq(0), 0);
        let angle = angle.unless(x.has_sign(), PI - angle);
        angle.unless(self.has_sign(), -angle)
    }

    /// Without overflow on the way.
    pub fn hypot(self, other: Self) -> Self {
        let (long, short) = (self.abs().max(other.abs()), self.abs().min(other.abs()));
        let ratio = (short / long).unless(short.eq(long), 1);
        let is_endless = self.abs().eq(f64::INFINITY) | other.abs().eq(f64::INFINITY);
        (long * (ratio * ratio + 1.0).sqrt()).unless(is_endless, f64::INFINITY)
    }

    pub fn log_add_exp(self, other: Self) -> Self {
        let gap = (self - other).abs().unless(self.eq(other), 0);
        self.max(other) + (-gap).exp().map(Unary::Log1p)
    }

    pub fn log_sum_exp(self, axes: &[usize], keep_dims: bool) -> Result<Self> {
        let top = self.reduce(Reduction::Max, axes.to_vec(), true);
        let top = top.only(top.abs().lt(f64::INFINITY), 0);
        let sums = (self - top).exp().sum(axes.to_vec(), keep_dims);
        Ok(sums.log() + top.reshape(sums.shape()?))
    }

    /// The vector norm of any order.
    pub fn norm(self, order: f64, axes: &[usize], keep_dims: bool) -> Self {
        let reduce = |x: Self, reduction| x.reduce(reduction, axes.to_vec(), keep_dims);
        match order {
            2.0 => reduce(self * self, Reduction::Sum).sqrt(),
            1.0 => reduce(self.abs(), Reduction::Sum),
            0.0 => reduce(self.ne(0).float(), Reduction::Sum),
            f64::INFINITY => reduce(self.abs(), Reduction::Max),
            f64::NEG_INFINITY => reduce(self.abs(), Reduction::Min),
            _ => reduce(self.abs().pow(order), Reduction::Sum).pow(1.0 / order),
        }
    }

    /// The mean, and one over the deviation, as a normalization takes them.
    pub fn moments(self, axes: impl IntoIterator<Item = usize> + Clone, epsilon: f64) -> [Self; 2] {
        let mean = self.mean(axes.clone(), true);
        let centred = self - mean;
        [
            mean,
            1.0 / ((centred * centred).mean(axes, true) + epsilon).sqrt(),
        ]
    }

    /// The distance between each row of this and each row of `other`.
    pub fn distances(self, other: Self, order: f64) -> Result<Self> {
        let gaps =
            self.unsqueeze(self.last())? - other.unsqueeze(other.last().saturating_sub(1))?;
        Ok(gaps.norm(order, &[gaps.last()], false))
    }

    /// The sum of `terms[k] * cos(2 pi k i / period)` for each `i` below `count`.
    pub fn cosine_window(self, count: &Dim, is_periodic: bool, terms: &[f64]) -> Self {
        let steps = self.range(count).float();
        let angles = steps * (2.0 * PI) / (steps.like(count) - f64::from(!is_periodic));
        let each = terms
            .iter()
            .zip(0..)
            .map(|(&term, k): (_, i64)| (angles * k).map(Unary::Cos) * term);
        each.fold(steps.like(0), |sum, term| sum + term)
    }
}
