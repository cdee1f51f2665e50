//! How values fill the range that they are rounded to.

use qgraph::Quantization;
use qobserve::{Histogram, Observer};
use qquantize::Noise;

use super::RangeReport;
use super::codes::bounds;

const BINS: usize = 64;

pub(super) struct Occupancy {
    bounds: [f64; 2],
    step: f64,
    clipped: u64,
    clipping: Noise,
    histogram: Histogram,
}

impl Occupancy {
    pub fn new(grid: &Quantization) -> Self {
        Self {
            bounds: bounds(grid),
            step: grid.scales[0],
            clipped: 0,
            clipping: Noise::default(),
            histogram: Histogram::default(),
        }
    }

    pub fn add(&mut self, values: &[f32]) {
        let [low, high] = self.bounds;
        let held = (low - self.step / 2.0) as f32..=(high + self.step / 2.0) as f32;
        let is_clipped = |value: &&f32| value.is_finite() && !held.contains(*value);
        self.clipped += values.iter().filter(is_clipped).count() as u64;
        let limited: Vec<f32> = values
            .iter()
            .map(|v| v.clamp(*held.start(), *held.end()))
            .collect();
        self.clipping.add(values, &limited);
        self.histogram.observe(values);
    }

    pub fn report(&self) -> RangeReport {
        let [low, high] = self.bounds;
        let seen = self.histogram.extremes().range().unwrap_or_default();
        let (start, end) = (low.min(seen.min.into()), high.max(seen.max.into()));
        let mut histogram = vec![0; BINS];
        for bin in self.histogram.bins() {
            let share = ((bin.low + bin.high) / 2.0 - start) / (end - start);
            histogram[((share * BINS as f64) as usize).min(BINS - 1)] += bin.count;
        }
        RangeReport {
            low,
            high,
            clipped_share: self.clipped as f64 / self.histogram.count().max(1) as f64,
            clipping_sqnr_db: self.clipping.decibels(),
            histogram_low: start,
            histogram_high: end,
            histogram,
        }
    }
}
