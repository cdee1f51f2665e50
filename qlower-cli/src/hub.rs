//! Models that are given by a name or a folder, which only the Python package can read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use qlower::data::Sample;
use qlower::{Model, Tensor};

use crate::output::{has_extension, names_a_format};

const MOST_TEXT_BYTES: u64 = 16 << 20;

/// Reads Hugging Face and timm models. An error is a whole message.
pub trait Hub {
    /// The float model, with its preprocessing and its classes.
    fn model(&self, name: &Path) -> Result<Model, String>;

    /// What the last such model, or else one that was saved in `folder`, takes for a text, by the names of its inputs.
    fn tokens(&self, text: &str, folder: &Path) -> Result<BTreeMap<String, Vec<i64>>, String>;
}

/// Whether `model` is a model's folder, or is written like `owner/name` and is no mistyped file.
pub fn is_named(model: &Path) -> bool {
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts = model.to_str().and_then(|name| name.split_once('/'));
    let is_name = parts
        .is_some_and(|(owner, name)| is_word(owner) && is_word(name) && !Path::new(owner).exists());
    model.join("config.json").is_file() || (is_name && !names_a_format(model))
}

/// The files in a model's folder that make up the float model.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let is_part = |file: &PathBuf| {
        ["json", "safetensors", "bin", "txt", "model"]
            .iter()
            .any(|it| has_extension(file, it))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(is_part).collect()
}

/// The model in a folder that `qlower.hf` has saved, unless the float one is there too.
pub fn quantized_file(folder: &Path) -> Option<PathBuf> {
    let has_floats = files(folder)
        .iter()
        .any(|file| has_extension(file, "safetensors") || has_extension(file, "bin"));
    Some(folder.join("model.qmodel")).filter(|file| file.is_file() && !has_floats)
}

/// A sample for each line that is not blank. None is padded, since some models would read that.
pub fn lines(hub: &dyn Hub, file: &Path, model: &Model) -> Result<Vec<Sample>> {
    let text = qlower::qformats::text_file::read(file, MOST_TEXT_BYTES);
    let text = text.map_err(|problem| anyhow!("{}: {problem}", file.display()))?;
    let (mut samples, ports) = (Vec::new(), model.inputs());
    let folder = model
        .source_files()
        .first()
        .and_then(|file| file.parent())
        .unwrap_or(Path::new(""));
    for (number, line) in (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
    {
        let mut tokens = hub.tokens(line, folder).map_err(Error::msg)?;
        let inputs = ports.iter().map(|port| {
            let values = tokens.remove(&port.name).with_context(|| {
                format!(
                    "the tokenizer gives no {:?}; give the data as a .npz",
                    port.name
                )
            })?;
            Ok(Tensor::new([1, values.len()], values)?)
        });
        samples.push(Sample::new(
            format!("{}, line {number}", file.display()),
            inputs.collect::<Result<_>>()?,
        ));
    }
    ensure!(
        !samples.is_empty(),
        "{} is empty; give a text on each line",
        file.display()
    );
    Ok(samples)
}
