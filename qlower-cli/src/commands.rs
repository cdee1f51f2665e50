//! The commands. Each returns the text for standard output.

mod accuracy;
mod backends;
mod bench;
mod compare;
mod convert;
mod export;
mod generate;
mod noise;
mod predictions;
mod run;
mod sheet;
mod sink;

use std::fs::File;

use anyhow::Result;
use clap::CommandFactory;

pub use self::noise::ShapeArg;
use crate::args::{Cli, Command, Inspect};
use crate::limits::Bounds;
use crate::{Hub, console, output, summary};

pub fn execute(Cli { mut command, limit }: Cli, hub: Option<Box<dyn Hub>>) -> Result<String> {
    let (bounds, inputs) = (&Bounds::new(&limit, hub)?, command.inputs());
    if let Some(path) = command.output_mut() {
        output::check_apart(path, inputs.iter().map(|input| input.as_path()))?;
    }
    let Some(path) = command
        .output_mut()
        .filter(|path| *path == output::STANDARD)
    else {
        return dispatch(command, bounds);
    };
    // Nothing reaches standard output until all of it can.
    let folder = tempfile::tempdir()?;
    let staged = folder.path().join(output::STANDARD);
    path.clone_from(&staged);
    dispatch(command, bounds)?;
    console::send(File::open(staged)?)?;
    Ok(String::new())
}

fn dispatch(command: Command, bounds: &Bounds) -> Result<String> {
    match command {
        Command::Quantize(args) => convert::quantize(&args, bounds),
        Command::Lower(args) => convert::lower(&args, bounds),
        Command::Set(args) => convert::set(&args, bounds),
        Command::Run(args) => run::run(&args, bounds),
        Command::Generate(args) => generate::generate(&args, bounds),
        Command::Bench(args) => bench::bench(&args, bounds),
        Command::Inspect(args) => inspect(&args, bounds),
        Command::Compare(args) => compare::compare(&args, bounds),
        Command::Export(args) => export::export(&args, bounds),
        Command::Backends { check } => backends::backends(check),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "qlower", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

fn inspect(args: &Inspect, bounds: &Bounds) -> Result<String> {
    let model = bounds.load(&args.model)?;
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
