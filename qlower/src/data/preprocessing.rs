//! How images become a model's input. It belongs to the model, and is stored with it.

mod config;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use qgraph::Setting::{self, Crop, Mean, Preprocess, RawPixels, Resize, Std};
use qgraph::{Graph, Hint};
use serde::{Deserialize, Serialize};

use super::Error;
use super::inputs::Slot;
use super::levels::Levels;

const KEY: &str = "qlower.preprocessing";

/// Each with the mean and the deviation of pixels in 0..1.
const PRESETS: [(&str, &[f32], &[f32]); 4] = [
    ("imagenet", &[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]),
    (
        "clip",
        &[0.481_454_66, 0.457_827_5, 0.408_210_73],
        &[0.268_629_54, 0.261_302_6, 0.275_777_1],
    ),
    ("inception", &[0.5], &[0.5]),
    ("unit", &[0.0], &[1.0]),
];

/// How images become a model's input. The fields are those of [`Options`](super::Options).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Preprocessing {
    /// Subtracted from pixels scaled to 0..1.
    pub mean: Option<Vec<f32>>,
    /// What pixels are then divided by.
    pub std: Option<Vec<f32>>,
    /// The model takes values from 0 to 255.
    pub raw_pixels: bool,
    /// The size that images are scaled to.
    pub resize: Option<Size>,
    /// The size of the centre crop.
    pub crop: Option<Size>,
    /// The filter that scales images.
    pub interpolation: Option<Interpolation>,
}

/// A size in pixels, written `256` or `HEIGHTxWIDTH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Size {
    /// For a resize, the shorter side, keeping the proportions. For a crop, a square.
    Side(usize),
    /// Height and width.
    Exact(usize, usize),
}

/// An antialiasing filter, as Pillow and torchvision define it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Interpolation {
    /// torchvision's default.
    #[default]
    Bilinear,
    /// What most of timm's models were trained with.
    Bicubic,
}

impl Preprocessing {
    /// A preset (`imagenet`, `clip`, `inception` for -1..1, `unit` for 0..1 or `raw` for 0..255), or else the
    /// path of a Hugging Face `preprocessor_config.json`, a timm `config.json`, or a folder that has one.
    pub fn named(name: impl AsRef<Path>) -> Result<Self, Error> {
        let name = name.as_ref();
        let is = |preset: &str| name.as_os_str().eq_ignore_ascii_case(preset);
        if let Some((_, mean, std)) = PRESETS.iter().find(|preset| is(preset.0)) {
            return Ok(Self {
                mean: Some(mean.to_vec()),
                std: Some(std.to_vec()),
                ..Self::default()
            });
        }
        if is("raw") {
            return Ok(Self {
                raw_pixels: true,
                ..Self::default()
            });
        }
        if !name.exists() {
            let presets = PRESETS.map(|preset| preset.0).join(", ");
            let problem = format!("is no file, and no preset of {Preprocess}: {presets} or raw");
            return Err(Error::unusable(name.display(), problem));
        }
        config::read(name)
    }

    /// What a graph stores. One that cannot be read counts as absent, so it has to be named.
    pub(crate) fn of(graph: &Graph) -> Option<Self> {
        serde_json::from_str(graph.metadata().get(KEY)?).ok()
    }

    /// Stores it in a graph that it suits, unless it says nothing.
    pub(crate) fn write(&self, graph: &mut Graph) -> Result<(), Error> {
        if *self == Self::default() {
            graph.metadata_mut().remove(KEY);
            return Ok(());
        }
        let slots = Slot::all(graph);
        let channels = slots.iter().find_map(Slot::channels);
        Levels::new(self, channels.map_or(1, |channels| channels.count()))?;
        let text =
            serde_json::to_string(self).map_err(|cause| Error::unusable(Preprocess, cause))?;
        graph.metadata_mut().insert(KEY.into(), text);
        Ok(())
    }
}

/// As the options that name it.
impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choose = |setting, value: &dyn ToString| Hint::Choose(setting, value.to_string());
        let hints = [
            self.mean.clone().map(|mean| Hint::SetEach(Mean, mean)),
            self.std.clone().map(|std| Hint::SetEach(Std, std)),
            self.raw_pixels.then_some(Hint::Turn(RawPixels, true)),
            self.resize.map(|size| choose(Resize, &size)),
            self.crop.map(|size| choose(Crop, &size)),
            (self.interpolation).map(|filter| choose(Setting::Interpolation, &filter)),
        ];
        f.write_str(&Hint::join(&Vec::from_iter(hints.into_iter().flatten())))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Side(side) => write!(f, "{side}"),
            Self::Exact(height, width) => write!(f, "{height}x{width}"),
        }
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
