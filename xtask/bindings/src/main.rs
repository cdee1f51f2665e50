//! Prints the Rust declarations of a C header's `qlower_` functions, or the C header of a crate.
//!
//! It is a program of its own so that the other tasks need not compile bindgen and cbindgen.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, anyhow};

fn main() -> Result<()> {
    let source = std::env::args()
        .nth(1)
        .context("name a C header or a crate")?;
    match source.ends_with(".h") {
        true => print_rust(&source),
        false => print_c(&source),
    }
}

fn print_c(folder: &str) -> Result<()> {
    let config = cbindgen::Config::from_file(format!("{folder}/cbindgen.toml"))
        .map_err(|cause| anyhow!(cause))?;
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{folder}/src/lib.rs"));
    builder.generate()?.write(std::io::stdout());
    Ok(())
}

fn print_rust(header: &str) -> Result<()> {
    clang_sys::load()
        .map_err(|cause| anyhow!("bindgen needs libclang (on Debian, libclang-dev): {cause}"))?;
    let bindings = bindgen::builder()
        .header(header)
        // One target and no system header, so that every machine writes the same text.
        .clang_args(["--target=aarch64-unknown-linux-gnu", "-ffreestanding"])
        .allowlist_function("qlower_.*")
        .formatter(bindgen::Formatter::Prettyplease)
        .generate_comments(false)
        .merge_extern_blocks(true)
        .disable_header_comment()
        .generate()
        .with_context(|| format!("cannot read {header}"))?;
    print!("{bindings}");
    Ok(())
}
