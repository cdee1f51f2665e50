//! What the fuzz targets share. `docs/internals/contributing.md` says how to run them.

mod allocator;
pub mod containers;
mod model;
pub mod mutate;
#[path = "../../qformats/tests/it/protobuf.rs"]
mod protobuf;

pub use model::exercise;
use qlower::qformats::Limits;

/// Small enough that anything which gets past them is quick, and far below the allocator's cap.
pub fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.file_bytes = 4 << 20;
    limits.unpacked_bytes = 1 << 20;
    limits.header_bytes = 1 << 20;
    limits.nodes = 2000;
    limits
}
