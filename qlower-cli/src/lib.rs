//! The `qlower` command as a function, for programs that offer it under their own entry point.
//!
//! ```
//! assert_eq!(qlower_cli::run(["qlower", "backends"]), 0);
//! assert_eq!(qlower_cli::run(["qlower", "inspect", "no-such-model.pt2"]), 1);
//! ```

#![forbid(unsafe_code)]

mod args;
mod commands;
mod console;
mod hub;
mod limits;
mod numbers;
mod output;
mod summary;

use std::ffi::OsString;

use clap::Parser;
use qlower::{Interface, text};

/// For the Python package, which prints what the command prints.
#[doc(hidden)]
pub use {
    hub::Hub,
    summary::{inspection, overview},
};

/// Runs a command line, whose first item is the program's name, and returns its exit status:
/// 0, or 1 after a message on standard error.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    run_with(arguments.into_iter().map(Into::into).collect(), None)
}

/// As [`run`], with a way to read models by name.
#[doc(hidden)]
pub fn run_with(arguments: Vec<OsString>, hub: Option<Box<dyn Hub>>) -> u8 {
    let arguments = numbers::join_lists(arguments.into_iter());
    Interface::Command.scope(|| exit_status(arguments, hub))
}

fn exit_status(arguments: Vec<OsString>, hub: Option<Box<dyn Hub>>) -> u8 {
    let cli = match args::Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(usage) => {
            // Nobody is left to tell if the help cannot be printed.
            let _ = usage.print();
            return usage.use_stderr().into();
        }
    };
    match commands::execute(cli, hub).and_then(|result| console::print(&result)) {
        Ok(()) => 0,
        Err(error) => {
            console::error(&error);
            1
        }
    }
}
