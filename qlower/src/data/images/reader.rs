//! One picture as a model's input, prepared as torchvision's `Resize`, `CenterCrop` and `Normalize` do.

use std::fmt::Display;

use qgraph::Setting::{Mean, Std};
use qgraph::{DType, Tensor};
use qruntime::FloatEnvironment;

use super::decode::Picture;
use super::framing::Framing;
use super::resize;
use crate::Model;
use crate::data::inputs::{self, Channels, Slot};
use crate::data::levels::Levels;
use crate::data::{Error, Interpolation, Preprocessing};

const IMAGE: &str = "the image";

/// Turns pictures in memory into a model's input, with the bits that a [`Dataset`](crate::data::Dataset) gives for their files.
#[derive(Clone, Debug)]
pub struct ImageReader {
    pub(super) channels: Channels,
    dtype: DType,
    pub(super) levels: Levels,
    framing: Framing,
    filter: Interpolation,
}

impl Model {
    /// For a model whose one input is a batch of pictures, by the [preprocessing](Model::preprocessing) that it stores.
    pub fn image_reader(&self) -> crate::Result<ImageReader> {
        let (slots, stored) = (
            Slot::all(self.graph()),
            self.preprocessing().unwrap_or_default(),
        );
        let refusals = Refusals {
            place: &"the model",
            instead: "give it tensors",
            unnamed: &|_| {
                "does not store how images are prepared; store that with \
                 `qlower set MODEL --preprocess NAME -o NEW.qmodel`"
                    .into()
            },
        };
        Ok(ImageReader::new(&slots, &stored, refusals)?)
    }
}

/// The parts of a refusal that depend on where the images come from.
pub(super) struct Refusals<'a> {
    pub place: &'a dyn Display,
    /// What to give a model that takes no pictures.
    pub instead: &'a str,
    /// The problem when no preprocessing is known for so many channels.
    pub unnamed: &'a dyn Fn(usize) -> String,
}

impl ImageReader {
    pub(super) fn new(
        slots: &[Slot],
        named: &Preprocessing,
        refusals: Refusals<'_>,
    ) -> Result<Self, Error> {
        let Some((slot, channels)) = picture_input(slots) else {
            let problem = format!(
                "images suit a model whose one input is a batch of grey or RGB pictures, \
                 but this one takes {}; {}",
                inputs::list(slots),
                refusals.instead,
            );
            return Err(Error::unusable(refusals.place, problem));
        };
        if slot.dtype == DType::U8 && (named.mean.is_some() || named.std.is_some()) {
            let problem = format!("do not apply, since the input {slot} takes pixels as they are");
            return Err(Error::unusable(format!("{Mean} and {Std}"), problem));
        }
        let levels = match slot.dtype {
            DType::U8 => Levels::Raw,
            _ => Levels::new(named, channels.count())?.ok_or_else(|| {
                Error::unusable(refusals.place, (refusals.unnamed)(channels.count()))
            })?,
        };
        Ok(Self {
            channels,
            dtype: slot.dtype,
            levels,
            framing: Framing::new(slot, channels, named)?,
            filter: named.interpolation.unwrap_or_default(),
        })
    }

    /// A batch of one, from the content of a JPEG, PNG, BMP or WebP file.
    pub fn read(&self, file: &[u8]) -> Result<Tensor, Error> {
        match Picture::has_spare_bits(file) {
            true => Err(Error::unusable(IMAGE, Picture::SPARE_BITS)),
            false => self.prepare(&IMAGE, Picture::decode(file)),
        }
    }

    /// The same from rows of grey, RGB or RGBA bytes, with no gaps. Their number tells which.
    pub fn read_pixels(&self, width: usize, height: usize, pixels: &[u8]) -> Result<Tensor, Error> {
        self.prepare(&IMAGE, Picture::of_pixels((width, height), pixels))
    }

    pub(super) fn describe_framing(&self) -> String {
        self.framing.describe(self.filter)
    }

    pub(super) fn prepare(
        &self,
        place: &dyn Display,
        picture: Result<Picture, String>,
    ) -> Result<Tensor, Error> {
        let _environment = FloatEnvironment::standard();
        let channels = self.channels.count();
        let picture = picture
            .map_err(|problem| Error::unusable(place, problem))?
            .in_channels(channels);
        let (scaled, crop) = (self.framing.frame((picture.height, picture.width)))
            .map_err(|problem| Error::unusable(place, problem))?;
        let pixels = resize::scale_and_crop(&picture, scaled, crop, self.filter)
            .map_err(|problem| Error::unusable(place, problem))?;

        let (height, width) = crop;
        let shape = match self.channels {
            Channels::First(_) => vec![1, channels, height, width],
            Channels::Last(_) => vec![1, height, width, channels],
            Channels::Absent => vec![1, height, width],
        };
        let levels = Vec::from_iter(
            (0..channels).map(|channel| self.levels.of_channel(Picture::WHITE, channel)),
        );
        let mut values = Vec::with_capacity(pixels.len() * channels);
        if matches!(self.channels, Channels::Last(3)) {
            values.extend(pixels.iter().flat_map(|pixel| {
                [0, 1, 2].map(|channel| levels[channel](pixel.0[channel].into()))
            }));
        } else {
            for (channel, level) in levels.iter().enumerate() {
                let start = values.len();
                values.extend(pixels.iter().map(|pixel| f32::from(pixel.0[channel])));
                // On their own, the divisions are vectorized.
                values[start..]
                    .iter_mut()
                    .for_each(|value| *value = level(*value));
            }
        }
        let tensor = match self.dtype {
            DType::U8 => Tensor::new(shape, values.iter().map(|v| (v + 0.5) as u8).collect()),
            _ => Tensor::new(shape, values),
        };
        Ok(tensor.expect("the pixels fill the shape"))
    }
}

fn picture_input(slots: &[Slot]) -> Option<(&Slot, Channels)> {
    let [slot] = slots else { return None };
    let channels = slot.channels().filter(|c| matches!(c.count(), 1 | 3))?;
    matches!(slot.dtype, DType::F32 | DType::U8).then_some((slot, channels))
}
