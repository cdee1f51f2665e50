//! Operators that sum, each in an order that depends on nothing but the shape.

/// A mean keeps this many sums, and takes [`COLUMNS`] of them at a time through [`STRETCH`] rows.
const WIDE_BLOCK: usize = 8 * COLUMNS;
const COLUMNS: usize = 32;
const STRETCH: usize = 32;

/// Adds the start of each row. Sums past a row's end take in the next row, and mean nothing.
#[inline(always)]
fn add_rows(rows: &[f32], stride: usize, sums: &mut [f64; COLUMNS]) {
    let (mut held, mut start) = (*sums, 0);
    while let Some(row) = rows.get(start..).and_then(<[f32]>::first_chunk::<COLUMNS>) {
        for (sum, &x) in held.iter_mut().zip(row) {
            *sum += f64::from(x);
        }
        start += stride;
    }
    *sums = held;
    for start in (start..rows.len()).step_by(stride) {
        for (sum, &x) in sums.iter_mut().zip(&rows[start..]) {
            *sum += f64::from(x);
        }
    }
}

/// Averages `[outer, len, inner]` over its middle axis, summing in `f64` in the order of that axis.
/// The mean of nothing is NaN.
///
/// # Panics
/// If `output` is no whole number of `inner` elements, or `input` is not `len` times as long.
#[inline(always)]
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
        for (block, means) in means.chunks_mut(WIDE_BLOCK).enumerate() {
            let mut sums = [0.0; WIDE_BLOCK];
            for rows in slab.chunks(STRETCH * inner) {
                let columns = sums
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip((0..means.len()).step_by(COLUMNS));
                for (sums, first) in columns {
                    add_rows(&rows[block * WIDE_BLOCK + first..], inner, sums);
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
        for inner in [1, 3, COLUMNS + 5, WIDE_BLOCK + 5] {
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
