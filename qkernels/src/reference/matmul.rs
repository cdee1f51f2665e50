//! The plain definition of a product of two matrices that are both inputs.

use crate::dynamic::word_scale;
use crate::{MatMul, Operands};

pub(super) fn multiply(matmul: &MatMul, [left, right]: [&[f32]; 2], output: &mut [f32]) {
    assert_eq!(output.len(), matmul.outputs(), "the output's length");
    if output.is_empty() {
        return;
    }
    let line = |values: &[f32], start: usize, stride: usize, len: usize| {
        Vec::from_iter((0..len).map(|index| values[start + index * stride]))
    };
    let (depth, limit) = (matmul.depth, matmul.largest_word());
    for index in 0..matmul.batch[0] * matmul.batch[1] {
        let item = [index / matmul.batch[1], index % matmul.batch[1]];
        let (ours, theirs) = (matmul.left, matmul.right);
        let peaks = Vec::from_iter((0..depth).map(|row| {
            let start = theirs.start(item) + row * theirs.row;
            peak(&line(right, start, theirs.column, matmul.columns))
        }));
        for row in 0..matmul.rows {
            let a = line(left, ours.start(item) + row * ours.row, ours.column, depth);
            for column in 0..matmul.columns {
                let start = theirs.start(item) + column * theirs.column;
                let b = line(right, start, theirs.row, depth);
                output[matmul.output_row(item, row) + column] = match matmul.operands {
                    Operands::Floats => a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b),
                    Operands::Words => product(to_words(&a, limit), to_words(&b, limit)),
                    Operands::WeightedRows => {
                        let a = Vec::from_iter(a.iter().zip(&peaks).map(|(a, peak)| a * peak));
                        let b = b.iter().zip(&peaks);
                        let b = b.map(|(&b, &peak)| to_word(b, word_scale(peak, limit)));
                        product(to_words(&a, limit), (b.collect(), 1.0 / limit))
                    }
                };
            }
        }
    }
}

fn peak(values: &[f32]) -> f32 {
    let magnitudes = values.iter().map(|value| value.abs());
    magnitudes.max_by(f32::total_cmp).unwrap_or(0.0)
}

fn to_word(value: f32, scale: f32) -> i64 {
    (value * (1.0 / scale)).round_ties_even() as i64
}

/// With their scale.
fn to_words(values: &[f32], limit: f32) -> (Vec<i64>, f32) {
    let scale = word_scale(peak(values), limit);
    (values.iter().map(|&x| to_word(x, scale)).collect(), scale)
}

fn product((a, a_scale): (Vec<i64>, f32), (b, b_scale): (Vec<i64>, f32)) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<i64>() as f32 * (a_scale * b_scale)
}
