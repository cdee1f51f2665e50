//! The plain definition of a product of two matrices that are both inputs.

use crate::MatMul;
use crate::dynamic::word_scale;

pub(super) fn multiply(matmul: &MatMul, [left, right]: [&[f32]; 2], output: &mut [f32]) {
    assert_eq!(output.len(), matmul.outputs(), "the output's length");
    if output.is_empty() {
        return;
    }
    let line = |values: &[f32], start: usize, stride: usize| {
        (0..matmul.depth)
            .map(|index| values[start + index * stride])
            .collect::<Vec<_>>()
    };
    for index in 0..matmul.batch[0] * matmul.batch[1] {
        let item = [index / matmul.batch[1], index % matmul.batch[1]];
        for row in 0..matmul.rows {
            let a = line(
                left,
                matmul.left.start(item) + row * matmul.left.row,
                matmul.left.column,
            );
            for column in 0..matmul.columns {
                let b = line(
                    right,
                    matmul.right.start(item) + column * matmul.right.column,
                    matmul.right.row,
                );
                output[matmul.output_row(item, row) + column] = if matmul.integer {
                    let ((a, a_scale), (b, b_scale)) = (to_words(&a, matmul), to_words(&b, matmul));
                    a.iter().zip(b).map(|(a, b)| a * b).sum::<i32>() as f32 * (a_scale * b_scale)
                } else {
                    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
                };
            }
        }
    }
}

fn to_words(values: &[f32], matmul: &MatMul) -> (Vec<i32>, f32) {
    let largest = values
        .iter()
        .map(|value| value.abs())
        .max_by(f32::total_cmp);
    let scale = word_scale(largest.unwrap_or(0.0), matmul.largest_word());
    (
        values
            .iter()
            .map(|value| (value * (1.0 / scale)).round_ties_even() as i32)
            .collect(),
        scale,
    )
}
