//! Which range of a histogram to cover. A narrower one clips more and rounds more finely.

mod entropy;
mod squared_error;

use crate::{Bin, Error, Histogram, Params, Range, Scheme};

/// Each candidate for an end of the range is this much of the one before.
const SHRINK: f32 = 0.98;
/// Enough candidates to come down to a hundredth of the whole range, where a step of 8 bits is
/// well below the width of a bin and the histogram has no more to say.
const CANDIDATES: usize = 228;

/// How to choose the range that a grid covers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RangeMethod {
    /// Clips nothing.
    MinMax,
    /// Puts each end where this percentage of the values lies on its inner side. A symmetric
    /// scheme keeps this percentage of the magnitudes.
    Percentile(f64),
    /// Minimizes the squared error of clipping and rounding together.
    SquaredError,
    /// Minimizes the Kullback-Leibler divergence of the quantized values from the original ones.
    Entropy,
}

impl RangeMethod {
    /// Refuses a method whose argument makes no sense, so that it can be done before long work.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Percentile(kept) if !(kept > 50.0 && kept <= 100.0) => {
                Err(Error::Percentile(kept))
            }
            _ => Ok(()),
        }
    }
}

impl Histogram {
    /// The range that `method` chooses for `scheme`, or `None` if no finite value was seen.
    /// It always includes zero.
    pub fn choose(&self, method: RangeMethod, scheme: &Scheme) -> Result<Option<Range>, Error> {
        method.check()?;
        let Some(whole) = self.extremes().range().map(Range::with_zero) else {
            return Ok(None);
        };
        Ok(Some(match method {
            RangeMethod::MinMax => whole,
            RangeMethod::Percentile(kept) => percentile(self, whole, kept, scheme.symmetric),
            RangeMethod::SquaredError => {
                let moments = squared_error::RunningMass::new(self);
                search(whole, scheme, |params| moments.cost(params, scheme))
            }
            RangeMethod::Entropy => {
                let totals = entropy::Totals::new(self);
                search(whole, scheme, |params| totals.divergence(params, scheme))
            }
        }))
    }

    /// The grid for the range that `method` chooses. With no finite value, the scale is 1.
    pub fn params(&self, method: RangeMethod, scheme: &Scheme) -> Result<Params, Error> {
        Ok(match self.choose(method, scheme)? {
            Some(range) => scheme.params(range),
            None => self.extremes().params(scheme),
        })
    }
}

fn percentile(histogram: &Histogram, whole: Range, kept: f64, symmetric: bool) -> Range {
    let allowed = (histogram.count() as f64 * (100.0 - kept) / 100.0) as u64;
    let bins: Vec<Bin> = histogram.bins().collect();
    let (negative, positive) = bins.split_at(bins.len() / 2);
    // Walks inwards, and stops at the outer edge of the first bin that cannot be given up.
    let reach = |with_negative: u64, with_positive: u64| {
        let mut clipped = 0;
        let mut pairs = negative.iter().zip(positive.iter().rev());
        let last = pairs.find(|(negative, positive)| {
            clipped += negative.count * with_negative + positive.count * with_positive;
            clipped > allowed
        });
        last.map(|(_, positive)| positive.high as f32)
    };
    let (below, above) = match symmetric {
        true => (reach(1, 1), reach(1, 1)),
        false => (reach(1, 0), reach(0, 1)),
    };
    // In a tensor that is nearly all zeros, the few other values are the signal.
    if below.is_none() && above.is_none() {
        return whole;
    }
    within(whole, below.unwrap_or(0.0), above.unwrap_or(0.0))
}

fn within(whole: Range, below: f32, above: f32) -> Range {
    let (min, max) = (whole.min.max(-below), whole.max.min(above));
    Range { min, max }.with_zero()
}

/// The range of least `cost`, found by moving one end at a time. Of equals, the widest wins.
fn search(whole: Range, scheme: &Scheme, cost: impl Fn(Params) -> f64) -> Range {
    let mut best = (whole, cost(scheme.params(whole)));
    let mut sweep = |widest: f32, candidate: &dyn Fn(Range, f32) -> Range| {
        let reaches = std::iter::successors(Some(widest), |reach| Some(reach * SHRINK));
        for reach in reaches.take(CANDIDATES).take_while(|&reach| reach > 0.0) {
            let range = candidate(best.0, reach);
            let cost = cost(scheme.params(range));
            if cost < best.1 {
                best = (range, cost);
            }
        }
    };
    sweep(whole.magnitude(), &|_, reach| within(whole, reach, reach));
    if !scheme.symmetric && whole.min < 0.0 && whole.max > 0.0 {
        for _ in 0..2 {
            sweep(-whole.min, &|best, reach| within(whole, reach, best.max));
            sweep(whole.max, &|best, reach| within(whole, -best.min, reach));
        }
    }
    best.0
}
