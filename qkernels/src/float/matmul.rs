//! The product of two matrices, neither of which is known beforehand.

/// The columns whose sums stay in registers.
const COLUMNS: usize = 32;

/// `a[rows, depth]` times `b[depth, columns]`, all row-major. Each result starts at +0 and adds its
/// rounded products in the order of the depth.
///
/// # Panics
/// If a slice does not fit the sizes.
pub fn matmul([a, b]: [&[f32]; 2], depth: usize, columns: usize, output: &mut [f32]) {
    assert!(b.len() == depth * columns && a.len() * columns == output.len() * depth);
    if b.is_empty() {
        return output.fill(0.0);
    }
    let whole = columns - columns % COLUMNS;
    for first in (0..whole).step_by(COLUMNS) {
        for (row, results) in a.chunks_exact(depth).zip(output.chunks_exact_mut(columns)) {
            let mut sums = [0.0; COLUMNS];
            accumulate(row, &b[first..], columns, &mut sums);
            results[first..][..COLUMNS].copy_from_slice(&sums);
        }
    }
    if whole < columns {
        for (row, results) in a.chunks_exact(depth).zip(output.chunks_exact_mut(columns)) {
            results[whole..].fill(0.0);
            accumulate(row, &b[whole..], columns, &mut results[whole..]);
        }
    }
}

#[inline(always)]
fn accumulate(row: &[f32], b: &[f32], stride: usize, sums: &mut [f32]) {
    for (k, &a) in row.iter().enumerate() {
        let factors = &b[k * stride..][..sums.len()];
        for (sum, &b) in sums.iter_mut().zip(factors) {
            *sum += a * b;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_blocks_and_the_tail_sum_in_order() {
        let (rows, depth, columns) = (3, 5, 2 * COLUMNS + 3);
        let values = |len: usize| {
            (0..len)
                .map(|i| (i % 17) as f32 / 7.0 - 1.0)
                .collect::<Vec<_>>()
        };
        let (a, b) = (values(rows * depth), values(depth * columns));
        let mut output = vec![9.0; rows * columns];
        matmul([&a, &b], depth, columns, &mut output);
        for (i, &got) in output.iter().enumerate() {
            let product = |k| a[i / columns * depth + k] * b[k * columns + i % columns];
            assert_eq!(got, (0..depth).map(product).sum::<f32>());
        }
    }
}
