//! From pixels to the values that a model sees.

use std::fmt;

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
                let problem = "cannot be combined with --mean or --std; leave one of them out";
                return Err(Error::unusable("--raw-pixels", problem));
            }
            (false, Some(mean), Some(std)) => (mean, std),
            (false, Some(_), None) => {
                return Err(Error::unusable(
                    "--mean",
                    "needs --std too, which is 1 if the model divides by nothing",
                ));
            }
            (false, None, Some(_)) => {
                return Err(Error::unusable(
                    "--std",
                    "needs --mean too, which is 0 if the model subtracts nothing",
                ));
            }
        };
        let (mean, std) = (
            per_channel("--mean", mean, channels)?,
            per_channel("--std", std, channels)?,
        );
        if std.iter().any(|&value| value <= 0.0) {
            return Err(Error::unusable("--std", "must be above 0"));
        }
        Ok(Some(Self::Normalized { mean, std }))
    }

    /// The end of a refusal for want of a preprocessing.
    pub(super) fn ways_to_name(channels: usize) -> String {
        let imagenet = if channels == 3 {
            "`--preprocess imagenet`, "
        } else {
            ""
        };
        format!(
            "say how the model's inputs are normalized: {imagenet}`--mean 0 --std 1` for 0..1, \
             `--raw-pixels` for 0..255, or --preprocess with the model's Hugging Face or timm configuration file"
        )
    }

    /// The value for a `pixel` that runs from 0 to `white`, in torchvision's order of operations.
    pub(super) fn value(&self, pixel: f32, white: f32, channel: usize) -> f32 {
        match self {
            Self::Raw => pixel / (white / 255.0),
            Self::Normalized { mean, std } => (pixel / white - mean[channel]) / std[channel],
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
        let Self::Normalized { mean, std } = self else {
            return write!(f, "pixels are passed as they are, from 0 to 255");
        };
        let list = |values: &[f32]| {
            let values: Vec<_> = values.iter().map(f32::to_string).collect();
            values.join(",")
        };
        let (mean, std) = (list(mean), list(std));
        write!(f, "pixels are scaled to 0..1 and normalized with ")?;
        write!(f, "--mean {mean} --std {std}")
    }
}
