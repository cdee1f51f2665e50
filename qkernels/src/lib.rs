//! Exact int8 kernels that give the same bits on every CPU.
//!
//! ```
//! use qkernels::{dequantize_per_tensor, quantize_per_tensor};
//!
//! let (mut codes, mut values) = ([0u8; 3], [0.0; 3]);
//! quantize_per_tensor(&[-1.0, 0.3, 100.0], 0.25, 128, 0..=255, &mut codes)?;
//! assert_eq!(codes, [124, 129, 255]);
//! dequantize_per_tensor(&codes, 0.25, 128, &mut values)?;
//! assert_eq!(values, [-1.0, 0.25, 31.75]);
//! # Ok::<(), qkernels::Error>(())
//! ```
//!
//! [`Quantizer`], [`Dequantizer`], [`Grid`] and [`rescale`] state the arithmetic. [`Reference`] defines
//! each operator of a [`Backend`] with them, and every other backend gives its bits.

mod activation;
mod attention;
mod backend;
mod blocks;
mod cache;
#[cfg(feature = "conformance")]
#[doc(hidden)]
pub mod conformance;
mod contract;
mod conv;
mod dynamic;
mod environment;
mod error;
#[doc(hidden)]
pub mod float;
mod geometry;
mod portable;
mod reference;
mod slices;
#[doc(hidden)]
pub mod tiled;
mod vector;
mod word_conv;
mod workers;

pub use backend::Backend;
pub use blocks::{BlockHeader, Blocks};
pub use contract::{Clamp, Code, Dequantizer, Grid, Quantizer, Rounding, rescale};
pub use environment::FloatEnvironment;
pub use error::Error;
use geometry::Span;
pub use portable::portable;
pub use reference::Reference;
pub use slices::{
    PerChannel, Scale, dequantize_per_channel, dequantize_per_tensor, quantize_per_channel,
    quantize_per_tensor,
};
pub use workers::{Scratch, Serial, Workers};
// For the crates of this workspace, which are released together.
#[doc(hidden)]
pub use {
    activation::Activation,
    attention::{Attention, LARGEST_SCORE, Weighing},
    backend::{Addition, Average, FloatConvKernel, IntConvKernel},
    blocks::{BlockGrid, BlockKernel, Feedback, ROWS_AT_ONCE, RUN},
    cache::{CACHE_BLOCK, Cache, Side},
    contract::Table,
    conv::{ConvShape, Epilogue, FloatConv, Hints, IntConv, Output},
    dynamic::{MatMul, Operands, RowScales, Strides, WEIGHTED_WORD},
    geometry::{Image, Pooling, Window},
    vector::{Channelwise, VectorKernels},
    word_conv::{LARGEST_WORD, Sharing, WordConv, WordConvKernel, WordWeights},
};
