//! Building the crate `qlower-c`, of which the C library and the npm package are both made.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;

use crate::workspace;

#[derive(clap::Args)]
pub struct Build {
    /// Build without optimization, which is quicker and runs slowly.
    #[arg(long)]
    debug: bool,
}

impl Build {
    /// Has `cargo` build these kinds of library. Further arguments go to the compiler.
    pub fn command(&self, mut cargo: Command, crate_types: &str, target: Option<&str>) -> Command {
        let profile = self.profile(target).unwrap_or("dev");
        cargo.args([
            "rustc",
            "--package",
            "qlower-c",
            "--lib",
            "--profile",
            profile,
            "--crate-type",
            crate_types,
        ]);
        cargo
            .args(target.map(|target| format!("--target={target}")))
            .arg("--");
        cargo.current_dir(workspace::root());
        cargo
    }

    /// Where Cargo leaves them, below the folder of their target.
    pub fn folder(&self, target: Option<&str>) -> &'static Path {
        Path::new(self.profile(target).unwrap_or("debug"))
    }

    /// The one other target is WebAssembly.
    fn profile(&self, target: Option<&str>) -> Option<&'static str> {
        (!self.debug).then_some(target.map_or("library", |_| "web"))
    }
}

/// An empty folder of this name in `target/`, but for the licences.
pub fn fresh_package(name: &str) -> Result<PathBuf> {
    let folder = workspace::target().join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace::root().join(licence), &folder.join(licence))?;
    }
    Ok(folder)
}

/// Copies a file, or a folder with all that is in it.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::copy(from, to).map(drop)?)
}

/// Copies a text file, with each value in place of its name between two `@`.
pub fn fill_in(template: &Path, to: &Path, values: &[(&str, &str)]) -> Result<()> {
    let mut text = fs::read_to_string(template)?;
    for (name, value) in [("VERSION", env!("CARGO_PKG_VERSION"))]
        .iter()
        .chain(values)
    {
        text = text.replace(&format!("@{name}@"), value);
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(to, text)?)
}
