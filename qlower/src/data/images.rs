//! Samples from image files, prepared as torchvision's `Resize`, `CenterCrop` and `Normalize` do.

mod decode;
mod resize;

use std::path::Path;

use qgraph::Setting::{Crop, Mean, Resize, Std};
use qgraph::{DType, Dim, Tensor};
use rayon::prelude::*;

use self::decode::{MAX_PIXELS, Picture};
use self::resize::Extent;
use super::folder::Entry;
use super::inputs::{self, Channels, Slot};
use super::levels::Levels;
use super::{Error, Interpolation, Preprocessing, Sample, Samples, Size, count};

/// Each holds a whole picture.
const MOST_THREADS: usize = 8;
/// The most files that a thread reads in one round. Rounds start small, since some readers want only the first sample.
const ROUND: usize = 8;
const ROUND_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Images {
    files: Vec<Entry>,
    channels: Channels,
    dtype: DType,
    levels: Levels,
    framing: Framing,
    filter: Interpolation,
    threads: usize,
}

/// How a picture gets the size that the model takes.
#[derive(Debug)]
struct Framing {
    /// Without one, a picture is scaled until it covers the crop and its margin.
    resize: Option<Size>,
    /// Without one, the model takes any size.
    crop: Option<Extent>,
    /// ImageNet's evaluation leaves a margin, as in cropping 224 out of 256.
    margin: bool,
}

impl Images {
    pub(super) fn new(
        path: &Path,
        files: Vec<Entry>,
        slots: &[Slot],
        (named, threads): (&Preprocessing, Option<usize>),
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let Some((slot, channels)) = picture_input(slots) else {
            let problem = format!(
                "images suit a model whose one input is a batch of grey or RGB pictures, \
                 but this one takes {}; give the data as .npy or .npz",
                inputs::list(slots),
            );
            return Err(Error::unusable(path.display(), problem));
        };
        if slot.dtype == DType::U8 && (named.mean.is_some() || named.std.is_some()) {
            let problem = format!("do not apply, since the input {slot} takes pixels as they are");
            return Err(Error::unusable(format!("{Mean} and {Std}"), problem));
        }
        let levels = match slot.dtype {
            DType::U8 => Levels::Raw,
            _ => Levels::new(named, channels.count())?.ok_or_else(|| {
                let problem = format!(
                    "holds images, and the model does not store its preprocessing; {}",
                    Levels::ways_to_name(channels.count())
                );
                Error::unusable(path.display(), problem)
            })?,
        };
        let framing = Framing::new(slot, channels, named)?;
        let filter = named.interpolation.unwrap_or_default();
        notes.push(format!(
            "{} read as {}; {}",
            count(files.len(), "image"),
            if channels.count() == 1 { "grey" } else { "RGB" },
            framing.describe(filter),
        ));
        notes.push(levels.to_string());
        Ok(Self {
            files,
            channels,
            dtype: slot.dtype,
            levels,
            framing,
            filter,
            threads: threads
                .unwrap_or_else(qruntime::default_threads)
                .clamp(1, MOST_THREADS),
        })
    }

    /// In words.
    pub(super) fn preprocessing(&self) -> String {
        format!(
            "of the images, {}; {}",
            self.framing.describe(self.filter),
            self.levels
        )
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    /// One dark picture proves nothing, so the first few decide.
    pub(super) fn check_depth(&self) -> Result<(), Error> {
        const LOOKED_AT: usize = 4;
        let has_spare_bits = |file: &Entry| Picture::has_spare_bits(&file.path);
        match self.files.first() {
            Some(first) if self.files.iter().take(LOOKED_AT).all(has_spare_bits) => {
                let problem = "has 16 bits, of which it uses at most 12, and would be nearly black; \
                               scale the images so that white is 65535, or give them as arrays";
                Err(Error::unusable(first.path.display(), problem))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn samples(&self) -> Samples<'_> {
        let (mut rest, mut len) = (&self.files[..], 1);
        let rounds = std::iter::from_fn(move || {
            let round = rest
                .split_off(..len.min(rest.len()))
                .filter(|round| !round.is_empty())?;
            let samples = self.read_all(round);
            let inputs = samples.iter().flatten().flat_map(|sample| &sample.inputs);
            let bytes: usize = inputs.map(|input| input.bytes().len()).sum();
            len = if bytes > ROUND_BYTES {
                self.threads
            } else {
                (2 * len).min(ROUND * self.threads)
            };
            Some(samples)
        });
        Box::new(rounds.flatten())
    }

    fn read_all(&self, files: &[Entry]) -> Vec<Result<Sample, Error>> {
        let read = |file: &Entry| {
            let _environment = qruntime::FloatEnvironment::standard();
            Ok(Sample {
                name: file.path.display().to_string(),
                inputs: vec![self.read(&file.path)?],
                label: file.label,
            })
        };
        // A pool that outlived the call would have no threads in a forked process.
        let threads = self.threads.min(files.len());
        match (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build()) {
            Some(Ok(pool)) => pool.install(|| files.par_iter().map(read).collect()),
            _ => files.iter().map(read).collect(),
        }
    }

    fn read(&self, path: &Path) -> Result<Tensor, Error> {
        let channels = self.channels.count();
        let picture = Picture::open(path, channels)?;
        let (scaled, crop) = (self.framing.frame((picture.height, picture.width)))
            .map_err(|problem| Error::unusable(path.display(), problem))?;
        let pixels = resize::scale_and_crop(&picture, scaled, crop, self.filter)
            .map_err(|problem| Error::unusable(path.display(), problem))?;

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

impl Framing {
    fn new(slot: &Slot, channels: Channels, named: &Preprocessing) -> Result<Self, Error> {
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
    fn frame(&self, size: Extent) -> Result<(Extent, Extent), String> {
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

    fn describe(&self, filter: Interpolation) -> String {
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
