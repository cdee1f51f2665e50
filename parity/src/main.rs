//! Takes a corpus of models through qlower on this machine, and prints a hash of every result.
//!
//! `cargo xtask parity` runs it on each target and compares what it prints: for each cell a line
//! `== BACKEND, SETTING`, then lines `HASH CASE/FORM/ITEM`.

#![deny(unsafe_code)]

mod corpus;
mod form;
#[allow(unsafe_code)]
mod host;
mod pipeline;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use qlower::SessionOptions;
use qlower::qruntime::backends;

use corpus::Case;
use pipeline::{Files, Pipeline};

const USAGE: &str =
    "usage: parity (--write FOLDER | --read FOLDER) [--best] [--model MODEL DATA]...";

struct Arguments {
    files: Files,
    /// Leaves out all backends but the best.
    best_only: bool,
    /// Models with their data, to take instead of the corpus.
    models: Vec<[PathBuf; 2]>,
}

impl Arguments {
    fn parse() -> Result<Self> {
        let (mut files, mut best_only, mut models) = (None, false, Vec::new());
        let mut words = std::env::args_os().skip(1);
        while let Some(word) = words.next() {
            let mut path = || words.next().map(PathBuf::from).context(USAGE);
            match word.to_str() {
                Some("--write") => files = Some(Files::Write(path()?)),
                Some("--read") => files = Some(Files::Read(path()?)),
                Some("--best") => best_only = true,
                Some("--model") => models.push([path()?, path()?]),
                _ => bail!(USAGE),
            }
        }
        Ok(Self {
            files: files.context(USAGE)?,
            best_only,
            models,
        })
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse()?;
    let own_models = !arguments.models.is_empty();
    let cases = match own_models {
        true => arguments.models.iter().map(Case::from_paths).collect(),
        false => corpus::all(),
    }?;
    let mut backends = backends();
    let options = |backend, threads| {
        SessionOptions::default()
            .with_backend(backend)
            .with_threads(threads)
    };

    let mut pipeline = Pipeline::new(&cases, &arguments.files);
    let best = options(backends[0], 2);
    // Large models take minutes in an emulator, and reading files does not depend on the backend.
    if own_models || matches!(arguments.files, Files::Read(_)) {
        return print_cell(backends[0], "2 threads", &pipeline.run(&best)?);
    }
    if arguments.best_only {
        backends.truncate(1);
    }
    for &backend in &backends {
        for (threads, setting) in (1..).zip(["1 thread", "2 threads", "3 threads"]) {
            print_cell(backend, setting, &pipeline.run(&options(backend, threads))?)?;
        }
    }
    let flushed = host::with_flush_to_zero(|| Pipeline::new(&cases, &arguments.files).run(&best))?;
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
