//! Turns a PyTorch model into a small, fast int8 model.

pub mod data;

pub use qgraph::{DType, Tensor};
pub use {qformats, qgraph};
