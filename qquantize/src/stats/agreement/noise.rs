//! The signal-to-noise ratio of a stream of values.

use super::choices::sum;
use super::levels::decibels;

/// Masks stand in for infinity with values this large, which would drown every real one.
pub(super) const MASKED: f64 = 1e30;

/// The sums of the squared values, and of the squared errors.
#[derive(Clone, Copy, Default)]
pub struct Noise {
    pub(super) signal: f64,
    pub(super) error: f64,
}

impl Noise {
    /// The most decibels. It stands for no error at all, and is beyond what f32 resolves.
    pub const EXACT_DB: f64 = 150.0;

    pub(super) fn add_where(
        &mut self,
        expected: &[f32],
        actual: &[f32],
        counts: impl Fn(f64, f64) -> bool,
    ) {
        let square = |x, y, term: f64| if counts(x, y) { term * term } else { 0.0 };
        self.signal += sum(expected, actual, |x, y| square(x, y, x));
        self.error += sum(expected, actual, |x, y| square(x, y, x - y));
    }

    /// Leaves out a pair unless both are ordinary numbers.
    pub fn add(&mut self, expected: &[f32], actual: &[f32]) {
        let mut all = Self::default();
        all.add_where(expected, actual, |_, _| true);
        // Sums this small have no such pair in them.
        if all.signal + all.error <= MASKED * MASKED {
            (self.signal, self.error) = (self.signal + all.signal, self.error + all.error);
        } else {
            self.add_where(expected, actual, |x, y| {
                (x - y).is_finite() && (x.abs() <= MASKED || y.abs() <= MASKED)
            });
        }
    }

    /// The ratio, within [`Noise::EXACT_DB`] either way.
    pub fn decibels(&self) -> f64 {
        match self.error == 0.0 {
            true => Self::EXACT_DB,
            false => decibels(self.error / self.signal).clamp(-Self::EXACT_DB, Self::EXACT_DB),
        }
    }
}
