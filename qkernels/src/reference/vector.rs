//! The plain definition of the operators on elements and rows.

use crate::dynamic::MinMaxGrid;
use crate::float::real::decay;
use crate::float::rows::{self, LANES, RUN};
use crate::float::{Binary, Broadcast, LayerNorm, Softmax, Unary};
use crate::vector::{row_length, scaled_length};
use crate::word_conv::scale_of_peak;
use crate::{Backend, Channelwise, Reference, VectorKernels, Workers};

impl VectorKernels for Reference {
    fn unary(&self, function: Unary, input: &[f32], output: &mut [f32]) {
        function.apply(input, output);
    }

    fn binary(
        &self,
        op: Binary,
        pairing: &Broadcast<2>,
        [a, b]: [&[f32]; 2],
        first: usize,
        output: &mut [f32],
    ) {
        for (index, y) in (first..).zip(output) {
            let [at_a, at_b] = pairing.offsets(first, index);
            *y = op.apply(a[at_a], b[at_b]);
        }
    }

    fn softmax(&self, softmax: Softmax, len: usize, input: &[f32], output: &mut [f32]) {
        rows::check(len, input, output);
        for (row, results) in input.chunks(len.max(1)).zip(output.chunks_mut(len.max(1))) {
            let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let total = match softmax {
                Softmax::Exact => {
                    let terms = row.iter().map(|x| (decay(x - largest) + 1.0) - 1.0);
                    terms.map(f64::from).sum::<f64>() as f32
                }
                _ => sum(row, |x| decay(x - largest)),
            };
            let log = rows::log_total(row, largest, total);
            let masked = row.iter().all(|&x| x == f32::NEG_INFINITY);
            for (y, &x) in results.iter_mut().zip(row) {
                *y = match softmax {
                    Softmax::Safe | Softmax::Exact if masked => 0.0,
                    Softmax::Plain | Softmax::Safe | Softmax::Exact => {
                        decay(x - largest) * (1.0 / total)
                    }
                    Softmax::Log => (x - largest) - log,
                };
            }
        }
    }

    fn layer_norm(&self, norm: &LayerNorm<'_>, len: usize, input: &[f32], output: &mut [f32]) {
        rows::check(len, input, output);
        for (row, results) in input.chunks(len.max(1)).zip(output.chunks_mut(len.max(1))) {
            let mean = (long_sum(row, |x| x) / len as f64) as f32;
            let factor = norm.factor(long_sum(row, |x| (x - mean) * (x - mean)), len);
            for (index, y) in results.iter_mut().enumerate() {
                *y = (row[index] - mean) * factor;
                if let Some([weight, bias]) = norm.affine {
                    *y = *y * weight[index] + bias[index];
                }
            }
        }
    }

    fn mean(&self, input: &[f32], len: usize, inner: usize, output: &mut [f32]) {
        assert!(output.len().is_multiple_of(inner) && input.len() == output.len() * len);
        for (index, mean) in output.iter_mut().enumerate() {
            let values =
                (0..len).map(|at| input[(index / inner * len + at) * inner + index % inner]);
            *mean = (values.fold(0.0, |sum, x| sum + f64::from(x)) / len as f64) as f32;
        }
    }

    fn quantize_min_max(
        &self,
        input: &[f32],
        gains: Option<&[f32]>,
        output: &mut [u8],
        scales: &mut [f32],
        zero_points: &mut [u8],
    ) {
        let len = row_length(input, gains, output, scales, zero_points);
        for (row, scale) in scales.iter_mut().enumerate() {
            let values =
                (0..len).map(|at| input[row * len + at] * gains.map_or(1.0, |gains| gains[at]));
            let widen = |[low, high]: [f32; 2], x| self.range(&[low, high, x]);
            let [low, high] = values.clone().fold([0.0; 2], widen);
            let grid = MinMaxGrid::new(low, high);
            (*scale, zero_points[row]) = (grid.scale, grid.origin.to_bits() as u8);
            for (byte, value) in output[row * len..].iter_mut().zip(values) {
                *byte = (value * grid.factor + grid.origin).to_bits() as u8;
            }
        }
    }

    fn word_scales(
        &self,
        limit: u16,
        input: &[f32],
        inner: usize,
        scales: &mut [f32],
        _: &mut dyn Workers,
    ) {
        let len = scaled_length(input, inner, scales);
        for (index, scale) in scales.iter_mut().enumerate() {
            let values =
                (0..len).map(|at| input[(index / inner * len + at) * inner + index % inner]);
            let peak = values.fold(0.0, |peak, x| Binary::Max.apply(peak, x.abs()));
            *scale = scale_of_peak(peak, limit);
        }
    }

    fn channelwise(
        &self,
        channelwise: &Channelwise<'_>,
        input: &[u8],
        output: &mut [u8],
        _: &mut dyn Workers,
    ) {
        assert_eq!(input.len(), output.len(), "the lengths");
        for (index, byte) in output.iter_mut().enumerate() {
            let a = channelwise.input.dequantize(input[index]);
            let b = channelwise.operands[index % channelwise.operands.len()];
            *byte = channelwise.output.quantize(channelwise.op.apply(a, b));
        }
    }
}

fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (groups, rest) = row.split_at(row.len() / LANES * LANES);
    let mut lanes = [0.0; LANES];
    for (index, &x) in groups.iter().enumerate() {
        lanes[index % LANES] += term(x);
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    rest.iter().fold(lanes[0], |total, &x| total + term(x))
}

fn long_sum(row: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    row.chunks(RUN)
        .fold(0.0, |total, run| total + f64::from(sum(run, &term)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn softmax_survives_large_and_masked_values() {
        let mut row = [f32::NEG_INFINITY; 19];
        let mut output = [1.0; 19];
        Reference.softmax(Softmax::Safe, 19, &row, &mut output);
        assert_eq!(output, [0.0; 19]);
        Reference.softmax(Softmax::Plain, 19, &row, &mut output);
        assert!(output.iter().all(|y| y.is_nan()));

        (row[2], row[17]) = (1000.0, 1000.0);
        Reference.softmax(Softmax::Plain, 19, &row, &mut output);
        assert_eq!(output, row.map(|x| if x > 0.0 { 0.5 } else { 0.0 }));

        Reference.softmax(Softmax::Safe, 2, &[0.0, 3f32.ln()], &mut output[..2]);
        assert!((output[0] - 0.25).abs() < 1e-7 && (output[1] - 0.75).abs() < 1e-7);

        Reference.softmax(Softmax::Log, 3, &[-500.0, 0.0, 0.0], &mut output[..3]);
        let half = -std::f32::consts::LN_2;
        assert_eq!(output[..3], [half - 500.0, half, half]);

        Reference.softmax(Softmax::Log, 2, &[0.0, -20.0], &mut output[..2]);
        assert!((output[0] / -2.061_153_6e-9 - 1.0).abs() < 1e-5);
    }

    #[test]
    fn layer_norm_survives_a_large_mean() {
        let norm = LayerNorm {
            affine: Some([&[4.0, 8.0], &[0.0, 1.0]]),
            epsilon: 7.0,
        };
        let mut output = [0.0; 4];
        Reference.layer_norm(&norm, 2, &[1e6 - 3.0, 1e6 + 3.0, 5.0, 5.0], &mut output);
        assert_eq!(output, [-3.0, 7.0, 0.0, 1.0]);
    }
}
