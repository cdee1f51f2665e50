//! The C API, called as C calls it, against the Rust library. `tools/checks/c_library.sh` calls it from C itself.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each call keeps to the header, unless it tests a refusal"
)]

mod classify;
mod load;
mod run;
mod state;
mod support;
