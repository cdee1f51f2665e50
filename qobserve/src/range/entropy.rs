//! The information that a grid loses.
//!
//! The reference distribution is the histogram with the clipped values moved into its outermost
//! bins. The quantized one leaves the clipped values out, and spreads the count of each code
//! evenly over those of its bins that are in use.

use crate::histogram::SIDE;
use crate::{Histogram, Params, Scheme};

/// The count assumed for a code that only clipped values reach, to keep the divergence finite.
const EMPTY_CODE: f64 = 0.01;

#[derive(Clone, Copy, Default)]
struct Total {
    count: f64,
    bins_in_use: f64,
    count_log_count: f64,
}

impl Total {
    fn of_bin(count: f64) -> Self {
        match count > 0.0 {
            true => Self {
                count,
                bins_in_use: 1.0,
                count_log_count: count * libm::log(count),
            },
            false => Self::default(),
        }
    }

    fn plus(self, sign: f64, other: Self) -> Self {
        Self {
            count: self.count + sign * other.count,
            bins_in_use: self.bins_in_use + sign * other.bins_in_use,
            count_log_count: self.count_log_count + sign * other.count_log_count,
        }
    }
}

/// Running totals over the bins, so that a grid costs one logarithm for each of its codes.
pub(super) struct Totals {
    below_edge: Vec<Total>,
    width: f64,
}

impl Totals {
    pub(super) fn new(histogram: &Histogram) -> Self {
        let mut total = Total::default();
        let mut below_edge = vec![total];
        for bin in histogram.bins() {
            total = total.plus(1.0, Total::of_bin(bin.count as f64));
            below_edge.push(total);
        }
        Self {
            below_edge,
            width: histogram.bin_width(),
        }
    }

    /// The divergence, times the number of values.
    pub(super) fn divergence(&self, params: Params, scheme: &Scheme) -> f64 {
        let step = params.scale / self.width;
        let lower_edge = |code: i32| {
            let point = (f64::from(code - params.zero_point) - 0.5) * step;
            ((point + SIDE as f64 + 0.5) as usize).min(2 * SIDE)
        };
        let (first, end) = (lower_edge(scheme.qmin), lower_edge(scheme.qmax + 1));
        if first == end {
            return f64::INFINITY;
        }
        let mut divergence = 0.0;
        for code in scheme.qmin..=scheme.qmax {
            let (from, to) = (lower_edge(code), lower_edge(code + 1));
            if from == to {
                continue;
            }
            let kept = self.between(from, to);
            let mut reference = kept;
            if from == first {
                reference = self.with_clipped(reference, first, self.between(0, first));
            }
            if to == end {
                reference = self.with_clipped(reference, end - 1, self.between(end, 2 * SIDE));
            }
            if reference.count > 0.0 {
                let per_bin = kept.count.max(EMPTY_CODE) / reference.bins_in_use;
                divergence += reference.count_log_count - reference.count * libm::log(per_bin);
            }
        }
        divergence
    }

    fn between(&self, from: usize, to: usize) -> Total {
        self.below_edge[to].plus(-1.0, self.below_edge[from])
    }

    fn with_clipped(&self, total: Total, bin: usize, clipped: Total) -> Total {
        let own = self.between(bin, bin + 1);
        let joined = Total::of_bin(own.count + clipped.count);
        total.plus(-1.0, own).plus(1.0, joined)
    }
}
