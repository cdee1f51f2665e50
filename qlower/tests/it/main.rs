//! Tests of the library, from a graph or a file to its results.

mod archives;
mod batches;
mod data_arrays;
#[cfg(feature = "images")]
mod data_images;
mod dynamic;
mod memory;
mod model;
#[cfg(feature = "onnx")]
mod onnx;
mod pitfalls;
mod placement;
mod support;
