//! The distribution of a figure over the samples, in room that does not grow with their number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The ratio that stands for no noise at all, or negated for nothing but noise.
pub(super) const MOST_DECIBELS: f64 = 200.0;
const BINS_PER_DECIBEL: f64 = 5.0;

/// Counts of values that are not negative, by their logarithm.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Levels(BTreeMap<i16, u64>);

impl Levels {
    pub(super) fn add(&mut self, value: f64) {
        // The cast saturates, which gives zero and infinity a bin each.
        let bin = (10.0 * libm::log10(value) * BINS_PER_DECIBEL).round() as i16;
        *self.0.entry(bin).or_default() += 1;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (&bin, count) in &other.0 {
            *self.0.entry(bin).or_default() += count;
        }
    }

    pub(super) fn median(&self) -> Option<f64> {
        self.largest_but(self.count() / 2)
    }

    /// The largest value, once the largest one in `share` are set aside.
    pub(super) fn high(&self, share: u64) -> Option<f64> {
        self.largest_but(self.one_in(share))
    }

    /// The mean, once the largest hundredth is set aside.
    pub(super) fn trimmed_mean(&self) -> Option<f64> {
        let kept = self.count() - self.one_in(100);
        let (mut left, mut sum) = (kept, 0.0);
        for (&bin, &count) in &self.0 {
            let taken = count.min(left);
            sum += value(bin) * taken as f64;
            left -= taken;
        }
        (kept > 0).then(|| sum / kept as f64)
    }

    pub(super) fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// That share of the values, which from 8 values on is at least one: no outlier decides alone.
    fn one_in(&self, share: u64) -> u64 {
        (self.count() + share - 8) / share
    }

    fn largest_but(&self, skipped: u64) -> Option<f64> {
        let mut passed = 0;
        let (&bin, _) = self.0.iter().rev().find(|&(_, count)| {
            passed += count;
            passed > skipped
        })?;
        Some(value(bin))
    }
}

fn value(bin: i16) -> f64 {
    libm::exp10(f64::from(bin) / BINS_PER_DECIBEL / 10.0)
}

/// A share of noise as a signal-to-noise ratio.
pub(super) fn decibels(noise: f64) -> f64 {
    (-10.0 * libm::log10(noise)).clamp(-MOST_DECIBELS, MOST_DECIBELS)
}
