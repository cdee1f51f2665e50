//! The order of sizes. An input's size is taken to be at least 1, and one that is found in the data at least 0.

use super::{Dim, FOUND, Factor, Pair};
use crate::{Compare, Result};

/// The cases that one proof may look at.
const EFFORT: usize = 64;

#[doc(hidden)]
impl Dim {
    /// A number that it is never below, if one can be shown.
    pub fn least(&self) -> Option<i64> {
        self.bound(&mut { EFFORT })
    }

    /// Whether it can be shown never to be below `other`.
    pub fn reaches(&self, other: &Self) -> bool {
        match (self.as_number(), other.as_number()) {
            (Some(a), Some(b)) => a >= b,
            _ => self.sub(other).is_ok_and(|gap| gap.least() >= Some(0)),
        }
    }

    /// `min(self, other)`.
    pub fn lesser(&self, other: &Self) -> Result<Self> {
        self.extreme(other, Pair::Min)
    }

    /// `max(self, other)`.
    pub fn greater(&self, other: &Self) -> Result<Self> {
        self.extreme(other, Pair::Max)
    }

    /// 1 where the comparison holds, and else 0.
    pub fn compared(&self, comparison: Compare, other: &Self) -> Result<Self> {
        let (zero, one) = (Self::number(0), Self::number(1));
        match comparison {
            Compare::Less => other.sub(self)?.greater(&zero)?.lesser(&one),
            Compare::LessOrEqual => self.compared(Compare::Less, &other.plus(1)?),
            Compare::NotEqual => {
                (self.compared(Compare::Less, other)?).add(&other.compared(Compare::Less, self)?)
            }
            Compare::Equal => one.sub(&self.compared(Compare::NotEqual, other)?),
        }
    }

    /// `a` where this is 1, and `b` where it is 0.
    pub fn choose(&self, a: &Self, b: &Self) -> Result<Self> {
        match self.as_number() {
            Some(holds) => Ok(if holds == 0 { b } else { a }.clone()),
            None => a.sub(b)?.mul(self)?.add(b),
        }
    }

    /// How many of `self`, `self + step`, ... come before `end`.
    pub fn steps_to(&self, end: &Self, step: i64) -> Result<Self> {
        let span = if step > 0 {
            end.sub(self)
        } else {
            self.sub(end)
        }?;
        span.plus(-1)?
            .floor_div(step.saturating_abs())?
            .plus(1)?
            .greater(&Self::number(0))
    }
}

impl Dim {
    fn extreme(&self, other: &Self, pair: Pair) -> Result<Self> {
        for [high, low] in [[self, other], [other, self]] {
            if high.reaches(low) {
                return Ok(if pair == Pair::Max { high } else { low }.clone());
            }
        }
        let both = [self.max(other), self.min(other)].map(Self::clone);
        Self::factor(Factor::Pair(pair, both)).bounded()
    }

    fn bound(&self, effort: &mut usize) -> Option<i64> {
        *effort = effort.checked_sub(1)?;
        if self.terms.values().all(|&coefficient| coefficient > 0) {
            return self
                .terms
                .iter()
                .try_fold(self.constant, |sum, (product, &coefficient)| {
                    let mut term = coefficient;
                    for factor in product {
                        let least = factor
                            .bound(effort)
                            .filter(|&least| least >= 0 || product.len() == 1)?;
                        term = term.checked_mul(least)?;
                    }
                    sum.checked_add(term)
                });
        }
        // Terms of opposite signs may cancel once a function is replaced by what bounds it.
        let pairs = self
            .terms
            .iter()
            .filter_map(|(product, &coefficient)| match &product[..] {
                [factor @ Factor::Pair(pair, both)] => Some((factor, *pair, both, coefficient)),
                _ => None,
            });
        let (factor, pair, [a, b], coefficient) =
            pairs.max_by_key(|(_, _, [a, b], _)| a.complexity() + b.complexity())?;
        let mut rest = self.clone();
        rest.terms.remove(std::slice::from_ref(factor));
        let with =
            |rest: &Self, size: &Self| rest.add(&size.mul(&Self::number(coefficient)).ok()?).ok();
        if pair == Pair::Floor {
            let by = b.as_number()?;
            let inner = a.plus(if coefficient > 0 { 1 - by } else { 0 }).ok()?;
            let scaled = with(&rest.mul(b).ok()?, &inner)?.bound(effort)?;
            return Some(scaled.checked_add(by - 1)?.div_euclid(by));
        }
        let [a, b] = [a, b].map(|size| with(&rest, size)?.bound(effort));
        if (pair == Pair::Min) == (coefficient > 0) {
            a.min(b)
        } else {
            a.max(b)
        }
    }
}

impl Factor {
    fn bound(&self, effort: &mut usize) -> Option<i64> {
        let (pair, both) = match self {
            Self::Symbol(name) => return Some((!name.starts_with(FOUND)).into()),
            Self::Pair(pair, both) => (pair, both),
        };
        let [a, b] = both.each_ref().map(|size| size.bound(effort));
        match (pair, both[1].as_number()) {
            (Pair::Floor, Some(by)) => Some(a?.div_euclid(by)),
            (Pair::Floor, None) => (a.min(b)? >= 0).then_some(0),
            (Pair::Min, _) => a.min(b),
            (Pair::Max, _) => a.max(b),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_tight_and_hold() {
        for (text, least) in [
            ("n-min(n,16)", 0),
            ("n-2*(n//2)", 0),
            ("2*((n+1)//2)-n", 0),
            ("max(n-5,0)-n", -5),
            ("found_0+1", 1),
            ("max(3-n,0)*n", 0),
            ("7//n", 0),
        ] {
            let size: Dim = text.parse().unwrap();
            assert_eq!(
                (size.least(), size.to_string().parse()),
                (Some(least), Ok(size.clone())),
                "{text}"
            );
            let at = |n| {
                size.substitute(&|_| Some(Dim::number(n)))
                    .unwrap()
                    .as_number()
            };
            assert!((1..40).all(|n| at(n) >= Some(least)), "{text}");
        }
        assert_eq!("5-n".parse::<Dim>().unwrap().least(), None);
    }
}
