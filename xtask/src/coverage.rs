//! Builds the runner of cases, and hands it to `tools/checks/coverage`.

use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{process, workspace};

#[derive(Args)]
pub struct Options {
    /// Which cases to run.
    #[arg(long, value_delimiter = ',', default_value = "aten,onnx,models", value_parser = ["aten", "onnx", "models"])]
    parts: Vec<String>,
    /// An interpreter that has tools/checks/coverage/requirements.txt.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// Where the cases are kept [default: target/coverage].
    #[arg(long)]
    cases: Option<PathBuf>,
    /// More arguments for `python -m checks.coverage`, such as `--filter conv` or `--limit 50`.
    #[arg(last = true)]
    more: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let (root, target) = (workspace::root(), workspace::target());
    let build = ["build", "--package", "qlower", "--example", "run_case"];
    process::run(workspace::cargo().args(build).current_dir(root))?;
    let mut command = Command::new(&options.python);
    command
        .args(["-m", "checks.coverage", "--generate"])
        .arg(target.join(format!("debug/examples/run_case{EXE_SUFFIX}")))
        .arg(options.cases.as_ref().unwrap_or(&target.join("coverage")))
        .args(["--parts", &options.parts.join(",")])
        .args(&options.more)
        .env("PYTHONPATH", root.join("tools"));
    let status = command.status();
    let status = status.with_context(|| process::cannot_start(&command))?;
    ensure!(status.success(), "the check failed; see above");
    Ok(())
}
