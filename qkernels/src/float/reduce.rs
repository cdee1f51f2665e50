//! Operators that sum, each in an order that depends on nothing but the shape.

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
}
