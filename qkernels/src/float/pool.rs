//! Pooling of channels-last float images.

use super::math::maximum;
use crate::{Image, Pooling};

/// What a window gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooled {
    /// Its largest value: -inf where it holds only padding, NaN where it holds one.
    Largest,
    /// Its average, summed in `f64` by row and then column.
    Average,
}

/// `output` takes whole rows of the result, from row `first_row` of the whole batch on.
///
/// # Panics
/// If a slice does not fit the sizes.
#[inline(always)]
pub fn pool(
    pooled: Pooled,
    pooling: &Pooling,
    image: Image,
    input: &[f32],
    first_row: usize,
    output: &mut [f32],
) {
    let windows = Windows {
        pooling,
        image,
        input,
        first_row,
    };
    match pooled {
        Pooled::Largest => windows.fold(output, (f32::NEG_INFINITY, maximum, |largest, _| largest)),
        Pooled::Average => {
            let add = |sum, x| sum + f64::from(x);
            windows.fold(output, (0.0, add, |sum, divisor| (sum / divisor) as f32));
        }
    }
}

#[derive(Clone, Copy)]
struct Windows<'a> {
    pooling: &'a Pooling,
    image: Image,
    input: &'a [f32],
    first_row: usize,
}

impl Windows<'_> {
    #[inline(always)]
    fn fold<T: Copy>(
        self,
        output: &mut [f32],
        steps: (T, impl Fn(T, f32) -> T, impl Fn(T, f64) -> f32),
    ) {
        match self.image.channels {
            32.. => self.in_blocks::<T, 32>(output, steps),
            8.. => self.in_blocks::<T, 8>(output, steps),
            _ => self.in_blocks::<T, 1>(output, steps),
        }
    }

    /// The last block of channels overlaps the one before.
    #[inline(always)]
    fn in_blocks<T: Copy, const BLOCK: usize>(
        self,
        output: &mut [f32],
        (start, join, finish): (T, impl Fn(T, f32) -> T, impl Fn(T, f64) -> f32),
    ) {
        let Self {
            pooling,
            image,
            input,
            first_row,
        } = self;
        let result = pooling.output(image);
        let row_len = result.width * image.channels;
        assert!(input.len() == image.elements() && output.len().is_multiple_of(row_len));
        for (row, pixels) in (first_row..).zip(output.chunks_exact_mut(row_len.max(1))) {
            let (sample, ys) = (
                row / result.height,
                pooling.span(0, row % result.height, image.height),
            );
            for (column, pixel) in pixels.chunks_exact_mut(image.channels).enumerate() {
                let xs = pooling.span(1, column, image.width);
                let divisor = ys.divisor as f64 * xs.divisor as f64;
                for first in (0..image.channels).step_by(BLOCK) {
                    let (first, mut totals) = (first.min(image.channels - BLOCK), [start; BLOCK]);
                    for y in ys.positions() {
                        for x in xs.positions() {
                            let taps = &input[image.offset(sample, y, x) + first..][..BLOCK];
                            for channel in 0..BLOCK {
                                totals[channel] = join(totals[channel], taps[channel]);
                            }
                        }
                    }
                    for (value, total) in pixel[first..][..BLOCK].iter_mut().zip(totals) {
                        *value = finish(total, divisor);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Window;

    #[test]
    fn a_last_window_that_hangs_over_covers_one_element() {
        let pooling = Pooling::Sliding {
            window: Window {
                size: [1, 2],
                ..Window::square(2, 2, 0)
            },
            ceil_mode: true,
            count_padding: true,
        };
        let image = Image {
            batch: 2,
            height: 1,
            width: 5,
            channels: 1,
        };
        let input = [0.0, 0.0, 0.0, 0.0, 0.0, -1.0, -2.0, 3.0, 4.0, -5.0];
        let mut output = [0.0; 3];
        pool(Pooled::Average, &pooling, image, &input, 1, &mut output);
        assert_eq!(output, [-1.5, 3.5, -5.0]);
        pool(Pooled::Largest, &pooling, image, &input, 1, &mut output);
        assert_eq!(output, [-1.0, 4.0, -5.0]);
    }
}
