//! Antialiased scaling and centre cropping.
//!
//! Every CPU gives the same bits: the weights of these two filters take only arithmetic, and 16-bit
//! pixels are summed in integers on every vector path.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U16x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::decode::{MAX_PIXELS, Picture};
use crate::data::Interpolation;

/// Height and width.
pub(super) type Extent = (usize, usize);

/// The start and the length, in source pixels, of the middle `kept` of an axis that is scaled.
fn middle(source: usize, scaled: usize, kept: usize) -> [f64; 2] {
    // torchvision rounds a margin that ends in a half to the even side.
    let spare = scaled - kept;
    let margin = spare / 2 + usize::from(spare % 4 == 3);
    [margin, kept].map(|length| length as f64 * source as f64 / scaled as f64)
}

/// The middle `crop` of the picture scaled to `scaled`. Only that part is computed.
pub(super) fn scale_and_crop(
    picture: &Picture,
    scaled: Extent,
    crop: Extent,
    filter: Interpolation,
) -> Result<Vec<U16x3>, Box<dyn std::error::Error>> {
    let [top, height] = middle(picture.height, scaled.0, crop.0);
    let [left, width] = middle(picture.width, scaled.1, crop.1);
    // Rows are scaled before columns, and held meanwhile.
    if height * crop.1 as f64 > MAX_PIXELS as f64 {
        return Err("is too tall for its width to be stretched; crop it first".into());
    }
    let filter = match filter {
        Interpolation::Bilinear => FilterType::Bilinear,
        Interpolation::Bicubic => FilterType::CatmullRom,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
    let source = TypedImageRef::new(picture.width as u32, picture.height as u32, &picture.pixels)?;
    let mut result = TypedImage::new(crop.1 as u32, crop.0 as u32);
    Resizer::new().resize_typed(
        &source,
        &mut result,
        &options.crop(left, top, width, height),
    )?;
    Ok(result.pixels().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use Interpolation::{Bicubic, Bilinear};

    fn row(pixels: &[u16], scaled: usize, kept: usize, filter: Interpolation) -> Vec<f32> {
        let picture = Picture {
            height: 1,
            width: pixels.len(),
            pixels: pixels.iter().map(|&v| U16x3::new([v; 3])).collect(),
        };
        let values = scale_and_crop(&picture, (1, scaled), (1, kept), filter).unwrap();
        values.iter().map(|value| value.0[0].into()).collect()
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
    fn every_cpu_gives_the_same_bits() {
        let pixel = |at: u32| U16x3::new([7, 13, 31].map(|step| (at * at * step) as u16));
        let picture = Picture {
            height: 61,
            width: 83,
            pixels: (0..61 * 83).map(pixel).collect(),
        };
        let sums = [Bilinear, Bicubic].map(|filter| {
            let pixels = scale_and_crop(&picture, (23, 97), (19, 90), filter).unwrap();
            let levels = (1..).zip(pixels.iter().flat_map(|pixel| pixel.0));
            levels.map(|(at, level)| at * u64::from(level)).sum::<u64>()
        });
        assert_eq!(sums, [432_525_330_311, 432_697_205_323]);
    }

    #[test]
    fn an_odd_margin_is_rounded_to_even() {
        assert_eq!(row(&[1, 2, 3], 3, 2, Bicubic), [1.0, 2.0]);
        assert_eq!(row(&[1, 2, 3, 4, 5], 5, 2, Bilinear), [3.0, 4.0]);
    }
}
