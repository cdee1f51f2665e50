//! How pixels become a model's input, and where labels come from.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::Error;

/// How data is read. What is left unset is taken from the input's shape, and
/// [`Dataset::notes`](super::Dataset::notes) says what that came to.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Subtracted from pixels scaled to 0..1: one value, or one for each channel.
    pub mean: Option<Vec<f32>>,
    /// What pixels are then divided by: one value, or one for each channel.
    pub std: Option<Vec<f32>>,
    /// The model takes values from 0 to 255, so pixels are neither scaled nor normalized.
    pub raw_pixels: bool,
    /// The size that images are scaled to before they are cropped.
    pub resize: Option<Size>,
    /// The size of the centre crop, for a model that takes any image size.
    pub crop: Option<Size>,
    /// The filter that scales images. The default is bilinear.
    pub interpolation: Option<Interpolation>,
    /// A file of class numbers, which replace any that the data has: a `.npy`, or text with one to
    /// a line, in the order of the samples or each after a file's name.
    pub labels: Option<PathBuf>,
    /// Bounds on what an array file may ask for.
    pub limits: qformats::Limits,
}

/// A size in pixels, written `256` or `HEIGHTxWIDTH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// For a resize, the shorter side, keeping the proportions. For a crop, a square.
    Side(usize),
    /// Height and width.
    Exact(usize, usize),
}

/// An antialiasing filter, as Pillow and torchvision define it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// torchvision's default.
    #[default]
    Bilinear,
    /// What most of timm's models were trained with.
    Bicubic,
}

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

impl Options {
    pub(super) fn normalizes(&self) -> bool {
        self.mean.is_some() || self.std.is_some()
    }

    pub(super) fn resizes(&self) -> bool {
        self.resize.is_some() || self.crop.is_some() || self.interpolation.is_some()
    }
}

/// The map from a pixel to the value that the model sees.
#[derive(Clone, Debug)]
pub(super) enum Levels {
    Raw,
    Normalized {
        mean: Vec<f32>,
        std: Vec<f32>,
        assumed: bool,
    },
}

impl Levels {
    /// Colour defaults to ImageNet's statistics, and anything else to plain 0..1.
    pub(super) fn new(options: &Options, channels: usize) -> Result<Self, Error> {
        if options.raw_pixels {
            if options.normalizes() {
                let problem = "cannot be combined with --mean or --std; leave one of them out";
                return Err(Error::unusable("--raw-pixels", problem));
            }
            return Ok(Self::Raw);
        }
        let (mean, std): (&[f32], &[f32]) = match channels {
            3 => (&IMAGENET_MEAN, &IMAGENET_STD),
            _ => (&[0.0], &[1.0]),
        };
        let mean = per_channel("--mean", options.mean.as_deref().unwrap_or(mean), channels)?;
        let std = per_channel("--std", options.std.as_deref().unwrap_or(std), channels)?;
        if std.iter().any(|&value| value <= 0.0) {
            return Err(Error::unusable("--std", "must be above 0"));
        }
        let assumed = options.mean.is_none() || options.std.is_none();
        Ok(Self::Normalized { mean, std, assumed })
    }

    /// The value for a `pixel` that runs from 0 to `white`, in torchvision's order of operations.
    pub(super) fn value(&self, pixel: f32, white: f32, channel: usize) -> f32 {
        match self {
            Self::Raw => pixel / (white / 255.0),
            Self::Normalized { mean, std, .. } => (pixel / white - mean[channel]) / std[channel],
        }
    }
}

fn per_channel(flag: &str, values: &[f32], channels: usize) -> Result<Vec<f32>, Error> {
    if values.iter().any(|value| !value.is_finite()) {
        return Err(Error::unusable(flag, "must be finite"));
    }
    if let Some(large) = values.iter().find(|value| value.abs() > 2.0) {
        let problem = format!(
            "applies to pixels scaled to 0..1, but {large} is on a scale of 0 to 255; \
             divide both --mean and --std by 255"
        );
        return Err(Error::unusable(flag, problem));
    }
    match values {
        [all] => Ok(vec![*all; channels]),
        _ if values.len() == channels => Ok(values.to_vec()),
        _ => {
            let problem = format!(
                "has {} values, but the model's input has {}; give one value, or one for each",
                values.len(),
                super::count(channels, "channel"),
            );
            Err(Error::unusable(flag, problem))
        }
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Normalized { mean, std, assumed } = self else {
            return write!(f, "pixels are passed as they are, from 0 to 255");
        };
        let list = |values: &[f32]| {
            let values: Vec<_> = values.iter().map(f32::to_string).collect();
            values.join(",")
        };
        let (mean, std) = (list(mean), list(std));
        write!(f, "pixels are scaled to 0..1 and normalized with ")?;
        write!(f, "--mean {mean} --std {std}")?;
        if *assumed {
            write!(f, " (assumed: set them to what the model was trained with)")?;
        }
        Ok(())
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let side = |side: &str| {
            let problem = "a size is a number of pixels, such as 256, or HEIGHTxWIDTH";
            let side = side.trim().parse().ok().filter(|&side| side > 0);
            side.ok_or_else(|| Error::unusable(text, problem))
        };
        match text.split_once(['x', 'X', ',']) {
            Some((height, width)) => Ok(Self::Exact(side(height)?, side(width)?)),
            None => side(text).map(Self::Side),
        }
    }
}

impl FromStr for Interpolation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "bilinear" => Ok(Self::Bilinear),
            "bicubic" => Ok(Self::Bicubic),
            _ => Err(Error::unusable(text, "choose bilinear or bicubic")),
        }
    }
}

impl fmt::Display for Interpolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bilinear => "bilinear",
            Self::Bicubic => "bicubic",
        })
    }
}
