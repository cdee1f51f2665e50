//! The signal-to-noise ratio of a stream of values.

use super::Comparison;

/// Masks stand in for infinity with values this large, which would drown every real one.
const MASKED: f32 = 1e30;

#[derive(Clone, Copy, Default)]
pub(super) struct Noise {
    signal: f64,
    error: f64,
}

impl Noise {
    /// Leaves out a pair unless both are ordinary numbers.
    pub fn add(&mut self, expected: &[f32], actual: &[f32]) {
        for (&expected, &actual) in expected.iter().zip(actual) {
            let is_masked = expected.abs() > MASKED && actual.abs() > MASKED;
            if expected.is_finite() && actual.is_finite() && !is_masked {
                let (expected, actual) = (f64::from(expected), f64::from(actual));
                self.signal += expected * expected;
                self.error += (actual - expected) * (actual - expected);
            }
        }
    }

    pub fn decibels(&self) -> f64 {
        const LIMIT: f64 = Comparison::EXACT_DB;
        match self.error == 0.0 {
            true => LIMIT,
            false => (10.0 * libm::log10(self.signal / self.error)).clamp(-LIMIT, LIMIT),
        }
    }
}
