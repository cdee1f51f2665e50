//! The C API, which `include/qlower.h` declares and `docs/c.md` describes. Compiled to WebAssembly, it is also what the
//! npm package calls. It only converts arguments: all logic is the `qlower` crate's.
//!
//! The header is generated from these modules, so their doc comments speak to C programmers.

#![allow(non_camel_case_types, reason = "these are the names in C")]
#![allow(
    clippy::missing_safety_doc,
    reason = "the header states the rules once, for all functions"
)]

#[cfg(all(target_arch = "wasm32", not(target_feature = "simd128")))]
compile_error!(
    "this would run without vectors; unset RUSTFLAGS, or add `-C target-feature=+simd128` to it"
);

mod classify;
mod error;
mod info;
mod memory;
mod model;
mod pointers;
mod state;
mod tensor;

pub use classify::*;
pub use error::{qlower_last_error, qlower_status};
pub use info::*;
pub use memory::{qlower_alloc, qlower_free};
pub use model::*;
pub use state::*;
pub use tensor::*;

/// `web/package/src/native.js` lays these out by hand.
#[cfg(target_arch = "wasm32")]
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(qlower_tensor, data) == 4 * 34 && size_of::<qlower_tensor>() == 4 * 37);
    assert!(offset_of!(qlower_options, limits) == 4 * 3 && size_of::<qlower_options>() == 4 * 5);
    assert!(offset_of!(qlower_info, json) == 4 * 12);
    assert!(offset_of!(qlower_limit, value) == 4 * 2 && size_of::<qlower_prediction>() == 4 * 3);
};
