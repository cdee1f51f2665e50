//! Where things are in the workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process;

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask lies inside the workspace")
}

pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Builds the `qlower` binary as users do, and returns its path.
pub fn build_qlower() -> Result<PathBuf> {
    process::run(
        cargo()
            .args([
                "build",
                "--release",
                "--package",
                "qlower-cli",
                "--target-dir",
            ])
            .arg(target())
            .current_dir(root()),
    )?;
    Ok(target().join(format!("release/qlower{}", env::consts::EXE_SUFFIX)))
}
