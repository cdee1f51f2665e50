//! Takes a corpus of models through qlower on this machine, and prints a hash of every result.
//!
//! `cargo xtask parity` runs it on each target and compares what it prints: for each cell a line
//! `== BACKEND, SETTING`, then lines `HASH CASE/FORM/ITEM`.

#![deny(unsafe_code)]

mod corpus;
#[cfg(test)]
mod coverage;
mod form;
#[allow(unsafe_code)]
mod host;
mod pipeline;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use qlower::SessionOptions;
use qlower::qruntime::backends;

use corpus::Case;
use pipeline::{Files, Pipeline};

/// How many cells to fill. Each takes seconds in an emulator.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Extent {
    Full,
    /// Backends other than the best get one number of threads.
    Brief,
    /// Only the best backend, and no flush-to-zero.
    Best,
}

#[derive(Parser)]
struct Arguments {
    /// The folder of models and inputs.
    folder: PathBuf,
    /// Take the files that another run has left there, perhaps on another system.
    #[arg(long)]
    read: bool,
    #[arg(long, default_value = "full")]
    extent: Extent,
    /// A model with its data, to take instead of the corpus.
    #[arg(long, num_args = 2)]
    model: Vec<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let files = &Files {
        folder: arguments.folder,
        writes: !arguments.read,
    };
    let own_models = arguments.model.as_chunks().0;
    let cases = match own_models {
        [] => corpus::all(),
        _ => own_models.iter().map(Case::from_paths).collect(),
    }?;
    let backends = backends();
    let options = |backend, threads| {
        SessionOptions::default()
            .with_backend(backend)
            .with_threads(threads)
    };

    let mut pipeline = Pipeline::new(&cases, files);
    let best = options(backends[0], 2);
    // Large models take minutes in an emulator, and reading files does not depend on the backend.
    if !own_models.is_empty() || arguments.read {
        return print_cell(backends[0], "2 threads", &pipeline.run(&best)?);
    }
    for &backend in &backends {
        for (threads, setting) in (1..).zip(["1 thread", "2 threads", "3 threads"]) {
            let wanted = match arguments.extent {
                Extent::Full => true,
                Extent::Brief => backend == backends[0] || threads == 2,
                Extent::Best => backend == backends[0],
            };
            if wanted {
                print_cell(backend, setting, &pipeline.run(&options(backend, threads))?)?;
            }
        }
    }
    // WebAssembly has no other mode.
    if arguments.extent == Extent::Best || cfg!(target_family = "wasm") {
        return Ok(());
    }
    let flushed = host::with_flush_to_zero(|| Pipeline::new(&cases, files).run(&best))?;
    print_cell(backends[0], "flush-to-zero", &flushed?)
}

fn print_cell(backend: &str, setting: &str, hashes: &[(String, u64)]) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    writeln!(out, "== {backend}, {setting}")?;
    for (item, hash) in hashes {
        writeln!(out, "{hash:016x} {item}")?;
    }
    Ok(out.flush()?)
}
