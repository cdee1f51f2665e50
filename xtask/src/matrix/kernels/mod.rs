//! The parts that time single kernels.
//!
//! They run in a child process, because criterion prints its progress to standard output and takes its folder from
//! the environment.

mod cases;
mod data;
mod layers;
pub mod operators;
pub mod slices;
mod timer;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use qkernels::{Backend, Reference};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::options::{Options, Part};
use crate::{process, workspace};
use timer::Timer;

const HOME_VARIABLE: &str = "CRITERION_HOME";
const TIMES_FILE: &str = "times.json";

#[derive(Default, Deserialize, Serialize)]
pub struct Times {
    pub operators: Vec<operators::Row>,
    pub slices: Vec<slices::Row>,
}

pub(super) fn run(bench: &Bench) -> Result<Times> {
    let options = bench.options;
    if !options.runs(Part::Operators) && !options.runs(Part::Slices) {
        return Ok(Times::default());
    }
    let home = bench.folder.join("criterion");
    let mut child = Command::new(env::current_exe()?);
    // The other tasks need no optimized build, so `cargo xtask` does not make one.
    if cfg!(debug_assertions) {
        child = workspace::cargo();
        child.args(["run", "--release", "--package", "xtask", "--"]);
    }
    process::run(
        child
            .arg("time-kernels")
            .args(env::args_os().skip(2))
            .env(HOME_VARIABLE, &home),
    )?;
    let mut times: Times = serde_json::from_slice(&fs::read(home.join(TIMES_FILE))?)?;
    if let Some(python) = bench.python.as_ref().filter(|_| options.runs(Part::Slices)) {
        slices::add_pytorch(&mut times.slices, python)?;
    }
    Ok(times)
}

/// The child's side of [`run`].
pub fn time_kernels(options: &Options) -> Result<()> {
    let home =
        PathBuf::from(env::var_os(HOME_VARIABLE).context("only bench-matrix starts this task")?);
    let backends = backends(options.backend.as_deref())?;
    let timer = &mut Timer::new(home.clone());
    let mut times = Times::default();
    if options.runs(Part::Operators) {
        let filter = options.operators.as_deref().unwrap_or_default();
        times.operators = operators::time(timer, &backends, filter)?;
    }
    if options.runs(Part::Slices) {
        times.slices = slices::time(timer, &backends)?;
    }
    Ok(fs::write(
        home.join(TIMES_FILE),
        serde_json::to_vec(&times)?,
    )?)
}

/// The named backend, or all but the reference, which takes minutes.
fn backends(name: Option<&str>) -> Result<Vec<Arc<dyn Backend>>> {
    let mut backends = backend_x86::available();
    backends.extend(backend_arm::available());
    backends.push(qkernels::portable());
    if let Some(name) = name {
        backends.push(Arc::new(Reference));
        let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
        ensure!(
            names.contains(&name),
            "this CPU has no backend {name:?}, only {}",
            names.join(", ")
        );
        backends.retain(|backend| backend.name() == name);
    }
    Ok(backends)
}
