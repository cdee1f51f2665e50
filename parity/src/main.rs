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

use anyhow::{Context, Result, bail};
use qlower::SessionOptions;
use qlower::qruntime::backends;

use corpus::Case;
use pipeline::{Files, Pipeline};

const USAGE: &str =
    "usage: parity (--write FOLDER | --read FOLDER) [--brief | --best] [--model MODEL DATA]...";

/// How many cells to fill. Each takes seconds in an emulator.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Full,
    /// Backends other than the best get one number of threads.
    Brief,
    /// Only the best backend, and no flush-to-zero.
    Best,
}

struct Arguments {
    files: Files,
    extent: Extent,
    /// Models with their data, to take instead of the corpus.
    models: Vec<[PathBuf; 2]>,
}

impl Arguments {
    fn parse() -> Result<Self> {
        let (mut files, mut extent, mut models) = (None, Extent::Full, Vec::new());
        let mut words = std::env::args_os().skip(1);
        while let Some(word) = words.next() {
            let mut path = || words.next().map(PathBuf::from).context(USAGE);
            match word.to_str() {
                Some("--write") => files = Some(Files::Write(path()?)),
                Some("--read") => files = Some(Files::Read(path()?)),
                Some("--brief") => extent = Extent::Brief,
                Some("--best") => extent = Extent::Best,
                Some("--model") => models.push([path()?, path()?]),
                _ => bail!(USAGE),
            }
        }
        Ok(Self {
            files: files.context(USAGE)?,
            extent,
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
    let backends = backends();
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
    if arguments.extent == Extent::Best {
        return Ok(());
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
