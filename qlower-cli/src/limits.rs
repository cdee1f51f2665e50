//! `--limit NAME=VALUE`, which every command takes.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use qlower::qformats::Limits;
use qlower::{Model, SessionOptions};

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

/// What the command line's limits come to.
#[derive(Default)]
pub struct Bounds {
    pub files: Limits,
    pub runs: SessionOptions,
}

impl Bounds {
    pub fn new(limits: &[Limit]) -> Result<Self> {
        let mut bounds = Self::default();
        for Limit { name, value } in limits {
            match name.as_str() {
                ARENA => bounds.runs.max_arena_bytes = (*value).try_into().unwrap_or(usize::MAX),
                _ => bounds.files.set(name, *value)?,
            }
        }
        Ok(bounds)
    }

    pub fn load(&self, model: &Path) -> Result<Model> {
        Ok(Model::load_with_limits(model, &self.files)?)
    }

    /// An ONNX input that has a default takes its value from `data`, if that has one.
    pub fn load_for(&self, model: &Path, data: Option<&Path>) -> Result<Model> {
        let model = self.load(model)?;
        match data {
            Some(data) => Ok(model.with_inputs_in(data, &self.files)?),
            None => Ok(model),
        }
    }
}
