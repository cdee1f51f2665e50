//! The Python environment that the peers run in.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{process, workspace};

pub struct Python(PathBuf);

impl Python {
    pub fn existing(interpreter: &Path) -> Self {
        Self(interpreter.to_owned())
    }

    /// The environment in `folder`, installed first unless it already has today's requirements.
    pub fn install(folder: &Path) -> Result<Self> {
        let (system, inside) = if cfg!(windows) {
            ("python", "Scripts/python.exe")
        } else {
            ("python3", "bin/python")
        };
        let interpreter = path::absolute(folder.join(inside))?;
        let requirements = workspace::root().join("tools/bench/requirements.txt");
        let installed = folder.join("requirements.txt");
        if fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
            eprintln!(
                "installing the peers into {}: some minutes, and several GB",
                folder.display()
            );
            process::run(Command::new(system).args(["-m", "venv"]).arg(folder))?;
            process::run(
                Command::new(&interpreter)
                    .args(["-m", "pip", "install", "-r"])
                    .arg(&requirements),
            )?;
            fs::copy(&requirements, &installed)?;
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
