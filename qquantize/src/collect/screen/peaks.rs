//! The largest magnitude that each sample gives a value, and the samples that stand out by it.

use std::collections::BTreeMap;

use qobserve::{MinMax, Observer};
use serde::{Deserialize, Serialize};

/// Bins in which a magnitude doubles.
const OCTAVE: u16 = 4;
/// Outliers are at least 8 times the median,
const ABOVE_MEDIAN: u16 = 3 * OCTAVE;
/// and 4 times the largest of the other samples, which a tail that thins by degrees is not.
const ABOVE_THE_REST: u16 = 2 * OCTAVE;
/// With the largest sample 16 times the lower quartile, one grid leaves many samples 4 bits.
const UNEVEN: u16 = 4 * OCTAVE;

/// A magnitude's place on a logarithmic scale: the upper bits of its `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Level(u16);

impl Level {
    /// `None` if every value is zero or NaN.
    pub(crate) fn of(values: &[f32]) -> Option<Self> {
        let mut extremes = MinMax::default();
        extremes.observe(values);
        let peak = match extremes.non_finite() > 0 && values.iter().any(|x| x.is_infinite()) {
            true => f32::INFINITY,
            false => extremes.range()?.magnitude(),
        };
        let shift = f32::MANTISSA_DIGITS - 1 - OCTAVE.ilog2();
        (peak > 0.0).then(|| Self((peak.to_bits() >> shift) as u16))
    }
}

/// How many samples had each level, of which there are about a thousand.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Peaks(BTreeMap<Level, u64>);

impl Peaks {
    pub(crate) fn add(&mut self, level: Level, samples: u64) {
        *self.0.entry(level).or_default() += samples;
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        (other.0.iter()).for_each(|(&level, &samples)| self.add(level, samples));
    }

    /// The highest level of the ordinary samples, if up to a quarter of all lie far above it.
    pub(crate) fn limit(&self) -> Option<Level> {
        let median = self.quartile(2)?;
        let upper = || {
            self.0
                .range(self.quartile(3).unwrap_or(median)..)
                .map(|(&level, _)| level)
        };
        let mut neighbours = upper().zip(upper().skip(1));
        let gap = neighbours.find(|(below, above)| {
            above.0 - below.0 >= ABOVE_THE_REST && above.0 - median.0 >= ABOVE_MEDIAN
        });
        gap.map(|(below, _)| below)
    }

    /// Whether the samples within the limit still differ too much in size for one grid.
    pub(crate) fn are_uneven(&self) -> bool {
        let highest = self.limit().or(self.quartile(4));
        (highest.zip(self.quartile(1))).is_some_and(|(high, low)| high.0 - low.0 >= UNEVEN)
    }

    /// The lowest level that so many quarters of the samples do not exceed.
    fn quartile(&self, quarters: u64) -> Option<Level> {
        let (all, mut below) = (self.0.values().sum::<u64>(), 0);
        let mut levels = self.0.iter();
        let found = levels.find(|&(_, samples)| {
            below += samples;
            4 * below >= quarters * all
        });
        found.map(|(&level, _)| level)
    }
}
