//! `--limit NAME=VALUE`, which every command takes.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use qlower::qformats::Limits;
use qlower::{Model, SessionOptions};

use crate::hub::{self, Hub};

const ARENA: &str = "arena_bytes";

/// One limit, whose name is known.
#[derive(Clone)]
pub struct Limit {
    name: String,
    value: u64,
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text
            .split_once('=')
            .context("expected NAME=VALUE, such as nodes=5000")?;
        let name = name.replace('-', "_");
        let value = amount(value).context("expected a whole number, such as 5000, 64M or 32G")?;
        if name != ARENA {
            let known = Limits::default().set(&name, value);
            known.map_err(|error| anyhow!("{error}, and that on runs is {ARENA}"))?;
        }
        Ok(Self { name, value })
    }
}

/// A number, which K, M, G or T multiplies by a power of 1024.
fn amount(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = unit.to_ascii_uppercase();
    let unit = unit
        .strip_suffix("IB")
        .unwrap_or(unit.trim_end_matches('B'));
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|&known| known == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// What the command line's limits come to, and the reading of files within them.
#[derive(Default)]
pub struct Bounds {
    pub files: Limits,
    pub runs: SessionOptions,
    hub: Option<Box<dyn Hub>>,
}

impl Bounds {
    pub fn new(limits: &[Limit], hub: Option<Box<dyn Hub>>) -> Result<Self> {
        let mut bounds = Self {
            hub,
            ..Self::default()
        };
        for Limit { name, value } in limits {
            match name.as_str() {
                ARENA => bounds.runs.max_arena_bytes = (*value).try_into().unwrap_or(usize::MAX),
                _ => bounds.files.set(name, *value)?,
            }
        }
        Ok(bounds)
    }

    pub fn load(&self, model: &Path) -> Result<Model> {
        let saved = hub::quantized_file(model);
        if saved.is_some() || !hub::is_named(model) {
            return Ok(Model::load_with_limits(
                saved.as_deref().unwrap_or(model),
                &self.files,
            )?);
        }
        let hub = self.hub.as_ref().with_context(|| {
            format!(
                "{}: {}. For a Hugging Face or timm model, use the `qlower` command of the Python package",
                model.display(), if model.exists() { "it is a folder" } else { "there is no such file" }
            )
        })?;
        hub.model(model).map_err(Error::msg)
    }

    /// What can tokenize `data`, if that is text.
    pub fn reader_of(&self, data: &Path) -> Option<&dyn Hub> {
        self.hub
            .as_deref()
            .filter(|_| crate::output::has_extension(data, "txt"))
    }

    /// An ONNX input that has a default takes its value from `data`, if that has one.
    pub fn load_for(&self, model: &Path, data: Option<&Path>) -> Result<Model> {
        let model = self.load(model)?;
        match data.filter(|data| self.reader_of(data).is_none()) {
            Some(data) => Ok(model.with_inputs_in(data, &self.files)?),
            None => Ok(model),
        }
    }
}
