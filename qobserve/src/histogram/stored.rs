//! A histogram as it is serialized. The width of its bins follows from its extremes.

use serde::{Deserialize, Serialize};

use super::Histogram;
use crate::MinMax;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    extremes: MinMax,
    /// The position and count of each counter that is not zero.
    counters: Vec<(u16, u64)>,
}

impl From<Histogram> for Stored {
    fn from(histogram: Histogram) -> Self {
        let counters = (0..).zip(histogram.counters.iter().copied());
        Self {
            extremes: histogram.extremes,
            counters: counters.filter(|&(_, count)| count > 0).collect(),
        }
    }
}

impl TryFrom<Stored> for Histogram {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let mut histogram = Self {
            extremes: stored.extremes,
            ..Self::default()
        };
        histogram.widen();
        for (position, count) in stored.counters {
            let counter = histogram.counters.get_mut(usize::from(position));
            *counter.ok_or("a histogram has more bins than it can hold")? = count;
        }
        Ok(histogram)
    }
}
