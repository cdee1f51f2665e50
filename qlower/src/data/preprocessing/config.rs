//! The preprocessing that Hugging Face's and timm's configuration files describe.

use std::path::Path;

use qgraph::Setting::{Crop, Mean, Resize, Std};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Interpolation, Preprocessing, Size};
use crate::data::Error;

/// In a folder, the first of these.
const NAMES: [&str; 2] = ["preprocessor_config.json", "config.json"];
/// timm's may list the names of 20,000 classes.
const LARGEST_FILE: u64 = 16 << 20;
/// Steps that change nothing in the pictures that qlower decodes, or that it takes.
const KNOWN_STEPS: [&str; 7] = [
    "do_resize",
    "do_center_crop",
    "do_rescale",
    "do_normalize",
    "do_convert_rgb",
    "do_convert_annotations",
    "do_reduce_labels",
];
/// From this size on, ConvNeXt's processor stretches instead of cropping.
const STRETCHED_FROM: usize = 384;

pub(super) fn read(path: &Path) -> Result<Preprocessing, Error> {
    let inside = NAMES
        .iter()
        .map(|name| path.join(name))
        .find(|file| file.is_file());
    let path = inside.as_deref().unwrap_or(path);
    let read = || {
        let text = qformats::text_file::read(path, LARGEST_FILE)?;
        let fields: Map<String, Value> =
            serde_json::from_str(&text).map_err(|cause| format!("is no JSON object ({cause})"))?;
        match fields.get("pretrained_cfg") {
            Some(timm) => parse::<Timm>(timm)?.preprocessing(),
            None => hugging_face(fields),
        }
    };
    read().map_err(|problem| {
        let way_out = format!("name the preprocessing with {Mean}, {Std}, {Resize} and {Crop}, or give the data as arrays");
        Error::unusable(path.display(), format!("{problem}; {way_out}"))
    })
}

fn parse<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, String> {
    T::deserialize(value)
        .map_err(|cause| format!("is no configuration that qlower can follow ({cause})"))
}

#[derive(Deserialize)]
struct Timm {
    input_size: [usize; 3],
    mean: Vec<f32>,
    std: Vec<f32>,
    interpolation: String,
    crop_pct: f64,
    crop_mode: Option<String>,
}

impl Timm {
    fn preprocessing(self) -> Result<Preprocessing, String> {
        let [_, height, width] = self.input_size;
        let [rows, columns] = [height, width].map(|side| (side as f64 / self.crop_pct) as usize);
        let resize = match self.crop_mode.as_deref() {
            Some("squash") => Size::Exact(rows, columns),
            None | Some("center") if rows == columns => Size::Side(rows),
            mode => {
                return Err(format!(
                    "crops {height}x{width} in the mode {:?}, which qlower does not",
                    mode.unwrap_or("center")
                ));
            }
        };
        Ok(Preprocessing {
            mean: Some(self.mean),
            std: Some(self.std),
            raw_pixels: false,
            resize: Some(resize),
            crop: Some(Size::Exact(height, width)),
            interpolation: Some(
                self.interpolation
                    .parse()
                    .map_err(|_| unknown_filter(&self.interpolation))?,
            ),
        })
    }
}

#[derive(Deserialize)]
struct HuggingFace {
    do_resize: Option<bool>,
    size: Option<Extent>,
    resample: Option<u8>,
    do_center_crop: Option<bool>,
    crop_size: Option<Extent>,
    crop_pct: Option<f64>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Vec<f64>>,
    image_std: Option<Vec<f64>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a size is a number, a height and a width, or a shortest_edge alone"
)]
enum Extent {
    Number(usize),
    Exact { height: usize, width: usize },
    Shortest { shortest_edge: usize },
}

fn hugging_face(fields: Map<String, Value>) -> Result<Preprocessing, String> {
    let is_step = |key: &str| {
        key.starts_with("do_")
            || ["rescale_offset", "include_top", "keep_aspect_ratio"].contains(&key)
    };
    let mut taken = fields
        .iter()
        .filter(|&(key, value)| is_step(key) && value == true);
    let unknown = taken.find(|(key, _)| !KNOWN_STEPS.contains(&key.as_str()));
    if let Some((key, _)) = unknown.or(fields
        .iter()
        .find(|&(key, value)| key == "max_size" && !value.is_null()))
    {
        return Err(format!("sets {key:?}, a step that qlower does not take"));
    }
    let config: HuggingFace = parse(&Value::Object(fields))?;
    if config.image_mean.is_none() && config.do_normalize.is_none() {
        return Err("describes no images: it has neither `image_mean` nor `pretrained_cfg`".into());
    }
    let (resize, crop) = config.sizes();
    let interpolation = match config.resample.filter(|_| resize.is_some()) {
        None if resize.is_none() => None,
        None => return Err("does not say how it resamples".into()),
        Some(2) => Some(Interpolation::Bilinear),
        Some(3) => Some(Interpolation::Bicubic),
        Some(other) => return Err(unknown_filter(other)),
    };
    // What white is before it is normalized.
    let white = match config.do_rescale {
        Some(false) => 255.0,
        _ => config.rescale_factor.map_or(1.0, |factor| 255.0 * factor),
    };
    let [mean, std] = match (config.do_normalize, config.image_mean, config.image_std) {
        (Some(false), ..) => [vec![0.0], vec![1.0]],
        (_, Some(mean), Some(std)) => [mean, std],
        _ => return Err("normalizes, but lacks `image_mean` or `image_std`".into()),
    }
    .map(|levels| Some(levels.iter().map(|level| (level / white) as f32).collect()));
    Ok(Preprocessing {
        mean,
        std,
        raw_pixels: false,
        resize,
        crop,
        interpolation,
    })
}

impl HuggingFace {
    /// The resize and the crop.
    fn sizes(&self) -> (Option<Size>, Option<Size>) {
        let crop = self
            .crop_size
            .filter(|_| self.do_center_crop != Some(false));
        let crop = crop.map(Extent::size);
        let Some(extent) = self.size.filter(|_| self.do_resize != Some(false)) else {
            return (None, crop);
        };
        let square = |side| (Some(Size::Exact(side, side)), None);
        match (extent.size(), self.crop_pct) {
            (Size::Side(side), Some(_)) if side >= STRETCHED_FROM && crop.is_none() => square(side),
            (size @ Size::Side(side), Some(share)) => {
                let resize = Size::Side((side as f64 / share) as usize);
                (Some(resize), crop.or(Some(size)))
            }
            // A lone number is a square, unless a crop makes one afterwards.
            (Size::Side(side), _) if matches!(extent, Extent::Number(_)) && crop.is_none() => {
                square(side)
            }
            (size, _) => (Some(size), crop),
        }
    }
}

impl Extent {
    fn size(self) -> Size {
        match self {
            Self::Number(side) => Size::Side(side),
            Self::Shortest { shortest_edge } => Size::Side(shortest_edge),
            Self::Exact { height, width } => Size::Exact(height, width),
        }
    }
}

fn unknown_filter(name: impl std::fmt::Debug) -> String {
    format!("resamples with the filter {name:?}, and qlower has only bilinear and bicubic")
}
