//! Tests of the public interface.

mod exact_sum;
mod merging;
mod moments;
mod params;
mod ranges;

/// Seeded values for the tests.
struct Random(fastrand::Rng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    fn bits(&mut self) -> u32 {
        self.0.u32(..)
    }

    fn uniform(&mut self) -> f32 {
        ((self.bits() >> 9) as f32 + 0.5) / (1 << 23) as f32
    }

    /// Laplace-distributed values, whose tails are long like those of real activations.
    fn long_tailed(&mut self, count: usize) -> Vec<f32> {
        let mut value = || libm::logf(self.uniform() / self.uniform());
        (0..count).map(|_| value()).collect()
    }
}

fn observed<O: qobserve::Observer>(values: &[f32]) -> O {
    let mut observer = O::default();
    observer.observe(values);
    observer
}
