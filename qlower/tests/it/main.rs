//! Tests of the library, from a graph or a file to its results.

mod accuracy;
mod archives;
mod batches;
mod blocks;
mod compare;
mod data_arrays;
#[cfg(feature = "images")]
mod data_images;
mod data_labels;
mod decoder;
mod dynamic;
mod editing;
mod golden;
mod memory;
mod mixed;
mod mlp;
mod model;
mod odd_channels;
mod odd_data;
#[cfg(feature = "onnx")]
mod onnx;
mod options;
mod padding;
mod pitfalls;
mod placement;
#[cfg(feature = "onnx")]
mod scaling;
mod search;
mod shards;
mod spool;
mod state;
mod streams;
mod support;
mod trained;
mod user_kernels;
mod verdict;
