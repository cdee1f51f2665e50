//! Inner loops for crates that are not optimized for speed.

const LANES: usize = 8;

/// Adds `factor` times `line` to `sums`.
#[inline(never)]
pub fn add_scaled(sums: &mut [f32], factor: f32, line: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(line) {
        *sum += factor * value;
    }
}

/// The sum of products over the length of `a`, in a fixed number of lanes.
#[inline(never)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b[..a.len()].as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let tail = a_tail.iter().zip(b_tail).map(|(a, b)| a * b);
    sums.into_iter().chain(tail).sum()
}
