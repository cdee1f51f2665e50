//! The Python environment that the peers run in.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{process, workspace};

pub struct Python(PathBuf);

impl Python {
    /// The `existing` interpreter, or an environment in `parent` that has tools/bench/`requirements`.txt.
    pub fn new(existing: Option<&Path>, parent: &Path, requirements: &str) -> Result<Self> {
        if let Some(interpreter) = existing {
            return Ok(Self(interpreter.to_owned()));
        }
        let list = workspace::root().join(format!("tools/bench/{requirements}.txt"));
        let folder = &parent.join(requirements.replace("requirements", "python"));
        let (system, inside) = if cfg!(windows) {
            ("python", "Scripts/python.exe")
        } else {
            ("python3", "bin/python")
        };
        let interpreter = path::absolute(folder.join(inside))?;
        let installed = folder.join("requirements.txt");
        if fs::read(&installed).ok() != Some(fs::read(&list)?) {
            eprintln!("installing the peers into {folder:?}: some minutes, and several GB");
            process::run(Command::new(system).args(["-m", "venv"]).arg(folder))?;
            let install = ["-m", "pip", "install", "-r"];
            process::run(Command::new(&interpreter).args(install).arg(&list))?;
            fs::copy(list, installed)?;
        }
        Ok(Self(interpreter))
    }

    /// Runs tools/bench/`module`.py.
    pub fn command(&self, module: &str) -> Command {
        let mut command = Command::new(&self.0);
        command
            .args(["-m", &format!("bench.{module}")])
            .env("PYTHONPATH", workspace::root().join("tools"))
            // These two turn off OpenVINO's and NNCF's telemetry without changing the user's settings.
            .env("CI", "true")
            .env("NNCF_CI", "1");
        command
    }
}
