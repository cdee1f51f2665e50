//! Tests of the readers and writers. That imported models compute what PyTorch does is tested in
//! the `qlower` crate, which can run them.

mod arrays;
mod atomic;
mod limits;
mod mutations;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "onnx")]
mod protobuf;
mod pt2;
mod qmodel;
mod refusals;
mod support;
mod torch_calls;
