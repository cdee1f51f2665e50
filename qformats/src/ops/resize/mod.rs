//! Resampling images.

pub(crate) mod aten;
#[cfg(feature = "onnx")]
mod export;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
