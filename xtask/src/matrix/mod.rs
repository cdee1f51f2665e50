//! `bench-matrix`: operators by shapes by backends, then whole models beside the peers.

mod accuracy;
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
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use engine::Engine;
pub use kernels::time_kernels;
pub use options::Options;
use options::Part;
use python::Python;
use qlower::Qlower;
use subject::Subject;
use worker::Schedule;

use crate::{codegen, workspace};

#[derive(Default, Serialize)]
struct Report {
    cpu: Option<String>,
    #[serde(flatten)]
    kernels: kernels::Times,
    models: Vec<models::Outcome>,
    scaling: Vec<scaling::Row>,
    accuracy: Vec<accuracy::Row>,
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
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let python = options
            .peers
            .then(|| Python::new(options.python.as_deref(), &folder, "requirements"))
            .transpose()?;
        let xnnpack_python = options
            .engines
            .contains(&Engine::XnnpackInt8)
            .then(|| {
                Python::new(
                    options.xnnpack_python.as_deref(),
                    &folder,
                    "requirements-xnnpack",
                )
            })
            .transpose()?;
        Ok(Self {
            options,
            folder,
            python,
            xnnpack_python,
            qlower: OnceCell::new(),
        })
    }

    /// Built on first use, as some selections never need it.
    fn qlower(&self) -> Result<&Qlower> {
        if let Some(qlower) = self.qlower.get() {
            return Ok(qlower);
        }
        let binary = self
            .options
            .qlower
            .clone()
            .map_or_else(workspace::build_qlower, Ok)?;
        let qlower = Qlower::new(
            &binary,
            self.options.backend.clone(),
            self.folder.join("qmodels"),
        )?;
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
        Subject::select(self.options, self.python.as_ref(), &self.cache())
    }

    fn cache(&self) -> PathBuf {
        self.options
            .cache
            .clone()
            .unwrap_or(self.folder.join("models"))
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
    let (mut contests, mut series, mut accuracy) = (Vec::new(), Vec::new(), Vec::new());
    for subject in bench.subjects()? {
        if options.runs(Part::Models) {
            contests.extend(models::prepare(&bench, &subject)?);
        }
        if options.runs(Part::Scaling) {
            series.extend(scaling::prepare(&bench, &subject)?);
        }
        if options.runs(Part::Accuracy) {
            accuracy.extend(accuracy::run(&bench, &subject)?);
        }
    }
    if options.prepare_only {
        return Ok(());
    }

    let schedule = Schedule {
        rounds: options.rounds.get(),
        round_ms: options.round_ms,
    };
    let mut report = Report {
        cpu: machine::cpu(),
        kernels: kernels::run(&bench)?,
        accuracy,
        ..Report::default()
    };
    for contest in contests {
        report.models.push(contest.run(schedule)?);
    }
    for series in series {
        report.scaling.extend(series.run(schedule)?);
    }

    // Both are tried, so that neither a closed pipe nor a bad path loses the measurements.
    let printed = report.print(&options.caveat());
    let path = options
        .json
        .clone()
        .unwrap_or(bench.folder.join("results.json"));
    fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
        .with_context(|| format!("cannot write {}", path.display()))?;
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
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "CPU: {}",
            self.cpu.as_deref().unwrap_or(std::env::consts::ARCH)
        )?;
        let tables = [
            kernels::operators::table(&self.kernels.operators),
            kernels::slices::table(&self.kernels.slices),
            models::engine_table(&self.models, caveat),
            scaling::table(&self.scaling),
            models::ratio_table(&self.models, caveat),
            accuracy::table(&self.accuracy, &self.models, caveat),
        ];
        tables.iter().try_for_each(|table| write!(out, "{table}"))
    }
}
