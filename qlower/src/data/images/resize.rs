//! Antialiased scaling and centre cropping.
//!
//! Every CPU gives the same bits: the weights of these two filters take only arithmetic, and 16-bit
//! pixels are summed in integers on every vector path.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U16x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use super::decode::{MAX_PIXELS, Picture};
use crate::data::Interpolation;

const STRIP_ROWS: usize = 48;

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
    let mut resizer = Resizer::new();
    let mut resize = |source: &[U16x3],
                      columns: usize,
                      [left, top, width, height]: [f64; 4],
                      target: &mut [U16x3]| {
        let source = TypedImageRef::new(columns as u32, (source.len() / columns) as u32, source)?;
        let mut target =
            TypedImage::from_pixels_slice(crop.1 as u32, (target.len() / crop.1) as u32, target)?;
        resizer.resize_typed(
            &source,
            &mut target,
            &options.crop(left, top, width, height),
        )?;
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    let reach = 1.0 + 2.0 * (height / crop.0 as f64).max(1.0);
    let (first, end) = (
        (top - reach) as usize,
        picture.height.min((top + height + reach) as usize + 1),
    );
    let blank = |len| vec![U16x3::default(); len];
    let (mut strip, mut rows) = (
        blank(STRIP_ROWS.min(end - first) * picture.width),
        blank((end - first) * crop.1),
    );
    for (row, target) in (first..)
        .step_by(STRIP_ROWS)
        .zip(rows.chunks_mut(STRIP_ROWS * crop.1))
    {
        let count = target.len() / crop.1;
        let strip = &mut strip[..count * picture.width];
        picture.read_rows(row, strip);
        resize(
            strip,
            picture.width,
            [left, 0.0, width, count as f64],
            target,
        )?;
    }
    let mut result = blank(crop.0 * crop.1);
    resize(
        &rows,
        crop.1,
        [0.0, top - first as f64, crop.1 as f64, height],
        &mut result,
    )?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::super::decode::Stored;
    use super::*;
    use Interpolation::{Bicubic, Bilinear};

    fn picture(width: usize, pixels: impl Iterator<Item = [u16; 3]>) -> Picture {
        let bytes = Vec::from_iter(pixels.flatten().flat_map(u16::to_be_bytes));
        Picture::upright(Stored {
            size: (width, bytes.len() / 6 / width),
            depth: 2,
            bytes,
            exif: None,
        })
    }

    fn row(pixels: &[u16], scaled: usize, kept: usize, filter: Interpolation) -> Vec<f32> {
        let picture = picture(pixels.len(), pixels.iter().map(|&v| [v; 3]));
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
        let pixel = |at: u32| [7, 13, 31].map(|step| (at * at * step) as u16);
        let picture = picture(83, (0..61 * 83).map(pixel));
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
