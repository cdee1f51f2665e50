//! The commands. Each returns the text for standard output.

mod bench;
mod convert;
mod noise;
mod run;
mod sink;

use anyhow::Result;
use clap::CommandFactory;
use qlower::{Model, qruntime};

pub use self::noise::ShapeArg;
use crate::args::{Cli, Command, Inspect};
use crate::summary;
use crate::text::{row, table};

pub fn execute(command: Command) -> Result<String> {
    match command {
        Command::Quantize(args) => convert::quantize(&args),
        Command::Lower(args) => convert::lower(&args),
        Command::Run(args) => run::run(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Inspect(args) => inspect(&args),
        Command::Backends => Ok(backends()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "qlower", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

fn inspect(args: &Inspect) -> Result<String> {
    let summary = Model::load(&args.model)?.summary();
    match args.json {
        true => json(&summary),
        false => Ok(summary::inspection(&summary)),
    }
}

fn backends() -> String {
    let names = qruntime::backends().into_iter().enumerate();
    let rows = names.map(|(rank, name)| row![name, if rank == 0 { "(default)" } else { "" }]);
    table(2, rows)
}

fn json(report: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}
