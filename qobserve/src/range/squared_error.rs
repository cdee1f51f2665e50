//! The squared error of a grid, taking the values in each bin as evenly spread.

use crate::histogram::SIDE;
use crate::{Histogram, Params, Scheme};

/// The number and the sum of some values.
#[derive(Clone, Copy, Default)]
struct Mass {
    count: f64,
    sum: f64,
}

/// Running totals over the bins, so that a grid costs one look-up for each of its codes.
/// Values are measured in bin widths.
pub(super) struct RunningMass {
    /// The mass below each edge.
    below_edge: Vec<Mass>,
    width: f64,
    min: f64,
    max: f64,
}

impl RunningMass {
    pub(super) fn new(histogram: &Histogram) -> Self {
        let width = histogram.bin_width();
        let range = histogram.extremes().range().unwrap_or_default();
        let mut moments = Self {
            below_edge: vec![Mass::default()],
            width,
            min: f64::from(range.min) / width,
            max: f64::from(range.max) / width,
        };
        let mut total = Mass::default();
        for (index, bin) in histogram.bins().enumerate() {
            let (low, high) = moments.occupied(index);
            total.count += bin.count as f64;
            total.sum += bin.count as f64 * (low + high) / 2.0;
            moments.below_edge.push(total);
        }
        moments
    }

    /// The squared error less the sum of the squared values, which is the same for every grid.
    pub(super) fn cost(&self, params: Params, scheme: &Scheme) -> f64 {
        let step = params.scale / self.width;
        let mut done = Mass::default();
        let mut cost = 0.0;
        for code in scheme.qmin..=scheme.qmax {
            let level = f64::from(code - params.zero_point) * step;
            let up_to_here = match code == scheme.qmax {
                true => self.below_edge[2 * SIDE],
                false => self.below(level + step / 2.0),
            };
            let (count, sum) = (up_to_here.count - done.count, up_to_here.sum - done.sum);
            cost += level * (level * count - 2.0 * sum);
            done = up_to_here;
        }
        cost
    }

    /// The part of a bin that lies within the extremes. It matters where values pile up on an
    /// end, as after ReLU6.
    fn occupied(&self, bin: usize) -> (f64, f64) {
        let low = bin as f64 - SIDE as f64;
        let inside = |edge: f64| edge.clamp(self.min, self.max);
        (inside(low), inside(low + 1.0))
    }

    fn below(&self, point: f64) -> Mass {
        let bin = ((point + SIDE as f64) as usize).min(2 * SIDE - 1);
        let (low, high) = self.occupied(bin);
        let (before, after) = (self.below_edge[bin], self.below_edge[bin + 1]);
        if point <= low {
            return before;
        }
        if point >= high {
            return after;
        }
        let count = (after.count - before.count) * (point - low) / (high - low);
        Mass {
            count: before.count + count,
            sum: before.sum + count * (low + point) / 2.0,
        }
    }
}
