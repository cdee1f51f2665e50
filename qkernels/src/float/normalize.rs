//! Normalization layers.

/// The channels whose scales are kept at once.
const BLOCK: usize = 64;

/// Batch normalization with fixed statistics; each slice has one entry for each channel.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    /// Multiplies the normalized value.
    pub weight: &'a [f32],
    /// Is added last.
    pub bias: &'a [f32],
    /// Is subtracted first.
    pub mean: &'a [f32],
    /// The square of what the input is divided by, before `epsilon`.
    pub variance: &'a [f32],
    /// Is added to the variance.
    pub epsilon: f64,
}

impl BatchNorm<'_> {
    /// Normalizes `[outer, channels, inner]` as `x * scale + shift`, both taken in `f64` and rounded once.
    ///
    /// # Panics
    /// If a slice does not fit the sizes.
    pub fn apply(&self, input: &[f32], inner: usize, output: &mut [f32]) {
        let channels = self.weight.len();
        let slab = channels * inner;
        assert!(input.len() == output.len() && input.len().is_multiple_of(slab));
        if input.is_empty() {
            return;
        }
        for first in (0..channels).step_by(BLOCK) {
            let count = BLOCK.min(channels - first);
            let (mut scales, mut shifts) = ([0.0; BLOCK], [0.0; BLOCK]);
            for index in 0..count {
                (scales[index], shifts[index]) = self.affine(first + index);
            }
            for (xs, ys) in input.chunks_exact(slab).zip(output.chunks_exact_mut(slab)) {
                let block = first * inner..(first + count) * inner;
                let (xs, ys) = (&xs[block.clone()], &mut ys[block]);
                let affine = scales.iter().zip(&shifts);
                if inner == 1 {
                    for ((y, x), (scale, shift)) in ys.iter_mut().zip(xs).zip(affine) {
                        *y = x * scale + shift;
                    }
                } else {
                    let planes = ys.chunks_exact_mut(inner).zip(xs.chunks_exact(inner));
                    for ((ys, xs), (scale, shift)) in planes.zip(affine) {
                        ys.iter_mut()
                            .zip(xs)
                            .for_each(|(y, x)| *y = x * scale + shift);
                    }
                }
            }
        }
    }

    fn affine(&self, channel: usize) -> (f32, f32) {
        let [weight, bias, mean, variance] = [self.weight, self.bias, self.mean, self.variance]
            .map(|values| f64::from(values[channel]));
        let scale = weight / (variance + self.epsilon).sqrt();
        (scale as f32, (bias - mean * scale) as f32)
    }
}

/// Divides each row by `sqrt(mean(x * x) + epsilon)`, with the roundings of those operators one by one.
#[derive(Clone, Copy, Debug)]
pub struct RmsNorm {
    /// Is added to the mean.
    pub epsilon: f32,
    /// Whether it divides by the root, or multiplies by the root's reciprocal.
    pub divides: bool,
}

impl RmsNorm {
    /// Normalizes each row of `len` elements.
    pub fn apply(self, len: usize, input: &[f32], output: &mut [f32]) {
        // Each sum waits for its last addition, so a few rows take turns. Missing ones repeat the last.
        const ROWS: usize = 4;
        for (input, output) in input.chunks(ROWS * len).zip(output.chunks_mut(ROWS * len)) {
            let rows: [_; ROWS] =
                std::array::from_fn(|row| &input[(row * len).min(input.len() - len)..][..len]);
            let mut sums = [0.0; ROWS];
            for at in 0..len {
                for (sum, row) in sums.iter_mut().zip(rows) {
                    *sum += f64::from(row[at] * row[at]);
                }
            }
            for ((output, row), sum) in output.chunks_mut(len).zip(rows).zip(sums) {
                let root = ((sum / len as f64) as f32 + self.epsilon).sqrt();
                let (pairs, factor) = (output.iter_mut().zip(row), 1.0 / root);
                match self.divides {
                    true => pairs.for_each(|(y, x)| *y = x / root),
                    false => pairs.for_each(|(y, x)| *y = x * factor),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_layouts_follow_the_channel() {
        let norm = BatchNorm {
            weight: &[1.0, 6.0],
            bias: &[0.0, 10.0],
            mean: &[1.0, 2.0],
            variance: &[3.0, 8.0],
            epsilon: 1.0,
        };
        let mut output = [0.0; 4];
        norm.apply(&[1.0, 2.0, 3.0, 4.0], 1, &mut output);
        assert_eq!(output, [0.0, 10.0, 1.0, 14.0]);
        norm.apply(&[1.0, 2.0, 3.0, 4.0], 2, &mut output);
        assert_eq!(output, [0.0, 0.5, 12.0, 14.0]);
    }
}
