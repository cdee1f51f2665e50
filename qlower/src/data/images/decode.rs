//! Image files to upright pixels.
//!
//! The decoders are called directly: the `image` crate around them takes 40 CPU seconds to build.

use std::io::Cursor;

use fast_image_resize::pixels::U16x3;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// More than the 200 million of the largest phone cameras, and little enough to hold in memory.
pub(super) const MAX_PIXELS: usize = 1 << 28;

/// An image, upright. Its pixels are widened only a few rows at a time, since a photograph's would not fit any cache.
pub(super) struct Picture {
    pub height: usize,
    pub width: usize,
    stored: Stored,
    /// Where the first pixel lies, and the bytes from a pixel to the one below it and to the one beside it.
    place: [isize; 3],
    is_grey: bool,
}

impl Picture {
    pub(super) const WHITE: f32 = 65535.0;

    pub(super) const SPARE_BITS: &str = "has 16 bits, of which it uses at most 12, and would be nearly black; \
                               scale the images so that white is 65535, or give them as arrays";

    /// Whether a file of 16 bits uses only the lowest 12, so that its white is unknown.
    pub(super) fn has_spare_bits(file: &[u8]) -> bool {
        let mut decoder = png::Decoder::new(Cursor::new(file));
        let is_deep = decoder
            .read_header_info()
            .is_ok_and(|it| it.bit_depth == png::BitDepth::Sixteen);
        let highest = |picture: Self| picture.pixels().flatten().max().unwrap_or(0);
        is_deep && Self::decode(file).is_ok_and(|picture| (1..1 << 12).contains(&highest(picture)))
    }

    /// Reads a file, told by its content. Alpha is dropped.
    pub(super) fn decode(file: &[u8]) -> Result<Self, String> {
        let _environment = qruntime::FloatEnvironment::standard();
        if file.starts_with(b"version https://git-lfs") {
            return Err("is a Git LFS pointer, not the image; fetch it with `git lfs pull`".into());
        }
        let decoded = match file {
            [0xff, 0xd8, ..] => jpeg(file),
            [0x89, b'P', b'N', b'G', ..] => png(file),
            [b'B', b'M', ..] => bmp(file),
            [b'R', b'I', b'F', b'F', ..] => webp(file),
            _ => Err("it starts like none of them".into()),
        };
        Self::visible(decoded.map_err(|cause| {
            format!(
                "cannot be read as a JPEG, PNG, BMP or WebP image ({}); convert or remove it",
                cause.to_string().trim(),
            )
        })?)
    }

    /// For this width and height, with 1, 3 or 4 bytes to a pixel.
    pub(super) fn of_pixels(size: (usize, usize), pixels: &[u8]) -> Result<Self, String> {
        check_size(size)?;
        if ![1, 3, 4]
            .map(|channels| channels * size.0 * size.1)
            .contains(&pixels.len())
        {
            return Err(format!(
                "has {} bytes for {}x{} pixels; give 1, 3 or 4 for each, with no gaps between rows",
                pixels.len(),
                size.1,
                size.0
            ));
        }
        Self::visible(Stored {
            size,
            depth: 1,
            bytes: pixels.to_vec(),
            exif: None,
        })
    }

    fn visible(stored: Stored) -> Result<Self, String> {
        let picture = Self::upright(stored);
        if picture.stored.alpha_varies() && !varies(picture.pixels()) {
            return Err(
                "has one colour, and its picture is all in the transparency, which is \
                        dropped; put it on the background that the model was trained with"
                    .into(),
            );
        }
        Ok(picture)
    }

    /// The same picture, read as grey (one channel) or RGB (three).
    pub(super) fn in_channels(self, channels: usize) -> Self {
        Self {
            is_grey: channels == 1,
            ..self
        }
    }

    /// As the Exif orientation says to show it.
    pub(super) fn upright(stored: Stored) -> Self {
        let ((width, height), step) = (stored.size, stored.pixel_bytes());
        let turn = stored.exif.as_deref().and_then(orientation).unwrap_or(1);
        let mut axes = [(height, (width * step) as isize), (width, step as isize)];
        let mut corner = 0;
        for ((len, stride), mirrored) in axes.iter_mut().zip([[3, 4, 6, 7], [2, 3, 7, 8]]) {
            if mirrored.contains(&turn) {
                corner += (*len as isize - 1) * *stride;
                *stride = -*stride;
            }
        }
        if (5..=8).contains(&turn) {
            axes.reverse();
        }
        let [(height, down), (width, across)] = axes;
        Self {
            height,
            width,
            stored,
            place: [corner, down, across],
            is_grey: false,
        }
    }

    /// The pixels of the rows from `first` on, in 16 bits. A grey one has three equal levels, and an 8-bit level `v`
    /// becomes `257 v`, so that both depths agree exactly.
    pub(super) fn read_rows(&self, first: usize, pixels: &mut [U16x3]) {
        let (Stored { bytes, depth, .. }, [corner, down, across]) = (&self.stored, self.place);
        let step = self.stored.pixel_bytes();
        let (low, next) = (depth - 1, if step < 3 * depth { 0 } else { *depth });
        for (row, pixels) in (first as isize..).zip(pixels.chunks_mut(self.width)) {
            let start = corner + row * down;
            if (across, step, low) == (3, 3, 0) {
                for (wide, &level) in bytemuck::cast_slice_mut::<_, u16>(pixels)
                    .iter_mut()
                    .zip(&bytes[start as usize..])
                {
                    *wide = 257 * u16::from(level);
                }
                continue;
            }
            for (column, wide) in (0..).zip(pixels) {
                let pixel = &bytes[(start + column * across) as usize..];
                let level = |at: usize| u16::from_be_bytes([pixel[at], pixel[at + low]]);
                wide.0 = [level(0), level(next), level(2 * next)];
            }
        }
        if self.is_grey {
            pixels
                .iter_mut()
                .for_each(|pixel| pixel.0 = [luma(&pixel.0); 3]);
        }
    }

    fn pixels(&self) -> impl Iterator<Item = [u16; 3]> {
        (0..self.height).flat_map(|row| {
            let mut pixels = vec![U16x3::default(); self.width];
            self.read_rows(row, &mut pixels);
            pixels.into_iter().map(|pixel| pixel.0)
        })
    }
}

/// Pixels as a file stores them: grey or RGB, perhaps followed by alpha.
pub(super) struct Stored {
    /// Width and height.
    pub size: (usize, usize),
    /// The bytes of a level, which is big-endian.
    pub depth: usize,
    pub bytes: Vec<u8>,
    pub exif: Option<Vec<u8>>,
}

type Decoded = Result<Stored, Box<dyn std::error::Error>>;

impl Stored {
    fn pixel_bytes(&self) -> usize {
        self.bytes.len() / (self.size.0 * self.size.1)
    }

    fn alpha_varies(&self) -> bool {
        let step = self.pixel_bytes();
        let alphas = self
            .bytes
            .chunks_exact(step)
            .map(|pixel| pixel[step - self.depth]);
        (step / self.depth).is_multiple_of(2) && varies(alphas)
    }
}

fn orientation(exif: &[u8]) -> Option<u32> {
    // Cameras write much that is malformed, and only this one field matters.
    let parsed = exif::Reader::new()
        .continue_on_error(true)
        .read_raw(exif.into());
    let exif = parsed
        .or_else(|error| error.distill_partial_result(drop))
        .ok()?;
    exif.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?
        .value
        .get_uint(0)
}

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

fn check_size((width, height): (usize, usize)) -> Result<(), String> {
    match width.checked_mul(height) {
        Some(1..=MAX_PIXELS) => Ok(()),
        _ => Err(format!(
            "it claims {height}x{width} pixels, and the limit is {MAX_PIXELS} in all"
        )),
    }
}

fn png(bytes: &[u8]) -> Decoded {
    // Four channels of 16 bits.
    let limits = png::Limits {
        bytes: 8 * MAX_PIXELS,
    };
    let mut decoder = png::Decoder::new_with_limits(Cursor::new(bytes), limits);
    decoder.set_transformations(png::Transformations::EXPAND);
    let (width, height) = decoder.read_header_info()?.size();
    let size = (width as usize, height as usize);
    check_size(size)?;
    let mut reader = decoder.read_info()?;
    let mut bytes = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
    let depth = reader.next_frame(&mut bytes)?.bit_depth as usize / 8;
    let exif = reader.info().exif_metadata.as_deref().map(Vec::from);
    Ok(Stored {
        size,
        depth,
        bytes,
        exif,
    })
}

fn bmp(bytes: &[u8]) -> Decoded {
    let header = oxideav_bmp::info(bytes)?;
    let size = (header.width as usize, header.height as usize);
    check_size(size)?;
    // Runs end with a mark. The decoder would fill the missing part with the first colour.
    let has_runs = [oxideav_bmp::BI_RLE4, oxideav_bmp::BI_RLE8].contains(&header.compression);
    if has_runs && !matches!(bytes, [.., 0, 0 | 1]) {
        return Err("it is cut short".into());
    }
    Ok(Stored {
        size,
        depth: 1,
        bytes: oxideav_bmp::decode_rgba8(bytes)?.data,
        exif: None,
    })
}

fn webp(bytes: &[u8]) -> Decoded {
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(bytes))?;
    decoder.set_memory_limit(bytes.len());
    let (width, height) = decoder.dimensions();
    let size = (width as usize, height as usize);
    check_size(size)?;
    let mut bytes = vec![0; decoder.output_buffer_size().ok_or("it is too large")?];
    decoder.read_image(&mut bytes)?;
    let exif = decoder.exif_metadata()?;
    Ok(Stored {
        size,
        depth: 1,
        bytes,
        exif,
    })
}

fn jpeg(bytes: &[u8]) -> Decoded {
    // The decoder would fill the missing part with grey.
    if !jpeg_is_whole(bytes) {
        return Err("it is cut short".into());
    }
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    let (width, height) = decoder.dimensions().ok_or("it has no size")?;
    check_size((width, height))?;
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
    let bytes = decoder.decode()?;
    if bytes.len() != width * height * space.num_components() {
        return Err("it has too few pixels".into());
    }
    Ok(Stored {
        size: (width, height),
        depth: 1,
        bytes,
        exif: decoder.exif().cloned(),
    })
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
