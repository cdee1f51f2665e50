//! Antialiased scaling and centre cropping, in plain arithmetic that every CPU rounds alike.

use super::decode::Picture;
use crate::data::Interpolation;

/// Height and width.
pub(super) type Extent = (usize, usize);

/// The source pixels that make one output pixel along an axis.
struct Taps {
    first: usize,
    weights: Vec<f32>,
}

impl Interpolation {
    fn reach(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.reach() => 0.0,
            Self::Bilinear => 1.0 - x,
            // The Catmull-Rom spline.
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        }
    }
}

/// Taps for the middle `kept` pixels of an axis scaled from `source` to `scaled` pixels.
fn taps(source: usize, scaled: usize, kept: usize, filter: Interpolation) -> Vec<Taps> {
    let step = source as f64 / scaled as f64;
    // Widening the filter when shrinking is what keeps fine patterns from aliasing.
    let width = step.max(1.0);
    let reach = filter.reach() * width;
    // torchvision rounds a margin that ends in a half to the even side.
    let spare = scaled - kept;
    let margin = spare / 2 + usize::from(spare % 4 == 3);
    let at = |index: usize| {
        let centre = (index as f64 + 0.5) * step;
        let first = (centre - reach + 0.5).max(0.0) as usize;
        let end = ((centre + reach + 0.5) as usize).min(source);
        let weight = |pixel: usize| filter.weight((pixel as f64 + 0.5 - centre) / width);
        let total: f64 = (first..end).map(weight).sum();
        let weights = (first..end).map(|p| (weight(p) / total) as f32).collect();
        Taps { first, weights }
    };
    (margin..margin + kept).map(at).collect()
}

/// The middle `crop` of the picture scaled to `scaled`, interleaved. Only that part is computed.
pub(super) fn scale_and_crop(
    picture: &Picture,
    scaled: Extent,
    crop: Extent,
    filter: Interpolation,
) -> Vec<f32> {
    if scaled == crop && crop == (picture.height, picture.width) {
        return picture.pixels.iter().map(|&v| f32::from(v)).collect();
    }
    let channels = picture.channels;
    let columns = taps(picture.width, scaled.1, crop.1, filter);
    let mut output = Vec::with_capacity(crop.0 * crop.1 * channels);
    let mut line = vec![0.0; picture.width * channels];
    for row in taps(picture.height, scaled.0, crop.0, filter) {
        line.fill(0.0);
        let sources = picture.pixels[row.first * line.len()..].chunks_exact(line.len());
        for (source, weight) in sources.zip(row.weights) {
            for (sum, &pixel) in line.iter_mut().zip(source) {
                *sum += weight * f32::from(pixel);
            }
        }
        for column in &columns {
            for channel in 0..channels {
                let sources = line[column.first * channels + channel..].iter();
                let products = sources.step_by(channels).zip(&column.weights);
                let sum: f32 = products.map(|(pixel, weight)| pixel * weight).sum();
                output.push(sum.clamp(0.0, Picture::WHITE));
            }
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;
    use Interpolation::{Bicubic, Bilinear};

    fn row(pixels: &[u16], scaled: usize, kept: usize, filter: Interpolation) -> Vec<f32> {
        let picture = Picture {
            has_spare_bits: false,
            height: 1,
            width: pixels.len(),
            channels: 1,
            pixels: pixels.to_vec(),
        };
        let values = scale_and_crop(&picture, (1, scaled), (1, kept), filter);
        values.iter().map(|value| value.round()).collect()
    }

    #[test]
    fn enlarging_interpolates_between_pixel_centres() {
        assert_eq!(row(&[0, 400], 4, 4, Bilinear), [0.0, 100.0, 300.0, 400.0]);
    }

    #[test]
    fn shrinking_averages_a_fine_pattern() {
        let stripes = [0, 800].repeat(8);
        for filter in [Bilinear, Bicubic] {
            assert_eq!(row(&stripes, 8, 4, filter), [400.0; 4]);
        }
    }

    #[test]
    fn an_odd_margin_is_rounded_to_even() {
        assert_eq!(row(&[1, 2, 3], 3, 2, Bicubic), [1.0, 2.0]);
        assert_eq!(row(&[1, 2, 3, 4, 5], 5, 2, Bilinear), [3.0, 4.0]);
    }
}
