//! The flags of every command that reads data.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use qlower::Model;
use qlower::data::{self, Dataset, Interpolation, Preprocessing, Size};

use crate::console;
use crate::limits::Bounds;
use crate::numbers::Numbers;

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct Pixels {
    /// Class numbers: a .npy, or text with one to a line, in order or each after a file's name
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    #[command(flatten)]
    pub images: Preprocess,
}

/// A quantized model stores these, and they are then its defaults.
#[derive(Args)]
#[command(next_help_heading = "Images", about = None, long_about = None)]
pub struct Preprocess {
    /// imagenet, clip, inception (-1..1), unit (0..1), raw (0..255), or the model's Hugging Face or timm
    /// configuration [default: what the model stores]
    #[arg(long, value_name = "PRESET|FILE")]
    preprocess: Option<PathBuf>,
    /// Subtracted from pixels in 0..1: one value or R,G,B
    #[arg(long, allow_hyphen_values = true)]
    mean: Option<Numbers>,
    /// What pixels are then divided by: one value or R,G,B
    #[arg(long, allow_hyphen_values = true)]
    std: Option<Numbers>,
    /// The model takes pixels from 0 to 255, so neither scale nor normalize them
    #[arg(long, conflicts_with_all = ["mean", "std"])]
    raw_pixels: bool,
    /// Scale the shorter side to N, or stretch to HxW [default: from the model, 256 for 224]
    #[arg(long, value_name = "N|HxW")]
    resize: Option<Size>,
    /// Then keep the centre [default: the model's size]
    #[arg(long, value_name = "N|HxW")]
    crop: Option<Size>,
    /// The filter for resizing: bilinear or bicubic [default: bilinear]
    #[arg(long, value_name = "FILTER")]
    interpolation: Option<Interpolation>,
}

impl Preprocess {
    fn options(&self) -> Result<data::Options> {
        let mut options = data::Options::default();
        options.preprocess = self
            .preprocess
            .as_ref()
            .map(Preprocessing::named)
            .transpose()?;
        options.mean = self.mean.clone().map(|numbers| numbers.0);
        options.std = self.std.clone().map(|numbers| numbers.0);
        options.raw_pixels = self.raw_pixels;
        options.resize = self.resize;
        options.crop = self.crop;
        options.interpolation = self.interpolation;
        Ok(options)
    }

    /// The model, storing what these flags name.
    pub fn apply(&self, model: &Model) -> Result<Model> {
        Ok(model.with_preprocessing(&self.options()?.preprocessing(model.graph()))?)
    }
}

impl Pixels {
    /// Opens data for a model, and tells the user what was assumed.
    pub fn open(
        &self,
        path: &Path,
        model: &Model,
        engine: &super::Engine,
        bounds: &Bounds,
    ) -> Result<Dataset> {
        let mut options = self.images.options()?;
        options.limits = bounds.files.clone();
        options.threads = engine.options(bounds).threads;
        options.labels = self.labels.clone();
        let dataset = match bounds.reader_of(path) {
            Some(hub) => {
                Dataset::from_samples(path, crate::hub::lines(hub, path, model)?, &options)?
            }
            None => Dataset::open(path, model.graph(), &options)?,
        };
        dataset.notes().iter().for_each(|note| console::note(note));
        dataset.warnings().iter().for_each(|w| console::warning(w));
        Ok(dataset)
    }
}
