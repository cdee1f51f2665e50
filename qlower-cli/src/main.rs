//! The `qlower` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    qlower_cli::run(std::env::args_os()).into()
}
