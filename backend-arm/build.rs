//! Compiles the micro-kernels of each Arm extension that the C compiler knows, and sets a `cfg` for it.

use std::env;

/// Each extension needs those before it.
const EXTENSIONS: [(&str, &str); 2] = [
    ("dotprod", "-march=armv8.2-a+dotprod"),
    ("i8mm", "-march=armv8.2-a+dotprod+i8mm"),
];

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rustc-check-cfg=cfg(neon, dotprod, i8mm)");
    if !(target_has("ARCH", "aarch64")
        && target_has("ENDIAN", "little")
        && target_has("FEATURE", "neon"))
    {
        return;
    }
    println!("cargo::rustc-cfg=neon");
    for (extension, architecture) in EXTENSIONS {
        if let Err(error) = compile(extension, architecture) {
            let error = error.to_string().replace('\n', " ");
            println!(
                "cargo::warning=going on without the {extension} kernels and any later ones: {error}"
            );
            return;
        }
        println!("cargo::rustc-cfg={extension}");
    }
}

fn target_has(key: &str, value: &str) -> bool {
    env::var(format!("CARGO_CFG_TARGET_{key}"))
        .is_ok_and(|values| values.split(',').any(|each| each == value))
}

fn compile(extension: &str, architecture: &str) -> Result<(), cc::Error> {
    let mut build = cc::Build::new();
    // The tiles are in registers only once optimized, so debug builds are too.
    build.file(format!("c/{extension}.c")).opt_level(2);
    let compiler = build.try_get_compiler()?;
    if compiler.is_like_clang_cl() {
        build
            .flag(format!("/clang:{architecture}"))
            .flag("/clang:-ffp-contract=off");
    } else if !compiler.is_like_msvc() {
        build.flag(architecture).flag("-ffp-contract=off");
    }
    if compiler.is_like_gnu() {
        // GCC otherwise moves all of a tile's loads to the top, and runs out of registers.
        build.flag("-fno-schedule-insns");
    }
    build.try_compile(&format!("qlower_{extension}"))
}
