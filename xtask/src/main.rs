//! Development tasks of the qlower workspace, run as `cargo xtask TASK`.

#![forbid(unsafe_code)]

mod c;
mod codegen;
mod coverage;
mod library;
mod matrix;
mod parity;
mod process;
mod table;
mod wasm;
mod workspace;

use clap::Parser;

/// Development tasks of the qlower workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Time operators on each backend, then whole models, with or without the peers.
    BenchMatrix(Box<matrix::Options>),
    /// Build the C library, then compile its example and run that on the bundled model.
    CExample(library::Build),
    /// Write the C library into target/c: static and shared, with its header and files for pkg-config and CMake.
    CLibrary(library::Build),
    /// Write the manual's tables of figures, the C header and the bindings of the Arm micro-kernels, or check that they are fresh.
    Codegen(codegen::Options),
    /// Run ONNX's and PyTorch's own operator tests and a sweep of architectures, and count what is refused or wrong.
    Coverage(coverage::Options),
    /// Check that every target gives the same files and results, bit for bit.
    Parity(parity::Options),
    /// Write the npm package into target/npm, and the example page into target/web.
    Wasm(library::Build),
    #[command(hide = true)]
    TimeKernels(Box<matrix::Options>),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::BenchMatrix(options) => matrix::run(&options),
        Task::CExample(build) => c::example(&build),
        Task::CLibrary(build) => c::library(&build).map(drop),
        Task::Wasm(build) => wasm::run(&build),
        Task::Codegen(options) => codegen::run(&options),
        Task::Coverage(options) => coverage::run(&options),
        Task::Parity(options) => parity::run(&options),
        Task::TimeKernels(options) => matrix::time_kernels(&options),
    }
}
