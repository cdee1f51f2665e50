//! The `qlower` binary, run as a user runs it.

mod archives;
mod classes;
mod comparing;
mod exporting;
#[cfg(unix)]
mod faults;
mod generating;
mod limits;
mod manual;
mod refusals;
mod reports;
mod running;
mod support;
mod workflow;
