//! Operators that sum, each in an order that depends on nothing but the shape.

use super::math::{exp, limit, ln_from_one};

/// The number of partial sums along a row; element `i` joins sum `i % LANES`.
const LANES: usize = 8;
/// The number of outputs whose sums are kept at once.
pub(super) const BLOCK: usize = 64;

/// Averages `[outer, len, inner]` over its middle axis, summing in `f64` in the order of that axis.
/// The mean of nothing is NaN.
///
/// # Panics
/// If `output` is no whole number of `inner` elements, or `input` is not `len` times as long.
pub fn mean(input: &[f32], len: usize, inner: usize, output: &mut [f32]) {
    assert!(output.len().is_multiple_of(inner) && input.len() == output.len() * len);
    if input.is_empty() {
        return output.fill(f32::NAN);
    }
    let slabs = input.chunks_exact(len * inner);
    if inner == 1 {
        for (row, mean) in slabs.zip(output) {
            *mean = (row.iter().fold(0.0, |sum, &x| sum + f64::from(x)) / len as f64) as f32;
        }
        return;
    }
    for (slab, means) in slabs.zip(output.chunks_exact_mut(inner)) {
        for (block, means) in means.chunks_mut(BLOCK).enumerate() {
            let mut sums = [0.0; BLOCK];
            for row in slab.chunks_exact(inner) {
                for (sum, &x) in sums.iter_mut().zip(&row[block * BLOCK..]) {
                    *sum += f64::from(x);
                }
            }
            for (mean, sum) in means.iter_mut().zip(sums) {
                *mean = (sum / len as f64) as f32;
            }
        }
    }
}

/// Softmax over each row of `len` elements. A row with a NaN, or with nothing but -inf, gives NaN.
///
/// # Panics
/// If the slices differ in length or hold no whole number of rows.
pub fn softmax(input: &[f32], len: usize, output: &mut [f32]) {
    for (row, result) in rows(input, len, output) {
        let (_, sum) = exponentials(row, result);
        for y in result {
            *y /= sum;
        }
    }
}

/// The logarithm of [`softmax`], which stays finite where that underflows.
///
/// # Panics
/// If the slices differ in length or hold no whole number of rows.
pub fn log_softmax(input: &[f32], len: usize, output: &mut [f32]) {
    for (row, result) in rows(input, len, output) {
        let (largest, sum) = exponentials(row, result);
        let log_sum = ln_from_one(sum);
        for (y, &x) in result.iter_mut().zip(row) {
            *y = (x - largest) - log_sum;
        }
    }
}

fn rows<'a>(
    input: &'a [f32],
    len: usize,
    output: &'a mut [f32],
) -> impl Iterator<Item = (&'a [f32], &'a mut [f32])> {
    assert!(input.len() == output.len() && input.len().is_multiple_of(len));
    input
        .chunks_exact(len.max(1))
        .zip(output.chunks_exact_mut(len.max(1)))
}

/// Writes `exp(x - largest)`, and returns the largest `x` and the sum of what it wrote.
fn exponentials(row: &[f32], result: &mut [f32]) -> (f32, f32) {
    let largest = fold(row, f32::NEG_INFINITY, |a, x| limit(a, x, f32::INFINITY));
    for (y, &x) in result.iter_mut().zip(row) {
        *y = exp(x - largest);
    }
    (largest, fold(result, 0.0, |sum, y| sum + y))
}

#[inline(always)]
fn fold(row: &[f32], start: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    let (groups, tail) = row.as_chunks::<LANES>();
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], group[lane]);
        }
    }
    for (lane, &x) in lanes.iter_mut().zip(tail) {
        *lane = join(*lane, x);
    }
    lanes.into_iter().fold(start, join)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_takes_the_middle_axis() {
        for inner in [1, 3, BLOCK + 5] {
            let input: Vec<f32> = (0..2 * 3 * inner).map(|i| i as f32).collect();
            let mut output = vec![0.0; 2 * inner];
            mean(&input, 3, inner, &mut output);
            let middles = [&input[inner..2 * inner], &input[4 * inner..5 * inner]];
            assert_eq!(output, middles.concat());
        }
        let mut of_nothing = [0.0];
        mean(&[], 0, 1, &mut of_nothing);
        assert!(of_nothing[0].is_nan());
    }

    #[test]
    fn softmax_survives_large_and_masked_values() {
        let mut row = [f32::NEG_INFINITY; 11];
        (row[2], row[9]) = (1000.0, 1000.0);
        let mut output = [1.0; 11];
        softmax(&row, 11, &mut output);
        assert_eq!(output, row.map(|x| if x > 0.0 { 0.5 } else { 0.0 }));

        softmax(&[0.0, 3f32.ln()], 2, &mut output[..2]);
        assert!((output[0] - 0.25).abs() < 1e-7 && (output[1] - 0.75).abs() < 1e-7);

        log_softmax(&[-500.0, 0.0, 0.0], 3, &mut output[..3]);
        let half = -std::f32::consts::LN_2;
        assert_eq!(output[..3], [half - 500.0, half, half]);
    }
}
