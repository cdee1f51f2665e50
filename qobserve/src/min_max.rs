//! The smallest and the largest value.

use crate::{Observer, Params, Range, Scheme};

/// Independent running extremes, enough for the compiler to keep its vector units busy.
const LANES: usize = 16;

/// The range of the finite values seen, and a count of the others.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct MinMax {
    min: f32,
    max: f32,
    non_finite: u64,
}

impl Default for MinMax {
    fn default() -> Self {
        Self {
            min: f32::INFINITY,
            max: f32::NEG_INFINITY,
            non_finite: 0,
        }
    }
}

impl MinMax {
    /// The range of the finite values, if there were any. Negative zero counts as zero.
    pub fn range(&self) -> Option<Range> {
        (self.min <= self.max).then_some(Range {
            min: self.min,
            max: self.max,
        })
    }

    /// How many values were infinite or NaN.
    pub fn non_finite(&self) -> u64 {
        self.non_finite
    }

    /// The grid that covers every finite value. With none, the scale is 1.
    pub fn params(&self, scheme: &Scheme) -> Params {
        match self.range() {
            Some(range) => scheme.params(range),
            None => Params {
                scale: 1.0,
                zero_point: 0.clamp(scheme.qmin, scheme.qmax),
            },
        }
    }

    fn widen(&mut self, min: f32, max: f32) {
        // Adding zero turns -0 into +0, so that it does not matter which came first.
        self.min = lower(self.min, min) + 0.0;
        self.max = higher(self.max, max) + 0.0;
    }

    fn observe_one_by_one(&mut self, values: &[f32]) {
        for &value in values {
            match value.is_finite() {
                true => self.widen(value, value),
                false => self.non_finite += 1,
            }
        }
    }
}

impl Observer for MinMax {
    fn observe(&mut self, values: &[f32]) {
        let (rows, tail) = values.as_chunks::<LANES>();
        let mut min = [f32::INFINITY; LANES];
        let mut max = [f32::NEG_INFINITY; LANES];
        // Stays zero while the values are finite, and is NaN after any other.
        let mut poison = [0.0f32; LANES];
        for row in rows {
            for lane in 0..LANES {
                min[lane] = lower(min[lane], row[lane]);
                max[lane] = higher(max[lane], row[lane]);
                poison[lane] += row[lane] * 0.0;
            }
        }
        if poison.iter().any(|lane| lane.is_nan()) {
            return self.observe_one_by_one(values);
        }
        self.widen(
            min.into_iter().fold(f32::INFINITY, lower),
            max.into_iter().fold(f32::NEG_INFINITY, higher),
        );
        self.observe_one_by_one(tail);
    }

    fn merge(&mut self, other: &Self) {
        self.widen(other.min, other.max);
        self.non_finite += other.non_finite;
    }
}

// One instruction each, which `f32::min` and `f32::max` are not because of their rule for NaN.
fn lower(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

fn higher(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
