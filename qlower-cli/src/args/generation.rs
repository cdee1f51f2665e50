//! The arguments of `generate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::Engine;

#[derive(Args)]
#[command(after_help = "\
Examples:
  qlower generate smol.qmodel --prompt \"Why is the sky blue?\"
  qlower generate gpt2.qmodel --prompt \"Once upon a time\" --max-new-tokens 50 --temperature 0.8 --seed 1")]
pub struct Generate {
    /// A language model that carries its tokenizer, as `qlower quantize NAME` makes one
    pub model: PathBuf,
    /// The text to go on from, or the user's message if the model has a chat template
    #[arg(
        short,
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        required_unless_present = "prompt_file"
    )]
    pub prompt: Option<String>,
    /// Read the prompt from a file, without any blank space at its end
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,
    /// A system message, for the chat template
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "raw"
    )]
    pub system: Option<String>,
    /// Leave out the chat template
    #[arg(long)]
    pub raw: bool,
    #[command(flatten)]
    pub decoding: Decoding,
    #[command(flatten)]
    pub engine: Engine,
}

// It serializes as the changes that it makes to the model's own options.
#[derive(Args, Serialize)]
#[command(next_help_heading = "Decoding (the defaults are the model's)")]
pub struct Decoding {
    /// Stop after so many tokens [default: 256, unless the model has its own]
    #[arg(short = 'n', long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// Draw tokens at random, more freely the higher this is; 0 takes the likeliest
    #[arg(long, value_name = "T", value_parser = finite)]
    temperature: Option<f32>,
    /// Draw from the K likeliest tokens, or from all at 0
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the fewest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", value_parser = finite)]
    top_p: Option<f32>,
    /// Draw from the tokens that have this share of the likeliest one's probability
    #[arg(long, value_name = "P", value_parser = finite)]
    min_p: Option<f32>,
    /// Over 1, makes tokens that have occurred less likely
    #[arg(long, value_name = "X", value_parser = finite)]
    repetition_penalty: Option<f32>,
    /// Decides the draws; the same seed gives the same text on every CPU [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn finite(text: &str) -> Result<f32> {
    let number: f32 = text.parse()?;
    ensure!(number.is_finite(), "expected a finite number");
    Ok(number)
}
