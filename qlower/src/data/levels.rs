//! From pixels to the values that a model sees.

use std::fmt;

use qgraph::Setting::{Mean, Preprocess, RawPixels, Std};
use qgraph::{Hint, Setting};

use super::{Error, Preprocessing};

/// The map from a pixel to the value that the model sees.
#[derive(Clone, Debug)]
pub(super) enum Levels {
    Raw,
    Normalized { mean: Vec<f32>, std: Vec<f32> },
}

impl Levels {
    /// `None` if the preprocessing does not say. A guess would give wrong results that look right.
    pub(super) fn new(named: &Preprocessing, channels: usize) -> Result<Option<Self>, Error> {
        let (mean, std) = match (named.raw_pixels, &named.mean, &named.std) {
            (false, None, None) => return Ok(None),
            (true, None, None) => return Ok(Some(Self::Raw)),
            (true, ..) => {
                let problem =
                    format!("cannot be combined with {Mean} or {Std}; leave one of them out");
                return Err(Error::unusable(RawPixels, problem));
            }
            (false, Some(mean), Some(std)) => (mean, std),
            (false, Some(_), None) => {
                let problem =
                    format!("needs {Std} too, which is 1 if the model divides by nothing");
                return Err(Error::unusable(Mean, problem));
            }
            (false, None, Some(_)) => {
                let problem =
                    format!("needs {Mean} too, which is 0 if the model subtracts nothing");
                return Err(Error::unusable(Std, problem));
            }
        };
        let mean = per_channel(Mean, mean, channels)?;
        let std = per_channel(Std, std, channels)?;
        if std.iter().any(|&value| value <= 0.0) {
            return Err(Error::unusable(Std, "must be above 0"));
        }
        Ok(Some(Self::Normalized { mean, std }))
    }

    /// The end of a refusal for want of a preprocessing.
    pub(super) fn ways_to_name(channels: usize) -> String {
        let imagenet = match channels {
            3 => format!("`{}`, ", Hint::Choose(Preprocess, "imagenet".into())),
            _ => String::new(),
        };
        let (unit, raw) = (normalization(&[0.0], &[1.0]), Hint::Turn(RawPixels, true));
        format!(
            "say how the model's inputs are normalized: {imagenet}`{unit}` for 0..1, `{raw}` for \
             0..255, or {Preprocess} with the model's Hugging Face or timm configuration file"
        )
    }

    /// Gives the value for a pixel that runs from 0 to `white`, in torchvision's order of operations.
    pub(super) fn of_channel(&self, white: f32, channel: usize) -> impl Fn(f32) -> f32 + use<> {
        let (divisor, mean, std) = match self {
            Self::Raw => (white / 255.0, 0.0, 1.0),
            Self::Normalized { mean, std } => (white, mean[channel], std[channel]),
        };
        move |pixel| (pixel / divisor - mean) / std
    }
}

fn per_channel(name: Setting, values: &[f32], channels: usize) -> Result<Vec<f32>, Error> {
    if values.iter().any(|value| !value.is_finite()) {
        return Err(Error::unusable(name, "must be finite"));
    }
    if let Some(large) = values.iter().find(|value| value.abs() > 2.0) {
        let problem = format!(
            "applies to pixels scaled to 0..1, but {large} is on a scale of 0 to 255; \
             divide both {Mean} and {Std} by 255"
        );
        return Err(Error::unusable(name, problem));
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
            Err(Error::unusable(name, problem))
        }
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Normalized { mean, std } = self else {
            return write!(f, "pixels are passed as they are, from 0 to 255");
        };
        let named = normalization(mean, std);
        write!(f, "pixels are scaled to 0..1 and normalized with {named}")
    }
}

fn normalization(mean: &[f32], std: &[f32]) -> String {
    Hint::join(&[
        Hint::SetEach(Mean, mean.into()),
        Hint::SetEach(Std, std.into()),
    ])
}
