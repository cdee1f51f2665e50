//! Prints the Rust declarations of a C header's `qlower_` functions.
//!
//! It is a program of its own so that the other tasks need not compile bindgen.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, anyhow};

fn main() -> Result<()> {
    let header = std::env::args().nth(1).context("name a C header")?;
    clang_sys::load()
        .map_err(|cause| anyhow!("bindgen needs libclang (on Debian, libclang-dev): {cause}"))?;
    let bindings = bindgen::builder()
        .header(&header)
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
