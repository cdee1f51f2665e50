//! `--limit NAME=VALUE`, which every command takes.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use clap::{ArgMatches, Args, Command, FromArgMatches};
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

/// The limits of the command line, for any group of arguments that needs them. clap's own
/// `from_global` would give them only to the first that asks.
pub struct LimitArgs(Vec<Limit>);

impl Args for LimitArgs {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl FromArgMatches for LimitArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = matches.get_many("limit").into_iter().flatten();
        Ok(Self(given.cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl LimitArgs {
    pub fn load(&self, model: &Path) -> Result<Model> {
        Ok(Model::load_with_limits(model, &self.on_files()?)?)
    }

    pub fn on_files(&self) -> Result<Limits> {
        let mut limits = Limits::default();
        for Limit { name, value } in self.0.iter().filter(|limit| limit.name != ARENA) {
            limits.set(name, *value)?;
        }
        Ok(limits)
    }

    pub fn on_runs(&self) -> SessionOptions {
        let mut options = SessionOptions::default();
        if let Some(limit) = self.0.iter().rfind(|limit| limit.name == ARENA) {
            options.max_arena_bytes = limit.value.try_into().unwrap_or(usize::MAX);
        }
        options
    }
}
