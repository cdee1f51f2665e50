//! The size that a picture is scaled to, and the part of it that is kept.

use qgraph::Dim;
use qgraph::Setting::{Crop, Resize};

use super::decode::MAX_PIXELS;
use super::resize::Extent;
use crate::data::inputs::{Channels, Slot};
use crate::data::{Error, Interpolation, Preprocessing, Size};

/// How a picture gets the size that the model takes.
#[derive(Clone, Debug)]
pub(super) struct Framing {
    /// Without one, a picture is scaled until it covers the crop and its margin.
    resize: Option<Size>,
    /// Without one, the model takes any size.
    crop: Option<Extent>,
    /// ImageNet's evaluation leaves a margin, as in cropping 224 out of 256.
    margin: bool,
}

impl Framing {
    pub(super) fn new(
        slot: &Slot,
        channels: Channels,
        named: &Preprocessing,
    ) -> Result<Self, Error> {
        let axes = &slot.sample_shape()[usize::from(matches!(channels, Channels::First(_)))..];
        let (height, width) = (axes[0].size(), axes[1].size());
        let crop = match named.crop {
            Some(Size::Side(side)) => Some((side, side)),
            Some(Size::Exact(height, width)) => Some((height, width)),
            None => height.zip(width),
        };
        if let Some((rows, columns)) = crop {
            let differs = |axis: &Dim, size| axis.size().is_some_and(|fixed| fixed != size);
            if differs(&axes[0], rows) || differs(&axes[1], columns) {
                let problem = format!("{rows}x{columns} does not suit the input {slot}");
                return Err(Error::unusable(Crop, problem + "; leave it out"));
            }
        }
        Ok(Self {
            resize: named.resize,
            crop,
            margin: channels.count() == 3,
        })
    }

    /// The least size that a picture must be scaled to by default.
    fn cover(&self, (height, width): Extent) -> Extent {
        let widen = |side: usize| side.saturating_add(if self.margin { side / 7 } else { 0 });
        (widen(height), widen(width))
    }

    /// The size to scale a picture to, and that of the part to keep.
    pub(super) fn frame(&self, size: Extent) -> Result<(Extent, Extent), String> {
        let scaled = match (self.resize, self.crop) {
            (Some(Size::Exact(height, width)), _) => (height, width),
            (Some(Size::Side(side)), _) => covering(size, (side, side)),
            (None, Some(crop)) if crop != size => covering(size, self.cover(crop)),
            (None, _) => size,
        };
        let crop = self.crop.unwrap_or(scaled);
        let (height, width) = crop;
        if !matches!(height.checked_mul(width), Some(1..=MAX_PIXELS)) {
            return Err(format!("cannot be made {height}x{width} pixels large"));
        }
        if scaled.0 < height || scaled.1 < width {
            return Err(format!(
                "is {}x{} after {Resize}, too small to crop {height}x{width} from; \
                 give a larger size",
                scaled.0, scaled.1,
            ));
        }
        Ok((scaled, crop))
    }

    pub(super) fn describe(&self, filter: Interpolation) -> String {
        let scaling = match (self.resize, self.crop) {
            (None, None) => return format!("each keeps its size ({Resize} and {Crop} set one)"),
            (Some(Size::Side(side)), _) => format!("each is resized to {side} on its shorter side"),
            (Some(Size::Exact(height, width)), _) => format!("each is resized to {height}x{width}"),
            (None, Some(crop)) => {
                let ((height, width), (rows, columns)) = (crop, self.cover(crop));
                format!("any that is not {height}x{width} is resized to cover {rows}x{columns}")
            }
        };
        match self.crop {
            Some((h, w)) => format!("{scaling} ({filter}) and centre-cropped to {h}x{w}"),
            None => format!("{scaling} ({filter})"),
        }
    }
}

/// The smallest size with the proportions of the first extent that covers the second.
fn covering((height, width): Extent, (rows, columns): Extent) -> Extent {
    let scale = |side: usize, to: usize, from: usize| side.saturating_mul(to) / from;
    if rows.saturating_mul(width) >= columns.saturating_mul(height) {
        (rows, scale(width, rows, height))
    } else {
        (scale(height, columns, width), columns)
    }
}
