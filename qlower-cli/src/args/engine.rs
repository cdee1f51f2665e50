//! The flags of every command that runs a model.

use clap::{Args, ValueHint};
use qlower::SessionOptions;

use super::at_least_one;
use crate::limits::Bounds;

#[derive(Args)]
#[command(next_help_heading = "Execution (never changes a result)")]
pub struct Engine {
    /// The kernels to use; `qlower backends` lists them [default: the fastest]
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other)]
    backend: Option<String>,
    /// The number of threads [default: the cores available]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    threads: Option<usize>,
    /// Prefer kernels whose packed weights take less memory, even if they are slower
    #[arg(long)]
    compact: bool,
}

impl Engine {
    pub fn options(&self, bounds: &Bounds) -> SessionOptions {
        let mut options = bounds.runs.clone();
        options.backend = self.backend.clone();
        options.threads = self.threads;
        options.compact = self.compact;
        options
    }
}
