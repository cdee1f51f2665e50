//! Models that are given by a name or a folder, which only the Python package can read.

use std::path::{Path, PathBuf};

use qlower::Model;

use crate::output::{has_extension, names_a_format};

/// Reads Hugging Face and timm models. An error is a whole message.
pub trait Hub {
    /// The float model, with its preprocessing and its classes.
    fn model(&self, name: &Path) -> Result<Model, String>;

    /// The path of `data` as arrays, if it is text for the last such model.
    fn samples(&self, data: &Path) -> Result<PathBuf, String>;
}

/// Whether `model` is a model's folder, or is written like `owner/name` and is no mistyped file.
pub fn is_named(model: &Path) -> bool {
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts = Vec::from_iter(model.to_str().unwrap_or_default().split('/'));
    let is_in_a_folder = parts.len() == 2 && Path::new(parts[0]).is_dir();
    let is_name = parts.len() <= 2 && parts.into_iter().all(is_word) && !names_a_format(model);
    model.join("config.json").is_file() || (is_name && !is_in_a_folder && !model.exists())
}

/// The model in a folder that `qlower.hf` has saved, unless the float one is there too.
pub fn quantized_file(folder: &Path) -> Option<PathBuf> {
    let mut files = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    let has_floats =
        files.any(|file| has_extension(&file, "safetensors") || has_extension(&file, "bin"));
    Some(folder.join("model.qmodel")).filter(|file| file.is_file() && !has_floats)
}
