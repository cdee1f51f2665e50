//! Development tasks of the qlower workspace, run as `cargo xtask TASK`.

#![forbid(unsafe_code)]

mod codegen;
mod coverage;
mod matrix;
mod parity;
mod process;
mod table;
mod workspace;

use clap::Parser;

/// Development tasks of the qlower workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Time operators on each backend, then whole models, with or without the peers.
    BenchMatrix(Box<matrix::Options>),
    /// Write the manual's tables of figures and the bindings of the Arm micro-kernels, or check that they are fresh.
    Codegen(codegen::Options),
    /// Run ONNX's and PyTorch's own operator tests and a sweep of architectures, and count what is refused or wrong.
    Coverage(coverage::Options),
    /// Check that every target gives the same files and results, bit for bit.
    Parity(parity::Options),
    #[command(hide = true)]
    TimeKernels(Box<matrix::Options>),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::BenchMatrix(options) => matrix::run(&options),
        Task::Codegen(options) => codegen::run(&options),
        Task::Coverage(options) => coverage::run(&options),
        Task::Parity(options) => parity::run(&options),
        Task::TimeKernels(options) => matrix::time_kernels(&options),
    }
}
