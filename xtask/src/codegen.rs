//! Writes the Rust declarations of the Arm micro-kernels. They are committed, so that a build needs no libclang.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{process, workspace};

const HEADER: &str = "backend-arm/c/kernels.h";
const BINDINGS: &str = "backend-arm/src/bindings.rs";

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if the committed bindings are out of date.
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let (path, fresh) = (workspace::root().join(BINDINGS), generate()?);
    // Git may have checked the file out with Windows line ends.
    if fs::read_to_string(&path).is_ok_and(|committed| committed.lines().eq(fresh.lines())) {
        println!("{BINDINGS} is up to date");
        return Ok(());
    }
    ensure!(
        !options.check,
        "{BINDINGS} does not match {HEADER}; run `cargo xtask codegen` and commit the result"
    );
    fs::write(&path, fresh).with_context(|| format!("cannot write {BINDINGS}"))?;
    println!("wrote {BINDINGS}");
    Ok(())
}

fn generate() -> Result<String> {
    let declarations = process::output(
        Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args([
                "run",
                "--quiet",
                "--package",
                "xtask-bindings",
                "--",
                HEADER,
            ])
            .current_dir(workspace::root()),
    )?;
    let declarations = String::from_utf8(declarations)?;
    Ok(format!(
        "//! Written by `cargo xtask codegen` from `c/kernels.h`. Do not edit.\n\n{declarations}"
    ))
}
