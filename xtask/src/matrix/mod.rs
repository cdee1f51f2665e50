//! `bench-matrix`: operators by shapes by backends, then whole models beside the peers.

mod accuracy;
mod breadth;
mod engine;
mod kernels;
mod machine;
mod models;
mod options;
pub mod pages;
mod python;
mod qlower;
mod record;
mod scaling;
mod subject;
mod worker;

use std::cell::OnceCell;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use fs_err as fs;
use serde::Serialize;

use engine::Engine;
pub use kernels::time_kernels;
pub use options::Options;
use options::Part;
use python::Python;
use qlower::Qlower;
use subject::Subject;

use crate::{codegen, workspace};

#[derive(Default, Serialize)]
struct Report {
    cpu: Option<String>,
    #[serde(flatten)]
    kernels: kernels::Times,
    models: Vec<models::Outcome>,
    scaling: Vec<scaling::Row>,
    accuracy: Vec<accuracy::Row>,
    breadth: Vec<breadth::Row>,
}

/// What the parts of one run share.
struct Bench<'a> {
    options: &'a Options,
    folder: PathBuf,
    python: Option<Python>,
    xnnpack_python: Option<Python>,
    qlower: OnceCell<Qlower>,
}

impl<'a> Bench<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let folder = workspace::target().join("bench-matrix");
        fs::create_dir_all(&folder)?;
        let python = |wanted: bool, existing: &Option<PathBuf>, requirements| {
            let make = || Python::new(existing.as_deref(), &folder, requirements);
            wanted.then(make).transpose()
        };
        let xnnpack = options.engines.contains(&Engine::XnnpackInt8);
        Ok(Self {
            options,
            python: python(options.peers, &options.python, "requirements")?,
            xnnpack_python: python(xnnpack, &options.xnnpack_python, "requirements-xnnpack")?,
            folder,
            qlower: OnceCell::new(),
        })
    }

    /// Built on first use, as some selections never need it.
    fn qlower(&self) -> Result<&Qlower> {
        if let Some(qlower) = self.qlower.get() {
            return Ok(qlower);
        }
        let qlower = Qlower::new(self.options, self.folder.join("qmodels"))?;
        Ok(self.qlower.get_or_init(|| qlower))
    }

    /// Runs tools/bench/`module`.py in the environment of `engine`, held to the backend's instructions.
    fn peer_command(&self, engine: Engine, module: &str) -> Result<Command> {
        let python = match engine {
            Engine::XnnpackInt8 => &self.xnnpack_python,
            _ => &self.python,
        };
        let mut command = python
            .as_ref()
            .context("the peers need --peers")?
            .command(module);
        command.envs((self.options.peer_instructions()).map(|set| ("ONEDNN_MAX_CPU_ISA", set)));
        Ok(command)
    }

    fn subjects(&self) -> Result<Vec<Subject>> {
        let parts = [Part::Models, Part::Scaling, Part::Accuracy];
        if !parts.into_iter().any(|part| self.options.runs(part)) {
            return Ok(Vec::new());
        }
        let cache = (self.options.cache.clone()).unwrap_or(self.folder.join("models"));
        Subject::select(self.options, self.python.as_ref(), &cache)
    }
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(name) = options.lacks_peers_for() {
        bail!(
            "`{name}` needs --peers; without it, only qlower runs, on the bundled model `{}`",
            subject::BUNDLED
        );
    }
    ensure!(
        options.images.is_some() || !options.runs(Part::Accuracy),
        "accuracy needs photographs: give --peers and --images"
    );
    let bench = Bench::new(options)?;
    let (subjects, mut report) = (bench.subjects()?, Report::default());
    let subjects_of = |part| subjects.iter().filter(move |_| options.runs(part));
    // All that takes long or may fail comes before any timing.
    subjects_of(Part::Models).try_for_each(|it| models::prepare(&bench, it))?;
    subjects_of(Part::Scaling).try_for_each(|it| scaling::prepare(&bench, it).map(drop))?;
    for subject in subjects_of(Part::Accuracy) {
        report.accuracy.extend(accuracy::run(&bench, subject)?);
    }
    let runs_breadth = options.peers && options.runs(Part::Breadth);
    if runs_breadth {
        breadth::prepare(&bench)?;
    }
    if options.prepare_only {
        return Ok(());
    }

    (report.cpu, report.kernels) = (machine::cpu(), kernels::run(&bench)?);
    for subject in subjects_of(Part::Models) {
        report.models.extend(models::run(&bench, subject)?);
    }
    for subject in subjects_of(Part::Scaling) {
        report.scaling.extend(scaling::run(&bench, subject)?);
    }
    if runs_breadth {
        report.breadth = breadth::run(&bench)?;
    }

    // Both are tried, so that neither a closed pipe nor a bad path loses the measurements.
    let printed = report.print(&options.caveat());
    let path = (options.json.clone()).unwrap_or(bench.folder.join("results.json"));
    fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")?;
    eprintln!("\nwrote {}", path.display());
    if let Some(name) = &options.record {
        let held = options.backend.as_deref();
        record::add(name, &serde_json::to_value(&report)?, options.size, held)?;
        codegen::update_tables(false)?;
    }
    Ok(printed?)
}

impl Report {
    fn print(&self, caveat: &str) -> io::Result<()> {
        let cpu = self.cpu.as_deref().unwrap_or(std::env::consts::ARCH);
        let tables = [
            breadth::table(&self.breadth).to_string(),
            kernels::operators::table(&self.kernels.operators).to_string(),
            kernels::slices::table(&self.kernels.slices).to_string(),
            models::engine_table(&self.models, caveat),
            scaling::table(&self.scaling).to_string(),
            models::ratio_table(&self.models, caveat),
            accuracy::table(&self.accuracy, &self.models, caveat).to_string(),
        ];
        write!(io::stdout(), "CPU: {cpu}\n{}", tables.concat())
    }
}
