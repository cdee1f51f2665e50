//! The npm package, and the example page beside it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use fs_err as fs;

use crate::library::{self, Build};
use crate::{process, workspace};

const TARGET: &str = "wasm32-unknown-unknown";

pub fn run(build: &Build) -> Result<()> {
    let libraries = process::output(Command::new("rustc").args([
        "--print",
        "target-libdir",
        "--target",
        TARGET,
    ]))?;
    let has_target = Path::new(String::from_utf8(libraries)?.trim()).is_dir();
    let cargo = if has_target || !cfg!(target_os = "linux") {
        workspace::cargo()
    } else {
        workspace::cross("web", "cargo")
    };
    let mut cargo = build.command(cargo, "cdylib", Some(TARGET));
    // Not `target/` itself, where another toolchain would rebuild the macros of this one.
    let cache = std::env::var_os("QLOWER_CROSS_CACHE")
        .map_or(workspace::target().join("cross"), Into::into);
    let built = cache.join(TARGET);
    process::run(
        cargo
            .env("CARGO_TARGET_DIR", &built)
            .env("QLOWER_CROSS_CACHE", &cache)
            .args(["-Cstrip=symbols", "-Clink-arg=--compress-relocations"]),
    )?;

    let (package, web) = (
        library::fresh_package("npm")?,
        workspace::root().join("web"),
    );
    library::copy(&web.join("package"), &package)?;
    library::fill_in(
        &web.join("package/package.json"),
        &package.join("package.json"),
        &[],
    )?;
    let module = package.join("src/qlower.wasm");
    library::copy(
        &built
            .join(TARGET)
            .join(build.folder(Some(TARGET)))
            .join("qlower_c.wasm"),
        &module,
    )?;
    eprintln!(
        "wrote {}, with {} kB of WebAssembly",
        package.display(),
        fs::metadata(module)?.len() / 1000
    );

    let (page, demo) = (
        library::fresh_package("web")?,
        workspace::root().join("demo"),
    );
    library::copy(&web.join("example"), &page)?;
    library::copy(&package, &page.join("package"))?;
    for name in ["fashion.qmodel", "pictures", "LICENSE-FASHION-MNIST"] {
        library::copy(&demo.join(name), &page.join(name))?;
    }
    eprintln!("wrote the example page into {}", page.display());
    Ok(())
}
