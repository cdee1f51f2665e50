//! The flags of every command that reads data.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use qlower::Model;
use qlower::data::{self, Dataset, Interpolation, Size};

use crate::console;
use crate::limits::LimitArgs;
use crate::numbers::Numbers;

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct Pixels {
    /// Class numbers: a .npy, or text with one to a line, in order or each after a file's name
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Subtracted from pixels in 0..1: one value or R,G,B [default: ImageNet's; 0 for grey]
    #[arg(long, allow_hyphen_values = true)]
    mean: Option<Numbers>,
    /// What pixels are then divided by: one value or R,G,B [default: ImageNet's; 1 for grey]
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

impl Pixels {
    /// Opens data for a model, and tells the user what was assumed.
    pub fn open(&self, path: &Path, model: &Model, limits: &LimitArgs) -> Result<Dataset> {
        let mut options = data::Options::default();
        options.mean = self.mean.clone().map(|numbers| numbers.0);
        options.std = self.std.clone().map(|numbers| numbers.0);
        options.limits = limits.on_files()?;
        options.raw_pixels = self.raw_pixels;
        options.resize = self.resize;
        options.crop = self.crop;
        options.labels = self.labels.clone();
        options.interpolation = self.interpolation;
        let dataset = Dataset::open(path, model.graph(), &options)?;
        dataset.notes().iter().for_each(|note| console::note(note));
        dataset.warnings().iter().for_each(|w| console::warning(w));
        Ok(dataset)
    }
}
