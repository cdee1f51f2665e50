//! Tells the tasks which machine they run on, which `cc` needs to find a compiler.

fn main() {
    println!(
        "cargo::rustc-env=TARGET={}",
        std::env::var("TARGET").expect("Cargo sets it")
    );
    println!("cargo::rerun-if-changed=build.rs");
}
