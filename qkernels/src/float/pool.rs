//! Pooling of channels-last float images.

use super::math::maximum;
use super::reduce::BLOCK;
use crate::{Image, Pooling};

/// The largest value in each window: -inf where a window holds only padding, NaN where it holds one.
///
/// `output` takes whole rows of the result, from row `first_row` of the whole batch on.
///
/// # Panics
/// If a slice does not fit the sizes.
pub fn max_pool(
    pooling: &Pooling,
    image: Image,
    input: &[f32],
    first_row: usize,
    output: &mut [f32],
) {
    let start = f32::NEG_INFINITY;
    pool(
        pooling,
        image,
        input,
        first_row,
        output,
        (start, maximum, |largest, _| largest),
    );
}

/// The average of each window, summed in `f64` by row and then column. Arguments as in [`max_pool`].
///
/// # Panics
/// If a slice does not fit the sizes.
pub fn average_pool(
    pooling: &Pooling,
    image: Image,
    input: &[f32],
    first_row: usize,
    output: &mut [f32],
) {
    let add = |sum, x| sum + f64::from(x);
    let divide = |sum, divisor| (sum / divisor) as f32;
    pool(pooling, image, input, first_row, output, (0.0, add, divide));
}

fn pool<T: Copy>(
    pooling: &Pooling,
    image: Image,
    input: &[f32],
    first_row: usize,
    output: &mut [f32],
    (start, join, finish): (T, impl Fn(T, f32) -> T, impl Fn(T, f64) -> f32),
) {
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
            for (block, values) in pixel.chunks_mut(BLOCK).enumerate() {
                let totals = &mut [start; BLOCK][..values.len()];
                for y in ys.positions() {
                    for x in xs.positions() {
                        let taps = &input[image.offset(sample, y, x) + block * BLOCK..];
                        for (total, &tap) in totals.iter_mut().zip(taps) {
                            *total = join(*total, tap);
                        }
                    }
                }
                for (value, &total) in values.iter_mut().zip(&*totals) {
                    *value = finish(total, divisor);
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
        average_pool(&pooling, image, &input, 1, &mut output);
        assert_eq!(output, [-1.5, 3.5, -5.0]);
        max_pool(&pooling, image, &input, 1, &mut output);
        assert_eq!(output, [-1.0, 4.0, -5.0]);
    }
}
