//! The flags that say what a model's classes are, and what else its file should store.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use qlower::{Classes, Model};

#[derive(Args)]
#[command(next_help_heading = "Description", about = None, long_about = None)]
pub struct Naming {
    /// The names of the classes: text with one to a line, a JSON list, or a Hugging Face or timm config.json
    #[arg(long, value_name = "FILE")]
    pub classes: Option<PathBuf>,
    /// A sample may have several classes, so each gets a probability of its own
    #[arg(long, value_name = "false", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    multi_label: Option<bool>,
}

#[derive(Args)]
#[command(next_help_heading = "Description", about = None, long_about = None)]
pub struct Description {
    #[command(flatten)]
    pub naming: Naming,
    /// Store a text of your own, or remove it with an empty VALUE; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = entry)]
    metadata: Vec<(String, String)>,
}

impl Naming {
    pub fn apply(&self, model: Model) -> Result<Model> {
        let classes = self.classes.as_ref().map(Classes::read).transpose()?;
        Ok(model.relabelled(classes, self.multi_label)?)
    }
}

impl Description {
    pub fn apply(&self, model: Model) -> Result<Model> {
        Ok(self
            .naming
            .apply(model)?
            .with_metadata(self.metadata.clone())?)
    }
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = parts.ok_or("expected KEY=VALUE, such as licence=MIT")?;
    Ok((key.into(), value.into()))
}
