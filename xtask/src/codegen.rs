//! Writes the generated files that are committed: the manual's tables of figures, the C header, and the Rust
//! declarations of the Arm micro-kernels, so that a build needs no libclang.

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::{matrix, process, workspace};

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if a committed file is out of date.
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    update_tables(options.check)?;
    update(
        "qlower-c/include/qlower.h",
        &declarations("qlower-c")?,
        options.check,
    )?;
    let note = "//! Written by `cargo xtask codegen` from `c/kernels.h`. Do not edit.";
    let bindings = format!("{note}\n\n{}", declarations("backend-arm/c/kernels.h")?);
    update("backend-arm/src/bindings.rs", &bindings, options.check)
}

pub fn update_tables(check: bool) -> Result<()> {
    let pages = matrix::pages::generate()?;
    (pages.iter()).try_for_each(|(file, fresh)| update(file, fresh, check))
}

fn update(file: &str, fresh: &str, check: bool) -> Result<()> {
    let path = workspace::root().join(file);
    // Git may have checked the file out with Windows line ends.
    if fs::read_to_string(&path).is_ok_and(|committed| committed.lines().eq(fresh.lines())) {
        eprintln!("{file} is up to date");
        return Ok(());
    }
    ensure!(
        !check,
        "{file} is out of date; run `cargo xtask codegen` and commit the result"
    );
    fs::write(&path, fresh)?;
    eprintln!("wrote {file}");
    Ok(())
}

/// Those of a C header in Rust, or those of a crate in C.
fn declarations(source: &str) -> Result<String> {
    let mut generator = workspace::cargo();
    generator.args([
        "run",
        "--quiet",
        "--package",
        "xtask-bindings",
        "--",
        source,
    ]);
    Ok(String::from_utf8(process::output(&mut generator)?)?)
}
