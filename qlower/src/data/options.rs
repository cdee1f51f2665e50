//! How pixels become a model's input, and where labels come from.

use std::path::PathBuf;

use qgraph::Graph;

use super::{Interpolation, Preprocessing, Size};

/// How data is read. What is left unset is taken from the model's own [`Preprocessing`], and sizes
/// else from the input's shape. [`Dataset::notes`](super::Dataset::notes) says what that came to.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// A preset or a configuration file, from [`Preprocessing::named`]. The six fields below override it.
    pub preprocess: Option<Preprocessing>,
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
    /// The most images that are decoded at once; one for each core by default, up to 8.
    pub threads: Option<usize>,
}

impl Options {
    /// What these options come to for a model: the single fields, over [`Options::preprocess`] or
    /// else over what the model stores.
    pub fn preprocessing(&self, graph: &Graph) -> Preprocessing {
        let base = self
            .preprocess
            .clone()
            .or_else(|| Preprocessing::of(graph))
            .unwrap_or_default();
        let inherited = |levels: Option<Vec<f32>>| levels.filter(|_| !self.raw_pixels);
        Preprocessing {
            mean: self.mean.clone().or(inherited(base.mean)),
            std: self.std.clone().or(inherited(base.std)),
            raw_pixels: self.raw_pixels || (base.raw_pixels && !self.normalizes()),
            resize: self.resize.or(base.resize),
            crop: self.crop.or(base.crop),
            interpolation: self.interpolation.or(base.interpolation),
        }
    }

    pub(super) fn normalizes(&self) -> bool {
        self.mean.is_some() || self.std.is_some()
    }

    pub(super) fn resizes(&self) -> bool {
        self.resize.is_some() || self.crop.is_some() || self.interpolation.is_some()
    }
}
