//! The commands. Each returns the text for standard output.

mod accuracy;
mod backends;
mod bench;
mod compare;
mod convert;
mod export;
mod noise;
mod run;
mod sink;

use std::fs::File;

use anyhow::Result;
use clap::CommandFactory;

pub use self::noise::ShapeArg;
use crate::args::{Cli, Command, Inspect};
use crate::{console, output, summary};

pub fn execute(mut command: Command) -> Result<String> {
    let Some(path) = command
        .output_mut()
        .filter(|path| *path == output::STANDARD)
    else {
        return dispatch(command);
    };
    // Nothing reaches standard output until all of it can.
    let folder = tempfile::tempdir()?;
    let staged = folder.path().join(output::STANDARD);
    path.clone_from(&staged);
    dispatch(command)?;
    console::send(File::open(staged)?)?;
    Ok(String::new())
}

fn dispatch(command: Command) -> Result<String> {
    match command {
        Command::Quantize(args) => convert::quantize(&args),
        Command::Lower(args) => convert::lower(&args),
        Command::Run(args) => run::run(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Inspect(args) => inspect(&args),
        Command::Compare(args) => compare::compare(&args),
        Command::Export(args) => export::export(&args),
        Command::Backends { check } => backends::backends(check),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "qlower", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

fn inspect(args: &Inspect) -> Result<String> {
    let model = args.limits.load(&args.model)?;
    match args {
        Inspect { graph: true, .. } => Ok(model.graph().to_string()),
        Inspect { dot: true, .. } => Ok(model.graph().to_dot()),
        Inspect { json: true, .. } => json(&model.summary()),
        _ => Ok(summary::inspection(&model.summary())),
    }
}

fn json(report: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}
