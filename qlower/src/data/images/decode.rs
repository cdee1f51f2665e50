//! Image files to upright pixels.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use fast_image_resize::pixels::U16x3;
use image::metadata::Orientation;
use image::{DynamicImage, GenericImageView, GrayImage, ImageDecoder, ImageReader, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::data::Error;

/// More than the 200 million of the largest phone cameras, and little enough to hold in memory.
pub(super) const MAX_PIXELS: usize = 1 << 28;

/// 16-bit pixels, of which a grey one has three equal levels.
/// An 8-bit level `v` is held as `257 v`, so both depths agree exactly.
pub(super) struct Picture {
    pub height: usize,
    pub width: usize,
    pub pixels: Vec<U16x3>,
    /// Whether a file of 16 bits uses only the lowest 12, so that its white is unknown.
    pub has_spare_bits: bool,
}

impl Picture {
    pub(super) const WHITE: f32 = 65535.0;

    /// Reads a file, told by its content, as grey (one channel) or RGB (three). Alpha is dropped.
    pub(super) fn open(path: &Path, channels: usize) -> Result<Self, Error> {
        let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
        let start = file.fill_buf().map_err(Error::io(path))?;
        let decoded = if start.starts_with(b"version https://git-lfs") {
            let problem = "is a Git LFS pointer, not the image; fetch it with `git lfs pull`";
            return Err(Error::unusable(path.display(), problem));
        } else if start.starts_with(&[0xff, 0xd8]) {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(Error::io(path))?;
            jpeg(&bytes)
        } else {
            other(file)
        };
        let image = decoded.map_err(|cause| {
            let problem = format!(
                "cannot be read as a JPEG, PNG, BMP or WebP image ({}); convert or remove it",
                cause.to_string().trim(),
            );
            Error::unusable(path.display(), problem)
        })?;

        let (height, width) = (image.height() as usize, image.width() as usize);
        let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
        let has_shapes = image.has_alpha() && varies(image.pixels().map(|(.., pixel)| pixel[3]));
        let pixels = match is_deep {
            true => image.into_rgb16().into_raw(),
            false => Vec::from_iter(image.into_rgb8().iter().map(|&v| u16::from(v) * 257)),
        };
        if has_shapes && !varies(pixels.chunks_exact(3)) {
            let problem = "has one colour, and its picture is all in the transparency, which is \
                           dropped; put it on the background that the model was trained with";
            return Err(Error::unusable(path.display(), problem));
        }
        let highest = pixels.iter().max().filter(|_| is_deep);
        let has_spare_bits = highest.is_some_and(|level| (1..1 << 12).contains(level));
        let pixel = |rgb: &[u16; 3]| U16x3::new(if channels == 1 { [luma(rgb); 3] } else { *rgb });
        Ok(Self {
            height,
            width,
            pixels: pixels.as_chunks().0.iter().map(pixel).collect(),
            has_spare_bits,
        })
    }
}

type Decoded = Result<DynamicImage, Box<dyn std::error::Error>>;

fn varies(mut items: impl Iterator<Item: PartialEq>) -> bool {
    items
        .next()
        .is_some_and(|first| items.any(|item| item != first))
}

/// ITU-R 601 weights, as in Pillow. They sum to 2^16, so grey stays as it is.
fn luma(rgb: &[u16; 3]) -> u16 {
    let [r, g, b] = rgb.map(u32::from);
    ((r * 19595 + g * 38470 + b * 7471 + 0x8000) >> 16) as u16
}

fn check_size(width: usize, height: usize) -> Result<(), String> {
    match width.checked_mul(height) {
        Some(1..=MAX_PIXELS) => Ok(()),
        _ => Err(format!(
            "it claims {height}x{width} pixels, and the limit is {MAX_PIXELS} in all"
        )),
    }
}

fn other(file: BufReader<File>) -> Decoded {
    let mut reader = ImageReader::new(file).with_guessed_format()?;
    let mut limits = image::Limits::default();
    // Four channels of 16 bits.
    limits.max_alloc = Some(8 * MAX_PIXELS as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width as usize, height as usize)?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn jpeg(bytes: &[u8]) -> Decoded {
    // The decoder would fill the missing part with grey.
    if !jpeg_is_whole(bytes) {
        return Err("it is cut short".into());
    }
    // The decoder's vector code rounds differently on each CPU, and calibration must not.
    let options = DecoderOptions::default()
        .set_use_unsafe(false)
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    let (width, height) = decoder.dimensions().ok_or("it has no size")?;
    check_size(width, height)?;
    // Even a blank image takes a bit for each block of 8 by 8 pixels.
    if width * height / (64 * 8) > bytes.len() {
        return Err(format!("it is too short for {height}x{width} pixels").into());
    }
    let grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let space = if grey {
        ColorSpace::Luma
    } else {
        ColorSpace::RGB
    };
    decoder.set_options(options.jpeg_set_out_colorspace(space));
    let pixels = decoder.decode()?;
    let (width, height) = (width as u32, height as u32);
    let image = if grey {
        GrayImage::from_raw(width, height, pixels).map(DynamicImage::from)
    } else {
        RgbImage::from_raw(width, height, pixels).map(DynamicImage::from)
    };
    let mut image = image.ok_or("it has too few pixels")?;
    if let Some(orientation) = decoder.exif().and_then(|e| Orientation::from_exif_chunk(e)) {
        image.apply_orientation(orientation);
    }
    Ok(image)
}

/// Whether the markers lead to the end of the image. Segments are stepped over, since the
/// thumbnail in one has an end of its own.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut rest = bytes;
    loop {
        let step = match *rest {
            [0xff, 0xd9, ..] => return true,
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            [_, ..] => 1,
            [] => return false,
        };
        rest = rest.get(step..).unwrap_or_default();
    }
}
