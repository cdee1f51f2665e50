//! The spellings of each family of operators, in one file: what PyTorch's and ONNX's operators become, and how
//! ours are written in ONNX. To read an operator, add a row to its family's table; to write one, an arm to its `export`.

pub(crate) mod arithmetic;
pub(crate) mod attention;
#[cfg(feature = "onnx")]
pub(crate) mod blocks;
pub(crate) mod conversion;
pub(crate) mod convolution;
pub(crate) mod dynamic;
pub(crate) mod einsum;
pub(crate) mod indexing;
pub(crate) mod joins;
pub(crate) mod logic;
pub(crate) mod normalization;
#[cfg(feature = "onnx")]
pub(crate) mod packed;
pub(crate) mod pooling;
pub(crate) mod products;
pub(crate) mod quantized;
pub(crate) mod reduce;
pub(crate) mod resize;
pub(crate) mod simulated;
pub(crate) mod sizes;
pub(crate) mod slices;
pub(crate) mod unary;
pub(crate) mod views;
