//! The C library as a folder that can be moved anywhere, and its example.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::library::{self, Build};
use crate::{process, workspace};

const IS_MSVC: bool = cfg!(target_env = "msvc");
const STATIC: &str = if IS_MSVC {
    "qlower_c.lib"
} else {
    "libqlower_c.a"
};

pub struct Library {
    folder: PathBuf,
    /// What the static library needs, as the linker's arguments.
    system_libraries: String,
}

pub fn library(build: &Build) -> Result<Library> {
    let shared = format!("{DLL_PREFIX}qlower_c{DLL_SUFFIX}");
    let built = workspace::target().join(build.folder(None));
    let needs = built.join("qlower_c.needs");
    let mut cargo = build.command(workspace::cargo(), "staticlib,cdylib", None);
    cargo.arg(format!("--print=native-static-libs={}", needs.display()));
    // Otherwise a program records the path that it was linked with.
    if cfg!(target_vendor = "apple") {
        cargo.arg(format!("-Clink-arg=-Wl,-install_name,@rpath/{shared}"));
    } else if cfg!(unix) {
        cargo.arg(format!("-Clink-arg=-Wl,-soname,{shared}"));
    }
    process::run(&mut cargo)?;

    let (folder, source) = (
        library::fresh_package("c")?,
        workspace::root().join("qlower-c"),
    );
    let place = |part: &str, name: &str| {
        library::copy(&built.join(name), &folder.join(part).join(name))
            .map(|()| format!("{part}/{name}"))
    };
    let (archive, shared) = (
        place("lib", STATIC)?,
        place(if cfg!(windows) { "bin" } else { "lib" }, &shared)?,
    );
    let linked = match cfg!(windows) {
        true => place(
            "lib",
            if IS_MSVC {
                "qlower_c.dll.lib"
            } else {
                "libqlower_c.dll.a"
            },
        )?,
        false => shared.clone(),
    };
    library::copy(&source.join("include"), &folder.join("include"))?;
    library::copy(
        &source.join("examples"),
        &folder.join("share/qlower/example"),
    )?;
    let system_libraries = fs::read_to_string(needs)?.trim().to_owned();
    let values = [
        ("STATIC", &*archive),
        ("SHARED", &shared),
        ("LINKED", &linked),
        ("SYSTEM_LIBRARIES", &system_libraries),
    ];
    for (part, name) in [
        ("lib/pkgconfig", "qlower.pc"),
        ("lib/cmake/qlower", "qlower-config.cmake"),
        ("lib/cmake/qlower", "qlower-config-version.cmake"),
    ] {
        library::fill_in(
            &source.join("package").join(name),
            &folder.join(part).join(name),
            &values,
        )?;
    }
    eprintln!("wrote {}", folder.display());
    Ok(Library {
        folder,
        system_libraries,
    })
}

pub fn example(build: &Build) -> Result<()> {
    let Library {
        folder,
        system_libraries,
    } = library(build)?;
    let program = workspace::target().join(format!("classify{EXE_SUFFIX}"));
    let mut finder = cc::Build::new();
    finder
        .target(env!("TARGET"))
        .host(env!("TARGET"))
        .opt_level(2)
        .debug(false)
        .cargo_metadata(false);
    let compiler = finder
        .include(folder.join("include"))
        .try_get_compiler()
        .context("the example needs a C compiler")?;
    let mut compile = compiler.to_command();
    compile
        .current_dir(workspace::target())
        .arg(folder.join("share/qlower/example/classify.c"));
    compile.arg(folder.join("lib").join(STATIC));
    match compiler.is_like_msvc() {
        true => compile
            .arg(format!("/Fe{}", program.display()))
            .arg("/link"),
        false => compile.arg("-o").arg(&program),
    };
    process::run(compile.args(system_libraries.split_whitespace()))?;

    let mut classify = std::process::Command::new(program);
    classify
        .args(["demo/fashion.qmodel", "demo/pictures/ankle-boot.png"])
        .current_dir(workspace::root());
    eprintln!("{}", process::describe(&classify));
    ensure!(classify.status()?.success(), "the example failed");
    Ok(())
}
